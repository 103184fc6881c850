"""A pool of processes that leave stopping to their parent, and end when it does."""

import multiprocessing
import os
import signal
import sys
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import SpawnContext, SpawnProcess
from types import ModuleType
from typing import Any

from .signals import STOP_SIGNALS

_STARTING = threading.Lock()


class _Process(SpawnProcess):
    def start(self) -> None:
        """Start without importing the main module. A script that calls `wordtable.run` would run again in each."""
        with _STARTING:
            main = sys.modules["__main__"]
            sys.modules["__main__"] = ModuleType("__main__")
            try:
                super().start()
            finally:
                sys.modules["__main__"] = main

    def terminate(self) -> None:
        """Kill the process. A pool ends the others when one dies, and would wait for ever for one that ignores that."""
        self.kill()


class _Context(SpawnContext):
    Process = _Process


def can_start_pool() -> bool:
    """Tell whether this process may have a pool. A scheduler's worker may be a daemon, which may not."""
    return not multiprocessing.current_process().daemon


def start_pool(processes: int, initializer: Callable[..., None], *arguments: Any) -> ProcessPoolExecutor:
    """Start a pool. It spawns its processes, because the threads of torch and of the tokenizer survive no fork."""
    return ProcessPoolExecutor(processes, _Context(), _initialize, (initializer, arguments))


def _initialize(initializer: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    initializer(*arguments)


def _end_with_parent() -> None:
    """Wait for the parent's end. A pool's processes would otherwise outlive one that is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)
