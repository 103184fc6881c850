"""The document, which every format yields, and the faults of a record or a file."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import Suggestion, WordtableError

MAX_DOCUMENT_CHARS = 20_000_000  # six times War and Peace
# The memory for a text follows its words and pieces, and a Chinese character has about as many as three Latin letters.
MAX_TEXT_BYTES = 25_000_000
DIVIDE_DOCUMENT = "Divide it into several documents. In plain text, a smaller corpus.unit does that."


@dataclass(slots=True)
class Document:
    text: str
    line: int = 0  # the record's first line or row, from 1
    id: str | None = None
    spans: list[tuple[int, int]] | None = None  # where the corpus gives words or spans: their places in the text
    words: list[str] | None = None  # where it gives words: their spellings
    kept: tuple[Any, ...] = ()  # a value for each of corpus.keep_columns
    index: int = 0
    in_group: bool = False  # it belongs to a group of corpus.context, perhaps as the only member
    continues: bool = False  # it is in the same group as the document before it
    is_wrapped: bool = False  # the model reads each of its line breaks as a space

    @property
    def size(self) -> int:
        """Count the bytes towards a shard's size. An empty document counts too, so that every shard ends."""
        return (len(self.text) if self.text.isascii() else len(self.text.encode())) + 1

    def count_span_chars(self) -> int:
        return sum(end - start for start, end in self.spans) if self.spans else 0


class BadRecord(NamedTuple):
    """A broken record, in the place of its document.

    `problem` goes into the manifest, which is shared, so it holds nothing from the record. `detail` continues that
    sentence and may quote the record, because only a refusal shows it.
    """

    line: int
    problem: str
    detail: str = ""
    suggestions: Sequence[Suggestion] = ()
    suggestions_if_typical: Sequence[Suggestion] = ()  # right only if the file has no good record
    raw_line: str = ""  # its last line in a text file, by whose hash an update knows it again


Record = Document | BadRecord
Records = Record | list[Record]  # a list has the items of one record, such as the messages of a chat


class Unreadable(Exception):
    """One record is broken; those after it can still be read. The arguments are a BadRecord's, after its line."""

    def __init__(self, problem: str, detail: str = "", *suggestions: Sequence[Suggestion]) -> None:
        super().__init__(problem, detail, *suggestions)
        self.problem = problem
        self.detail = detail

    def __str__(self) -> str:
        return self.problem + self.detail

    def at(self, line: int) -> BadRecord:
        return BadRecord(line, *self.args)


class CorpusError(WordtableError):
    """A refusal that may quote the corpus.

    `problem` holds only a file's name as in doc_id, a line and the kind of fault, so it may be stored. `detail`
    continues that sentence, and may quote the file or a library's message.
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
    """A file cannot be read. corpus.max_bad_files may skip it, which it may do for no other error."""


def suggest(purpose: str, **keys: Any) -> Suggestion:
    """Suggest some corpus.* keys."""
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
