"""Any rows of a table as tensors, for the data sets `by_document` and `shuffled`.

Vectors are read from their places in the shards. The other columns are decoded once, into a temporary file.
"""

import contextlib
import errno
import os
import tempfile
from collections.abc import Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor

from ..arrays import Ints
from ..corpus.columns.classes import NO_LABEL
from ..errors import WordtableError
from ..vector_columns import LOGITS, VectorColumn, list_vector_columns
from .random_access import Runs, VectorIndex, divide_runs
from .reader import Table, list_shard_openers

IGNORED_CLASS = -100  # the class that torch's losses leave out

ColumnFile: TypeAlias = pa.ipc.RecordBatchFileReader | None  # None if only float vectors are read
StoredRows: TypeAlias = dict[str, np.ndarray | pa.Array]  # by column; an Arrow array holds values that no tensor can


class TensorReader:
    """Reads vector columns as float32 tensors, other columns of numbers as tensors, and the rest as lists."""

    def __init__(self, table: Table, column: VectorColumn, names: Sequence[str]) -> None:
        """Check and index the vectors of `column`, and the columns `names`, which may hold further vectors."""
        self.class_names = set(table.classes)
        self._names = list(dict.fromkeys([column.name, *names]))
        self._scratch = tempfile.TemporaryDirectory(prefix="wordtable-training-")
        self._columns_path = os.path.join(self._scratch.name, "columns.arrow")
        columns = [one for one in list_vector_columns(table.schema) if one.name in self._names]
        self._vectors = {one.name: VectorIndex(one, os.path.join(self._scratch.name, one.name)) for one in columns}
        self._scales = {one.name: one.scale for one in columns if one.scale}
        needed = dict.fromkeys([*self._names, *self._scales.values()])
        self._other_names = [name for name in needed if name not in self._vectors]
        self._lists: set[str] = set()  # the columns that no tensor can hold
        self._first_rows = [0]  # of each record batch in the temporary file, and past the last
        with _explain_full_disk():
            self._index_table(table)

    def open_columns(self) -> ColumnFile:
        """Map the temporary file, for `read`. The pages that are read count as resident until it is dropped."""
        return pa.ipc.open_file(pa.memory_map(self._columns_path)) if self._other_names else None

    def allocate_buffers(self, rows: int) -> dict[str, np.ndarray]:
        """Allocate room for so many rows of each vector column, which `read` can fill again and again."""
        return {name: index.allocate(rows) for name, index in self._vectors.items()}

    def read(self, runs: Runs, columns: ColumnFile, buffers: dict[str, np.ndarray] | None = None) -> StoredRows:
        """Read some runs of rows, one after the other. int8 vectors are not restored yet."""
        buffers = buffers or {}
        stored: StoredRows = {name: index.read(runs, buffers.get(name)) for name, index in self._vectors.items()}
        if columns is not None:
            rows = self._read_columns(runs, columns)
            stored |= {name: self._convert(name, rows[name]) for name in self._other_names}
        return stored

    def make_tensors(self, stored: StoredRows) -> dict[str, Tensor | list[Any]]:
        """Turn rows from `read` into what the user gets. The tensors may share their memory with `stored`."""
        tensors: dict[str, Tensor | list[Any]] = {}
        for name in self._names:
            values = stored[name]
            if isinstance(values, pa.Array):
                tensors[name] = values.to_pylist()
            elif name in self._scales:
                scales = torch.from_numpy(stored[self._scales[name]][:, None])
                tensors[name] = torch.from_numpy(values).float().mul_(scales)
            elif name in self._vectors:
                tensors[name] = torch.from_numpy(values).float()
            else:
                tensors[name] = torch.from_numpy(values)
        return tensors

    def __getstate__(self) -> dict[str, Any]:
        """Leave the temporary files to the original, which must outlive its copies in a loader's workers."""
        return {name: value for name, value in vars(self).items() if name != "_scratch"}

    def _index_table(self, table: Table) -> None:
        """Check all that will be read, note the places of the vectors, and store the other columns."""
        schema = pa.schema([table.schema.field(name) for name in self._other_names])
        with pa.ipc.new_file(self._columns_path, schema) as writer:
            for group in self._read_groups(table):
                self._lists.update(name for name in self._other_names if not self._fits_tensor(name, group[name]))
                for batch in group.to_batches():
                    writer.write_batch(batch)
                    self._first_rows.append(self._first_rows[-1] + len(batch))

    def _read_groups(self, table: Table) -> Iterator[pa.Table]:
        for opener, path in list_shard_openers(table):
            with opener as shard, _explain_full_disk():  # the opener would blame the shard
                for index in self._vectors.values():
                    index.add_shard(shard, path)
                if self._other_names:
                    yield from filter(len, shard.read_groups(self._other_names))

    def _fits_tensor(self, name: str, values: pa.ChunkedArray) -> bool:
        kind = values.type
        if name == LOGITS and pa.types.is_fixed_size_list(kind):
            return pa.types.is_floating(kind.value_type) and not values.null_count
        if pa.types.is_floating(kind) or (name in self.class_names and pa.types.is_integer(kind)):
            return True
        return (pa.types.is_integer(kind) or pa.types.is_boolean(kind)) and not values.null_count

    def _read_columns(self, runs: Runs, columns: pa.ipc.RecordBatchFileReader) -> pa.RecordBatch:
        parts = []
        last_number = None
        for number, skipped, count in divide_runs(runs, self._first_rows):
            if number != last_number:
                batch = columns.get_batch(number)
                last_number = number
            parts.append(batch.slice(skipped, count))
        return parts[0] if len(parts) == 1 else pa.concat_batches(parts)

    def _convert(self, name: str, values: pa.Array) -> np.ndarray | pa.Array:
        if name in self._lists:
            return values
        if name in self.class_names:
            numbers = values.fill_null(NO_LABEL).to_numpy().astype(np.int64)
            return np.where(numbers == NO_LABEL, IGNORED_CLASS, numbers)
        if pa.types.is_fixed_size_list(values.type):
            return values.flatten().to_numpy().reshape(len(values), -1).copy()
        array = values.to_numpy(zero_copy_only=False)
        return array.astype(np.int64 if array.dtype.kind in "iu" else array.dtype)


def take_rows(stored: StoredRows, rows: Ints) -> StoredRows:
    """Copy some of the rows that `TensorReader.read` gave."""
    return {
        name: values.take(rows) if isinstance(values, pa.Array) else values.take(rows, axis=0)
        for name, values in stored.items()
    }


@contextlib.contextmanager
def _explain_full_disk() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise WordtableError(
            f"The temporary folder {tempfile.gettempdir()} is full. It must hold the chosen columns, and for a remote "
            "table also the vectors.\nSet TMPDIR to a folder with more room."
        ) from None
