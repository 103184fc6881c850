"""A table as a data set of shuffled batches of rows, for torch's DataLoader.

Reading single rows at random is slow, and a permutation of all rows would not fit in memory. So there are two steps.
The table is cut into short runs of rows, whose order is a permutation that is computed and never stored. Some hundreds
of runs at a time are then read into a buffer, whose rows are shuffled and divided into batches.

Each rank takes a consecutive share of the permuted runs. All loader workers of a rank fill the same buffers and take
the batches in turn, so the order is the same with any number of workers.
"""

import math
from collections.abc import Iterator, Sequence
from numbers import Integral
from typing import Any

import numpy as np
import torch
import torch.distributed

from ..arrays import Ints, mix_hashes, to_ranges
from ..errors import WordtableError
from ..vector_columns import VectorColumn
from .reader import Table
from .tensors import TensorReader, take_rows

# These count rows and not bytes, so that the order does not depend on the columns or their types.
_BUFFER_ROWS = 32_768
_RUNS_IN_BUFFER = 512
_FEISTEL_ROUNDS = 6


class ShuffledBatches(torch.utils.data.IterableDataset[dict[str, Any]]):
    """An item is a batch: some rows' vectors, as float32 [rows, dim], and some of their columns.

    Give a DataLoader `batch_size=None`. An epoch has each row once, across its workers and torch.distributed's ranks.
    """

    def __init__(self, table: Table, column: VectorColumn, names: Sequence[str], batch_size: int, seed: int) -> None:
        self._batch_size = _check_number("batch_size", batch_size, least=1)
        self._seed = _check_number("seed", seed, least=0)
        self._rows = len(table)
        self._reader = TensorReader(table, column, names)
        self._epoch = torch.zeros((), dtype=torch.int64).share_memory_()  # so that persistent workers see it change
        self._inherited_rank = 0, 1

    def set_epoch(self, epoch: int) -> None:
        """Choose the order of the next pass. Every rank must give the same number."""
        self._epoch.fill_(_check_number("epoch", epoch, least=0))

    def __len__(self) -> int:
        """Count the batches of this rank."""
        _, batches = self._find_share()
        return batches

    def __repr__(self) -> str:
        return f"<ShuffledBatches: {self._rows:,} rows in batches of {self._batch_size:,}, seed {self._seed}>"

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return self._read_batches(int(self._epoch), *self._find_share())

    def __getstate__(self) -> dict[str, Any]:
        """Pass on the rank, because a spawned worker is in no process group."""
        return vars(self) | {"_inherited_rank": self._find_rank()}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._epoch.share_memory_()  # a copy by `pickle` or `deepcopy` is no longer in shared memory

    def _find_rank(self) -> tuple[int, int]:
        """Return this process's rank, and the number of ranks."""
        if torch.distributed.is_available() and torch.distributed.is_initialized():
            return torch.distributed.get_rank(), torch.distributed.get_world_size()
        return self._inherited_rank

    def _find_share(self) -> tuple[range, int]:
        """Return this rank's positions in the permuted table, and its number of batches.

        Every rank has as many batches as the one with the most rows, unless it has too few rows for that.
        """
        rank, ranks = self._find_rank()
        share = range(self._rows * rank // ranks, self._rows * (rank + 1) // ranks)
        return share, min(math.ceil(self._rows / (ranks * self._batch_size)), len(share))

    def _read_batches(self, epoch: int, share: range, batches: int) -> Iterator[dict[str, Any]]:
        def find_start(batch: int) -> int:
            """Find a batch's first position. Batches are full, except that each later one is left at least a row."""
            return min(share.start + batch * self._batch_size, share.stop - (batches - batch))

        worker = torch.utils.data.get_worker_info()
        turn, turns = (worker.id, worker.num_workers) if worker else (0, 1)
        _, ranks = self._find_rank()
        run_rows = max(min(self._rows // ranks, _BUFFER_ROWS) // _RUNS_IN_BUFFER, 1)
        batches_in_buffer = max(_BUFFER_ROWS // self._batch_size, 1)
        buffers = self._reader.allocate_buffers(min(batches_in_buffer * self._batch_size, len(share)))
        fills = math.ceil(batches / batches_in_buffer)
        for fill in range(fills):
            # The fills are of equal size, since a small last one would mix only a few runs.
            first, last = batches * fill // fills, batches * (fill + 1) // fills
            own_batches = [batch for batch in range(first, last) if batch % turns == turn]
            if not own_batches:
                continue
            start, end = find_start(first), find_start(last)
            rows = _find_rows(range(start, end), self._rows, run_rows, np.random.default_rng([self._seed, epoch]))
            stored = self._reader.read(to_ranges(np.sort(rows)), self._reader.open_columns(), buffers)
            order = np.random.default_rng([self._seed, epoch, end]).permutation(len(rows))
            for batch in own_batches:
                chosen = order[find_start(batch) - start : find_start(batch + 1) - start]
                yield self._reader.make_tensors(take_rows(stored, chosen))


def _find_rows(positions: range, rows: int, run_rows: int, random: np.random.Generator) -> Ints:
    """Find the rows at some positions of the permuted table. Generators in the same state give the same permutation.

    The table is rotated before it is cut, so each epoch has other runs. An incomplete run stays last.
    """
    rotation = random.integers(rows)
    whole_runs = rows // run_rows
    runs = np.arange(positions.start // run_rows, (positions.stop - 1) // run_rows + 1)
    is_whole = runs < whole_runs
    runs[is_whole] = _permute(runs[is_whole], whole_runs, random.integers(1 << 62, size=_FEISTEL_ROUNDS))
    found = (runs[:, None] * run_rows + rotation + np.arange(run_rows)).ravel()
    skipped = positions.start % run_rows
    return np.asarray(found[skipped : skipped + len(positions)] % rows)


def _permute(numbers: Ints, size: int, keys: Ints) -> Ints:
    """Map numbers below `size` through the pseudorandom permutation that `keys` choose.

    A Feistel network permutes the numbers below the next square. A result that is too large goes through it again.
    """
    side = math.isqrt(size - 1) + 1
    high, low = np.divmod(numbers, side)
    for key in keys:
        high, low = low, (high + (mix_hashes(low + key) % side).astype(np.int64)) % side
    permuted: Ints = high * side + low
    is_outside = permuted >= size
    if is_outside.any():
        permuted[is_outside] = _permute(permuted[is_outside], size, keys)
    return permuted


def _check_number(name: str, value: object, least: int) -> int:
    if isinstance(value, bool) or not isinstance(value, Integral) or int(value) < least:
        raise WordtableError(f"{name} cannot be {value!r}: it takes a whole number from {least}.")
    return int(value)
