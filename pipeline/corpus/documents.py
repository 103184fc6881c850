"""The document, which every format yields."""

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
    respaced: bool = False  # the given words were not found in the text beside them, so `text` is made from them
    index: int = 0
    continues: bool = False  # the model reads it after the document before it, with a space between

    @property
    def size(self) -> int:
        """Count the bytes towards a shard's size. An empty document counts too, so that every shard ends."""
        return (len(self.text) if self.text.isascii() else len(self.text.encode())) + 1


class BadRecord(NamedTuple):
    line: int
    problem: str


class Unreadable(Exception):
    """One record is broken; those after it can still be read."""


def too_long(where: str) -> WordtableError:
    return WordtableError(
        f"{where}: a record is longer than the limit of {MAX_DOCUMENT_CHARS:,} characters.\n"
        "Divide it into several documents; in plain text, corpus.unit=paragraph or corpus.unit=line does that."
    )


def check_unicode(text: str) -> None:
    """Refuse a lone surrogate, which JSON allows but neither the tokenizer nor Parquet takes."""
    if not text.isascii():
        try:
            text.encode()
        except UnicodeEncodeError as error:
            raise Unreadable(f"it holds a lone surrogate, {text[error.start]!a}") from None
