"""The parsing that CoNLL and CoNLL-U share: sentences between blank lines, with comments above them."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

from conllu.parser import parse_comment_line

from ...errors import WordtableError
from ..columns.lookup import match_names
from ..columns.wanted import MAX_NAMES_SEEN, Columns
from ..documents import BadFile, Document, Record, Unreadable
from .input_file import InputFile
from .lines import read_blocks

_NEWDOC = re.compile(r"-DOCSTART-|#\s*(begin document|newdoc(_id)?)\b")
_ID_COMMENT = re.compile(r"# id[ \t]+([^\s=]+)")  # as in MultiCoNER


class Sentence(NamedTuple):
    document: Document
    values: dict[str, Any]  # by name: the text of each comment, and a list for each column


def read_sentences(
    file: InputFile, columns: Columns, parse: Callable[[list[str]], Sentence | None]
) -> Iterator[Record]:
    """Yield a record for each block of lines in which `parse` finds a sentence."""
    refuse_word_keys(file, columns)
    # A no-break space alone on its line is a word.
    for line, block in read_blocks(file.open_lines(), blank=" \t\n", is_last=_ends_with_newdoc):
        rows = [row.removesuffix("\n") for row in block]
        openings = file.notes.pop("openings", [])
        if _ends_with_newdoc(rows):  # the marker belongs to the next sentence
            file.notes["openings"] = [rows.pop()]
        if openings := openings + [row for row in rows if _NEWDOC.match(row)]:
            comments = parse_comments(openings)
            file.notes["newdoc"] = line
            file.notes["newdoc id"] = comments.get("newdoc id") or comments.get("newdoc_id")
        try:
            sentence = parse(rows)
            if sentence is None:
                continue
            if file.notes.get("newdoc id"):
                sentence.values.setdefault("newdoc id", file.notes["newdoc id"])
            yield complete_document(sentence, line, columns)
        except Unreadable as problem:
            yield problem.at(line)


def _ends_with_newdoc(block: list[str]) -> bool:
    """Tell whether a new-document marker directly follows a sentence's words, without a blank line."""
    return bool(_NEWDOC.match(block[-1])) and not all(row.startswith(("#", "-DOCSTART-")) for row in block)


def refuse_word_keys(file: InputFile, columns: Columns) -> None:
    if columns.settings.spans_column or columns.settings.words_column not in (None, "form", "word"):
        raise BadFile(f"{file.name} gives its own words", "Leave out corpus.words_column and spans_column.")


def name_columns(width: int) -> list[str]:
    """Return the default column names for a word and its tags: word, column_2, ..., tag."""
    return ["word", *(f"column_{number}" for number in range(2, width)), "tag"][:width]


def parse_comments(rows: list[str]) -> dict[str, Any]:
    """Return the values of the `# name = value` comments among some lines."""
    ids = {}
    others: dict[str, Any] = {}
    for row in rows:
        if match := _ID_COMMENT.match(row):
            ids["id"] = match[1]
        elif row.startswith("#"):
            others.update(parse_comment_line(row))
    return ids | others


def transpose(names: Sequence[str], rows: Sequence[Sequence[Any]]) -> dict[str, Any]:
    """Turn a row for each word into a list for each named column."""
    return {name: list(column) for name, column in zip(names, zip(*rows, strict=True), strict=True)}


def complete_document(sentence: Sentence, line: int, columns: Columns) -> Document:
    """Give a sentence's document its line, its id and its kept values."""
    document, values = sentence
    values = {name: value for name, value in columns.from_name.items() if not match_names(name, values)} | values

    def find_value(wanted: str) -> Any:
        return next((values[name] for name in match_names(wanted, values)), None)

    id_column = columns.settings.id_column
    if id_column and not match_names(id_column, values):
        raise columns.explain_missing(id_column, values)
    document.line = line
    document.id = find_value(id_column or "sent_id")
    if isinstance(document.id, list):
        raise WordtableError(
            f"corpus.id_column={id_column} has a value for each word, and an id needs one for each sentence.\n"
            "Name one of the sentence's comment lines, such as sent_id."
        )
    document.kept = tuple(find_value(name) for name in columns.kept)
    if len(columns.seen) < MAX_NAMES_SEEN:
        columns.seen |= dict.fromkeys(values)
    return document
