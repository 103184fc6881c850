"""Telling from a file's first bytes that it is not what its name says."""

import re
from collections import Counter

from ..runtime.logs import one_line
from ..settings.schema import CorpusSettings
from .documents import BadFile
from .library_errors import library_call
from .sources import Source

_HEAD_BYTES = 1 << 13
_LINES_TRIED = 100
_LEAST_SHARE = 0.8  # the share of lines that shows a format; a line or two of prose can look like anything

_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize \d+\s*"
)
_JSON_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:.*')
_JSON_ARRAY = re.compile(r'\s*\[\s*\{\s*"[^"]*"\s*:')
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]+){9}")
_KNOWN_TAG = re.compile(
    r"O|[BIESLU][-_][A-Za-z]\S*|[A-Z]+-[BI]"  # entities and chunks
    r"|ADJ|ADP|ADV|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SYM|VERB"  # Universal Dependencies
    r"|CC|CD|W?DT|EX|IN|JJ[RS]?|MD|NNP?S?|POS|PRP\$?|RB[RS]?|RP|TO|UH|VB[DGNPZ]?|WP\$?|WRB"  # the Penn Treebank
)
_ANY_TAG = re.compile(r"[A-Z][A-Z0-9$+:_-]{0,11}")


def refuse_lfs_pointer(source: Source) -> None:
    """Refuse the small file that git leaves in place of one that it has not fetched."""
    with library_call(), source.open_raw(_HEAD_BYTES) as file:
        head = file.read(1024)
    if _LFS_POINTER.fullmatch(head):
        raise BadFile(
            f"{one_line(source.name)} is a Git LFS pointer, not the file that it stands for",
            "Fetch the file: run `git lfs pull` in its repository.",
        )


def refuse_other_format(source: Source, settings: CorpusSettings) -> None:
    """Refuse a file that is plain text only by its extension, and holds tags or keys that would become words."""
    if settings.format:
        return
    if kind := _recognize_format(_read_head(source, settings)):
        raise BadFile(
            f"{one_line(source.name)} looks like {kind}, and as plain text its tags or keys would become words",
            f"Set corpus.format={kind} or give it the extension .{kind}. If it is plain text, set corpus.format=text.",
        )


def is_json_lines(source: Source, settings: CorpusSettings) -> bool:
    """Recognise JSON Lines under the name .json, as `Dataset.to_json` and the large web corpora write it."""
    head = _read_head(source, settings).lstrip(" \t\r\n")
    return head.startswith("{") and not head[1:].lstrip(" ").startswith(("\r", "\n"))


def _read_head(source: Source, settings: CorpusSettings) -> str:
    with library_call(), source.open(_HEAD_BYTES) as stream:
        return stream.read(_HEAD_BYTES).decode(settings.encoding, "ignore").lstrip("\ufeff")


def _recognize_format(head: str) -> str | None:
    """Name the format that the start of a file looks like, or return None for plain text."""
    lines = [line.rstrip() for line in head.splitlines()[:_LINES_TRIED]]
    rows = [line for line in lines if line and not line.startswith(("#", "-DOCSTART-"))]
    if _JSON_ARRAY.match(head):
        return "json"
    if _most_match(_JSON_OBJECT, rows):
        return "jsonl"
    if _most_match(_CONLLU_WORD, rows):
        return "conllu"
    return "conll" if _has_tag_column(rows, blank_lines=lines.count("")) else None


def _has_tag_column(rows: list[str], blank_lines: int) -> bool:
    """Tell whether the lines have the same number of columns, and one after the first holds tags."""
    cells = [row.split("\t") if "\t" in row else row.split() for row in rows]
    if not cells:
        return False
    [(width, count)] = Counter(map(len, cells)).most_common(1)
    if count < max(2, _LEAST_SHARE * len(rows)):
        return False
    columns = zip(*(row for row in cells if len(row) == width), strict=True)
    # Punctuation is its own tag.
    words, *others = ([cell for cell in column if any(map(str.isalnum, cell))] for column in columns)
    # Capitals alone could be the codes in a list. Blank lines between sentences tell the two apart.
    has_sentences = 2 <= blank_lines <= len(rows) / 2 and not _most_match(_ANY_TAG, words)
    return any(
        len(tags) >= 2 and (_most_match(_KNOWN_TAG, tags) or (has_sentences and _most_match(_ANY_TAG, tags)))
        for tags in others
    )


def _most_match(pattern: re.Pattern[str], items: list[str]) -> bool:
    return bool(items) and sum(bool(pattern.fullmatch(item)) for item in items) >= _LEAST_SHARE * len(items)
