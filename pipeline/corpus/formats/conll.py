"""CoNLL files: a word and its tags on each line."""

import re
from collections.abc import Iterator
from functools import partial

from ...errors import WordtableError
from ..columns import Columns
from ..documents import BadFile, Record, Unreadable
from ..given import locate_words
from .input_file import InputFile
from .sentences import Sentence, parse_comments, read_sentences

_COMMENT = re.compile(r"# [^\t=]+ = |# (id|sent_id|doc_id)[ \t:=]|# new(doc|par)\b|# \w+=\S")
_DOCUMENT_EDGE = re.compile(r"-DOCSTART-|#\s?(begin|end) document\b")  # as in CoNLL-2003, and in OntoNotes
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # the ID of a multiword token or an empty node


def read_conll(file: InputFile, columns: Columns) -> Iterator[Record]:
    return read_sentences(file, columns, partial(_tagged_sentence, columns=columns, name=file.name))


def _tagged_sentence(block: list[str], columns: Columns, name: str) -> Sentence | None:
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
    values = parse_comments(block[:comments])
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
