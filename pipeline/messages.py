"""Log lines on standard error and in the table's own log, with credentials blanked."""

import logging
import sys
from collections.abc import Iterable

from tqdm import tqdm

from .settings.secrets import redact

_secrets: set[str] = set()


def hide(secrets: Iterable[str]) -> None:
    _secrets.update(secrets)


def safe(text: str) -> str:
    text = redact(text)
    for secret in _secrets:
        text = text.replace(secret, "***")
    return text


class Formatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        level = "" if record.levelno <= logging.INFO else record.levelname.lower() + ": "
        return safe(f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {level}{super().format(record)}")


class _AboveTheBar(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        if not getattr(record, "beside_a_bar", False):  # a progress line, which the bar already shows
            tqdm.write(self.format(record), file=sys.stderr)


def log_to_stderr() -> None:
    handler = _AboveTheBar()
    handler.setFormatter(Formatter())
    for name in ("wordtable", "hydra"):
        logger = logging.getLogger(name)
        logger.handlers, logger.propagate = [handler], False
        logger.setLevel(logging.INFO)
