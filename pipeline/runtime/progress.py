"""Progress as a bar on a terminal or as plain lines anywhere else."""

import logging
import sys
import time

from tqdm import tqdm

from .logs import pluralize

log = logging.getLogger(__name__)

_SECONDS_A_LINE = 15
# For tqdm.format_meter, which puts a comma before the postfix.
_LINE_WITH_TOTAL = "{desc}: {percentage:.0f}% of {total_fmt}B{postfix}, {remaining} left"
_LINE_WITHOUT_TOTAL = "{desc}: {n_fmt}B of text so far"


class Progress:
    """Counts bytes of text. It logs a line now and then, and on a terminal shows a bar instead if `bar` is set."""

    def __init__(self, title: str, total: int | None, bar: bool) -> None:
        self.words = 0.0  # done so far; the caller adds to it
        self._title = title
        self._total = total
        self._done = 0.0
        self._start_time = time.monotonic()
        self._line_time = self._start_time  # of the last line
        self._bar = tqdm(
            desc=title,
            total=total,
            unit="B",
            unit_scale=True,
            smoothing=0.05,
            leave=False,
            delay=0.5,
            disable=not (bar and sys.stderr.isatty()),
        )

    def advance(self, size: float) -> None:
        """Count more bytes as done."""
        self._done += size
        done = min(self._done, self._total) if self._total else self._done
        now = time.monotonic()
        seconds = now - self._start_time
        if not self._bar.disable:
            if self.words:
                self._bar.set_postfix_str(f"{self.words / seconds:,.0f} words/s", refresh=False)
            self._bar.update(done - self._bar.n)
        if now - self._line_time >= _SECONDS_A_LINE:
            self._line_time = now
            line = tqdm.format_meter(
                done,
                self._total,
                seconds,
                prefix=self._title,
                unit_scale=True,
                bar_format=_LINE_WITH_TOTAL if self._total and done else _LINE_WITHOUT_TOTAL,
                postfix=f"{self.words / seconds:,.0f} words a second",
            )
            log.info(line, extra={"beside_a_bar": not self._bar.disable})

    def skip(self, size: int) -> None:
        """Lower the total by work that another worker has taken."""
        if self._total:
            self._total = self._bar.total = max(self._total - size, 1)

    def close(self) -> None:
        self._bar.close()


def format_size(size: float) -> str:
    """Write a number of bytes as in 1.50MB. A small one is spelled out, because 78.0B reads as 78 billion."""
    return pluralize(round(size), "byte") if size < 1000 else str(tqdm.format_sizeof(size, "B"))
