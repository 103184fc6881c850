"""`corpus.keep_columns`: one type for each over the whole corpus, and its values spread over the rows."""

import base64
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import WordtableError, cause
from ..words.text import Ints
from .columns import Columns
from .documents import Document

_BYTES_A_CHUNK = 1 << 30  # well inside the 2 GiB that one Arrow string array holds


@dataclass(frozen=True)
class KeptColumn:
    name: str
    type: pa.DataType  # in the table
    per_row: bool

    def spread(self, values: list[Any], document: Ints, index: Ints) -> pa.Array | pa.ChunkedArray:
        """From a value for each document to one for each row."""
        if self.per_row:
            pairs = zip(document.tolist(), index.tolist(), strict=True)
            return pa.array([values[d][i] if values[d] else None for d, i in pairs], self.type)
        array = pa.array(values, self.type)
        chunks = min(array.nbytes * len(document) // _BYTES_A_CHUNK + 1, len(document))
        return pa.chunked_array([array.take(chunk) for chunk in np.array_split(document, chunks)], self.type)

    def stored(self) -> list[Any]:
        return [self.name, base64.b64encode(pa.schema([("", self.type)]).serialize()).decode(), self.per_row]

    @staticmethod
    def restored(stored: list[Any]) -> "KeptColumn":
        name, schema, per_row = stored
        return KeptColumn(name, pa.ipc.read_schema(pa.py_buffer(base64.b64decode(schema))).types[0], per_row)


def refuse_clashes(columns: Columns, taken: list[str]) -> None:
    """Compared without case, as DuckDB and Spark compare column names."""
    seen = {name.casefold() for name in taken}
    for old, new in zip(columns.kept, columns.kept_as, strict=True):
        if new.casefold() in seen:
            raise WordtableError(
                f"corpus.keep_columns would give the table a second column named {new!r}.\n"
                f"Keep it under another name, as in 'corpus.keep_columns=[{old} as my_{new}]'."
            )
        seen.add(new.casefold())


class KeptSurvey:
    """Sees every document once, and then says what each kept column is."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._types = [pa.null()] * len(columns.kept)
        self._fits = [0] * len(columns.kept)  # lists as long as their document's given words or spans
        self.misfits = [0] * len(columns.kept)

    def see(self, documents: list[Document]) -> None:
        for number, name in enumerate(self._columns.kept):
            values = [document.kept[number] for document in documents]
            for value, document in zip(values, documents, strict=True):
                if isinstance(value, list) and document.spans is not None and (value or document.spans):
                    (self._fits if len(value) == len(document.spans) else self.misfits)[number] += 1
            try:
                self._types[number] = _common(self._types[number], self._type(name, values))
            except (pa.ArrowException, OverflowError) as error:
                raise WordtableError(
                    f"The values of {name!r} (corpus.keep_columns) have no one type, by the records from "
                    f"{documents[0].id} to {documents[-1].id}: {cause(error)}.\nGive them one type, or leave it out."
                ) from None

    def per_row(self) -> list[bool]:
        """A column gives one value a row when most of its lists are as long as the given words or spans."""
        whole = self._columns.settings.document_columns
        counts = zip(self._columns.kept, self._fits, self.misfits, strict=True)
        return [fits > 0 and fits >= misfits and name not in whole for name, fits, misfits in counts]

    def result(self) -> list[KeptColumn]:
        columns = self._columns
        for name, kind in zip(columns.kept, self._types, strict=True):
            if name not in columns.seen and pa.types.is_null(kind):
                raise WordtableError(f"In the whole corpus, {columns.missing(name, columns.seen)}.")
        found = zip(columns.kept_as, self._types, self.per_row(), strict=True)
        return [KeptColumn(name, _storable(kind.value_type if each else kind), each) for name, kind, each in found]

    def _type(self, name: str, values: list[Any]) -> pa.DataType:
        declared = self._columns.types.get(name)
        return pa.array(values).type if declared is None else _plain(declared)


def _common(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    return pa.unify_schemas([pa.schema([("", one)]), pa.schema([("", other)])], promote_options="permissive").types[0]


def _plain(kind: pa.DataType) -> pa.DataType:
    """The same values in the encoding that every Parquet reader takes."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain(kind.value_type))
    return kind


def _storable(kind: pa.DataType) -> pa.DataType:
    """Parquet has no struct without fields, and few readers like a column without a type."""
    if pa.types.is_null(kind):
        return pa.string()
    if pa.types.is_list(kind):
        return pa.list_(_storable(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _storable(field.type)) for field in kind] or [("empty", pa.string())])
    return kind
