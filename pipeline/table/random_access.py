"""Reading any run of a table's vectors, without decoding the row group around it."""

import contextlib
import os
import tempfile
from array import array
from bisect import bisect_right
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby

import numpy as np
import pyarrow as pa

from ..arrays import Ints, to_ranges
from ..errors import WordtableError
from ..vector_columns import VectorColumn, list_vector_columns
from .shards import ShardFile
from .vectors import vector_column

Runs = Sequence[Sequence[int]]  # of consecutive rows, each as its first row and its number of rows


class VectorIndex:
    """Knows where each page of a column's vectors lies. Those that no local file has as plain bytes are copied."""

    def __init__(self, column: VectorColumn, copy_path: str) -> None:
        self._column = column
        self._copy_path = copy_path
        self._files: list[tuple[str, tuple[int, int] | None]] = []  # each path, and what tells it from a later file
        self._first_rows = array("q", [0])  # of each page, and past the last
        self._file_of_page = array("i")
        self._offsets = array("q")

    def add_shard(self, shard: ShardFile, path: str | None) -> None:
        """Check the vectors of the table's next shard, and note their places. `path` is that of a local file."""
        groups = range(shard.metadata.num_row_groups)
        if path and shard.footer.has_plain_vectors:
            self._files.append((path, _identify(shard.stat())))
            for number in groups:
                for offset, rows in shard.list_vector_pages(number, self._column):
                    self._add_page(offset, rows)
            return
        self._files.append((self._copy_path, None))
        with open(self._copy_path, "ab") as copy:
            for number in groups:
                vectors = np.empty((shard.metadata.row_group(number).num_rows, self._column.dim), self._column.dtype)
                shard.read_vectors(number, self._column.name, vectors)
                self._add_page(copy.tell(), len(vectors))
                copy.write(vectors.data)

    def allocate(self, rows: int) -> np.ndarray:
        return np.empty((rows, self._column.dim), self._column.dtype)

    def read(self, runs: Runs, buffer: np.ndarray | None = None) -> np.ndarray:
        """Read some runs of rows as they are stored, into a new array or the start of a `buffer` from `allocate`."""
        rows = sum(count for _, count in runs)
        vectors = self.allocate(rows) if buffer is None else buffer[:rows]
        unfilled = vectors.reshape(-1).view(np.uint8).data
        parts = divide_runs(runs, self._first_rows)
        for file_number, own_parts in groupby(parts, lambda part: self._file_of_page[part[0]]):
            unfilled = self._read_file(file_number, own_parts, unfilled)
        return vectors

    def _add_page(self, offset: int, rows: int) -> None:
        self._first_rows.append(self._first_rows[-1] + rows)
        self._file_of_page.append(len(self._files) - 1)
        self._offsets.append(offset)

    def _read_file(self, file_number: int, parts: Iterable[tuple[int, int, int]], out: memoryview) -> memoryview:
        """Read parts of one file's pages into the start of `out`, and return the rest of `out`.

        The file is opened for just these reads, since a table may have more shards than a process may hold open.
        """
        path, identity = self._files[file_number]
        row_bytes = self._column.row_bytes
        with contextlib.suppress(FileNotFoundError), open(path, "rb", buffering=0) as file:
            descriptor = file.fileno()
            is_whole = True
            for page, skipped, count in parts:
                size = count * row_bytes
                is_whole &= os.preadv(descriptor, [out[:size]], self._offsets[page] + skipped * row_bytes) == size
                out = out[size:]
            if is_whole and identity in (None, _identify(os.fstat(descriptor))):
                return out
        raise WordtableError(f"{path} has been removed or replaced since the table was opened. Open it again.")


class ShardRows:
    """Reads any rows of one shard. Vectors are read in place, and the other columns from a decoded temporary copy."""

    def __init__(self, shard: ShardFile, path: str | None, names: Sequence[str]) -> None:
        """Check and index the columns `names`. `path` is that of a local file."""
        self._scratch = tempfile.TemporaryDirectory(prefix="wordtable-rows-")
        self._columns_path = os.path.join(self._scratch.name, "columns.arrow")
        self._vectors: dict[str, VectorIndex] = {}
        for column in (one for one in list_vector_columns(shard.schema) if one.name in names):
            self._vectors[column.name] = VectorIndex(column, os.path.join(self._scratch.name, column.name))
            self._vectors[column.name].add_shard(shard, path)
        others = [name for name in names if name not in self._vectors]
        rows = pa.concat_tables(shard.read_groups(["doc_index", *others]))
        self._doc_index, starts = np.unique(rows["doc_index"].to_numpy(), return_index=True)
        self._edges = np.append(starts, len(rows))
        with pa.ipc.new_file(self._columns_path, rows.select(others).schema) as writer:
            writer.write_table(rows.select(others).combine_chunks())

    def find(self, doc_index: Ints) -> tuple[Ints, Ints]:
        """Return the first row and the number of rows of some documents. One that is not here has no rows."""
        starts, ends = (self._edges[np.searchsorted(self._doc_index, doc_index, side)] for side in ("left", "right"))
        return starts, ends - starts

    def take(self, numbers: Ints) -> pa.Table:
        with pa.memory_map(self._columns_path) as file:
            rows = pa.ipc.open_file(file).read_all().take(numbers)
        for name, index in self._vectors.items():
            rows = rows.append_column(name, vector_column(index.read(to_ranges(numbers))))
        return rows


def divide_runs(runs: Runs, first_rows: Sequence[int]) -> Iterator[tuple[int, int, int]]:
    """Divide runs at the edges of blocks, such as pages, that start at `first_rows`.

    Yield for each part the number of its block, its first row within that block, and its number of rows.
    """
    for row, count in runs:
        end = row + count
        while row < end:
            block = bisect_right(first_rows, row) - 1
            stop = min(first_rows[block + 1], end)
            yield block, row - first_rows[block], stop - row
            row = stop


def _identify(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
