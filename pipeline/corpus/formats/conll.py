"""CoNLL files: a word and its tags on each line."""

import re
from collections.abc import Iterator, Sequence
from functools import partial

from ...errors import WordtableError
from ...settings.schema import CorpusSettings
from ..columns.given import locate_words
from ..columns.wanted import Columns
from ..documents import BadFile, Record, Unreadable, suggest
from .input_file import InputFile
from .sentences import Sentence, name_columns, parse_comments, read_sentences, transpose

_COMMENT = re.compile(r"# [^\t=]+ = |# (id|sent_id|doc_id)[ \t:=]|# new(doc|par)\b|# \w+=\S")
_DOCUMENT_EDGE = re.compile(r"-DOCSTART-|#\s?(begin|end) document\b")  # as in CoNLL-2003, and in OntoNotes
_NOT_A_WORD = re.compile(r"\d+[-.]\d+")  # the ID of a multiword token or an empty node


def read_conll(file: InputFile, columns: Columns) -> Iterator[Record]:
    return read_sentences(file, columns, partial(_parse_sentence, settings=columns.settings, file_name=file.name))


def _parse_sentence(block: list[str], settings: CorpusSettings, file_name: str) -> Sentence | None:
    block = [row for row in block if not _DOCUMENT_EDGE.match(row)]
    first_word = next((number for number, row in enumerate(block) if not _is_comment(row, block)), None)
    if first_word is None:
        return None
    rows = _split_rows(block[first_word:], settings)
    names = settings.columns or _name_columns(rows, file_name)
    if "word" not in names:
        raise WordtableError(
            "corpus.columns must give exactly one column the name 'word', as in corpus.columns=[word,pos,chunk,tag]."
        )
    values = parse_comments(block[:first_word]) | transpose(names, rows)
    text = values.get("text") if settings.text_column else None
    return Sentence(locate_words(values["word"], text), values)


def _split_rows(lines: list[str], settings: CorpusSettings) -> list[list[str]]:
    """Split a sentence's lines into cells, and refuse it unless each has the same number."""
    rows = [_split_cells(line, settings.delimiter) for line in lines]
    if settings.columns and settings.columns[-1] == "...":  # OntoNotes has a further column for each predicate
        rows = [[*cells[: len(settings.columns) - 1], "_"] for cells in rows]
    least_width = len(settings.columns or ("word", "tag"))
    while all(len(cells) > least_width and not cells[-1] for cells in rows):  # each line ends in a tab
        rows = [cells[:-1] for cells in rows]
    width = len(settings.columns or rows[0])
    for cells in rows:
        if len(cells) != width:
            raise Unreadable(
                f"a line has {len(cells)} columns where {width} are expected", f": that of {cells[0][:60]!r}"
            )
    return rows


def _name_columns(rows: list[list[str]], file_name: str) -> Sequence[str]:
    """Return the default column names, or refuse a file whose first column is clearly not the word."""
    width = len(rows[0])
    if width > 2 and _is_numbered(rows):
        named = suggest("To name the columns", columns=["id", "word", *name_columns(width)[2:]])
        suggestion = suggest("To read it as CoNLL-U", format="conllu") if width == 10 else named
        raise BadFile(f"{file_name}: the first column seems to number the words", suggestions=[suggestion])
    if width > 10 and all(cells[2] == str(number) for number, cells in enumerate(rows)):
        named = suggest("To name the columns", columns=["document", "part", "number", "word", "pos", "..."])
        raise BadFile(f"{file_name}: the third column numbers the words, as in OntoNotes", suggestions=[named])
    return name_columns(width)


def _is_comment(row: str, block: list[str]) -> bool:
    """Distinguish a comment from the word # or a hashtag, whose line has as many columns as the other words' lines."""
    if _COMMENT.match(row):
        return True
    if not row.startswith("# "):
        return False
    last = block[-1]
    return ("\t" in row) != ("\t" in last) or len(_split_cells(row, None)) != len(_split_cells(last, None))


def _is_numbered(rows: list[list[str]]) -> bool:
    """Tell whether the first column counts the words from 1."""
    numbers = [cells[0] for cells in rows if not _NOT_A_WORD.fullmatch(cells[0])]
    return len(numbers) > 2 and all(first == str(number) for number, first in enumerate(numbers, 1))


def _split_cells(row: str, delimiter: str | None) -> list[str]:
    # In a line that starts with a tab and a space, the tab is the word.
    if delimiter or ("\t" in row and not row.startswith("\t ")):
        word, *tags = row.rstrip(" ").split(delimiter or "\t")
        return [word, *(tag.strip(" ") or tag for tag in tags)]
    return [cell for cell in row.split(" ") if cell]
