"""Log lines on standard error and in the table's own log, with credentials blanked."""

import contextlib
import logging
import sys
import threading
from collections.abc import Iterable

from tqdm import tqdm

from .settings.secrets import redact

_secrets: set[str] = set()


def hide(secrets: Iterable[str]) -> None:
    _secrets.update(secrets)


def safe(text: str) -> str:
    text = redact(text)
    for secret in sorted(_secrets, key=len, reverse=True):  # one may lie inside another
        text = text.replace(secret, "***")
    return text


def counted(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else record.levelname.lower() + ": "
        return safe(f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level}{super().format(record)}")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "beside_a_bar", False):  # a progress line, which the bar already shows
            with contextlib.suppress(OSError):  # a closed pipe or a full log disk is no reason to stop the work
                wipe = "\r\x1b[K" if sys.stderr.isatty() else ""  # the line may hold another process's bar
                tqdm.write(wipe + self.format(record), file=sys.stderr)


def log_to_stderr() -> None:
    tqdm.set_lock(threading.RLock())  # its own lock is a semaphore, which a killed process can leave behind
    handler = _AboveTheBar()
    handler.setFormatter(Formatter())
    for name in ("wordtable", "hydra"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
