"""Log lines on standard error and in the table's own log, with credentials blanked."""

import contextlib
import io
import logging
import os
import re
import sys
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextvars import ContextVar
from typing import TextIO

from tqdm import tqdm

from ..settings.secrets import redact_message
from .json_log import find_json_lines

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]")

_secrets: set[str] = set()
_output: ContextVar[TextIO | None] = ContextVar("output", default=None)


def hide(secrets: Iterable[str]) -> None:
    """Have `safe` blank these strings from here on."""
    _secrets.update(secrets)


def safe(text: str) -> str:
    """Blank credentials in a message, and escape control characters other than line feeds and tabs."""
    text = redact_message(text)
    for secret in sorted(_secrets, key=len, reverse=True):  # one may lie inside another
        text = text.replace(secret, "***")
    return _CONTROL.sub(_escape, text)


def one_line(text: str) -> str:
    """Escape every control character in a file's name or a word, so that it cannot forge a line of a log."""
    return _CONTROL.sub(_escape, text).replace("\n", r"\n")


def _escape(match: re.Match[str]) -> str:
    return ascii(match[0])[1:-1]


def pluralize(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def list_some(names: Sequence[str], most: int = 5) -> str:
    """Join the first few names, and count the rest."""
    shown = ", ".join(map(one_line, names[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def say(*lines: str) -> None:
    """Print a result. If its reader has gone, as `head` does, the stage still ends with its own status."""
    try:
        print(*lines, sep="\n", file=get_output(), flush=True)
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def get_output() -> TextIO:
    """Return the stream for a stage's results."""
    return _output.get() or sys.stdout


@contextlib.contextmanager
def collect_output() -> Iterator[io.StringIO]:
    """Collect the results that this thread prints inside the block."""
    collected = io.StringIO()
    token = _output.set(collected)
    try:
        yield collected
    finally:
        _output.reset(token)


def report_error(text: str, prefix: str = "error: ") -> None:
    """Write the error that ends a command."""
    if stream := find_json_lines():
        stream.write_object("error", safe(text))
    else:
        print(safe(prefix + text), file=sys.stderr)


class Formatter(logging.Formatter):
    """Writes a record as one line, after its time and with credentials blanked."""

    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else record.levelname.lower() + ": "
        time = self.formatTime(record, "%Y-%m-%d %H:%M:%S")
        return safe(f"{time} {level}{one_line(super().format(record))}")


class _StderrHandler(logging.Handler):
    """Writes log lines above the progress bar.

    tqdm's `logging_redirect_tqdm` clears only the bars of its own process, and the workers of one command share a
    terminal, on which the first of them draws the bar.
    """

    def emit(self, record: logging.LogRecord) -> None:
        if getattr(record, "beside_a_bar", False):  # a progress line, which the bar already shows
            return
        if stream := find_json_lines():
            with contextlib.suppress(OSError):
                stream.write_object(record.levelname.lower(), safe(record.getMessage()))
            return
        clear_line = "\r\x1b[K" if sys.stderr.isatty() else ""
        line = clear_line + self.format(record)
        with contextlib.suppress(OSError):  # a closed pipe or a full log disk is no reason to stop the work
            tqdm.write(line, file=sys.stderr)


def has_terminal() -> bool:
    """Tell whether the command's log goes to a person's screen. Under `wordtable.run` it never does."""
    handlers = logging.getLogger("wordtable").handlers
    return sys.stderr.isatty() and any(isinstance(handler, _StderrHandler) for handler in handlers)


def log_to_stderr() -> None:
    """Send our own log and Hydra's to standard error, and nowhere else."""
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a killed process can leave behind
    handler = _StderrHandler()
    handler.setFormatter(Formatter())
    for name in ("wordtable", "hydra"):
        logger = logging.getLogger(name)
        logger.handlers = [handler]
        logger.propagate = False
        logger.setLevel(logging.INFO)
