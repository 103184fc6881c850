"""How workers keep out of each other's way, through files alone.

A claim is advice, not a lock: it counts only while its worker shows signs of life, and doing a thing twice is harmless.
"""

import contextlib
import logging
import os
import socket
import time
import uuid
from collections.abc import Callable, Iterator
from itertools import count
from typing import Any

import psutil
from xxhash import xxh3_64_hexdigest

from ..errors import WordtableError
from ..locations import RECORDS
from ..table.store import UNFINISHED_FILES, Store

log = logging.getLogger(__name__)

WORKERS, _CLAIMS, _ANSWERS = (f"{RECORDS}/{name}" for name in ("workers", "claims", "answers"))


def worker_name() -> str:
    """`machine-cores-pid-start-random`. On one machine a pid can be looked up, and the same cores are shared."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    parts = [xxh3_64_hexdigest(str(part).encode())[:8] for part in ((socket.gethostname(), namespace), cores)]
    return "-".join([*parts, str(os.getpid()), _start_of(psutil.Process()), uuid.uuid4().hex[:6]])


class Peers:
    def __init__(self, store: Store, patience: float) -> None:
        self._store, self._patience, self.name = store, patience, store.writer
        self._held: dict[str, str] = {}
        self._last_beat = -float("inf")
        self._clock_ahead = 0.0  # the storage's clock, less ours

    @contextlib.contextmanager
    def present(self) -> Iterator[None]:
        self.beat()
        try:
            yield
        finally:
            with contextlib.suppress(WordtableError):
                for name in list(self._held):
                    self.release(name)
                self._store.remove(f"{WORKERS}/{self.name}")

    def beat(self) -> None:
        """Called as work advances, not by a timer, so that a worker that hangs loses its claims too."""
        if time.monotonic() - self._last_beat > self._patience / 6:
            self._last_beat = time.monotonic()
            self._store.write(f"{WORKERS}/{self.name}", socket.gethostname().encode(), durable=False)
            self._clock_ahead = (self._last_seen(self.name) or time.time()) - time.time()

    def is_alive(self, worker: str) -> bool:
        if worker.split("-")[0] == self.name.split("-")[0] and not _is_running(worker):
            return False
        seen = self._last_seen(worker)
        return seen is not None and time.time() + self._clock_ahead - seen < self._patience

    def alive(self) -> list[str]:
        return [worker for worker in self._store.list(WORKERS) if self.is_alive(worker)]

    def on_these_cores(self) -> int:
        mine = "-".join(self.name.split("-")[:2])
        return max(sum(worker.startswith(mine) and _is_running(worker) for worker in self._store.list(WORKERS)), 1)

    def is_taken(self, name: str) -> bool:
        return self._free_slot(name) is None

    def take(self, name: str) -> bool:
        self.beat()
        slot = self._free_slot(name)
        if slot is None or not self._store.write(slot, self.name.encode(), replace=False, durable=False):
            return False
        self._held[name] = slot
        return True

    def release(self, name: str) -> None:
        if slot := self._held.pop(name, None):
            self._store.remove(slot)

    def wait(self, until: Callable[[], bool]) -> None:
        pause = 0.02
        while not until():
            self.beat()
            time.sleep(pause := min(pause * 1.3, 2.0))

    @contextlib.contextmanager
    def turn(self, name: str, doing: str, needless: Callable[[], bool]) -> Iterator[bool]:
        """Waits until the thing is done, or is ours to do. Gives whether it is."""
        began, told = time.monotonic(), 0

        def ready() -> bool:
            nonlocal told
            if (waited := time.monotonic() - began) > 5 + 60 * told:
                told += 1
                log.info("Waiting for another worker to %s (%.0f s so far).", doing, waited)
            return needless() or self.take(name)

        self.wait(ready)
        try:
            yield name in self._held and not needless()
        finally:
            self.release(name)

    def once(self, question: str, doing: str, key: Any, answer: Callable[[], Any]) -> Any:
        """One worker works the answer out and stores it; the others, now or in a later run, read it."""
        name = f"{question}-{xxh3_64_hexdigest(ascii(key).encode())}"
        path = f"{_ANSWERS}/{name}.json"
        with self.turn(name, doing, lambda: self._store.exists(path)) as ours:
            if ours:
                self._store.write_json(path, answer(), replace=False, indent=None)
        return self._store.read_json(path)

    def tidy(self, finished: bool) -> None:
        """Removes what dead workers left. Their claims stay until the end, because later claims number from them."""
        for folder in (UNFINISHED_FILES, WORKERS):
            for name in self._store.list(folder):
                worker = name.partition(".")[0]
                if worker != self.name and self._is_gone(worker, f"{folder}/{name}"):
                    self._store.remove(f"{folder}/{name}")
        if finished:
            self._store.clear(_CLAIMS)
            self._store.abandon_uploads()

    def _is_gone(self, worker: str, file: str) -> bool:
        if worker.split("-")[0] == self.name.split("-")[0]:
            return not _is_running(worker)
        # A worker writes its first sign of life through an unfinished file, so without one the file's age decides.
        seen = self._last_seen(worker) or _modified(self._store, file) or 0
        return time.time() + self._clock_ahead - seen >= self._patience

    def _free_slot(self, name: str) -> str | None:
        """A dead worker's claim is not replaced but followed by the next number, which only one worker can get."""
        for number in count():
            slot = f"{_CLAIMS}/{name}.{number}"
            holder = self._store.read(slot)
            if holder is None:
                return slot
            if self.is_alive(holder.decode(errors="replace")):
                break
        return None

    def _last_seen(self, worker: str) -> float | None:
        return _modified(self._store, f"{WORKERS}/{worker}") if worker else None


def _modified(store: Store, name: str) -> float | None:
    info = store.info(name) or {}
    when = next((info[key] for key in ("mtime", "LastModified", "last_modified", "created") if info.get(key)), None)
    return when.timestamp() if when is not None and hasattr(when, "timestamp") else when


def _is_running(worker: str) -> bool:
    try:
        _, _, pid, start, _ = worker.split("-")
        process = psutil.Process(int(pid))
        return process.status() != psutil.STATUS_ZOMBIE and _start_of(process) == start
    except (psutil.NoSuchProcess, ValueError):
        return False
    except psutil.AccessDenied:
        return True


def _start_of(process: psutil.Process) -> str:
    """Tells a worker from a later process with its pid. On Linux, setting the clock moves both terms alike."""
    booted = psutil.boot_time() if psutil.LINUX else 0
    return str(abs(round((process.create_time() - booted) * 100)))
