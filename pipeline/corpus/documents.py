"""The document that every reader yields, and the errors for a bad record or a bad file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import Suggestion, WordtableError

MAX_DOCUMENT_CHARS = 20_000_000  # six times War and Peace
# Memory use grows with the number of tokens. Bytes predict that better than characters do, in Chinese for example.
MAX_TEXT_BYTES = 25_000_000
DIVIDE_DOCUMENT = "Divide it into several documents. In plain text, a smaller corpus.unit does that."


@dataclass(slots=True)
class Document:
    text: str
    line: int = 0  # the record's first line or row, from 1
    id: str | None = None
    spans: list[tuple[int, int]] | None = None  # the offsets in `text` of the words or spans that the corpus gives
    words: list[str] | None = None  # the words as the corpus spells them, if it gives words
    kept: tuple[Any, ...] = ()  # a value for each of corpus.keep_columns
    index: int = 0
    in_group: bool = False  # it belongs to a group of corpus.context, perhaps as the only member
    continues: bool = False  # it is in the same group as the document before it
    is_wrapped: bool = False  # the model reads each of its line breaks as a space
    item: int = 0  # 1 + its number among the items of its record, such as the messages of a chat. Otherwise 0
    origin: int = -1  # unless negative, the doc_index of the table's document whose rows an update copies for it

    @property
    def size(self) -> int:
        """Return the size in bytes, plus one so that even empty documents fill a shard."""
        return (len(self.text) if self.text.isascii() else len(self.text.encode())) + 1

    def count_span_chars(self) -> int:
        return sum(end - start for start, end in self.spans) if self.spans else 0


class BadRecord(NamedTuple):
    """A record that cannot be read. A reader yields it instead of a document.

    `problem` is stored in the manifest, which users share, so it must not quote the record. `detail` continues the same
    sentence and may quote the record, because it is only shown in an error message.
    """

    line: int
    problem: str
    detail: str = ""
    suggestions: Sequence[Suggestion] = ()
    suggestions_if_typical: Sequence[Suggestion] = ()  # offered only if the file has no good record
    raw_line: str = ""  # the record's last line in a text file; an update recognises the record by its hash


Record = Document | BadRecord
Records = Record | list[Record]  # a list has the items of one record, such as the messages of a chat


class Unreadable(Exception):
    """Raised for one bad record. Its arguments are the fields of `BadRecord` that follow `line`."""

    def __init__(self, problem: str, detail: str = "", *suggestions: Sequence[Suggestion]) -> None:
        super().__init__(problem, detail, *suggestions)
        self.problem = problem
        self.detail = detail

    def __str__(self) -> str:
        return self.problem + self.detail

    def at(self, line: int) -> BadRecord:
        return BadRecord(line, *self.args)


class CorpusError(WordtableError):
    """An error whose message may quote the corpus.

    `problem` has only the file's relative name, a line number and the kind of error, so it is safe to store. `detail`
    continues the same sentence, and may quote the file or a library's message.
    """

    def __init__(
        self, problem: str, advice: str = "", detail: str = "", suggestions: Sequence[Suggestion] = ()
    ) -> None:
        super().__init__(problem, advice, detail, suggestions=suggestions)
        self.problem = problem
        self.advice = advice
        self.detail = detail

    def describe(self, quotes_corpus: bool = True) -> str:
        return f"{self.problem}{self.detail if quotes_corpus else ''}.\n{self.advice}".rstrip()


class BadFile(CorpusError):
    """A file cannot be read. This is the only error for which corpus.max_bad_files skips a file."""


def suggest(purpose: str, **keys: Any) -> Suggestion:
    """Build a suggestion for corpus.* keys, which are given without that prefix."""
    return Suggestion(purpose, {f"corpus.{name}": value for name, value in keys.items()})


def explain_too_long(where: str) -> BadFile:
    return BadFile(
        f"{where}: a record is longer than the limit of {MAX_DOCUMENT_CHARS:,} characters",
        DIVIDE_DOCUMENT,
    )


def check_unicode(text: str) -> None:
    """Refuse a lone surrogate, which JSON allows but neither the tokenizer nor Parquet takes."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Unreadable("it holds a lone surrogate", f", {text[error.start]!a}") from None
