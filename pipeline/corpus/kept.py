"""`corpus.keep_columns`: one type for each over the whole corpus, and its values spread over the rows."""

import base64
import contextlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import pyarrow as pa

from ..arrays import Ints
from ..errors import WordtableError, cause
from .columns import Columns, matching
from .documents import Document

_BYTES_TYPED_AT_ONCE = 1 << 18
_NO_TYPE = (pa.ArrowException, OverflowError, UnicodeError)
_WAY_OUT = "Give its values one type, or leave it out."

MAX_KEPT_NESTING = 30  # Parquet spends two levels on a list, and its readers stop not far above twice this


@dataclass(frozen=True)
class KeptColumn:
    name: str
    type: pa.DataType  # in the table
    per_row: bool

    def spread(self, values: list[Any], document: Ints, index: Ints) -> pa.Array:
        """Expand a value for each document into a value for each row. Repeated text comes dictionary-encoded."""
        try:
            if self.per_row:
                pairs = zip(document.tolist(), index.tolist(), strict=True)
                return pa.array([values[d][i] if values[d] else None for d, i in pairs], self.type)
            array = pa.array(values, self.type)
        except pa.ArrowInvalid as error:  # an integer beyond 2**53, where other records have fractions
            raise WordtableError(f"{_refusal(self.name)}: {cause(error)}.\n{_WAY_OUT}") from None
        return (array.dictionary_encode() if self.is_shared else array).take(document)

    @property
    def is_shared(self) -> bool:
        """Tell whether a document's rows share one copy of its value."""
        return not self.per_row and self.type in (pa.string(), pa.binary())

    def to_json(self) -> list[Any]:
        return [self.name, _encode_type(self.type), self.per_row]

    @staticmethod
    def from_json(stored: list[Any]) -> "KeptColumn":
        return KeptColumn(stored[0], _decode_type(stored[1]), stored[2])


def _encode_type(kind: pa.DataType) -> str:
    return base64.b64encode(pa.schema([("", kind)]).serialize()).decode()


def _decode_type(text: str) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))).types[0]


def refuse_clashes(columns: Columns, taken: list[str]) -> None:
    """Refuse kept names that the table already has. Case is ignored, as DuckDB and Spark ignore it."""
    seen = {name.casefold() for name in taken}
    for old, new in list(zip(columns.kept, columns.kept_as, strict=True))[: len(columns.settings.keep_columns)]:
        if new.casefold() in seen:
            raise WordtableError(
                f"corpus.keep_columns would give the table a second column named {new!r}.\n"
                f"Keep it under another name, as in 'corpus.keep_columns=[{old} as my_{new}]'."
            )
        seen.add(new.casefold())


class KeptSurvey:
    """Finds each kept column's type from the documents of a file, or from the summaries of many files."""

    def __init__(self, columns: Columns) -> None:
        self._columns = columns
        self._types = [pa.null()] * len(columns.kept)
        self._fits = [0] * len(columns.kept)  # lists as long as their document's given words or spans
        self.misfits = [0] * len(columns.kept)
        self._waiting: list[Document] = []  # typed together, for speed
        self._size = 0
        self._declared: dict[str, pa.DataType] = {}  # by the file that those come from

    def see(self, document: Document) -> None:
        """Take a document just as it has been read."""
        if not self._columns.kept:
            return
        if self._size >= _BYTES_TYPED_AT_ONCE or self._columns.types is not self._declared:
            self._take_in_waiting()
        self._waiting.append(document)
        self._size += document.size + 100

    def _take_in_waiting(self) -> None:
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

    def summarize(self) -> dict[str, Any]:
        """Return all that was seen as plain values."""
        self._take_in_waiting()
        types = [_encode_type(kind) for kind in self._types]
        return {"types": types, "fits": self._fits, "misfits": self.misfits, "seen": list(self._columns.seen)}

    def add_summary(self, summary: Mapping[str, Any], where: str) -> None:
        self._columns.seen |= dict.fromkeys(summary["seen"])
        for number, name in enumerate(self._columns.kept):
            self._fits[number] += summary["fits"][number]
            self.misfits[number] += summary["misfits"][number]
            known, kind = self._types[number], _decode_type(summary["types"][number])
            try:
                self._types[number] = _unify(known, kind)
            except _NO_TYPE:
                raise WordtableError(
                    f"{where}: {_refusal(name)}: it holds {kind} here and {known} in earlier files.\n{_WAY_OUT}"
                ) from None

    def result(self, fixed: Mapping[str, pa.DataType] | None = None) -> list[KeptColumn]:
        """Decide each column. `fixed` has the types of a table that these files are added to."""
        columns, found = self._columns, []
        for number, (name, new_name) in enumerate(zip(columns.kept, columns.kept_as, strict=True)):
            kind, fits = self._types[number], self._fits[number]
            # A column gives one value a row when most of its lists are as long as the given words or spans.
            is_list = pa.types.is_list(kind) and name not in columns.settings.document_columns
            per_row = is_list and fits > 0 and fits >= self.misfits[number]
            if fixed is None and pa.types.is_null(kind) and not matching(name, columns.seen):
                raise WordtableError(f"In the whole corpus, {columns.missing(name, columns.seen)}.")
            if fixed and new_name in fixed:
                found.append(_fit_to_table(new_name, kind, [per_row, not per_row] if is_list else [False], fixed))
            else:
                found.append(KeptColumn(new_name, _storable(kind.value_type if per_row else kind), per_row))
        return found


def _fit_to_table(name: str, kind: pa.DataType, ways: list[bool], fixed: Mapping[str, pa.DataType]) -> KeptColumn:
    for per_row in ways:
        with contextlib.suppress(*_NO_TYPE):
            if _unify(fixed[name], kind.value_type if per_row else kind) == fixed[name]:
                return KeptColumn(name, fixed[name], per_row)
    raise WordtableError(
        f"The column {name!r} is {fixed[name]} in the table, and the new files hold {kind}.\n"
        "Give their values the table's type, or make the table anew in another output.dir."
    )


def _unify(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    return pa.unify_schemas([pa.schema([("", one)]), pa.schema([("", other)])], promote_options="permissive").types[0]


def _common(known: pa.DataType, values: list[Any], declared: pa.DataType | None) -> pa.DataType:
    """Find the type that holds both the known type and these values."""
    kind = pa.array(values).type if declared is None else _plain(declared)
    if pa.types.is_floating(kind) and any(isinstance(value, bool) for value in values):
        raise pa.ArrowTypeError("true and false are not numbers")
    kind = _unify(known, kind)
    if _depth(kind) > MAX_KEPT_NESTING:
        raise OverflowError(f"a kept value may be nested {MAX_KEPT_NESTING} levels deep at most")
    return kind


def _no_one_type(
    name: str, known: pa.DataType, documents: list[Document], values: list[Any], declared: pa.DataType | None
) -> WordtableError:
    """Build the error for a column of mixed types, naming the first record that does not fit."""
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
    """Replace a type by the equivalent one that every Parquet reader takes."""
    if pa.types.is_dictionary(kind):
        return _plain(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_plain(kind.value_type))
    return kind


def _storable(kind: pa.DataType) -> pa.DataType:
    """Replace null types and empty structs, which Parquet or its readers refuse."""
    if pa.types.is_null(kind):
        return pa.string()
    if pa.types.is_list(kind):
        return pa.list_(_storable(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _storable(field.type)) for field in kind] or [("empty", pa.string())])
    return kind
