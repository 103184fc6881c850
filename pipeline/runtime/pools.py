"""A pool of processes that leave stopping to their parent, and end when it does."""

import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.context import SpawnContext, SpawnProcess
from typing import Any


class _Process(SpawnProcess):
    def terminate(self) -> None:
        """Kill the process. A pool ends the others when one dies, and would wait for ever for one that ignores that."""
        self.kill()


class _Context(SpawnContext):
    Process = _Process


def start_pool(processes: int, initializer: Callable[..., None], *arguments: Any) -> ProcessPoolExecutor:
    """Start a pool. It spawns its processes, because the threads of torch and of the tokenizer survive no fork."""
    return ProcessPoolExecutor(processes, _Context(), _initialize, (initializer, arguments))


def _initialize(initializer: Callable[..., None], arguments: tuple[Any, ...]) -> None:
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):
        signal.signal(number, signal.SIG_IGN)
    threading.Thread(target=_end_with_parent, daemon=True).start()
    initializer(*arguments)


def _end_with_parent() -> None:
    """Wait for the parent's end. A pool's processes would otherwise outlive one that is killed."""
    parent = multiprocessing.parent_process()
    assert parent
    parent.join()
    os._exit(0)
