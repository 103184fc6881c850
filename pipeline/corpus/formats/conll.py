"""CoNLL-U treebanks, and the older files with a word and its tags on each line."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

from conllu.exceptions import ParseException
from conllu.parser import parse_comment_line, parse_id_value

from ...errors import WordtableError
from ..columns import Columns, matching
from ..documents import BadFile, Document, Record, Unreadable
from ..given import locate_words
from .input_file import InputFile
from .text import blocks

_FIELDS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_COMMENT = re.compile(r"# [^\t=]+ = |# (id|sent_id|doc_id)[ \t:=]|# new(doc|par)\b|# \w+=\S")
_DOCUMENT_EDGE = re.compile(r"-DOCSTART-|#\s?(begin|end) document\b")  # as in CoNLL-2003, and in OntoNotes
_NEWDOC = re.compile(r"-DOCSTART-|#\s*(begin document|newdoc)\b")
_ID = re.compile(r"# id[ \t]+([^\s=]+)")  # as in MultiCoNER
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # the ID of a multiword token or an empty node
_Sentence = tuple[Document, dict[str, Any]]


def read_conllu(file: InputFile, columns: Columns) -> Iterator[Record]:
    columns.seen |= dict.fromkeys(_FIELDS)
    return _sentences(file, columns, partial(_treebank_sentence, text_column=columns.settings.text_column))


def read_conll(file: InputFile, columns: Columns) -> Iterator[Record]:
    return _sentences(file, columns, partial(_tagged_sentence, columns=columns, name=file.name))


def _sentences(file: InputFile, columns: Columns, parse: Callable[[list[str]], _Sentence | None]) -> Iterator[Record]:
    lines = file.open_lines()
    settings = columns.settings
    if settings.spans_column or settings.words_column not in (None, "form", "word"):
        raise BadFile(f"{lines.name} gives its own words", "Leave out corpus.words_column and spans_column.")
    lines.resume()
    for line, block in blocks(lines, blank=" \t\n"):  # a no-break space alone on its line is a word
        rows = [row.removesuffix("\n") for row in block]
        if openings := [row for row in rows if _NEWDOC.match(row)]:
            file.notes |= {"newdoc": line, "newdoc id": _comments(openings).get("newdoc id")}
        try:
            if sentence := parse(rows):
                if file.notes.get("newdoc id"):
                    sentence[1].setdefault("newdoc id", file.notes["newdoc id"])
                yield _document(*sentence, line, columns)
        except Unreadable as problem:
            yield problem.at(line)


def _document(document: Document, values: dict[str, Any], line: int, columns: Columns) -> Document:
    def value(wanted: str) -> Any:
        return next((values[name] for name in matching(wanted, values)), None)

    id_column = columns.settings.id_column
    if id_column and not matching(id_column, values):
        raise columns.missing(id_column, values)
    document.line, document.id = line, value(id_column or "sent_id")
    if isinstance(document.id, list):
        raise WordtableError(f"corpus.id_column={id_column} has a value for each word. Name a comment.")
    document.kept = tuple(value(name) for name in columns.kept)
    if len(columns.seen) < 100:
        columns.seen |= dict.fromkeys(values)
    return document


def _comments(rows: list[str]) -> dict[str, Any]:
    ids = [match[1] for row in rows if (match := _ID.match(row))]
    found = {"id": ids[-1]} if ids else {}
    rest = (row for row in rows if row.startswith("#") and not _ID.match(row))
    return found | {key: value for row in rest for key, value in parse_comment_line(row)}


def _treebank_sentence(block: list[str], text_column: str | None) -> _Sentence | None:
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
    if [number for _, first, last in tokens for number in range(first, min(last, len(words) + 1) + 1)] != [
        word[0] for word in words
    ]:
        raise Unreadable("a multiword token's range does not match the words after it")
    values = _comments([row for row in block if row.startswith("#")])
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


def _tagged_sentence(block: list[str], columns: Columns, name: str) -> _Sentence | None:
    settings = columns.settings
    block = [row for row in block if not _DOCUMENT_EDGE.match(row)]
    comments = next((number for number, row in enumerate(block) if not _is_comment(row, block)), len(block))
    rows = [_cells(row, settings.delimiter) for row in block[comments:]]
    if not rows:
        return None
    if settings.columns and settings.columns[-1] == "...":  # OntoNotes has a further column for each predicate
        rows = [[*cells[: len(settings.columns) - 1], "_"] for cells in rows]
    while all(len(cells) > len(settings.columns or ("word", "tag")) and not cells[-1] for cells in rows):
        rows = [cells[:-1] for cells in rows]  # each line ends in a tab
    width = len(settings.columns or rows[0])
    for cells in rows:
        if len(cells) != width:
            raise Unreadable(
                f"a line has {len(cells)} columns where {width} are expected", f": that of {cells[0][:60]!r}"
            )
    if not settings.columns and width > 2 and _is_numbered(rows):
        raise BadFile(
            f"{name}: the first column seems to number the words",
            "Set corpus.format=conllu, or name the columns, as in corpus.columns=[id,word,tag].",
        )
    if not settings.columns and width > 10 and [cells[2] for cells in rows] == [str(n) for n in range(len(rows))]:
        raise BadFile(
            f"{name}: the third column numbers the words, as in OntoNotes",
            "Name the columns, as in 'corpus.columns=[document,part,number,word,pos,...]'.",
        )
    names = settings.columns or ["word", *(f"column_{number}" for number in range(2, width)), "tag"][:width]
    if "word" not in names:
        raise WordtableError("corpus.columns must name one column word, as in corpus.columns=[word,pos,chunk,tag].")
    values = _comments(block[:comments])
    values |= {name: list(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}
    return locate_words(values["word"], values.get("text") if settings.text_column else None), values


def _is_comment(row: str, block: list[str]) -> bool:
    """Tell a comment from the word # or a hashtag, which has as many columns as the other words."""
    if _COMMENT.match(row):
        return True
    has_other_shape = ("\t" in row) != ("\t" in block[-1]) or len(_cells(row, None)) != len(_cells(block[-1], None))
    return row.startswith("# ") and has_other_shape


def _is_numbered(rows: list[list[str]]) -> bool:
    numbers = [cells[0] for cells in rows if not _NOT_A_WORD.fullmatch(cells[0])]
    return len(numbers) > 2 and all(first == str(number) for number, first in enumerate(numbers, 1))


def _cells(row: str, delimiter: str | None) -> list[str]:
    if delimiter or "\t" in row:
        return row.rstrip(" ").split(delimiter or "\t")
    return [cell for cell in row.split(" ") if cell]
