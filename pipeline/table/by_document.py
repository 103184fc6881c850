"""A table as a data set of documents, for torch's DataLoader.

Vectors are read from their places in the shards. The other columns are decoded once, into a temporary file.
"""

import os
import tempfile
from collections.abc import Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..arrays import offsets
from ..corpus.columns.classes import NO_LABEL
from ..errors import WordtableError
from ..vector_columns import LOGITS, VectorColumn, list_vector_columns
from .random_access import VectorIndex
from .reader import Table, list_shard_openers

_IGNORED = -100  # the class that torch's losses leave out
_MASK = "mask"


class Documents(torch.utils.data.Dataset[dict[str, Any]]):
    """An item has one document's vectors, as float32 [words, dim], and some of its columns.

    A column of numbers is a tensor, and any other a list. A document without rows has no item.
    """

    def __init__(self, table: Table, column: VectorColumn, names: Sequence[str]) -> None:
        if "doc_index" not in table.schema.names:
            raise WordtableError("by_document needs a table with a row for each occurrence. Name one of stage=extract.")
        if _MASK in names:
            raise WordtableError(f"collate adds a {_MASK} of its own. Keep that column under another name.")
        vector_names = {one.name for one in list_vector_columns(table.schema)}
        if others := sorted(vector_names.intersection(names) - {column.name}):
            raise WordtableError(f"{others[0]} holds vectors. Choose it with by_document(column={others[0]!r}).")
        self._column = column
        self._names = [name for name in dict.fromkeys(names) if name != column.name]
        self._class_names = set(table.classes)
        self._lists: set[str] = set()  # the columns that no tensor can hold
        self._scratch = tempfile.TemporaryDirectory(prefix="wordtable-documents-")
        self._columns_path = os.path.join(self._scratch.name, "columns.arrow")
        self._vectors = VectorIndex(column, os.path.join(self._scratch.name, "vectors"))
        self._read_table(table)

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __getitem__(self, number: int) -> dict[str, Any]:
        number = range(len(self))[number]
        start, end = self._edges[number : number + 2].tolist()
        rows = self._read_columns(start, end)
        vectors = self._vectors.read(start, end).astype(np.float32, copy=False)
        if self._column.scale:
            vectors *= rows[self._column.scale].to_numpy()[:, None]
        return {self._column.name: torch.from_numpy(vectors)} | {
            name: self._convert(name, rows[name]) for name in self._names
        }

    def collate(self, items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Pad some items into a batch, and add `mask`, which is true for the words. Classes are padded with -100."""
        lengths = torch.tensor([len(item[self._column.name]) for item in items])
        batch = {name: self._pad(name, [item[name] for item in items]) for name in items[0]}
        return batch | {_MASK: torch.arange(int(lengths.max())) < lengths[:, None]}

    def __getstate__(self) -> dict[str, Any]:
        """Leave the temporary files to the original, which must outlive its copies in a loader's workers."""
        return {name: value for name, value in vars(self).items() if name not in ("_scratch", "_reader")}

    def _read_table(self, table: Table) -> None:
        """Check all that will be read, find where documents start, and store the columns."""
        names = list(dict.fromkeys([*self._names, *self._column.stored_names[1:]]))
        schema = pa.schema([table.schema.field(name) for name in names])
        starts = []
        sizes = []
        rows = 0
        last = -1
        with pa.ipc.new_file(self._columns_path, schema) as writer:
            for group in self._read_groups(table, list(dict.fromkeys(["doc_index", *names]))):
                doc_index = group["doc_index"].to_numpy()
                starts.append(rows + np.flatnonzero(np.diff(doc_index, prepend=last)))
                last = doc_index[-1]
                rows += len(group)
                self._lists.update(name for name in self._names if not self._fits_tensor(name, group[name]))
                for batch in group.select(names).to_batches():
                    writer.write_batch(batch)
                    sizes.append(len(batch))
        self._edges = np.concatenate([*starts, [rows]])
        self._batch_edges = offsets(np.array(sizes, np.int64))

    def _read_groups(self, table: Table, names: list[str]) -> Iterator[pa.Table]:
        for opener, path in list_shard_openers(table):
            with opener as shard:
                self._vectors.add_shard(shard, path)
                yield from filter(len, shard.read_groups(names))

    def _fits_tensor(self, name: str, values: pa.ChunkedArray) -> bool:
        kind = values.type
        if name == LOGITS and pa.types.is_fixed_size_list(kind):
            return pa.types.is_floating(kind.value_type) and not values.null_count
        if pa.types.is_floating(kind) or (name in self._class_names and pa.types.is_integer(kind)):
            return True
        return (pa.types.is_integer(kind) or pa.types.is_boolean(kind)) and not values.null_count

    @cached_property
    def _reader(self) -> pa.ipc.RecordBatchFileReader:
        return pa.ipc.open_file(pa.memory_map(self._columns_path))

    def _read_columns(self, start: int, end: int) -> Any:
        if not (self._names or self._column.scale):
            return None
        parts = []
        number = int(self._batch_edges.searchsorted(start, "right")) - 1
        while start < end:
            parts.append(self._reader.get_batch(number).slice(start - self._batch_edges[number], end - start))
            start += len(parts[-1])
            number += 1
        return parts[0] if len(parts) == 1 else pa.concat_batches(parts)

    def _convert(self, name: str, values: pa.Array) -> Tensor | list[Any]:
        if name in self._lists:
            return list(values.to_pylist())
        if name in self._class_names:
            numbers = values.fill_null(NO_LABEL).to_numpy().astype(np.int64)
            return torch.from_numpy(np.where(numbers == NO_LABEL, _IGNORED, numbers))
        if pa.types.is_fixed_size_list(values.type):
            return torch.tensor(values.flatten().to_numpy()).view(len(values), -1)
        array = values.to_numpy(zero_copy_only=False)
        return torch.from_numpy(array.astype(np.int64 if array.dtype.kind in "iu" else array.dtype))

    def _pad(self, name: str, values: list[Any]) -> Any:
        if not isinstance(values[0], Tensor):
            return values
        return pad_sequence(values, batch_first=True, padding_value=_IGNORED if name in self._class_names else 0)
