"""The text around a row's word, for people to read."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import pyarrow as pa

from ..words.rules import find_words
from ..words.text import Text
from .labels import list_kept_columns
from .reader import Table, record_of

_REACH = 150  # characters on each side of the word, of a kept text
# A cut at a near space is the safest: by itself, the stump `well-` looks like a whole word and a hyphen.
_FIRST_STUMP = re.compile(r"\S{1,30}\s")
_LAST_STUMP = re.compile(r"\s\S{1,30}\Z")


class InContext(NamedTuple):
    before: str
    word: str
    after: str


class Contexts:
    """Cuts a word's surroundings from the kept text, or else from the column `context`."""

    def __init__(self, table: Table) -> None:
        settings = record_of(table).settings
        self._chars = settings["output.context_chars"]  # that the column has on each side, unless it is the whole text
        self.column = "context" if self._chars else None
        for column, name in zip(settings["corpus.keep_columns"], list_kept_columns(table), strict=True):
            source, _, _ = column.partition(" as ")
            if source == settings["corpus.text_column"] and pa.types.is_string(table.schema.field(name).type):
                self.column = name
                self._chars = 0
        self.columns = ["word", "start", "end", *([self.column] if self.column else [])]  # that `cut` reads

    def cut(self, row: Mapping[str, Any]) -> InContext:
        """Split the text at the row's word. Where it may end inside another word, that one is left out."""
        text = (row[self.column] if self.column else None) or ""
        reach = self._chars or _REACH
        start = min(row["start"], reach) if self._chars else row["start"]
        end = start + row["end"] - row["start"]
        if not text[start:end]:
            return InContext("", row["word"], "")
        before, after = text[max(start - reach, 0) : start], text[end : end + reach]
        if row["start"] > reach and before[0].strip():
            stump = _FIRST_STUMP.match(before)
            before = before[stump.end() if stump else find_words(Text([before]), "unicode")[1][0] :].lstrip()
        if len(after) == reach and after[-1].strip():
            stump = _LAST_STUMP.search(after)
            after = after[: stump.start() if stump else find_words(Text([after]), "unicode")[0][-1]].rstrip()
        return InContext(before, text[start:end], after)
