"""Finding words and tokenizing in a process pool, because the GIL makes threads too slow to feed a GPU."""

import contextlib
import os
from collections.abc import Iterator, Sequence
from concurrent.futures import BrokenExecutor, Executor
from dataclasses import dataclass
from typing import Any

from ...arrays import Ints
from ...corpus.documents import Document
from ...errors import WordtableError
from ...pieces.layout import Layout
from ...pieces.preparer import Preparer
from ...runtime.pools import can_start_pool, start_pool
from ...words.rows import Rows
from ...words.sampling import Sample

_preparer: Preparer  # set in each process of the pool


@dataclass(frozen=True, kw_only=True)
class _PooledPreparer(Preparer):
    pool: Executor

    def lay_out(self, documents: Sequence[Document], sample: Sample | None = None) -> tuple[Ints, Rows, Layout]:
        # Columns are much quicker to pickle than an object for each document.
        columns = [[getattr(document, name) for document in documents] for name in Document.__slots__]
        try:
            return self.pool.submit(_lay_out, columns, sample).result()
        except BrokenExecutor:
            raise WordtableError(
                "A tokenizing process has died, perhaps for lack of memory. Lower worker.preparers."
            ) from None


@contextlib.contextmanager
def start_preparers(preparer: Preparer, count: int) -> Iterator[Preparer]:
    """Yield a preparer that works in a pool of `count` processes, or `preparer` itself if there is no pool."""
    if not (count and can_start_pool()):
        yield preparer
        return
    with start_pool(count, _init_process, preparer) as pool:
        yield _PooledPreparer(**vars(preparer), pool=pool)


def _init_process(preparer: Preparer) -> None:
    global _preparer
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # each process has one core's worth of work
    _preparer = preparer


def _lay_out(columns: list[list[Any]], sample: Sample | None) -> tuple[Ints, Rows, Layout]:
    return _preparer.lay_out(list(map(Document, *columns)), sample)
