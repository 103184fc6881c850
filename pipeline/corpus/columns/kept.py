"""`corpus.keep_columns`: one type for each over the whole corpus, and its values spread over the rows."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import pyarrow as pa

from ...arrays import Ints
from ...errors import WordtableError, cause
from ...settings.schema import CorpusSettings
from ..documents import CorpusError, Document, suggest
from .classes import (
    MOST_CLASSES,
    NO_LABEL,
    check_labels,
    extend_classes,
    list_labels,
    make_numbered_type,
    map_labels,
    pack_numbers,
)
from .wanted import Columns

_BYTES_TYPED_AT_ONCE = 1 << 18
_TYPE_ERRORS = (pa.ArrowException, OverflowError, UnicodeError)  # what Arrow raises for values that have no one type
_EMPTY_FIELD = "empty"  # stands in a struct that has no field
_WAY_OUT = "Give its values one type, or leave it out."

MAX_KEPT_NESTING = 30  # Parquet spends two levels on a list, and its readers stop not far above twice this


class ColumnConflict(WordtableError):
    """New values do not go with those that a table has in a kept column."""


@dataclass(frozen=True)
class StoredColumn:
    """A kept column of a table that is being added to."""

    type: pa.DataType
    fits: int = 0  # its lists that were as long as their document's given words or spans
    misfits: int = 0
    classes: list[str] | None = None
    unlabelled: Sequence[str] = ()  # see KeptColumn
    splits: Sequence[str] = ()  # all that the table has


@dataclass(frozen=True)
class KeptColumn:
    """A column of the corpus as the table has it."""

    name: str
    type: pa.DataType
    per_row: bool  # each document has a list, with a value for each given word or span
    classes: list[str] | None = None  # of a ClassLabel. Its rows have their numbers
    unlabelled: Sequence[str] = ()  # the splits in which -1 is no class, because they have no other label

    def spread(self, values: list[Any], document: Ints, index: Ints) -> pa.Array:
        """Expand a value for each document into a value for each row. Repeated text comes dictionary-encoded."""
        if self.classes is not None:
            values = map_labels(values, lambda label: self.numbers.get(label, label))
        try:
            if self.per_row:
                pairs = zip(document.tolist(), index.tolist(), strict=True)
                return pa.array([values[number][at] if values[number] else None for number, at in pairs], self.type)
            array = pa.array(values, self.type)
        except pa.ArrowInvalid as error:  # an integer beyond 2**53, where other records have fractions
            raise WordtableError(f"{_describe_refusal(self.name)}: {cause(error)}.\n{_WAY_OUT}") from None
        if self.is_shared:
            array = array.dictionary_encode()
        return array.take(document)

    @cached_property
    def numbers(self) -> dict[str, int]:
        return {name: number for number, name in enumerate(self.classes or ())}

    @property
    def is_shared(self) -> bool:
        """Tell whether a document's rows share one copy of its value."""
        return not self.per_row and self.type in (pa.string(), pa.binary())

    def to_json(self) -> list[Any]:
        return [self.name, _encode_type(self.type), self.per_row, self.classes, self.unlabelled]

    @staticmethod
    def from_json(stored: list[Any]) -> "KeptColumn":
        name, encoded_type, *others = stored
        return KeptColumn(name, _decode_type(encoded_type), *others)


def _encode_type(kind: pa.DataType) -> str:
    return base64.b64encode(pa.schema([("", kind)]).serialize()).decode()


def _decode_type(text: str) -> pa.DataType:
    return pa.ipc.read_schema(pa.py_buffer(base64.b64decode(text))).types[0]


def keep_lists_whole(settings: CorpusSettings) -> CorpusSettings:
    """Give the settings for a table whose rows are no words, so that no list is spread over them."""
    kept = (column.rpartition(" as ")[0] or column for column in settings.keep_columns)
    return replace(settings, document_columns=tuple(kept))


