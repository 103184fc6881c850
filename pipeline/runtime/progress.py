"""Progress as a bar on a terminal or as plain lines anywhere else."""

import logging
import sys
import time

from tqdm import tqdm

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
            line = f"{self._doing}: {format_size(self._done)} of text so far"
            if self._total and self._done:
                left = tqdm.format_interval(seconds * max(self._total - self._done, 0) / self._done)
                rate = f"{self.words / seconds:,.0f} words a second"
                line = (
                    f"{self._doing}: {self._done / self._total:.0%} of {format_size(self._total)}, {rate}, {left} left"
                )
            log.info(line, extra={"beside_a_bar": not self._bar.disable})

    def skip(self, size: int) -> None:
        """Lower the total by work that another worker has taken."""
        if self._total:
            self._total = self._bar.total = max(self._total - size, 1)

    def close(self) -> None:
        self._bar.close()


def format_size(size: float) -> str:
    return str(tqdm.format_sizeof(size, "B"))
