"""What a run leaves in its folder for whoever monitors it: a log for each worker, and the last error."""

import contextlib
import logging
import os
import socket
import time
from collections.abc import Iterator
from datetime import UTC, datetime

from ...errors import TemporaryError, WordtableError
from ...runtime.logs import Formatter, safe
from ...storage.locations import RECORDS
from ...storage.seals import read_note
from ...storage.store import Store

LAST_ERROR = f"{RECORDS}/last_error.json"
_LOGS = f"{RECORDS}/logs"
_RUNS_LOGGED = 10  # how many log files are kept for each rank


def format_now() -> str:
    return format_time(time.time())


def format_time(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, UTC).isoformat(timespec="seconds")


class _LogFile(logging.Handler):
    """Appends to a local log file. An object store cannot append, so there the whole file is rewritten periodically."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__()
        self._store = store
        self._name = name
        self._text = ""
        self._saved = time.monotonic()
        self.setFormatter(Formatter())

    def emit(self, record: logging.LogRecord) -> None:
        self._text += self.format(record) + "\n"
        if self._store.local or time.monotonic() - self._saved > 60:
            self.save()

    def save(self) -> None:
        self._saved = time.monotonic()
        content = self._text.encode(errors="backslashreplace")
        with contextlib.suppress(OSError, WordtableError):  # a full disk is reported when a shard is written
            if self._store.local:
                os.makedirs(os.path.dirname(self._store.path(self._name)), exist_ok=True)
                with open(self._store.path(self._name), "ab") as file:
                    file.write(content)
                self._text = ""
            else:
                self._store.write(self._name, content)


def _describe(error: Exception) -> str:
    """Format an error for storing in the folder, without any text that it quotes from the corpus."""
    if isinstance(error, WordtableError):
        return error.write_message(quotes_corpus=False)
    return f"{type(error).__name__}: {error}"


@contextlib.contextmanager
def log_to_folder(store: Store, rank: int) -> Iterator[None]:
    """Also log to a file in the table's folder, and remove this rank's oldest logs."""
    earlier = [name for name in store.list(_LOGS) if f"-worker-{rank}-" in name]
    for name in earlier[: 1 - _RUNS_LOGGED]:
        store.remove(f"{_LOGS}/{name}")
    handler = _LogFile(store, f"{_LOGS}/{time.strftime('%Y%m%d-%H%M%S')}-worker-{rank}-{os.getpid()}.log")
    logger = logging.getLogger("wordtable")
    logger.addHandler(handler)
    try:
        yield
    except Exception as error:
        handler.emit(logging.makeLogRecord({"msg": _describe(error), "levelno": logging.ERROR, "levelname": "ERROR"}))
        raise
    finally:
        logger.removeHandler(handler)
        handler.save()


@contextlib.contextmanager
def record_last_error(store: Store, rank: int) -> Iterator[None]:
    """Store any error from this block in last_error.json, if .wordtable/ exists. Remove that file on success."""
    try:
        yield
    except Exception as error:
        message = safe(_describe(error))
        with contextlib.suppress(WordtableError):
            if store.list(RECORDS):
                facts = {"time": format_now(), "host": socket.gethostname(), "rank": rank, "message": message}
                facts["is_permanent"] = not isinstance(error, TemporaryError | MemoryError | OSError)
                store.write_json(LAST_ERROR, facts, durable=False)
        raise
    with contextlib.suppress(WordtableError):
        store.remove(LAST_ERROR)


def note_new_attempt(store: Store) -> None:
    """Mark the last error as not permanent when a new run starts, since its cause may have been fixed."""
    error = read_note(store, LAST_ERROR)
    if isinstance(error, dict) and error.get("is_permanent"):
        store.write_json(LAST_ERROR, error | {"is_permanent": False}, durable=False)
