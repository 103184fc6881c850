"""Tracking which workers are alive. Each worker rewrites its own heartbeat file as its work advances."""

import contextlib
import logging
import os
import socket
import threading
import time
import uuid
from collections.abc import Callable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from typing import NamedTuple

import psutil
from xxhash import xxh3_64_hexdigest

from ...errors import WordtableError
from ...runtime import signals
from ...storage.locations import RECORDS
from ...storage.store import STAGED, Store

log = logging.getLogger(__name__)

WORKERS = f"{RECORDS}/workers"

_LISTING_TTL = 5.0  # seconds for which the list of workers from `recount_ahead` is reused


class _WorkerName(NamedTuple):
    """The fields of a worker's name. They let other workers on its machine check its process and share its cores."""

    machine: str = ""
    cores: str = ""
    pid: str = ""
    start: str = ""  # the process's start time, since a pid may be reused
    random: str = ""

    @staticmethod
    def parse(name: str) -> "_WorkerName":
        return _WorkerName(*name.split("-", 4))


def make_worker_name() -> str:
    namespace = os.stat("/proc/self/ns/pid").st_ino if os.path.exists("/proc/self/ns/pid") else 0
    cores = sorted(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else []
    name = _WorkerName(
        machine=_short_hash((socket.gethostname(), namespace)),
        cores=_short_hash(cores),
        pid=str(os.getpid()),
        start=_find_start(psutil.Process()),
        random=uuid.uuid4().hex[:6],
    )
    return "-".join(name)


class Heartbeats:
    """This worker's heartbeat, and its view of the others'. The worker's name is the store's `writer`."""

    def __init__(self, store: Store, patience: float) -> None:
        """A worker that has been silent for `patience` seconds counts as dead."""
        self.store = store
        self.name = store.writer
        self._own = _WorkerName.parse(self.name)
        self._patience = patience
        self._last_beat = -float("inf")
        self._last_progress = -float("inf")  # when `beat` was last called
        self._longest_step = 0.0
        self._clock_ahead = 0.0  # the storage's clock minus the local clock
        self._thread = ThreadPoolExecutor(1, "heartbeat")
        self._lock = threading.Lock()  # protects `_last_beat` and `_writing`
        self._writing: Future[None] | None = None  # the latest heartbeat write, until its result is checked
        self._listed_at = -float("inf")
        self._listed: list[str] = []
        self._has_counted = False  # whether workers were counted since `recount_ahead` last listed them

    @contextlib.contextmanager
    def present(self) -> Iterator[None]:
        """Write this worker's heartbeat on entry, and remove it on exit."""
        has_left = threading.Event()
        keeper = threading.Thread(target=self._beat_during_steps, args=(has_left,), name="long steps", daemon=True)
        keeper.start()
        try:
            self.beat_and_wait()
            yield
        finally:
            has_left.set()
            keeper.join()
            with contextlib.suppress(WordtableError):  # use the heartbeat thread, so that no write can follow
                self._thread.submit(self.store.remove, f"{WORKERS}/{self.name}").result()

    def beat(self) -> None:
        """Refresh the heartbeat if that is due. Callers do so as work advances, so that a hung worker counts as dead.

        A background thread writes the file. If the write fails, a later call raises the error.
        """
        self._last_progress = time.monotonic()
        self._start_beat()

    def allow_steps_of(self, seconds: float) -> None:
        """From now on, keep the heartbeat fresh for `seconds` after each call of `beat`.

        A step such as a large model's batch cannot report its progress. A worker that takes even longer is hung.
        """
        self._longest_step = seconds
        self.beat()

    def beat_and_wait(self) -> None:
        """Refresh the heartbeat and wait until it is written. Claims and the lock are valid only with a heartbeat."""
        writing = self._start_beat()
        if writing:
            writing.result()

    def is_alive(self, worker: str) -> bool:
        if self._is_on_this_machine(worker) and not _is_running(worker):
            return False
        last_beat = self.read_last_beat(worker)
        return last_beat is not None and self._is_recent(last_beat)

    def read_last_beat(self, worker: str) -> float | None:
        """Return the time of a worker's last heartbeat by the storage's clock, or None if it has none."""
        return _read_time(self.store, f"{WORKERS}/{worker}") if worker else None

    def find_alive(self) -> Iterator[str]:
        return filter(self.is_alive, self.store.list(WORKERS))

    def count_on_these_cores(self) -> int:
        """Count the running workers that have the same cores as this one, itself included."""
        is_listed = time.monotonic() - self._listed_at < _LISTING_TTL
        workers = self._listed if is_listed else self.store.list(WORKERS)
        self._has_counted = True
        prefix = f"{self._own.machine}-{self._own.cores}"
        return max(sum(worker.startswith(prefix) and _is_running(worker) for worker in workers), 1)

    def recount_ahead(self) -> None:
        """Prefetch the list of workers for `count_on_these_cores`, if that has been called since the last prefetch."""
        if self._has_counted:
            self._has_counted = False
            self._listed = self.store.list(WORKERS)
            self._listed_at = time.monotonic()

    def wait(self, until: Callable[[], bool], doing: str | None = None) -> None:
        """Block until a condition holds, keeping the heartbeat alive. `doing` names the awaited work in the log."""
        pause = 0.01
        began = time.monotonic()
        next_line = 5.0
        while not until():
            signals.check()
            self.beat()
            waited = time.monotonic() - began
            if doing and waited > next_line:
                next_line += 60
                log.info("Waiting for another worker to %s (%.0f s so far).", doing, waited)
            pause = min(pause * 1.2, 2.0)
            time.sleep(pause)

    def remove_traces_of_dead(self) -> None:
        """Remove dead workers' heartbeats and staged files. Their claims stay, to keep claim numbers rising."""
        for folder in (STAGED, WORKERS):
            for name in self.store.list(folder):
                worker = name.partition(".")[0]
                if worker != self.name and self._has_ended(worker, f"{folder}/{name}"):
                    self.store.remove(f"{folder}/{name}")

    def _beat_during_steps(self, has_left: threading.Event) -> None:
        while not has_left.wait(self._patience / 6):
            if time.monotonic() - self._last_progress < self._longest_step:
                with contextlib.suppress(WordtableError):  # a lasting failure also meets the worker's next write
                    self._start_beat()

    def _start_beat(self) -> Future[None] | None:
        """Start writing a heartbeat if one is due. Return the pending write, if any."""
        with self._lock:
            if self._writing and self._writing.done():
                written = self._writing
                self._writing = None
                written.result()
            if not self._writing and time.monotonic() - self._last_beat > self._patience / 6:
                self._last_beat = time.monotonic()
                self._writing = self._thread.submit(self._write_beat)
            return self._writing

    def _write_beat(self) -> None:
        self.store.write(f"{WORKERS}/{self.name}", socket.gethostname().encode(), durable=False)
        self._clock_ahead = (self.read_last_beat(self.name) or time.time()) - time.time()

    def _has_ended(self, worker: str, file: str) -> bool:
        if self._is_on_this_machine(worker):
            return not _is_running(worker)
        # A worker writes its first heartbeat through a staged file, so without one the file's age decides.
        return not self._is_recent(self.read_last_beat(worker) or _read_time(self.store, file) or 0)

    def _is_on_this_machine(self, worker: str) -> bool:
        return _WorkerName.parse(worker).machine == self._own.machine

    def _is_recent(self, moment: float) -> bool:
        return time.time() + self._clock_ahead - moment < self._patience


def _short_hash(value: object) -> str:
    return xxh3_64_hexdigest(str(value).encode())[:8]


def _read_time(store: Store, name: str) -> float | None:
    """Read when a file was last written, by the storage's clock."""
    info = store.info(name) or {}
    when = next((info[key] for key in ("mtime", "LastModified", "last_modified", "created") if info.get(key)), None)
    return when.timestamp() if when is not None and hasattr(when, "timestamp") else when


def _is_running(worker: str) -> bool:
    name = _WorkerName.parse(worker)
    try:
        process = psutil.Process(int(name.pid))
        return process.status() != psutil.STATUS_ZOMBIE and _find_start(process) == name.start
    except (psutil.NoSuchProcess, ValueError):
        return False
    except psutil.AccessDenied:
        return True


def _find_start(process: psutil.Process) -> str:
    """Return a process's start time relative to boot on Linux, where that is unaffected by changes to the clock."""
    booted = psutil.boot_time() if psutil.LINUX else 0
    return str(abs(round((process.create_time() - booted) * 100)))
