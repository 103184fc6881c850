"""The columns that the settings ask for: finding them in a record, and making a document of their values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ...settings.schema import CorpusSettings
from ..documents import BadFile, Document, Record, Unreadable, check_unicode
from .given import locate_words
from .lists import as_list, parse_list
from .name_columns import read_name_columns
from .span_units import UnitSurvey
from .spans import list_spans, locate_spans, pair_columns

ABSENT = object()  # in place of the value of a column that a record lacks
MAX_SIDE_CHARS = 10_000  # of a sentence pair, whose memory follows the product of its sides
MAX_NAMES_SEEN = 100  # enough for a message that lists a corpus's columns


class Columns:
    """Knows which columns are wanted and by which key, and notes what the file being read shows of them."""

    def __init__(self, settings: CorpusSettings, extra: Mapping[str, str] | None = None) -> None:
        """`extra` maps further columns, which are read like kept ones, to the keys that ask for them."""
        self.settings = settings
        self.main = settings.words_column or settings.text_column or ""  # by which a header or a record is recognised
        self.kept: list[str] = []  # by their names in the corpus
        self.kept_as: list[str] = []  # by their names in the table
        self._keys: dict[str, str] = {}  # each wanted column, with the key that asks for it
        for column in settings.keep_columns:
            old, _, new = column.rpartition(" as ")
            self._keep(old or new, new, "corpus.keep_columns")
        extra = dict(extra or {})
        if settings.context not in (None, "newdoc", "file"):
            extra[settings.context] = "corpus.context"
        for name, key in extra.items():
            if name not in self.kept_as:
                self._keep(name, name, key)

        self._needed: dict[str, str] = {}  # the columns that every record must have
        for name in ("text_column", "id_column", "words_column", "spans_column"):
            if column := getattr(settings, name):
                self._needed[column] = f"corpus.{name}"
        self.target = next((name for name, key in extra.items() if key == "align.target"), None)
        if self.target:
            self._needed[self.target] = "align.target"
        self._keys |= self._needed
        # Beside given words, a text column is welcome but only needed when the user has named one.
        self._optional = {"text"} - set(self.kept) if settings.words_column else set()
        # A spans column `a:b` may be the two columns a and b.
        halves = (settings.spans_column or "").split(":")
        self._edge_columns = halves if len(halves) == 2 else []
        self._keys |= dict.fromkeys(self._edge_columns, "corpus.spans_column")

        self.types: dict[str, pa.DataType] = {}  # of the kept columns, where the file being read declares them
        self.classes: dict[str, list[str]] = {}  # the same for the names of a ClassLabel
        self.seen: dict[str, None] = {}  # where each record has its own columns: the names met so far, in order
        self.units = UnitSurvey()  # of the file being read
        self.from_name: dict[str, Any] = {}  # the wanted values that its name gives, unless a record has its own

    def take_name(self, name: str) -> None:
        """Begin a file of this name."""
        values = read_name_columns(name, self.settings.name_pattern)
        wanted = [one for one in self._keys if one != self.main]
        self.from_name = {one: values[found] for one in wanted for found in match_names(one, values)}
        self.seen |= dict.fromkeys(self.from_name)

    def wants(self, name: str) -> bool:
        """Tell whether a key asks for a column, or for something inside it."""
        return any(match_names(part, [name]) for one in self._keys for part in (one, *dict(_split_dotted(one))))

    def is_class_column(self, number: int) -> bool:
        """Tell whether corpus.class_columns has a kept column, by either of its names."""
        return not {self.kept[number], self.kept_as[number]}.isdisjoint(self.settings.class_columns)

    def _keep(self, name: str, new_name: str, key: str) -> None:
        self.kept.append(name)
        self.kept_as.append(new_name)
        self._keys.setdefault(name, key)

    def match(self, header: Sequence[str], where: str, hint: str = "") -> dict[str, str]:
        """Find each wanted column in a header that holds for the whole file."""
        found = {}
        for wanted in self._keys:
            names = match_names(wanted, header)
            if len(names) > 1:
                raise BadFile(f"{where}: {len(names)} columns are named {wanted!r}", "Rename all but one.")
            if names:
                found[wanted] = names[0]
        if missing := self._list_missing(found, self.kept):
            raise self._explain_missing_in_file(missing[0], header, where, hint)
        self.seen |= dict.fromkeys(self.kept)
        return found

    def refuse_any(self, where: str, hint: str) -> None:
        """Refuse every column that the user has asked for, in a format that has none."""
        for wanted, key in self._keys.items():
            is_default = key == "corpus.text_column" and wanted == "text" and wanted not in self.kept
            if not is_default and wanted not in self.from_name:
                raise self._explain_missing_in_file(wanted, [], where, hint)

    def explain_missing(self, wanted: str, header: Collection[str]) -> Unreadable:
        """Describe a missing column. The names that are there are a detail, since a header may really be a record."""
        listed = ", ".join(repr(name[:60]) for name in list(header)[:40]) or "none"
        return Unreadable(f"there is no column {wanted!r} ({self._keys[wanted]})", f". The columns are: {listed}")

    def _explain_missing_in_file(self, wanted: str, header: Collection[str], where: str, hint: str) -> BadFile:
        missing = self.explain_missing(wanted, header)
        return BadFile(f"{where}: {missing.problem}", hint, missing.detail)

    def pick(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Pick the wanted values from a record that names its own columns. Kept ones may be absent."""
        values = {}
        for wanted in self._keys:
            value = look_up(record, wanted)
            if value is not ABSENT:
                values[wanted] = value
        if len(values) < len(self._keys) and (missing := self._list_missing(values, ())):
            raise self.explain_missing(missing[0], _list_names(record))
        if self.kept:
            if len(self.seen) < MAX_NAMES_SEEN and not self.seen.keys() >= record.keys():
                self.seen |= dict.fromkeys(_list_names(record))
            self.seen |= dict.fromkeys(values)
        return values

    def make_document(self, values: Mapping[str, Any], line: int) -> Record:
        """Make a document of a record's values, which are keyed by the wanted names."""
        if self.from_name:
            values = {**self.from_name, **values}
        try:
            document = self._read_content(values, line)
            check_unicode(document.text)
            own_id = values.get(self.settings.id_column or "")
            if own_id is not None and own_id != "":
                document.id = own_id if isinstance(own_id, str) else str(_decode(own_id))
                check_unicode(document.id)
            if self.kept:
                document.kept = tuple(self._read_kept(name, values) for name in self.kept)
            if self.target:
                _check_sides(document.text, values[self.target])
        except Unreadable as problem:
            return problem.at(line)
        document.line = line
        return document

    def _list_missing(self, found: Collection[str], kept: Sequence[str]) -> list[str]:
        """List the columns that were not found, of those in `kept` and those that every record must have."""
        needed = [name for name in [*kept, *self._needed] if name not in self._optional and name not in self.from_name]
        if self._edge_columns and self.settings.spans_column not in found:
            needed = [*(name for name in needed if name != self.settings.spans_column), *self._edge_columns]
        return [name for name in needed if name not in found]

    def _read_kept(self, name: str, values: Mapping[str, Any]) -> Any:
        """Return a kept value. If the words or spans are a list written in a cell, parse the tags beside them too."""
        settings = self.settings
        value = values.get(name)
        if name in (*self.types, *settings.document_columns, settings.text_column, settings.id_column):
            return value
        given = values.get(settings.words_column or settings.spans_column or "")
        if isinstance(given, str) and isinstance(value, str):
            parsed = parse_list(value)
            if parsed is not None:
                value = parsed
            elif not value:
                value = None
        if name == settings.spans_column and isinstance(value, list):
            spans = list_spans(value, name)
            if all(isinstance(span, list | tuple) and len(span) == 3 for span in spans):
                return [label for _, _, label in spans]
        return value

    def _read_content(self, values: Mapping[str, Any], line: int) -> Document:
        """Make a document of the text, and of the given words or spans."""
        settings = self.settings
        text = _decode(values.get(settings.text_column or ""))
        if settings.words_column and settings.words_column == settings.text_column:
            text = None
        if text is not None and not isinstance(text, str):
            raise self._explain_not_text(text)
        if settings.words_column:
            words = as_list(values[settings.words_column], settings.words_column)
            words = list(map(_decode, words))
            for word in words:
                if not isinstance(word, str):
                    raise Unreadable(f"{settings.words_column!r} holds what is not text", f": {repr(word)[:60]}")
            return locate_words(words, text)
        text = text or ""
        if not settings.spans_column:
            return Document(text)
        spans = self._list_spans(values, settings.spans_column)
        if settings.span_unit is None:
            self.units.add(spans, text, line)
        return Document(text, spans=locate_spans(spans, text, settings.span_unit or "character"))

    def _list_spans(self, values: Mapping[str, Any], column: str) -> list[Any]:
        if column in values:
            return list_spans(values[column], column)
        start_column, end_column = self._edge_columns
        return pair_columns(values[start_column], values[end_column], column)

    def _explain_not_text(self, value: Any) -> Unreadable:
        column = self.settings.text_column
        advice = ""
        if isinstance(value, list):
            advice = ". For a list of words, set corpus.words_column"
        elif isinstance(value, dict) and value:
            advice = f". Name a part of it, as in corpus.text_column={column}.{next(iter(value))}"
        return Unreadable(f"{column!r} holds what is not text", f": {repr(value)[:60]}{advice}")


