"""CoNLL-U treebanks."""

from collections.abc import Iterator
from functools import partial
from typing import Any

from conllu.exceptions import ParseException
from conllu.parser import parse_id_value

from ..columns import Columns
from ..documents import Record, Unreadable
from ..given import locate_words
from .input_file import InputFile
from .sentences import Sentence, parse_comments, read_sentences

_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")


def read_conllu(file: InputFile, columns: Columns) -> Iterator[Record]:
    columns.seen |= dict.fromkeys(_FIELDS)
    return read_sentences(file, columns, partial(_treebank_sentence, text_column=columns.settings.text_column))


def _treebank_sentence(block: list[str], text_column: str | None) -> Sentence | None:
    words: list[list[Any]] = []
    tokens: list[tuple[list[str], int, int]] = []  # what is written in the text, with its first and last word's id
    for row in block:
        if row.startswith("#"):
            continue
        # Split here, because the conllu package also splits at two spaces, which a word may hold.
        cells: list[Any] = row.split("\t")
        if len(cells) != len(_FIELDS):
            raise Unreadable(f"a line has {len(cells)} fields between tabs, and CoNLL-U has 10", f": {row[:60]!r}")
        try:
            identity = parse_id_value(cells[0])
            cells[6] = None if cells[6] == "_" else int(cells[6])
        except (ParseException, ValueError):
            raise Unreadable("a line has no valid ID or HEAD", f": {row[:60]!r}") from None
        if isinstance(identity, tuple):
            if identity[1] == "-":  # a multiword token; the other kind, an empty node, is no word
                tokens.append((cells, identity[0], identity[2]))
            continue
        if identity != len(words) + 1:
            raise Unreadable(f"a line should have ID {len(words) + 1}", f": {row[:60]!r}. Is a blank line missing?")
        words.append([identity, *cells[1:]])
        if not tokens or tokens[-1][2] < identity:
            tokens.append((cells, identity, identity))
    if not tokens:
        return None
    if not words or [number for _, first, last in tokens for number in range(first, min(last, len(words) + 1) + 1)] != [
        word[0] for word in words
    ]:
        raise Unreadable("a multiword token's range does not match the words after it")
    values = parse_comments([row for row in block if row.startswith("#")])
    values |= {name: list(column) for name, column in zip(_FIELDS, zip(*words, strict=True), strict=True)}
    spaces = ["SpaceAfter=No" not in cells[9].split("|") for cells, _, _ in tokens]
    document = locate_words([cells[1] for cells, _, _ in tokens], values.get("text") if text_column else None, spaces)
    spans = []
    for (start, end), (cells, first, last) in zip(document.spans or [], tokens, strict=True):
        forms = values["form"][first - 1 : last]
        joins_up = "".join(forms) == cells[1] and len(cells[1]) == end - start
        for form in forms:
            spans.append((start, start + len(form) if joins_up else end))
            start += len(form) if joins_up else 0
    document.spans, document.words = spans, values["form"]
    return document, values
