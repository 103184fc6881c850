"""CoNLL-U treebanks."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

from conllu.exceptions import ParseException
from conllu.parser import parse_id_value

from ..columns.given import locate_words
from ..columns.wanted import Columns
from ..documents import Record, Unreadable
from .input_file import InputFile
from .sentences import Sentence, parse_comments, read_sentences, transpose

_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_ID, _FORM, _HEAD, _MISC = map(_FIELDS.index, ("id", "form", "head", "misc"))


@dataclass(slots=True)
class _Token:
    """A surface token. It stands for one syntactic word, or for several, as French `du` does for `de` and `le`."""

    form: str
    misc: str
    first: int  # the ID of its first word
    last: int


def read_conllu(file: InputFile, columns: Columns) -> Iterator[Record]:
    columns.seen |= dict.fromkeys(_FIELDS)
    return read_sentences(file, columns, partial(_parse_sentence, uses_text=bool(columns.settings.text_column)))


def _parse_sentence(block: list[str], uses_text: bool) -> Sentence | None:
    words, tokens = _parse_words([row for row in block if not row.startswith("#")])
    if not tokens:
        return None
    past_end = len(words) + 1  # a malformed range may be huge, so it is capped here
    covered = [number for token in tokens for number in range(token.first, min(token.last, past_end) + 1)]
    if not words or covered != list(range(1, past_end)):
        raise Unreadable("a multiword token's range does not match the words after it")
    values = parse_comments([row for row in block if row.startswith("#")]) | transpose(_FIELDS, words)
    if set(values["form"]) == {"_"} and not set(values["upos"]) <= {"PUNCT", "SYM"}:
        raise Unreadable("its words are all _. The treebank comes without its text, which its README says how to add")
    text = values.get("text") if uses_text else None
    spaces = ["SpaceAfter=No" not in token.misc.split("|") for token in tokens]
    document = locate_words([token.form for token in tokens], text, spaces)
    document.words = values["form"]
    document.spans = _divide_spans(tokens, document.spans or [], values["form"])
    return Sentence(document, values)


def _parse_words(rows: list[str]) -> tuple[list[list[Any]], list[_Token]]:
    """Return the fields of each syntactic word, and the tokens."""
    words: list[list[Any]] = []
    tokens: list[_Token] = []
    for row in rows:
        cells = _parse_line(row)
        number = cells[_ID]
        if isinstance(number, tuple):
            first, separator, last = number
            if separator == "-":  # a multiword token; the other kind, an empty node, is no word
                tokens.append(_Token(cells[_FORM], cells[_MISC], first, last))
            continue
        if number != len(words) + 1:
            raise Unreadable(f"a line should have ID {len(words) + 1}", f": {row[:60]!r}. Is a blank line missing?")
        words.append(cells)
        if not tokens or tokens[-1].last < number:
            tokens.append(_Token(cells[_FORM], cells[_MISC], number, number))
    return words, tokens


def _parse_line(row: str) -> list[Any]:
    """Split a line into its fields, with ID and HEAD as numbers."""
    # Split here, because the conllu package also splits at two spaces, which a word may hold.
    cells: list[Any] = row.split("\t")
    if len(cells) != len(_FIELDS):
        raise Unreadable(f"a line has {len(cells)} fields between tabs, and CoNLL-U has 10", f": {row[:60]!r}")
    try:
        cells[_ID] = parse_id_value(cells[_ID])
        cells[_HEAD] = None if cells[_HEAD] == "_" else int(cells[_HEAD])
    except (ParseException, ValueError):
        raise Unreadable("a line has no valid ID or HEAD", f": {row[:60]!r}") from None
    return cells


def _divide_spans(tokens: list[_Token], token_spans: list[tuple[int, int]], forms: list[str]) -> list[tuple[int, int]]:
    """Give each word its part of its token's span if the words concatenate to the token, and else the whole span."""
    spans = []
    for token, (start, end) in zip(tokens, token_spans, strict=True):
        parts = forms[token.first - 1 : token.last]
        if "".join(parts) == token.form and len(token.form) == end - start:
            for part in parts:
                spans.append((start, start + len(part)))
                start += len(part)
        else:
            spans += [(start, end)] * len(parts)
    return spans
