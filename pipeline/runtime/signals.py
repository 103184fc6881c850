"""Stopping on a signal. A table is safe to kill at any moment, so a stop only has to be quick and tidy."""

import contextlib
import gc
import os
import signal
import sys
import threading
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import NoReturn

from ..errors import UNFINISHED
from .json_log import find_json_lines, format_line

STOP_SIGNALS = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1") if hasattr(signal, name)]
_SECONDS_TO_TIDY = 4.0
_tidy = False
_quiet = False
_received = 0


class Stopped(BaseException):
    """Raised on a stop signal. It is no Exception, so that no library takes it for a failure and retries."""

    def report(self) -> int:
        name = signal.Signals(self.args[0]).name
        if not _quiet:
            message = f"Stopped by {name}. Run the same command again to resume."
            line = format_line("warning", message) if find_json_lines() else f"\n{message}"
            with contextlib.suppress(OSError):
                os.write(2, f"{line}\n".encode())
        return UNFINISHED


def listen() -> None:
    for number in STOP_SIGNALS:
        signal.signal(number, _stop)


def be_quiet() -> None:
    """Suppress the message that this process prints when it is stopped."""
    global _quiet
    _quiet = True


def was_stopped() -> bool:
    return bool(_received)


def check() -> None:
    """Raise Stopped again if a signal came, because Python drops an exception that is raised inside a finalizer."""
    if _received:
        raise Stopped(_received)


@contextlib.contextmanager
def graceful_stop() -> Iterator[None]:
    """Make a signal raise Stopped inside this block, so that `finally` blocks run.

    Outside it a signal ends the process at once. So does one during an import, because an exception in the middle of
    importing torch aborts.
    """
    global _tidy
    before = _tidy
    _tidy = True
    try:
        yield
    finally:
        _tidy = before


def leave(status: int) -> NoReturn:
    """End the process. After a stop or a failure it does not wait for threads that are still reading ahead."""
    for stream in (sys.stdout, sys.stderr):
        with contextlib.suppress(OSError):
            stream.flush()
    if status:
        os._exit(status)
    gc.freeze()  # spares the interpreter a last collection, of a second or more
    if "triton" in sys.modules:  # without that collection, its bindings print a page of warnings about leaks at exit
        os.dup2(os.open(os.devnull, os.O_WRONLY), 2)
    sys.exit(0)


def _stop(number: int, frame: FrameType | None) -> None:
    global _received
    if _received:  # a scheduler and a launcher may each send one, and the second must not break off the tidying
        return
    _received = number
    if not _tidy or _is_importing(frame):
        os._exit(Stopped(number).report())
    deadline = threading.Timer(_SECONDS_TO_TIDY, lambda: os._exit(Stopped(number).report()))
    deadline.daemon = True
    deadline.start()
    raise Stopped(number)


def _is_importing(frame: FrameType | None) -> bool:
    callers = (caller.f_code for caller, _ in traceback.walk_stack(frame))
    return any(code.co_filename == "<frozen importlib._bootstrap>" for code in callers)
