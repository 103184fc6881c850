"""Progress as a bar on a terminal or as plain lines anywhere else, and a worker's log file."""

import contextlib
import logging
import os
import sys
import time
from collections.abc import Iterator

from tqdm import tqdm

from ..errors import WordtableError
from ..locations import RECORDS
from ..messages import Formatter
from ..table.store import Store

log = logging.getLogger(__name__)

_SECONDS_A_LINE = 15


class Progress:
    """Counts bytes of text."""

    def __init__(self, doing: str, total: int | None, bar: bool) -> None:
        self._doing, self._total, self._done = doing, total, 0.0
        self._began = self._shown = time.monotonic()
        shown = bar and sys.stderr.isatty()
        self._bar = tqdm(
            desc=doing,
            total=total,
            unit="B",
            unit_scale=True,
            smoothing=0.05,
            leave=False,
            delay=0.5,
            disable=not shown,
        )
        self.words = 0.0

    def advance(self, size: float) -> None:
        self._done += size
        seconds = (now := time.monotonic()) - self._began
        if not self._bar.disable:
            if self.words:
                self._bar.set_postfix_str(f"{self.words / seconds:,.0f} words/s", refresh=False)
            self._bar.update(min(self._done, self._total or self._done) - self._bar.n)
        if now - self._shown >= _SECONDS_A_LINE:
            self._shown = now
            line = f"{self._doing}: {size_text(self._done)} of text so far"
            if self._total and self._done:
                left = tqdm.format_interval(seconds * max(self._total - self._done, 0) / self._done)
                rate = f"{self.words / seconds:,.0f} words a second"
                line = f"{self._doing}: {self._done / self._total:.0%} of {size_text(self._total)}, {rate}, {left} left"
            log.info(line, extra={"beside_a_bar": not self._bar.disable})

    def skip(self, size: int) -> None:
        """Another worker has taken so much."""
        if self._total:
            self._total = self._bar.total = max(self._total - size, 1)

    def close(self) -> None:
        self._bar.close()


def size_text(size: float) -> str:
    return str(tqdm.format_sizeof(size, "B"))


class _LogFile(logging.Handler):
    """An object store cannot append, so there the file is written whole from time to time."""

    def __init__(self, store: Store, name: str) -> None:
        super().__init__()
        self._store, self._name, self._text, self._saved = store, name, "", time.monotonic()
        self.setFormatter(Formatter())

    def emit(self, record: logging.LogRecord) -> None:
        self._text += self.format(record) + "\n"
        if self._store.local or time.monotonic() - self._saved > 60:
            self.save()

    def save(self) -> None:
        self._saved = time.monotonic()
        content = self._text.encode(errors="backslashreplace")
        with contextlib.suppress(OSError, WordtableError):  # a full disk is reported by the write that matters
            if self._store.local:
                os.makedirs(os.path.dirname(self._store.path(self._name)), exist_ok=True)
                with open(self._store.path(self._name), "ab") as file:
                    file.write(content)
                self._text = ""
            else:
                self._store.write(self._name, content)


@contextlib.contextmanager
def log_file(store: Store, rank: int) -> Iterator[None]:
    handler = _LogFile(store, f"{RECORDS}/logs/{time.strftime('%Y%m%d-%H%M%S')}-worker-{rank}-{os.getpid()}.log")
    logger = logging.getLogger("wordtable")
    logger.addHandler(handler)
    try:
        yield
    except Exception as error:
        handler.emit(logging.makeLogRecord({"msg": str(error), "levelno": logging.ERROR, "levelname": "ERROR"}))
        raise
    finally:
        logger.removeHandler(handler)
        handler.save()