def refuse_clashes(columns: Columns, taken: list[str]) -> None:
    """Refuse kept names that the table already has. Case is ignored, as DuckDB and Spark ignore it."""
    seen = {name.casefold() for name in taken}
    asked = len(columns.settings.keep_columns)  # the columns after these are read for other keys, and not written
    for number, (old, new) in enumerate(zip(columns.kept[:asked], columns.kept_as[:asked], strict=True)):
        if new.casefold() in seen:
            renamed = [*columns.settings.keep_columns]
            renamed[number] = f"{old} as my_{new}"
            raise WordtableError(
                f"corpus.keep_columns would give the table a second column named {new!r}.",
                suggestions=[suggest("To keep it under another name", keep_columns=renamed)],
            )
        seen.add(new.casefold())


class KeptSurvey:
    """Finds each kept column's type from the documents of a file, or from the summaries of many files."""

    def __init__(self, columns: Columns, lent: Mapping[str, list[str]] | None = None) -> None:
        """`lent` has the classes with which a new table's class columns begin."""
        self._columns = columns
        self._lent = lent or {}
        self._types = [pa.null()] * len(columns.kept)
        self._fits = [0] * len(columns.kept)  # lists as long as their document's given words or spans
        self._misfits = [0] * len(columns.kept)  # lists of another length
        self._labels: list[set[Any]] = [set() for _ in columns.kept]  # of corpus.class_columns, where none are declared
        self._labels_by_split: list[dict[str, set[str]]] = [
            defaultdict(set) for _ in columns.kept
        ]  # the same, as names
        self._classes: list[list[str]] = [[] for _ in columns.kept]  # the declared ones
        self._waiting: list[Document] = []  # typed together, for speed
        self._size = 0  # of those, in bytes
        self._declared: dict[str, pa.DataType] = {}  # by the file that those come from

    def add_document(self, document: Document) -> None:
        """Take in a document's kept values, just after it has been read."""
        if not self._columns.kept:
            return
        if self._size >= _BYTES_TYPED_AT_ONCE or self._columns.types is not self._declared:
            self._survey_waiting()
        self._waiting.append(document)
        self._size += document.size + 100

    def _survey_waiting(self) -> None:
        documents = self._waiting
        declared = self._declared
        self._waiting = []
        self._size = 0
        self._declared = self._columns.types
        for number, name in enumerate(self._columns.kept):
            values = [document.kept[number] for document in documents]
            for value, document in zip(values, documents, strict=True):
                if not isinstance(value, list) or document.spans is None:
                    continue
                if len(value) != len(document.spans):
                    self._misfits[number] += 1
                elif value:  # an empty list beside no words shows nothing
                    self._fits[number] += 1
            try:
                self._types[number] = _widen_type(self._types[number], values, declared.get(name))
            except _TYPE_ERRORS:
                raise _explain_mixed_types(name, self._types[number], documents, values, declared.get(name)) from None
            if self._columns.is_class_column(number) and name not in self._columns.classes:
                make_numbered_type(name, self._types[number])
                self._labels[number].update(list_labels(values))
                check_labels(name, self._labels[number])

    def summarize(self) -> dict[str, Any]:
        """Return all that was seen as plain values."""
        self._survey_waiting()
        types = [_encode_type(kind) for kind in self._types]
        classes = [self._columns.classes.get(name) for name in self._columns.kept]
        labels = {"classes": classes, "labels": list(map(sorted, self._labels))}
        return {"types": types, "fits": self._fits, "misfits": self._misfits, "seen": list(self._columns.seen)} | labels

    def add_summary(self, summary: Mapping[str, Any], where: str, split: str) -> None:
        """Take in what `summarize` returned for the file named `where`."""
        self._columns.seen |= dict.fromkeys(summary["seen"])
        for number, name in enumerate(self._columns.kept):
            self._fits[number] += summary["fits"][number]
            self._misfits[number] += summary["misfits"][number]
            known = self._types[number]
            kind = _decode_type(summary["types"][number])
            self._classes[number] = extend_classes(self._classes[number], summary["classes"][number] or ())
            if self._columns.is_class_column(number):
                kind = kind if pa.types.is_null(kind) else make_numbered_type(name, kind)
                self._labels[number].update(summary["labels"][number])
                self._labels_by_split[number][split].update(map(str, summary["labels"][number]))
                check_labels(name, self._labels[number])
            try:
                self._types[number] = unify_types(known, kind)
            except _TYPE_ERRORS:
                raise WordtableError(
                    f"{where}: {_describe_refusal(name)}: it holds {kind} here and {known} in earlier files.\n"
                    f"{_WAY_OUT}"
                ) from None

    def decide_columns(self, stored: Mapping[str, StoredColumn] | None = None) -> list[KeptColumn]:
        """Decide each column. `stored` has those of a table that these files are added to."""
        columns = self._columns
        has_places = bool(columns.settings.words_column or columns.settings.spans_column)
        if stored is None:
            unseen = [name for name, kind in zip(columns.kept, self._types, strict=True) if pa.types.is_null(kind)]
            columns.require_seen([*unseen, *columns.joined])
        found = []
        for number, (name, new_name) in enumerate(zip(columns.kept, columns.kept_as, strict=True)):
            kind = self._types[number]
            before = (stored or {}).get(new_name, StoredColumn(pa.null()))
            fits = self._fits[number] + before.fits
            misfits = self._misfits[number] + before.misfits
            # A column gives one value a row when most of its lists are as long as the given words or spans.
            is_list = pa.types.is_list(kind) and name not in (*columns.settings.document_columns, columns.target)
            per_row = is_list and fits > 0 and fits >= misfits
            if (
                is_list and has_places and not (fits or misfits or pa.types.is_null(before.type))
            ):  # then the table's own way holds
                per_row = not pa.types.is_list(before.type)
            classes, unlabelled = self._decide_classes(number, before, is_new=stored is None)
            if classes is not None and pa.types.is_null(kind) and pa.types.is_null(before.type):
                kind = pa.int64()
            column = _fit_to_table(name, new_name, kind, per_row, is_list, before.type)
            found.append(replace(column, classes=classes, unlabelled=unlabelled))
        return found

    def _decide_classes(self, number: int, before: StoredColumn, is_new: bool) -> tuple[list[str] | None, list[str]]:
        """List a column's classes, with a table's own in front, and its unlabelled splits. A plain one stays plain."""
        if before.classes is None and not (is_new and (self._classes[number] or self._columns.is_class_column(number))):
            return None, []
        unlabelled = list(before.unlabelled)
        labels: set[str] = set()
        for split, found in self._labels_by_split[number].items():
            if found == {str(NO_LABEL)} and split not in before.splits:
                unlabelled.append(split)
            if split in unlabelled and found > {str(NO_LABEL)}:
                raise WordtableError(
                    f"In the split {split} of the table, -1 in {self._columns.kept[number]!r} means no label, and the "
                    "new files have it beside other labels.\nLeave those cells empty, or use another output.dir."
                )
            labels |= found - {str(NO_LABEL)} if split in unlabelled else found
        name = self._columns.kept_as[number]
        known = self._lent.get(name, []) if before.classes is None else before.classes
        classes = extend_classes(known, self._classes[number], labels)
        if known and len(classes) > max(len(known), MOST_CLASSES):
            raise WordtableError(
                f"{name!r} has {len(known):,} classes already, and these files would bring it to {len(classes):,}. "
                f"The limit is {MOST_CLASSES:,}, which includes removed classes.\n"
                "Make the table anew in another output.dir, without that column in corpus.class_columns."
            )
        return classes, unlabelled


