"""How workers divide work among themselves, through files alone.

A claim is advice, not a lock: it counts only while its worker's heartbeat goes on, and doing a task twice is harmless.
"""

import contextlib
import json
import logging
import os
import posixpath
import socket
import time
import uuid
from collections.abc import Callable, Iterator, Mapping
from itertools import count
from typing import Any

import psutil
from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from ...errors import WordtableError
from ...runtime import signals
from ...storage.locations import RECORDS
from ...storage.store import STAGED, Store

log = logging.getLogger(__name__)

WORKERS, CLAIMS, ANSWERS = (f"{RECORDS}/{name}" for name in ("workers", "claims", "answers"))


def make_worker_name() -> str:
    """Make `machine-cores-pid-start-random`. On one machine a pid can be looked up, and the same cores are shared."""
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    parts = [xxh3_64_hexdigest(str(part).encode())[:8] for part in ((socket.gethostname(), namespace), cores)]
    return "-".join([*parts, str(os.getpid()), _start_of(psutil.Process()), uuid.uuid4().hex[:6]])


def hash_key(key: Any) -> str:
    return xxh3_128_hexdigest(ascii(key).encode())[:24]


def is_outdated(found_done: int, listed: int) -> bool:
    """Tell whether to list the tasks anew, after finding so many of a listing done by others.

    Each listing then leaves a shorter round, so their number grows only with the logarithm of the tasks.
    """
    return found_done > max(listed // 8, 50)


class Claims:
    def __init__(self, store: Store, patience: float, place: float = 0.0) -> None:
        """`place`, from 0 to 1, is where in a list of tasks this worker begins."""
        self.store, self._patience, self._place, self.name = store, patience, place, store.writer
        self._held: dict[str, str] = {}
        self._last_beat = -float("inf")
        self._clock_ahead = 0.0  # the storage's clock, less ours

    @contextlib.contextmanager
    def present(self) -> Iterator[None]:
        """Count as a live worker inside this block."""
        self.heartbeat()
        try:
            yield
        finally:
            with contextlib.suppress(WordtableError):
                for name in list(self._held):
                    self.release(name)
                self.store.remove(f"{WORKERS}/{self.name}")

    def heartbeat(self) -> None:
        """Show that this worker lives. It is called as work advances, so that a worker that hangs loses its claims."""
        if time.monotonic() - self._last_beat > self._patience / 6:
            self._last_beat = time.monotonic()
            self.store.write(f"{WORKERS}/{self.name}", socket.gethostname().encode(), durable=False)
            self._clock_ahead = (self._last_seen(self.name) or time.time()) - time.time()

    def is_alive(self, worker: str) -> bool:
        if worker.split("-")[0] == self.name.split("-")[0] and not _is_running(worker):
            return False
        seen = self._last_seen(worker)
        return seen is not None and time.time() + self._clock_ahead - seen < self._patience

    def list_alive(self) -> list[str]:
        return [worker for worker in self.store.list(WORKERS) if self.is_alive(worker)]

    def count_on_these_cores(self) -> int:
        mine = "-".join(self.name.split("-")[:2])
        return max(sum(worker.startswith(mine) and _is_running(worker) for worker in self.store.list(WORKERS)), 1)

    def is_taken(self, name: str) -> bool:
        return self._free_slot(name) is None

    def take(self, name: str) -> bool:
        self.heartbeat()
        slot = None if name in self._held else self._free_slot(name)
        if slot is None or not self.store.write(slot, self.name.encode(), replace=False, durable=False):
            return False
        self._held[name] = slot
        return True

    def release(self, name: str) -> None:
        if slot := self._held.pop(name, None):
            self.store.remove(slot)

    def wait(self, until: Callable[[], bool], doing: str | None = None) -> None:
        """Block until the condition holds. `doing` is what the log says that we wait for."""
        pause, began, told = 0.01, time.monotonic(), 0
        while not until():
            signals.check()
            self.heartbeat()
            if doing and (waited := time.monotonic() - began) > 5 + 60 * told:
                told += 1
                log.info("Waiting for another worker to %s (%.0f s so far).", doing, waited)
            time.sleep(pause := min(pause * 1.2, 2.0))

    def try_task(self, file: str, make: Callable[[], None]) -> bool:
        """Make a file unless it exists or another worker is making it. Return whether this worker did."""
        name = hash_key(file)
        if not self.take(name):
            return False
        try:
            if is_missing := not self.store.exists(file):
                with contextlib.suppress(FileExistsError):
                    make()
            return is_missing
        finally:
            self.release(name)

    def run_tasks(self, tasks: Mapping[str, Callable[[], None]], doing: str) -> None:
        """Block until some files of one folder exist, making each with its function where no other worker does."""
        left = list(tasks)
        while left := self._list_missing(left):
            start, found_done, made = int(len(left) * self._place), 0, False
            for file in left[start:] + left[:start]:
                signals.check()
                if self.store.exists(file):
                    if is_outdated(found_done := found_done + 1, len(left)):
                        break
                else:
                    made |= self.try_task(file, tasks[file])
            if not made and not found_done:
                first = left[0]
                self.wait(lambda: self.store.exists(first) or not self.is_taken(hash_key(first)), doing)  # noqa: B023

    def compute_bytes_once(self, question: str, doing: str, key: Any, compute: Callable[[], bytes]) -> bytes:
        """Have one worker compute an answer and store it. The others, now or in a later run, read it."""
        file = f"{ANSWERS}/{question}-{hash_key(key)}"

        def make() -> None:
            self.store.write(file, compute(), replace=False)

        while (answer := self.store.read(file)) is None:
            self.run_tasks({file: make}, doing)
        return answer

    def compute_once(self, question: str, doing: str, key: Any, compute: Callable[[], Any]) -> Any:
        """Do the same for plain values."""
        return json.loads(self.compute_bytes_once(question, doing, key, lambda: json.dumps(compute()).encode()))

    def remove_traces_of_dead(self) -> None:
        """Remove dead workers' heartbeats and staged files. Their claims stay, since later claims number from them."""
        for folder in (STAGED, WORKERS):
            for name in self.store.list(folder):
                worker = name.partition(".")[0]
                if worker != self.name and self._is_gone(worker, f"{folder}/{name}"):
                    self.store.remove(f"{folder}/{name}")

    def _list_missing(self, files: list[str]) -> list[str]:
        if len(files) < 4:
            return [file for file in files if not self.store.exists(file)]
        present = set(self.store.list(posixpath.dirname(files[0])))
        return [file for file in files if posixpath.basename(file) not in present]

    def _is_gone(self, worker: str, file: str) -> bool:
        if worker.split("-")[0] == self.name.split("-")[0]:
            return not _is_running(worker)
        # A worker writes its first heartbeat through a staged file, so without one the file's age decides.
        seen = self._last_seen(worker) or _modified(self.store, file) or 0
        return time.time() + self._clock_ahead - seen >= self._patience

    def _free_slot(self, name: str) -> str | None:
        """Find the file to claim with. A dead worker's claim is followed by the next number, which only one can get."""
        for number in count():
            slot = f"{CLAIMS}/{name}.{number}"
            holder = self.store.read(slot)
            if holder in (None, self.name.encode()):  # our own is left from a write whose reply was lost
                return slot
            if self.is_alive(holder.decode(errors="replace")):
                break
        return None

    def _last_seen(self, worker: str) -> float | None:
        return _modified(self.store, f"{WORKERS}/{worker}") if worker else None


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
    """Tell a worker from a later process with its pid. On Linux, setting the clock moves both terms alike."""
    booted = psutil.boot_time() if psutil.LINUX else 0
    return str(abs(round((process.create_time() - booted) * 100)))
