"""The columns that the settings ask for: finding them in a record, and making a document of their values."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ...settings.schema import CorpusSettings
from ..documents import BadFile, CorpusError, Document, Records, Unreadable, check_unicode, suggest
from .given import locate_words
from .lists import as_list, parse_list
from .lookup import ABSENT, Items, find_longest_text, list_names, look_up, match_names, split_dotted
from .name_columns import read_name_columns
from .span_units import SpanUnitDetector, try_unit
from .spans import UNIT_NAMES, list_spans, locate_spans, pair_columns

MAX_SIDE_CHARS = 10_000  # for each side of a sentence pair; alignment time grows with the product of the sides
MAX_NAMES_SEEN = 100  # enough for a message that lists a corpus's columns
_SHAPING_KEYS = ("words.match", "align.target")


class Columns:
    """The columns that the settings ask for, and what has been learned about them from the current file."""

    def __init__(self, settings: CorpusSettings, extra: Mapping[str, str] | None = None) -> None:
        """`extra` maps further columns to the settings that need them, such as words.match. They are read as kept."""
        self.settings = settings
        self.texts = () if settings.words_column == settings.text_column else settings.text_columns
        self.joined = self.texts if len(self.texts) > 1 else ()  # text columns that are joined; a record may lack some
        self.main = (settings.words_column,) if settings.words_column else self.texts  # these identify a header
        self.kept: list[str] = []  # by their names in the corpus
        self.kept_as: list[str] = []  # by their names in the table
        self._keys: dict[str, str] = {}  # each wanted column, with the key that asks for it
        for column in settings.keep_columns:
            old, _, new = column.rpartition(" as ")
            self._keep(old or new, new, "corpus.keep_columns")
        extra = dict(extra or {})
        for name in settings.context_columns:
            extra.setdefault(name, "corpus.context")
        for name, key in extra.items():
            if name not in self.kept_as:
                self._keep(name, name, key)
        # The positions of the kept columns whose values decide a document's rows, as its text does.
        self.shaping = [self.kept_as.index(name) for name, key in extra.items() if key in _SHAPING_KEYS]
        self.grouping = [self.kept_as.index(name) for name in settings.context_columns]  # those of corpus.context

        self._needed = dict.fromkeys(self.texts, "corpus.text_column")  # the columns that every record must have
        for name in ("id_column", "words_column", "spans_column"):
            if column := getattr(settings, name):
                self._needed[column] = f"corpus.{name}"
        self.target = next((name for name, key in extra.items() if key == "align.target"), None)
        if self.target:
            self._needed[self.target] = "align.target"
        self._keys |= self._needed
        # With corpus.words_column, the default text column is optional. One that the user names is required.
        self._optional = {"text"} - set(self.kept) if settings.words_column else set()
        self._needed_in_header = [name for name, new in zip(self.kept, self.kept_as, strict=True) if new in extra]
        # A spans column `a:b` may be the two columns a and b.
        halves = (settings.spans_column or "").split(":")
        self._edge_columns = halves if len(halves) == 2 else []
        self._keys |= dict.fromkeys(self._edge_columns, "corpus.spans_column")

        self.types: dict[str, pa.DataType] = {}  # the types that the current file declares for kept columns
        self.classes: dict[str, list[str]] = {}  # the ClassLabel names that it declares for them
        self.seen: dict[str, None] = {}  # the column names seen so far, in order
        self.units = SpanUnitDetector()  # checks the unit of the current file's spans
        self.from_name: dict[str, Any] = {}  # values from the file's name; a record's own value takes precedence

    def start_file(self, name: str) -> None:
        """Reset all that is known about the current file, before the file of this name is read."""
        self.types = {}
        self.classes = {}
        self.units = SpanUnitDetector()
        self.take_name(name)

    def take_name(self, name: str) -> None:
        """Set `from_name` to the column values that come from the file's name, such as its partition."""
        values = read_name_columns(name, self.settings.name_pattern)
        wanted = [one for one in self._keys if one not in self.main]
        self.from_name = {one: values[found] for one in wanted for found in match_names(one, values)}
        self.seen |= dict.fromkeys(self.from_name)

    def find_main(self, names: Collection[str]) -> list[str]:
        """Return those of `names` that name the text column, or the column of given words."""
        return [name for main in self.main for name in match_names(main, names)]

    def wants(self, name: str) -> bool:
        """Tell whether a setting asks for this column, or for a field nested in it."""
        return any(match_names(part, [name]) for one in self._keys for part in (one, *dict(split_dotted(one))))

    def is_class_column(self, number: int) -> bool:
        """Tell whether corpus.class_columns lists a kept column, by its name in the corpus or in the table."""
        return not {self.kept[number], self.kept_as[number]}.isdisjoint(self.settings.class_columns)

    def _keep(self, name: str, new_name: str, key: str) -> None:
        self.kept.append(name)
        self.kept_as.append(new_name)
        self._keys.setdefault(name, key)

    def match(self, header: Sequence[str], where: str) -> dict[str, int]:
        """Return the index of each wanted column in a file's header. Kept columns may be absent."""
        found = {}
        for wanted in self._keys:
            names = match_names(wanted, header)
            if len(names) > 1:
                raise BadFile(f"{where}: {len(names)} columns are named {wanted!r}", "Rename all but one.")
            if names:
                found[wanted] = header.index(names[0])
        if missing := self._list_missing(found, self._needed_in_header):
            error = self.explain_missing(missing[0], header)
            raise BadFile(f"{where}: {error.problem}", "", error.detail)
        self.seen |= dict.fromkeys([*header[:MAX_NAMES_SEEN], *found])
        return found

    def refuse_any(self, where: str, hint: str) -> None:
        """Refuse every column that the user has asked for, in a format that has none."""
        for wanted, key in self._keys.items():
            is_default = key == "corpus.text_column" and wanted == "text" and wanted not in self.kept
            if not is_default and wanted not in self.from_name:
                raise BadFile(f"{where}: there is no column {wanted!r} ({key})", hint)

    def require_seen(self, names: Iterable[str]) -> None:
        """Refuse any of these columns that no record of the corpus has. Call this after reading the whole corpus."""
        for name in names:
            if not match_names(name, self.seen):
                error = self.explain_missing(name, self.seen)
                raise CorpusError(f"In the whole corpus, {error.problem}", "", error.detail)

    def explain_missing(self, wanted: str, header: Collection[str]) -> Unreadable:
        """Describe a missing column. The names found go into `detail`, since a supposed header may be corpus text."""
        listed = ", ".join(repr(name[:60]) for name in list(header)[:40]) or "none"
        problem = f"there is no column {wanted!r} ({self._keys[wanted]})"
        longest = find_longest_text(header) if isinstance(header, dict) and wanted in self.texts else None
        suggestions = [suggest("To read the column with the most text", text_column=longest)] if longest else []
        return Unreadable(problem, f". The columns are: {listed}", [], suggestions)

    def pick(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """Pick the wanted values from a record that names its own columns, as in JSON. Kept columns may be absent."""
        values = {}
        for wanted in self._keys:
            value = look_up(record, wanted)
            if value is not ABSENT:
                values[wanted] = value
        if len(values) < len(self._keys) and (missing := self._list_missing(values, ())):
            raise self.explain_missing(missing[0], {name: look_up(record, name) for name in list_names(record)})
        if self.kept or self.joined:
            if len(self.seen) < MAX_NAMES_SEEN and not self.seen.keys() >= record.keys():
                self.seen |= dict.fromkeys(list_names(record))
            self.seen |= dict.fromkeys(values)
        return values

    def make_document(self, values: Mapping[str, Any], line: int) -> Records:
        """Make a document from a record's wanted values. If the text is in a list of items, make one for each item."""
        if self.from_name:
            values = {**self.from_name, **values}
        for name in self.texts:
            if isinstance(items := values.get(name), Items):
                made = (self.make_document(_choose_item(values, items, at), line) for at in range(len(items)))
                return [one for found in made for one in (found if isinstance(found, list) else [found])]
        try:
            if self.target:
                values = _parse_word_lists(values, [*self.texts, self.target])
            document = self._read_content(values, line)
            check_unicode(document.text)
            own_id = values.get(self.settings.id_column or "")
            if own_id is not None and own_id != "":
                document.id = own_id if isinstance(own_id, str) else str(_decode(own_id))
                check_unicode(document.id)
            if self.kept:
                document.kept = tuple(self._read_kept(name, values) for name in self.kept)
            if self.target:
                _check_sides(document, values[self.target])
        except Unreadable as problem:
            return problem.at(line)
        document.line = line
        return document

    def _list_missing(self, found: Collection[str], kept: Sequence[str]) -> list[str]:
        """List the columns that were not found, of those in `kept` and those that every record must have."""
        needed = [name for name in [*kept, *self._needed] if name not in self._optional and name not in self.from_name]
        if any(name in found for name in self.texts):  # of several that are joined, one will do
            needed = [name for name in needed if name not in self.texts]
        if self._edge_columns and self.settings.spans_column not in found:
            needed = [*(name for name in needed if name != self.settings.spans_column), *self._edge_columns]
        return [name for name in needed if name not in found]

    def _read_kept(self, name: str, values: Mapping[str, Any]) -> Any:
        """Return a kept value. If the words or spans are a list serialised in a cell, parse this cell as a list too."""
        settings = self.settings
        value = values.get(name)
        if name in (*self.types, *settings.document_columns, *self.texts, settings.id_column):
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
        first = values.get(self.texts[0]) if self.texts else None
        if self.target and isinstance(first, list):
            return locate_words(_check_words(first, self.texts[0]))
        text = first if isinstance(first, str) and not self.joined else self._join_texts(values)
        if settings.words_column:
            words = as_list(values[settings.words_column], settings.words_column)
            return locate_words(_check_words(words, settings.words_column), text)
        if not settings.spans_column:
            return Document(text)
        spans = self._list_spans(values, settings.spans_column)
        if settings.span_unit is None:
            self.units.add(spans, text, line)
        try:
            return Document(text, spans=locate_spans(spans, text, settings.span_unit or "character"))
        except Unreadable as problem:
            units = [unit for unit in UNIT_NAMES if try_unit(spans, text, unit)]
            counts = [suggest(f"If the offsets count {UNIT_NAMES[unit]}", span_unit=unit) for unit in units]
            raise Unreadable(problem.problem, problem.detail, counts) from None

    def _join_texts(self, values: Mapping[str, Any]) -> str:
        parts = {name: _decode(values.get(name)) for name in self.texts}
        for name, part in parts.items():
            if not isinstance(part, str | None):
                raise _explain_not_text(name, part)
        return " ".join(part for part in parts.values() if part and not (self.joined and part.isspace()))

    def _list_spans(self, values: Mapping[str, Any], column: str) -> list[Any]:
        if column in values:
            return list_spans(values[column], column)
        start_column, end_column = self._edge_columns
        return pair_columns(values[start_column], values[end_column], column)


def _choose_item(values: Mapping[str, Any], items: Items, at: int) -> dict[str, Any]:
    """Return the values for list item `at`. Columns outside that list have the same value for every item."""
    return {
        name: value[at] if isinstance(value, Items) and value.origin == items.origin else value
        for name, value in values.items()
    }


def _explain_not_text(column: str, value: Any) -> Unreadable:
    first = value[0] if isinstance(value, list) and value else value
    suggestions = []
    if isinstance(first, dict) and (inner := find_longest_text(first)):
        suggestions = [suggest("To read the part of it with the most text", text_column=f"{column}.{inner}")]
    elif isinstance(value, list) and all(isinstance(word, str) and len(word.split()) < 4 for word in value):
        suggestions = [suggest("If it is a list of words", words_column=column, text_column=None)]
    return Unreadable(f"{column!r} holds what is not text", f": {repr(value)[:60]}", [], suggestions)


def _check_words(words: list[Any], column: str) -> list[str]:
    words = list(map(_decode, words))
    for word in words:
        if not isinstance(word, str):
            raise Unreadable(f"{column!r} holds what is not text", f": {repr(word)[:60]}")
    return words


def _parse_word_lists(values: Mapping[str, Any], sides: list[str]) -> Mapping[str, Any]:
    """Parse the two sides of a pair, if each is a list that was written into a cell."""
    parsed = {name: parse_list(values[name]) for name in sides if isinstance(values.get(name), str)}
    return {**values, **parsed} if sum(words is not None for words in parsed.values()) == len(sides) else values


def _check_sides(source: Document, target: Any) -> None:
    if isinstance(target, list) and all(isinstance(word, str) for word in target):
        target = " ".join(target)
    if not isinstance(target, str | None):
        raise Unreadable("its translation is not text", f": {repr(target)[:60]}")
    check_unicode(target or "")
    if max(len(source.text), len(target or "")) > MAX_SIDE_CHARS:
        raise Unreadable(f"a side is longer than the limit of {MAX_SIDE_CHARS:,} characters. Divide it into sentences")


def _decode(value: Any) -> Any:
    """Decode bytes as UTF-8, since Impala and old versions of Spark store text in Parquet as binary."""
    try:
        return value.decode() if isinstance(value, bytes) else value
    except UnicodeError:
        raise Unreadable("it holds bytes that are not UTF-8 text") from None
