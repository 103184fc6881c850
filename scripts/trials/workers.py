"""Workers as forked processes, and the faults that strike them."""

import contextlib
import errno
import gc
import importlib
import multiprocessing
import os
import signal
import sys
import threading
import time
from collections.abc import Callable
from dataclasses import dataclass
from itertools import count
from pathlib import Path
from pkgutil import resolve_name
from typing import Any

import psutil
import transformers

from wordtable.cli import exit_status, run_stage
from wordtable.runtime import signals
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings

FORKS = multiprocessing.get_context("fork")
SECONDS_TO_HANG = 120
_OPERATIONS = ("open", "os.link", "os.rename", "os.remove", "os.listdir", "os.mkdir")


class Failure(Exception):
    """A table or a worker broke one of its promises."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise Failure(problem)


@dataclass(frozen=True)
class Fault:
    kind: str  # "kill one", "kill all", "pause" or "lose replies"
    function: str  # the fault comes after this function has been entered,
    call: int  # for this time,
    operations: int  # after so many file operations,
    delay: float  # and so many further seconds


def warm_up(model: Path) -> None:
    """Import all that a worker needs, so that no forked one has to."""
    transformers.AutoTokenizer.from_pretrained(model)
    transformers.AutoModel.from_pretrained(model)
    for module in (
        "pandas",
        "wordtable.job.work.shard_embedder",
        "wordtable.job.kinds.derived",
        "wordtable.stages.extract",
    ):
        importlib.import_module(module)
    gc.freeze()  # or each worker's collector would copy all that it shares with this process


class Workers:
    """Starts one command as several workers. The first of them that comes to the fault's moment suffers it."""

    def __init__(
        self, values: dict[str, Any], out: Path, number: int, fault: Fault | None = None, label: str = "run"
    ) -> None:
        self._pids, self._unfired = FORKS.RawArray("i", number), FORKS.Semaphore(1)
        self.logs = [out.with_name(f"{out.name}.{label}-{rank}.log") for rank in range(number)]
        self._processes = []
        sys.stdout.flush()
        for rank, log in enumerate(self.logs):
            own = values | {"output": values["output"] | {"dir": str(out)}}
            own["worker"] = values.get("worker", {}) | {"rank": rank, "count": number}
            self._processes.append(FORKS.Process(target=self._work, args=(own, log, fault), daemon=True))
            self._processes[-1].start()
            self._pids[rank] = self._processes[-1].pid

    @property
    def has_fired(self) -> bool:
        return not self._unfired.get_value()

    def find_paused(self) -> int | None:
        for rank, process in enumerate(self._processes):
            if process.is_alive() and psutil.Process(process.pid).status() == psutil.STATUS_STOPPED:
                return rank
        return None

    def wait(self, meanwhile: Callable[[], None] = lambda: None, until: Callable[[], bool] = bool) -> list[int | None]:
        """Wait until every worker has ended or is paused, and return the statuses."""
        began = time.monotonic()
        while True:
            alive = [rank for rank, process in enumerate(self._processes) if process.is_alive()]
            for rank in set(range(len(self._processes))) - set(alive):
                self._pids[rank] = 0
            if alive in ([], [self.find_paused()]) or until():
                return [process.exitcode for process in self._processes]
            require(time.monotonic() - began < SECONDS_TO_HANG, f"the workers {alive} hang")
            meanwhile()
            time.sleep(0.02)

    def wake(self) -> None:
        if (rank := self.find_paused()) is not None:
            os.kill(self._pids[rank], signal.SIGCONT)
            while self.find_paused() is not None:
                time.sleep(0.001)

    def _work(self, values: dict[str, Any], log: Path, fault: Fault | None) -> None:
        os.dup2(os.open(log, os.O_WRONLY | os.O_CREAT | os.O_TRUNC), 1)
        os.dup2(1, 2)
        if fault:
            self._arm(fault, values["output"]["dir"])
        signals.listen()
        signals.leave(exit_status(run_stage, build(Settings, values)))

    def _arm(self, fault: Fault, folder: str) -> None:
        owner, _, name = fault.function.rpartition(".")
        real, calls, operations = getattr(resolve_name(owner), name), count(1), count()

        def entered(*arguments: Any, **options: Any) -> Any:
            if next(calls) == fault.call:
                sys.addaudithook(watch)
            return real(*arguments, **options)

        def watch(event: str, arguments: tuple[Any, ...]) -> None:
            if (
                event in _OPERATIONS
                and folder in str(arguments)
                and next(operations) == fault.operations
                and self._unfired.acquire(block=False)
            ):
                if fault.delay:
                    threading.Timer(fault.delay, self._strike, [fault.kind]).start()
                else:
                    self._strike(fault.kind)

        setattr(resolve_name(owner), name, entered)

    def _strike(self, kind: str) -> None:
        if kind == "lose replies":
            os.link = _lose_replies(os.link, errno.EEXIST, 6)
            os.replace = _lose_replies(os.replace, errno.ENOENT, 2)
            os.rename = _lose_replies(os.rename, errno.ENOENT, 2)
            return
        for pid in self._pids if kind == "kill all" else ():
            if pid not in (0, os.getpid()):
                with contextlib.suppress(ProcessLookupError):
                    os.kill(pid, signal.SIGKILL)
        os.kill(os.getpid(), signal.SIGSTOP if kind == "pause" else signal.SIGKILL)


def _lose_replies(operation: Callable[..., None], number: int, times: int) -> Callable[..., None]:
    """Make the next calls take effect and then fail, as on NFS when the reply is lost and the request is sent again."""
    calls = count()

    def lossy(*arguments: Any, **options: Any) -> None:
        operation(*arguments, **options)
        if next(calls) < times:
            raise OSError(number, os.strerror(number))

    return lossy
