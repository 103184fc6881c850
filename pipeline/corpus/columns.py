"""The columns that the settings ask for: finding them in a record, and making a document of their values."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any

import pyarrow as pa

from ..errors import WordtableError
from ..settings.schema import CorpusSettings
from .documents import BadRecord, Document, Unreadable, check_unicode
from .given import with_words
from .lists import as_list, as_spans, list_in_cell


class Columns:
    def __init__(self, settings: CorpusSettings) -> None:
        self.settings = settings
        renamed = [column.rpartition(" as ") for column in settings.keep_columns]
        self.kept = [old or new for old, _, new in renamed]
        self.kept_as = [new for _, _, new in renamed]
        self.types: dict[str, pa.DataType] = {}  # of the kept columns, where the file being read declares them
        self.seen: dict[str, None] = {}  # where each record has its own columns: the names met so far, in order
        if not (settings.text_column or settings.words_column):
            raise WordtableError("corpus.text_column is not set. Name the column with the text.")
        named = {
            "corpus.text_column": settings.text_column,
            "corpus.id_column": settings.id_column,
            "corpus.words_column": settings.words_column,
            "corpus.spans_column": settings.spans_column,
        }
        self._keys = dict.fromkeys(self.kept, "corpus.keep_columns") | {c: key for key, c in named.items() if c}
        # Beside given words, a text column is welcome but only needed when the user has named one.
        self._optional = {"text"} - set(self.kept) if settings.words_column else set()

    def match(self, header: Sequence[str], where: str, hint: str = "") -> dict[str, str]:
        """Each wanted column's name in a header that holds for the whole file."""
        found = {}
        for wanted in self._keys:
            names = matching(wanted, header)
            if len(names) > 1:
                raise WordtableError(f"{where}: {len(names)} columns are named {wanted!r}. Rename all but one.")
            if names:
                found[wanted] = names[0]
            elif wanted not in self._optional:
                raise WordtableError(f"{where}: {self.missing(wanted, header)}.{hint and chr(10) + hint}")
        self.seen |= dict.fromkeys(self.kept)
        return found

    def refuse_unless_among(self, header: Sequence[str], where: str, hint: str) -> None:
        """For formats that fix where their text is."""
        for wanted, key in self._keys.items():
            if (key != "corpus.text_column" or wanted != "text" or wanted in self.kept) and wanted not in header:
                raise WordtableError(f"{where}: {self.missing(wanted, header)}.\n{hint}")

    def missing(self, wanted: str, header: Collection[str]) -> str:
        listed = ", ".join(repr(name[:60]) for name in list(header)[:40]) or "none"
        return f"there is no column {wanted!r} ({self._keys[wanted]}). The columns are: {listed}"

    def pick(self, record: Mapping[str, Any]) -> dict[str, Any]:
        """The wanted values of a record that names its own columns. It need not have every kept one."""
        values = {}
        for wanted, key in self._keys.items():
            names = [wanted] if wanted in record else matching(wanted, record)
            if len(names) == 1:
                values[wanted] = record[names[0]]
            elif key != "corpus.keep_columns" and wanted not in self._optional:
                raise Unreadable(self.missing(wanted, record))
        if self.kept:
            self.seen |= dict.fromkeys(record if len(self.seen) < 100 else values)
        return values

    def document(self, values: Mapping[str, Any], line: int) -> Document | BadRecord:
        try:
            document = self._content(values)
            check_unicode(document.text)
            identity = values.get(self.settings.id_column or "")
            if identity is not None and identity != "":
                document.id = str(identity)
                check_unicode(document.id)
        except Unreadable as problem:
            return BadRecord(line, str(problem))
        document.line = line
        if self.kept:
            document.kept = tuple(self._kept_value(name, values) for name in self.kept)
        return document

    def _kept_value(self, name: str, values: Mapping[str, Any]) -> Any:
        """Where the words or spans are a list written in a cell, so are the tags beside them."""
        settings, value = self.settings, values.get(name)
        given = values.get(settings.words_column or settings.spans_column or "")
        if not (isinstance(given, str) and isinstance(value, str)) or name in self.types:
            return value
        if name in (*settings.document_columns, settings.text_column, settings.id_column):
            return value
        found = list_in_cell(value)
        return value or None if found is None else found

    def _content(self, values: Mapping[str, Any]) -> Document:
        settings = self.settings
        text = values.get(settings.text_column or "")
        if settings.words_column and settings.words_column == settings.text_column:
            text = None
        if text is not None and not isinstance(text, str):
            advice = ". For a list of words, set corpus.words_column" if isinstance(text, list) else ""
            raise Unreadable(f"{settings.text_column!r} holds {repr(text)[:60]}, which is not text{advice}")
        if settings.words_column:
            words = as_list(values[settings.words_column], settings.words_column)
            for word in words:
                if not isinstance(word, str):
                    raise Unreadable(f"{settings.words_column!r} holds {repr(word)[:60]}, which is not text")
            return with_words(words, text)
        text = text or ""
        if settings.spans_column:
            return Document(text, spans=as_spans(values[settings.spans_column], settings.spans_column, len(text)))
        return Document(text)


def matching(wanted: str, names: Collection[str]) -> list[str]:
    """The exact name, else those that differ from it only in case or in the spaces around them."""
    exact = [name for name in names if name == wanted]
    return exact or [name for name in names if name.strip().casefold() == wanted.strip().casefold()]
