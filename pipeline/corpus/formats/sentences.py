"""What CoNLL and CoNLL-U share: sentences between blank lines, with comments above them."""

import re
from collections.abc import Callable, Iterator
from typing import Any

from conllu.parser import parse_comment_line

from ...errors import WordtableError
from ..columns import Columns, matching
from ..documents import BadFile, Document, Record, Unreadable
from .input_file import InputFile
from .lines import read_blocks

_NEWDOC = re.compile(r"-DOCSTART-|#\s*(begin document|newdoc)\b")
_ID = re.compile(r"# id[ \t]+([^\s=]+)")  # as in MultiCoNER

Sentence = tuple[Document, dict[str, Any]]


def read_sentences(
    file: InputFile, columns: Columns, parse: Callable[[list[str]], Sentence | None]
) -> Iterator[Record]:
    lines = file.open_lines()
    settings = columns.settings
    if settings.spans_column or settings.words_column not in (None, "form", "word"):
        raise BadFile(f"{lines.name} gives its own words", "Leave out corpus.words_column and spans_column.")
    lines.resume()
    for line, block in read_blocks(lines, blank=" \t\n"):  # a no-break space alone on its line is a word
        rows = [row.removesuffix("\n") for row in block]
        if openings := [row for row in rows if _NEWDOC.match(row)]:
            file.notes |= {"newdoc": line, "newdoc id": parse_comments(openings).get("newdoc id")}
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


def parse_comments(rows: list[str]) -> dict[str, Any]:
    ids = [match[1] for row in rows if (match := _ID.match(row))]
    found = {"id": ids[-1]} if ids else {}
    rest = (row for row in rows if row.startswith("#") and not _ID.match(row))
    return found | {key: value for row in rest for key, value in parse_comment_line(row)}
