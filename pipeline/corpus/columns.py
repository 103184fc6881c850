"""The columns that the settings ask for: finding them in a record, and making a document of their values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..settings.schema import CorpusSettings
from .documents import BadFile, BadRecord, Document, Unreadable, check_unicode
from .given import locate_words
from .lists import as_list, parse_list
from .span_units import UnitSurvey
from .spans import list_spans, locate_spans, pair_columns

ABSENT = object()  # in place of the value of a column that a record lacks


class Columns:
    def __init__(self, settings: CorpusSettings, extra: Mapping[str, str] | None = None) -> None:
        """`extra` maps further columns, which are read like kept ones, to the keys that ask for them."""
        self.settings = settings
        renamed = [column.rpartition(" as ") for column in settings.keep_columns]
        self.kept = [old or new for old, _, new in renamed]
        self.kept_as = [new for _, _, new in renamed]
        self._keys = dict.fromkeys(self.kept, "corpus.keep_columns")
        extra = dict(extra or {})
        if settings.context not in (None, "newdoc", "file"):
            extra[settings.context] = "corpus.context"
        for name, key in extra.items():
            if name not in self.kept_as:
                self.kept.append(name)
                self.kept_as.append(name)
                self._keys.setdefault(name, key)
        self.types: dict[str, pa.DataType] = {}  # of the kept columns, where the file being read declares them
        self.seen: dict[str, None] = {}  # where each record has its own columns: the names met so far, in order
        self.units = UnitSurvey()  # of the file being read
        names = ("text_column", "id_column", "words_column", "spans_column")
        self._needed = {column: f"corpus.{name}" for name in names if (column := getattr(settings, name))}
        self._keys |= self._needed
        # Beside given words, a text column is welcome but only needed when the user has named one.
        self._optional = {"text"} - set(self.kept) if settings.words_column else set()
        self._halves = (settings.spans_column or "").split(":") if (settings.spans_column or "").count(":") == 1 else []
        self._keys |= dict.fromkeys(self._halves, "corpus.spans_column")

    def match(self, header: Sequence[str], where: str, hint: str = "") -> dict[str, str]:
        """Find each wanted column in a header that holds for the whole file."""
        found = {}
        for wanted in self._keys:
            names = matching(wanted, header)
            if len(names) > 1:
                raise BadFile(f"{where}: {len(names)} columns are named {wanted!r}", "Rename all but one.")
            if names:
                found[wanted] = names[0]
        for wanted in self._list_missing(found, self.kept):
            raise self._missing_in_file(wanted, header, where, hint)
        self.seen |= dict.fromkeys(self.kept)
        return found

    def refuse_unless_among(self, header: Sequence[str], where: str, hint: str) -> None:
        """Refuse any wanted column that a format with fixed columns does not have."""
        for wanted, key in self._keys.items():
            if (key != "corpus.text_column" or wanted != "text" or wanted in self.kept) and wanted not in header:
                raise self._missing_in_file(wanted, header, where, hint)

    def missing(self, wanted: str, header: Collection[str]) -> Unreadable:
        """Describe a missing column. The names that are there are a detail, since a header may really be a record."""
        listed = ", ".join(repr(name[:60]) for name in list(header)[:40]) or "none"
        return Unreadable(f"there is no column {wanted!r} ({self._keys[wanted]})", f". The columns are: {listed}")

    def _missing_in_file(self, wanted: str, header: Collection[str], where: str, hint: str) -> BadFile:
        missing = self.missing(wanted, header)
        return BadFile(f"{where}: {missing.problem}", hint, missing.detail)

    def pick(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Pick the wanted values from a record that names its own columns. Kept ones may be absent."""
        values = {wanted: value for wanted in self._keys if (value := look_up(record, wanted)) is not ABSENT}
        if len(values) < len(self._keys):
            for wanted in self._list_missing(values, ()):
                raise self.missing(wanted, _list_names(record))
        if self.kept:
            is_new = len(self.seen) < 100 and not self.seen.keys() >= record.keys()
            self.seen |= dict.fromkeys([*_list_names(record), *values] if is_new else values)
        return values

    def document(self, values: Mapping[str, Any], line: int) -> Document | BadRecord:
        try:
            document = self._read_content(values, line)
            check_unicode(document.text)
            identity = values.get(self.settings.id_column or "")
            if identity is not None and identity != "":
                document.id = str(identity)
                check_unicode(document.id)
            if self.kept:
                document.kept = tuple(self._read_kept(name, values) for name in self.kept)
        except Unreadable as problem:
            return problem.at(line)
        document.line = line
        return document

    def _list_missing(self, found: Collection[str], kept: Sequence[str]) -> list[str]:
        """List the needed columns that were not found. A spans column `a:b` may be the two columns a and b."""
        needed = [name for name in [*kept, *self._needed] if name not in self._optional]
        if self._halves and self.settings.spans_column not in found:
            needed = [*(name for name in needed if name != self.settings.spans_column), *self._halves]
        return [name for name in needed if name not in found]

    def _read_kept(self, name: str, values: Mapping[str, Any]) -> Any:
        """Return a kept value. If the words or spans are a list written in a cell, parse the tags beside them too."""
        settings, value = self.settings, values.get(name)
        given = values.get(settings.words_column or settings.spans_column or "")
        is_whole = name in (*self.types, *settings.document_columns, settings.text_column, settings.id_column)
        if isinstance(given, str) and isinstance(value, str) and not is_whole:
            found = parse_list(value)
            value = value or None if found is None else found
        if name == settings.spans_column and isinstance(value, list) and not is_whole:
            spans = list_spans(value, name)
            if all(isinstance(span, list | tuple) and len(span) == 3 for span in spans):
                return [label for _, _, label in spans]
        return value

    def _read_content(self, values: Mapping[str, Any], line: int) -> Document:
        settings = self.settings
        text = values.get(settings.text_column or "")
        if settings.words_column and settings.words_column == settings.text_column:
            text = None
        if text is not None and not isinstance(text, str):
            advice = ". For a list of words, set corpus.words_column" if isinstance(text, list) else ""
            if isinstance(text, dict) and text:
                advice = f". Name a part of it, as in corpus.text_column={settings.text_column}.{next(iter(text))}"
            raise Unreadable(f"{settings.text_column!r} holds what is not text", f": {repr(text)[:60]}{advice}")
        if settings.words_column:
            words = as_list(values[settings.words_column], settings.words_column)
            for word in words:
                if not isinstance(word, str):
                    raise Unreadable(f"{settings.words_column!r} holds what is not text", f": {repr(word)[:60]}")
            return locate_words(words, text)
        text = text or ""
        if not (column := settings.spans_column):
            return Document(text)
        if column in values:
            spans = list_spans(values[column], column)
        else:
            spans = pair_columns(values[self._halves[0]], values[self._halves[1]], column)
        if settings.span_unit is None:
            self.units.see(spans, text, line)
        return Document(text, spans=locate_spans(spans, text, settings.span_unit or "character"))