def _check_sides(source: str, target: Any) -> None:
    if not isinstance(target, str | None):
        raise Unreadable("its translation is not text", f": {repr(target)[:60]}")
    check_unicode(target or "")
    if max(len(source), len(target or "")) > MAX_SIDE_CHARS:
        raise Unreadable(f"a side is longer than the limit of {MAX_SIDE_CHARS:,} characters. Divide it into sentences")


def _decode(value: Any) -> Any:
    """Take bytes for UTF-8 text, as Impala and old Spark store it in Parquet."""
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeError:
        raise Unreadable("it holds bytes that are not UTF-8 text") from None


def match_names(wanted: str, names: Collection[str]) -> list[str]:
    """Find the exact name, or else those that differ from it only in case or surrounding spaces."""
    exact = [name for name in names if name == wanted]
    return exact or [name for name in names if name.strip().casefold() == wanted.strip().casefold()]


def look_up(value: Any, name: str) -> Any:
    """Follow a name, dotted or not, into nested records. In a list, a number chooses an item, and a name each."""
    if isinstance(value, list):
        number, _, rest = name.partition(".")
        if number.isdecimal() and not any(isinstance(item, Mapping) and number in item for item in value):
            item = value[int(number)] if int(number) < len(value) else None
            return look_up(item, rest) if rest else item
        found = [look_up(item, name) for item in value]
        is_absent = found and all(item is ABSENT for item in found)
        return ABSENT if is_absent else [None if item is ABSENT else item for item in found]
    if not isinstance(value, Mapping):
        return None if value is None else ABSENT
    if name in value:
        return value[name]
    names = match_names(name, value)
    if len(names) == 1:
        return value[names[0]]
    for outer, inner in _split_dotted(name):
        names = match_names(outer, value)
        nested = look_up(value[names[0]], inner) if len(names) == 1 else ABSENT
        if nested is not ABSENT:
            return nested
    return ABSENT


def _split_dotted(name: str) -> list[tuple[str, str]]:
    """List the ways to cut a name at one dot, the longest first part first."""
    return [(name[:at], name[at + 1 :]) for at in reversed(range(len(name))) if name[at] == "."]


def _list_names(record: Mapping[str, Any]) -> list[str]:
    """List a record's names, and the dotted names of what lies one level below."""
    inner = [f"{name}.{part}" for name, value in record.items() if isinstance(value, dict) for part in value]
    return [*record, *inner]
