"""A layout's rows to vectors, part by part."""

import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from ..errors import WordtableError
from ..model.device import is_out_of_memory, to_host
from ..model.runner import Runner
from ..pieces.batches import batches, parts, static_picks
from ..pieces.layout import Layout
from .pool import Vectors, pool

log = logging.getLogger(__name__)

# Told how much of the layout is done, from 0 to 1, after each batch.
Advance = Callable[[float], None]


@dataclass(frozen=True)
class Part:
    rows: range
    precision: str
    _copied: Callable[[], list[np.ndarray]]

    def vectors(self, name_row: Callable[[int], str]) -> list[np.ndarray]:
        """[rows, dim] for each pooling. Waits for the device, so a writer's thread is the place to call it."""
        extremes, *found = self._copied()
        if not np.isfinite(extremes).all():
            row = min(int(row) for array in found for row in np.flatnonzero(~np.isfinite(array).all(axis=1))[:1])
            ways = ["output.dtype=float32"] * (found[0].dtype == np.float16)
            ways += ["model.precision=fp32"] * (self.precision != "fp32")
            advice = f"Try {' and '.join(ways)}." if ways else "The model's weights may be damaged."
            raise WordtableError(
                f"The vector of {name_row(self.rows[row])} is NaN or infinite, so it was not written.\n{advice}"
            )
        return found


def embed(
    runner: Runner, layout: Layout, poolings: Sequence[str], dtype: str, advance: Advance = lambda _: None
) -> Iterator[Part]:
    total = len(layout.status)
    # A part of many batches sorts well by length. Its vectors stay within a budget however wide they are.
    budget = (512 if runner.device.type == "cuda" else 32 if runner.static else 128) << 20
    most_rows = max(budget // (4 * runner.dim * len(poolings)), 256)
    most_tokens = 131_072 if runner.device.type == "cuda" else max(32_768, 8 * runner.batch_tokens)
    for rows in parts(layout, most_tokens, most_rows):

        def advance_within(share: float, rows: range = rows) -> None:
            advance((rows.start + share * len(rows)) / total)

        while True:
            try:
                with torch.inference_mode():
                    found = [
                        v.to(getattr(torch, dtype)) for v in _pooled(runner, layout, rows, poolings, advance_within)
                    ]
                    extremes = torch.stack([edge for values in found for edge in values.aminmax()])  # NaN shows here
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                _halve_batch(runner)
                continue
            if not runner.may_overflow or extremes.isfinite().all():
                break
            runner.fall_back()
        advance_within(1.0)
        yield Part(rows, runner.precision, to_host(extremes, *found))


def _pooled(runner: Runner, layout: Layout, rows: range, poolings: Sequence[str], advance: Advance) -> list[Tensor]:
    if runner.static:
        picks = static_picks(layout, rows)
        return [pool(runner.matrix, picks, pooling) for pooling in poolings]
    found = [Vectors(len(rows), runner.dim, pooling, runner.device) for pooling in poolings]
    pieces, done = int(layout.alignment.count[rows.start : rows.stop].sum()), 0
    for batch in batches(layout, rows, runner.splitter.head, runner.splitter.tail, runner.batch_tokens):
        states = runner.states(batch.ids, batch.lengths)
        for vectors in found:
            vectors.add(states, batch.picks)
        done += len(batch.picks.tokens)
        advance(done / pieces)
    return [vectors.values for vectors in found]


def _halve_batch(runner: Runner) -> None:
    if runner.batch_tokens == 1 or runner.static:
        raise WordtableError(
            f"{runner.device} is out of memory even for one window.\n"
            "Lower window.size, ask for fewer layers, free the device, or set model.device=cpu."
        )
    runner.batch_tokens //= 2
    log.warning("Out of memory on %s: going on with model.batch_tokens=%d.", runner.device, runner.batch_tokens)