def find_class_numbers(summary: Mapping[str, Any] | None, kept: Sequence[KeptColumn]) -> dict[str, str] | None:
    """Pack the numbers of the classes that a file has or declares, by column. Return None if no column has classes."""
    found = {}
    for at, column in enumerate(kept):
        if column.classes is not None:
            names = [*(summary["classes"][at] or ()), *map(str, summary["labels"][at])] if summary else []
            found[column.name] = pack_numbers([column.numbers[name] for name in names if name in column.numbers])
    return found or None


def get_list_counts(summary: Mapping[str, Any] | None) -> list[list[int]] | None:
    """Give each column's fits and misfits from a summary, or None if there are none."""
    counts = [list(pair) for pair in zip(summary["fits"], summary["misfits"], strict=True)] if summary else []
    return counts if any(map(any, counts)) else None


def find_shown_type(values: pa.Array) -> pa.DataType:
    """Find the type that stored values show. It is null wherever they have nothing but nulls."""
    values = values.drop_null()
    if not len(values):
        return pa.null()
    if pa.types.is_list(values.type):
        return pa.list_(find_shown_type(values.flatten()))
    if pa.types.is_struct(values.type):
        fields = [
            (field.name, find_shown_type(part)) for field, part in zip(values.type, values.flatten(), strict=True)
        ]
        return pa.struct([] if fields == [(_EMPTY_FIELD, pa.null())] else fields)
    return values.type


