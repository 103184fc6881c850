"""`corpus.keep_columns`: inferring each column's type over the whole corpus, and copying its values to the rows."""

import base64
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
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
_EMPTY_FIELD = "empty"  # a placeholder field, since Parquet cannot store an empty struct
_TYPE_ADVICE = "Give its values one type, or leave it out."

MAX_KEPT_NESTING = 30  # a list takes two levels in Parquet, and Parquet readers limit the depth


class ColumnConflict(WordtableError):
    """New values are incompatible with a kept column of the existing table."""


@dataclass(frozen=True)
class StoredColumn:
    """A kept column of the existing table, in an update."""

    type: pa.DataType
    fits: int = 0  # the number of its lists that were as long as their document's given words or spans
    misfits: int = 0
    classes: list[str] | None = None
    unlabelled: Sequence[str] = ()  # see KeptColumn
    splits: Sequence[str] = ()  # all the splits of the table


@dataclass(frozen=True)
class KeptColumn:
    """A kept column, with its name and type in the table."""

    name: str
    type: pa.DataType
    per_row: bool  # each document has a list, with a value for each given word or span
    classes: list[str] | None = None  # the class names, if the column is stored as a ClassLabel
    unlabelled: Sequence[str] = ()  # the splits whose only label is -1, which there means "no label"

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
            raise WordtableError(f"{_describe_refusal(self.name)}: {cause(error)}.\n{_TYPE_ADVICE}") from None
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
    """Return settings that copy every kept list whole, for a table whose rows are not words."""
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


@dataclass
class _ColumnStats:
    """Statistics of one kept column, over the records that have been read so far."""

    name: str  # in the corpus
    table_name: str
    is_class: bool  # corpus.class_columns lists it
    type: pa.DataType = field(default_factory=pa.null)
    fits: int = 0  # the number of lists that are as long as their document's given words or spans
    misfits: int = 0  # the number of lists of another length
    classes: list[str] = field(default_factory=list)  # the class names that files declare
    labels: set[Any] = field(default_factory=set)  # the values of a class column whose files declare no names
    labels_by_split: dict[str, set[str]] = field(default_factory=lambda: defaultdict(set))


class KeptSurvey:
    """Infers each kept column's type, either from the documents of one file or from the summaries of many files."""

    def __init__(self, columns: Columns, lent: Mapping[str, list[str]] | None = None) -> None:
        """`lent` has class names from another table, with which a new table's class columns start."""
        self._columns = columns
        self._initial_classes = lent or {}
        names = enumerate(zip(columns.kept, columns.kept_as, strict=True))
        self._stats = [_ColumnStats(old, new, columns.is_class_column(number)) for number, (old, new) in names]
        self._batch: list[Document] = []  # Arrow infers types much faster from many values at once
        self._batch_bytes = 0

    def add_document(self, document: Document) -> None:
        """Add a document's kept values. All documents must come from the file that `columns` is reading."""
        if not self._stats:
            return
        if self._batch_bytes >= _BYTES_TYPED_AT_ONCE:
            self._flush()
        self._batch.append(document)
        self._batch_bytes += document.size + 100

    def _flush(self) -> None:
        documents, self._batch, self._batch_bytes = self._batch, [], 0
        for number, stats in enumerate(self._stats):
            values = [document.kept[number] for document in documents]
            for value, document in zip(values, documents, strict=True):
                if not isinstance(value, list) or document.spans is None:
                    continue
                if len(value) != len(document.spans):
                    stats.misfits += 1
                elif value:  # an empty list in a document without words is no evidence
                    stats.fits += 1
            declared = self._columns.types.get(stats.name) if documents else None
            try:
                stats.type = _widen_type(stats.type, values, declared)
            except _TYPE_ERRORS:
                raise _explain_mixed_types(stats.name, stats.type, documents, values, declared) from None
            if stats.is_class and stats.name not in self._columns.classes:
                make_numbered_type(stats.name, stats.type)  # refuses a type that cannot be a class
                stats.labels.update(list_labels(values))
                check_labels(stats.name, stats.labels)

    def summarize(self) -> dict[str, Any]:
        """Return the statistics of one file as plain values, which are stored with the file's plan."""
        self._flush()
        return {
            "types": [_encode_type(stats.type) for stats in self._stats],
            "fits": [stats.fits for stats in self._stats],
            "misfits": [stats.misfits for stats in self._stats],
            "seen": list(self._columns.seen),
            "classes": [self._columns.classes.get(stats.name) for stats in self._stats],
            "labels": [sorted(stats.labels) for stats in self._stats],
        }

    def add_summary(self, summary: Mapping[str, Any], where: str, split: str) -> None:
        """Add what `summarize` returned for the file named `where`."""
        self._columns.seen |= dict.fromkeys(summary["seen"])
        for number, stats in enumerate(self._stats):
            stats.fits += summary["fits"][number]
            stats.misfits += summary["misfits"][number]
            stats.classes = extend_classes(stats.classes, summary["classes"][number] or ())
            kind = _decode_type(summary["types"][number])
            if stats.is_class:
                kind = kind if pa.types.is_null(kind) else make_numbered_type(stats.name, kind)
                stats.labels.update(summary["labels"][number])
                stats.labels_by_split[split].update(map(str, summary["labels"][number]))
                check_labels(stats.name, stats.labels)
            try:
                stats.type = unify_types(stats.type, kind)
            except _TYPE_ERRORS:
                raise WordtableError(
                    f"{where}: {_describe_refusal(stats.name)}: it holds {kind} here and {stats.type} in earlier "
                    f"files.\n{_TYPE_ADVICE}"
                ) from None

    def decide_columns(self, stored: Mapping[str, StoredColumn] | None = None) -> list[KeptColumn]:
        """Decide the type of each kept column. In an update, `stored` has the columns of the existing table."""
        if stored is None:
            all_null = [stats.name for stats in self._stats if pa.types.is_null(stats.type)]
            self._columns.require_seen([*all_null, *self._columns.joined])
        found = []
        for stats in self._stats:
            before = (stored or {}).get(stats.table_name, StoredColumn(pa.null()))
            kind = stats.type
            copied_whole = (*self._columns.settings.document_columns, self._columns.target)
            is_list = pa.types.is_list(kind) and stats.name not in copied_whole
            per_row = is_list and self._is_per_row(stats, before)
            classes, unlabelled = self._decide_classes(stats, before, is_new=stored is None)
            if classes is not None and pa.types.is_null(kind) and pa.types.is_null(before.type):
                kind = pa.int64()
            column = _fit_to_table(stats.name, stats.table_name, kind, per_row, is_list, before.type)
            found.append(replace(column, classes=classes, unlabelled=unlabelled))
        return found

    def _is_per_row(self, stats: _ColumnStats, before: StoredColumn) -> bool:
        """Tell whether at least half of a column's lists have one item for each given word or span."""
        fits, misfits = stats.fits + before.fits, stats.misfits + before.misfits
        has_places = self._columns.settings.words_column or self._columns.settings.spans_column
        if has_places and not (fits or misfits or pa.types.is_null(before.type)):
            return not pa.types.is_list(before.type)  # without evidence, the existing table decides
        return fits > 0 and fits >= misfits

    def _decide_classes(
        self, stats: _ColumnStats, before: StoredColumn, is_new: bool
    ) -> tuple[list[str] | None, list[str]]:
        """Return a column's classes, or None if it has none, and the splits in which -1 means no label.

        An update appends new classes to the table's own, and never turns a plain column into a class column.
        """
        if before.classes is None and not (is_new and (stats.classes or stats.is_class)):
            return None, []
        unlabelled = list(before.unlabelled)
        labels: set[str] = set()
        for split, found in stats.labels_by_split.items():
            if found == {str(NO_LABEL)} and split not in before.splits:
                unlabelled.append(split)
            if split in unlabelled and found > {str(NO_LABEL)}:
                raise WordtableError(
                    f"In the split {split} of the table, -1 in {stats.name!r} means no label, and the "
                    "new files have it beside other labels.\nLeave those cells empty, or use another output.dir."
                )
            labels |= found - {str(NO_LABEL)} if split in unlabelled else found
        name = stats.table_name
        known = self._initial_classes.get(name, []) if before.classes is None else before.classes
        classes = extend_classes(known, stats.classes, labels)
        if known and len(classes) > max(len(known), MOST_CLASSES):
            raise WordtableError(
                f"{name!r} has {len(known):,} classes already, and these files would bring it to {len(classes):,}. "
                f"The limit is {MOST_CLASSES:,}, which includes removed classes.\n"
                "Make the table again in another output.dir, without that column in corpus.class_columns."
            )
        return classes, unlabelled


