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
_BYTES_TYPED_AT_ONCE = 1 << 18
_NO_TYPE = (pa.ArrowException, OverflowError, UnicodeError)
_WAY_OUT = "Give its values one type, or leave it out."

MAX_KEPT_NESTING = 30  # Parquet spends two levels on a list, and its readers stop not far above twice this


@dataclass(frozen=True)
class KeptColumn:
    name: str
    type: pa.DataType  # in the table
    per_row: bool

    def spread(self, values: list[Any], document: Ints, index: Ints) -> pa.Array | pa.ChunkedArray:
        """From a value for each document to one for each row."""
        try:
            return self._spread(values, document, index)
        except pa.ArrowInvalid as error:  # an integer beyond 2**53, where other records have fractions
            raise WordtableError(f"{_refusal(self.name)}: {cause(error)}.\n{_WAY_OUT}") from None

    def _spread(self, values: list[Any], document: Ints, index: Ints) -> pa.Array | pa.ChunkedArray:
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
        self._waiting: list[Document] = []  # typed together, for speed
        self._size = 0
        self._declared: dict[str, pa.DataType] = {}  # by the file that those come from

    def see(self, document: Document) -> None:
        """Takes a document just as it has been read."""
        if not self._columns.kept:
            return
        if self._size >= _BYTES_TYPED_AT_ONCE or self._columns.types is not self._declared:
            self.settle()
        self._waiting.append(document)
        self._size += document.size + 100

    def settle(self) -> None:
        """Takes the documents seen so far into account."""
        documents, declared = self._waiting, self._declared
        self._waiting, self._size, self._declared = [], 0, self._columns.types
        for number, name in enumerate(self._columns.kept):
            values = [document.kept[number] for document in documents]
            for value, document in zip(values, documents, strict=True):
                if isinstance(value, list) and document.spans is not None and (value or document.spans):
                    (self._fits if len(value) == len(document.spans) else self.misfits)[number] += 1
            try:
                self._types[number] = _common(self._types[number], values, declared.get(name))
            except _NO_TYPE:
                raise _no_one_type(name, self._types[number], documents, values, declared.get(name)) from None

    def per_row(self) -> list[bool]:
        """A column gives one value a row when most of its lists are as long as the given words or spans."""
        whole = self._columns.settings.document_columns
        return [
            pa.types.is_list(kind) and fits > 0 and fits >= misfits and name not in whole
            for name, kind, fits, misfits in zip(self._columns.kept, self._types, self._fits, self.misfits, strict=True)
        ]

    def result(self) -> list[KeptColumn]:
        columns = self._columns
        for name, kind in zip(columns.kept, self._types, strict=True):
            if name not in columns.seen and pa.types.is_null(kind):
                raise WordtableError(f"In the whole corpus, {columns.missing(name, columns.seen)}.")
        found = zip(columns.kept_as, self._types, self.per_row(), strict=True)
        return [KeptColumn(name, _storable(kind.value_type if each else kind), each) for name, kind, each in found]


def _common(known: pa.DataType, values: list[Any], declared: pa.DataType | None) -> pa.DataType:
    """The type that holds both what is known and these values."""
    kind = pa.array(values).type if declared is None else _plain(declared)
    if pa.types.is_floating(kind) and any(isinstance(value, bool) for value in values):
        raise pa.ArrowTypeError("true and false are not numbers")
    kind = pa.unify_schemas([pa.schema([("", known)]), pa.schema([("", kind)])], promote_options="permissive").types[0]
    if _depth(kind) > MAX_KEPT_NESTING:
        raise OverflowError(f"a kept value may be nested {MAX_KEPT_NESTING} levels deep at most")
    return kind


def _no_one_type(
    name: str, known: pa.DataType, documents: list[Document], values: list[Any], declared: pa.DataType | None
) -> WordtableError:
    """Goes through the values one by one, to name the record that does not fit."""
    where, reason = documents[-1].id, "the values up to here have no one type"
    for document, value in zip(documents, values, strict=True):
        try:
            known = _common(known, [value], declared)
        except _NO_TYPE as error:
            where, reason = document.id, f"{repr(value)[:60]} does not fit ({cause(error)})"
            break
    return WordtableError(f"{where}: {_refusal(name)}: {reason}.\n{_WAY_OUT}")


def _refusal(name: str) -> str:
    return f"{name!r} (corpus.keep_columns) cannot be a column of the table"


def _depth(kind: pa.DataType) -> int:
    return max((1 + _depth(kind.field(number).type) for number in range(kind.num_fields)), default=0)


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