def unify_types(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    return pa.unify_schemas([pa.schema([("", one)]), pa.schema([("", other)])], promote_options="permissive").types[0]


def _fit_to_table(
    name: str, new_name: str, kind: pa.DataType, per_row: bool, is_list: bool, table_type: pa.DataType
) -> KeptColumn:
    """Return the column whose type holds both a table's values and new ones of this kind."""

    def unify(spread: bool) -> pa.DataType | None:
        try:
            return unify_types(table_type, kind.value_type if spread else kind)
        except _TYPE_ERRORS:
            return None

    if (unified := unify(per_row)) is not None:
        return KeptColumn(new_name, _make_storable(unified), per_row)
    if is_list and unify(not per_row) is not None:
        ways = ["one list for each document", "one item for each word or span"]
        raise ColumnConflict(
            f"The table keeps {name!r} as {ways[not per_row]}, and with the new files it would be {ways[per_row]}.\n"
            f"Mend the lists in those. Or make the table anew in another output.dir, where "
            f"'corpus.document_columns=[{name}]' keeps each list whole, whatever its length."
        )
    raise ColumnConflict(
        f"The column {new_name!r} is {table_type} in the table, and the new files hold {kind}.\n"
        "Give their values the table's type, or make the table anew in another output.dir."
    )


def _widen_type(known: pa.DataType, values: list[Any], declared: pa.DataType | None) -> pa.DataType:
    """Find the type that holds both the known type and these values."""
    kind = pa.array(values).type if declared is None else _simplify_type(declared)
    if pa.types.is_floating(kind) and any(isinstance(value, bool) for value in values):
        raise pa.ArrowTypeError("true and false are not numbers")
    kind = unify_types(known, kind)
    if _measure_depth(kind) > MAX_KEPT_NESTING:
        raise pa.ArrowInvalid(f"a kept value may be nested {MAX_KEPT_NESTING} levels deep at most")
    return kind


def _explain_mixed_types(
    name: str, known: pa.DataType, documents: list[Document], values: list[Any], declared: pa.DataType | None
) -> WordtableError:
    """Build the error for a column of mixed types, naming the first record that does not fit."""
    where = documents[-1].id
    reason = "the values up to here have no one type"
    for document, value in zip(documents, values, strict=True):
        try:
            known = _widen_type(known, [value], declared)
        except _TYPE_ERRORS as error:
            where = document.id
            reason = f"{repr(value)[:60]} does not fit ({cause(error)})"
            break
    return CorpusError(f"{where}: {_describe_refusal(name)}", _WAY_OUT, f": {reason}")


def _describe_refusal(name: str) -> str:
    return f"{name!r} (corpus.keep_columns) cannot be a column of the table"


def _measure_depth(kind: pa.DataType) -> int:
    return max((1 + _measure_depth(kind.field(number).type) for number in range(kind.num_fields)), default=0)


def _simplify_type(kind: pa.DataType) -> pa.DataType:
    """Replace a type by the equivalent one that every Parquet reader takes."""
    if pa.types.is_dictionary(kind):
        return _simplify_type(kind.value_type)
    if pa.types.is_large_string(kind) or pa.types.is_string_view(kind):
        return pa.string()
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return pa.list_(_simplify_type(kind.value_type))
    return kind


def _make_storable(kind: pa.DataType) -> pa.DataType:
    """Replace null types and empty structs, which Parquet or its readers refuse."""
    if pa.types.is_null(kind):
        return pa.string()
    if pa.types.is_list(kind):
        return pa.list_(_make_storable(kind.value_type))
    if pa.types.is_struct(kind):
        return pa.struct([(field.name, _make_storable(field.type)) for field in kind] or [(_EMPTY_FIELD, pa.string())])
    return kind