def find_class_numbers(summary: Mapping[str, Any] | None, kept: Sequence[KeptColumn]) -> dict[str, str] | None:
    """Map each class column to a bitmap of the classes that a file has or declares. Return None if there is none."""
    found = {}
    for at, column in enumerate(kept):
        if column.classes is not None:
            names = [*(summary["classes"][at] or ()), *map(str, summary["labels"][at])] if summary else []
            found[column.name] = pack_numbers([column.numbers[name] for name in names if name in column.numbers])
    return found or None


def get_list_counts(summary: Mapping[str, Any] | None) -> list[list[int]] | None:
    """Count each kept column's lists that do and do not have one value per word. Return None if all are zero."""
    counts = [list(pair) for pair in zip(summary["fits"], summary["misfits"], strict=True)] if summary else []
    return counts if any(map(any, counts)) else None


def find_shown_type(values: pa.Array) -> pa.DataType:
    """Return the type of an array, with the null type for each nested field that contains only nulls."""
    values = values.drop_null()
    if not len(values):
        return pa.null()
    if pa.types.is_list(values.type):
        return pa.list_(find_shown_type(values.flatten()))
    if pa.types.is_struct(values.type):
        fields = list(zip(values.type.names, map(find_shown_type, values.flatten()), strict=True))
        return pa.struct([] if fields == [(_EMPTY_FIELD, pa.null())] else fields)
    return values.type


def unify_types(one: pa.DataType, other: pa.DataType) -> pa.DataType:
    return pa.unify_schemas([pa.schema([("", one)]), pa.schema([("", other)])], promote_options="permissive").types[0]


def _fit_to_table(
    name: str, new_name: str, kind: pa.DataType, per_row: bool, is_list: bool, table_type: pa.DataType
) -> KeptColumn:
    """Return a column whose type can hold both the existing table's values and new values of the type `kind`."""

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
            f"Fix the lists in the new files. Or make the table again in another output.dir, where "
            f"'corpus.document_columns=[{name}]' keeps each list whole, whatever its length."
        )
    raise ColumnConflict(
        f"The column {new_name!r} is {table_type} in the table, and the new files hold {kind}.\n"
        "Give their values the table's type, or make the table again in another output.dir."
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
    reason = "the values up to here do not have a single type"
    for document, value in zip(documents, values, strict=True):
        try:
            known = _widen_type(known, [value], declared)
        except _TYPE_ERRORS as error:
            where = document.id
            reason = f"{repr(value)[:60]} does not fit ({cause(error)})"
            break
    return CorpusError(f"{where}: {_describe_refusal(name)}", _TYPE_ADVICE, f": {reason}")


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
        return pa.struct([(one.name, _make_storable(one.type)) for one in kind] or [(_EMPTY_FIELD, pa.string())])
    return kind
