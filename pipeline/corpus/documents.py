"""The document, which every format yields, and the faults of a record or a file."""

from dataclasses import dataclass
from typing import Any, NamedTuple

from ..errors import WordtableError

MAX_DOCUMENT_CHARS = 20_000_000  # six times War and Peace


@dataclass(slots=True)
class Document:
    text: str
    line: int = 0  # the record's first line or row, from 1
    id: str | None = None
    spans: list[tuple[int, int]] | None = None  # where the corpus gives words or spans: their places in the text
    words: list[str] | None = None  # where it gives words: their spellings
    kept: tuple[Any, ...] = ()  # a value for each of corpus.keep_columns
    index: int = 0
    continues: bool = False  # the model reads it after the document before it, with a space between

    @property
    def size(self) -> int:
        """Count the bytes towards a shard's size. An empty document counts too, so that every shard ends."""
        return (len(self.text) if self.text.isascii() else len(self.text.encode())) + 1

    def count_span_chars(self) -> int:
        return sum(end - start for start, end in self.spans) if self.spans else 0


class BadRecord(NamedTuple):
    """A broken record, in the place of its document."""

    line: int
    problem: str  # see Unreadable
    detail: str = ""


Record = Document | BadRecord


class Unreadable(Exception):
    """One record is broken; those after it can still be read.

    `problem` goes into the manifest, which is shared, so it holds nothing from the record. `detail` goes on where
    that sentence ends and may quote the record, for only a refusal shows it.
    """

    def __init__(self, problem: str, detail: str = "") -> None:
        super().__init__(problem, detail)
        self.problem = problem
        self.detail = detail

    def __str__(self) -> str:
        return self.problem + self.detail

    def at(self, line: int) -> BadRecord:
        return BadRecord(line, self.problem, self.detail)


class BadFile(WordtableError):
    """A file cannot be read. corpus.max_bad_files may skip it, which it may do for no other error.

    `problem` goes into the manifest, so it holds only the file's name as in doc_id, a line and the kind of fault.
    `detail` goes on where that sentence ends, and may quote the file or a library's message.
    """

    def __init__(self, problem: str, advice: str = "", detail: str = "") -> None:
        super().__init__(problem, advice, detail)
        self.problem = problem
        self.advice = advice
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.problem}{self.detail}.\n{self.advice}".rstrip()

    def without_detail(self) -> "BadFile":
        return BadFile(self.problem, self.advice)


def explain_too_long(where: str) -> BadFile:
    return BadFile(
        f"{where}: a record is longer than the limit of {MAX_DOCUMENT_CHARS:,} characters",
        "Divide it into several documents; in plain text, corpus.unit=paragraph or corpus.unit=line does that.",
    )


def check_unicode(text: str) -> None:
    """Refuse a lone surrogate, which JSON allows but neither the tokenizer nor Parquet takes."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Unreadable("it holds a lone surrogate", f", {text[error.start]!a}") from None
