"""A table as a data set of documents, for torch's DataLoader."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.utils.rnn import pad_sequence

from ..arrays import Ints
from ..errors import WordtableError
from ..vector_columns import VectorColumn
from .reader import Table
from .tensors import IGNORED_CLASS, ColumnFile, TensorReader

_MASK = "mask"


class Documents(torch.utils.data.Dataset[dict[str, Any]]):
    """An item has one document's vectors, as float32 [words, dim], and some of its columns.

    A column of numbers or of vectors is a tensor, and any other a list. A document without rows has no item.
    """

    def __init__(self, table: Table, column: VectorColumn, names: Sequence[str]) -> None:
        if "doc_index" not in table.schema.names:
            raise WordtableError(
                "by_document needs a table with a row for each occurrence. Open a table that stage=extract made."
            )
        if _MASK in names:
            raise WordtableError(
                f"The column {_MASK} would clash with the padding mask that collate adds to each batch.\nPass a list "
                f"of columns without it, or make the table again with 'corpus.keep_columns=[{_MASK} as my_{_MASK}]'."
            )
        self._column = column
        self._reader = TensorReader(table, column, names)
        self._edges = _find_document_edges(table)

    def __len__(self) -> int:
        return len(self._edges) - 1

    def __repr__(self) -> str:
        return f"<Documents: {len(self):,} items, each a dict with vectors of [words, {self._column.dim}]>"

    def __getitem__(self, number: int) -> dict[str, Any]:
        number = range(len(self))[number]
        start, end = self._edges[number : number + 2].tolist()
        return self._reader.make_tensors(self._reader.read([(start, end - start)], self._columns))

    def collate(self, items: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """Pad some items into a batch, and add `mask`, which is true for the words. Classes are padded with -100."""
        lengths = torch.tensor([len(item[self._column.name]) for item in items])
        batch = {name: self._pad(name, [item[name] for item in items]) for name in items[0]}
        return batch | {_MASK: torch.arange(int(lengths.max())) < lengths[:, None]}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "_columns"}

    @cached_property
    def _columns(self) -> ColumnFile:
        return self._reader.open_columns()

    def _pad(self, name: str, values: list[Any]) -> Any:
        if not isinstance(values[0], Tensor):
            return values
        padding = IGNORED_CLASS if name in self._reader.class_names else 0
        return pad_sequence(values, batch_first=True, padding_value=padding)


def _find_document_edges(table: Table) -> Ints:
    """Find the first row of each document, and the row past the last."""
    starts = []
    rows = 0
    last = -1
    for group in filter(len, table.row_groups(["doc_index"])):
        doc_index = group["doc_index"].to_numpy()
        starts.append(rows + np.flatnonzero(np.diff(doc_index, prepend=last)))
        last = doc_index[-1]
        rows += len(group)
    return np.concatenate([*starts, [rows]])