def matching(wanted: str, names: Collection[str]) -> list[str]:
    """Find the exact name, or else those that differ from it only in case or surrounding spaces."""
    exact = [name for name in names if name == wanted]
    return exact or [name for name in names if name.strip().casefold() == wanted.strip().casefold()]


def look_up(value: Any, name: str) -> Any:
    """Follow a name, dotted or not, into nested records. In a list of records it is followed into each."""
    if isinstance(value, list):
        found = [look_up(item, name) for item in value]
        is_absent = found and all(item is ABSENT for item in found)
        return ABSENT if is_absent else [None if item is ABSENT else item for item in found]
    if not isinstance(value, Mapping):
        return None if value is None else ABSENT
    if len(names := [name] if name in value else matching(name, value)) == 1:
        return value[names[0]]
    for outer, inner in split_dotted(name):
        if len(names := matching(outer, value)) == 1 and (found := look_up(value[names[0]], inner)) is not ABSENT:
            return found
    return ABSENT


def split_dotted(name: str) -> list[tuple[str, str]]:
    """List the ways to cut a name at one dot, the longest first part first."""
    return [(name[:at], name[at + 1 :]) for at in reversed(range(len(name))) if name[at] == "."]


def _list_names(record: Mapping[str, Any]) -> list[str]:
    inner = [f"{name}.{part}" for name, value in record.items() if isinstance(value, dict) for part in value]
    return [*record, *inner]
