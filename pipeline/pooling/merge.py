"""The shards' sums to a table of means, most frequent first, through files rather than memory.

Words are spread over partitions by hash, each partition is summed and sorted alone, and the sorted runs are merged.
"""

import contextlib
import glob
import heapq
import os
import tempfile
from collections.abc import Callable, Iterator
from itertools import islice, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_64_intdigest

from ..errors import WordtableError
from ..table.columns import vector_column, vector_type, vectors_of
from ..table.shards import read_batches
from ..table.store import UNFINISHED_FILES, Store
from ..words.text import offsets
from .sums import Sums, sums_schema

PARTITION_BYTES = 32 << 20
SHARD_BYTES = 64 << 20  # decides the table's shard names, so it is part of the stored format
_MOST_PARTITIONS = 200  # all are open at once, and some systems allow only 256 open files
_ORDER = [("count", "descending"), ("word", "ascending")]


@contextlib.contextmanager
def merged(
    store: Store, shards: dict[str, dict[str, Any]], beat: Callable[[], None], *, dim: int, dtype: str, min_count: int
) -> Iterator[tuple[int, Iterator[pa.Table]]]:
    """Gives how many shards the table has, and their rows."""
    schema = pa.schema([("word", pa.string()), ("count", pa.int64()), ("embedding", vector_type(dtype, dim))])
    size = sum(footer["bytes"] for footer in shards.values())
    with _scratch(store) as stem, store.worded("write", "the sums being merged", OSError):
        paths = [f"{stem}.{number}" for number in range(min(size // PARTITION_BYTES + 1, _MOST_PARTITIONS))]
        _spread(store, list(shards), paths, dim, beat)
        rows = sum(_reduce(path, schema, min_count, beat) for path in paths)
        each = max(SHARD_BYTES // (dim * np.dtype(dtype).itemsize), 1)
        total = max(-(-rows // each), 1)
        yield total, _in_order(paths, total, each, beat)


@contextlib.contextmanager
def _scratch(store: Store) -> Iterator[str]:
    """The start of the names of local scratch files. In the table's folder a later worker clears them after a kill."""
    stem = os.path.join(store.path(UNFINISHED_FILES) if store.local else tempfile.gettempdir(), f"{store.writer}.merge")
    try:
        yield stem
    finally:
        for path in glob.glob(glob.escape(stem) + "*"):
            os.remove(path)


def _spread(store: Store, names: list[str], paths: list[str], dim: int, beat: Callable[[], None]) -> None:
    schema = sums_schema(dim)
    with contextlib.ExitStack() as stack:
        files = [stack.enter_context(pa.ipc.new_stream(path, schema)) for path in paths]
        for name in names:
            for table in read_batches(store, name):
                words = table["word"].cast(pa.binary()).to_pylist()
                partition = np.array([xxh3_64_intdigest(word) % len(paths) for word in words])
                table = table.take(np.argsort(partition, kind="stable")).cast(schema)
                for file, (start, end) in zip(files, pairwise(offsets(np.bincount(partition))), strict=False):
                    if end > start:
                        file.write_table(table[start:end])
                beat()


def _reduce(path: str, schema: pa.Schema, min_count: int, beat: Callable[[], None]) -> int:
    """Replaces a partition by its words' means, sorted. Gives how many there are."""
    sums = Sums("float64")
    with pa.OSFile(path) as file:
        for batch in pa.ipc.open_stream(file):
            sums.add(pa.Table.from_batches([batch]))
            beat()
    run = schema.empty_table()
    if (total := sums.total()) is not None:
        means = vectors_of(total) / np.maximum(total["pooled"].to_numpy(), 1)[:, None]
        kind = schema.field("embedding").type.value_type.to_pandas_dtype()
        with np.errstate(over="ignore"):
            means = means.astype(kind)
        if not np.isfinite(means).all():
            raise WordtableError("A word's mean is too large for float16. Set output.dtype=float32.")
        run = pa.table([total["word"], total["count"], vector_column(means)], schema=schema)
        run = run.filter(pc.field("count") >= min_count).sort_by(_ORDER)
    with pa.ipc.new_stream(path, schema) as file:
        file.write_table(run)
    return len(run)


def _in_order(paths: list[str], total: int, each: int, beat: Callable[[], None]) -> Iterator[pa.Table]:
    order = heapq.merge(*(_keys(path, number) for number, path in enumerate(paths)))
    taken = np.zeros(len(paths), np.int64)
    for _ in range(total):
        counts = np.bincount([run for _, _, run in islice(order, each)], minlength=len(paths))
        # Mapped anew for each shard, so that pages already used do not stay with the process.
        table = pa.concat_tables(_mapped(path).slice(at, n) for path, at, n in zip(paths, taken, counts, strict=True))
        taken += counts
        beat()
        yield table.sort_by(_ORDER)


def _keys(path: str, run: int) -> Iterator[tuple[int, str, int]]:
    for at in range(0, len(_mapped(path)), 1024):
        block = _mapped(path).select(["count", "word"]).slice(at, 1024).to_pydict()
        yield from ((-count, word, run) for count, word in zip(block["count"], block["word"], strict=True))


def _mapped(path: str) -> pa.Table:
    with pa.memory_map(path) as file:
        return pa.ipc.open_stream(file).read_all()
