"""Detecting a file's format from its first lines, to catch a wrong or missing extension."""

import csv
import math
import re
from collections import Counter
from itertools import filterfalse, islice
from typing import Any, NamedTuple

from ...errors import Suggestion
from ...runtime.logs import one_line
from ..columns.wanted import Columns
from ..documents import BadFile, suggest
from ..formats.subtitles import TIMING
from ..sources import Source

_LINES_TRIED = 100
_MIN_SHARE = 0.8  # the share of lines that must match, since a few lines of prose can match anything

_JSON_OBJECT = re.compile(r'\s*\{\s*"[^"]*"\s*:.*')
_JSON_ARRAY = re.compile(r'\s*\[\s*\{\s*"[^"]*"\s*:')
_JSON_WRAPPER = re.compile(r'.*?"\s*:\s*[\[{]')
_CONLLU_WORD = re.compile(r"\d+([-.]\d+)?(\t[^\t]+){9}")
_KNOWN_TAG = re.compile(
    r"O|[BIESLU][-_][A-Za-z]\S*|[A-Z]+-[BI]"  # entities and chunks
    r"|ADJ|ADP|ADV|AUX|[CS]?CONJ|DET|INTJ|NOUN|NUM|PART|PRON|PROPN|PUNCT|SYM|VERB"  # Universal Dependencies
    r"|CC|CD|W?DT|EX|IN|JJ[RS]?|MD|NNP?S?|POS|PRP\$?|RB[RS]?|RP|TO|UH|VB[DGNPZ]?|WP\$?|WRB"  # the Penn Treebank
)
_ANY_TAG = re.compile(r"[A-Z][A-Z0-9$+:_-]{0,11}")
_NUMBERED_SENTENCE = re.compile(r"\d+\t\S.*")
_STRUCTURE_TAG = re.compile(r"(?i)<(doc|text|s|sentence)(>$|\s+[\w:-]+=)")
_WORD_AND_TAGS = re.compile(r"[^\t]+\t.*|\S{1,30}")
_HTML_PAGE = re.compile(r"(?is)\s*(<\?xml.*?>\s*|<!--.*?-->\s*)*<(!doctype html|html|head|body)[\s>]")
_LABELLED_LINE = re.compile(r"(.*\s)?__label__\S+(\s.*)?")
_TAGGED_WORD = re.compile(r"\S+[/_|]([A-Z][A-Z0-9$+:-]{0,7}|[^\w\s]{1,2})|\S+/[a-z]{2,3}[$*]?(-[a-z]{2})*")
_CLOCK = re.compile(r"[^\t]*\d:\d\d")  # at the start of a chat log's line
_PROJECT_FILE = re.compile(
    r"(?i)(.*/)?(Makefile|Dockerfile|.*\.(py|ipynb|sh|r|js|pl|java|c|cpp|toml|ya?ml|cfg|ini|lock))"
)
_BINARY = [
    (rb"PK\x03\x04", "a zip archive or an Office file", "Give it the extension .zip or .xlsx, or save it as text."),
    (rb".{257}ustar[ \x00]", "a tar archive", "Give it the extension .tar, or .tar.gz if it is compressed with gzip."),
    (rb"\x1f\x8b\x08", "compressed by gzip", "Add the extension .gz."),
    (rb"\xd0\xcf\x11\xe0", "an older Office file", "Save it as .xlsx, CSV or text."),
    (rb"%PDF-\d", "a PDF", "Extract its text first."),
    (rb"7z\xbc\xaf|Rar!\x1a", "a 7z or RAR archive", "Unpack it first."),
]


class DetectedFormat(NamedTuple):
    """The format that a file's content suggests."""

    kind: str
    keys: dict[str, Any] | None  # the corpus.* keys that read it, or None if it has to be converted
    is_legacy: bool = True  # release 0.3 also detected it, so it is refused for legacy tables too

    def explain(self, problem: str, *others: Suggestion) -> BadFile:
        if not self.keys:
            return BadFile(problem, "Convert it first, to plain text or another format that is read.", "", others)
        advice = "A key applies to every file, so read files of a different format in a separate run."
        return BadFile(problem, advice, "", [suggest("To read it so", **self.keys), *others])


def refuse_binary(source: Source, head: bytes) -> None:
    for signature, kind, advice in _BINARY:
        if re.match(signature, head, re.DOTALL):
            raise BadFile(f"{one_line(source.name)} is {kind}, not text", advice)


def is_project_file(name: str) -> bool:
    """Tell whether a name is that of a source code or configuration file."""
    return bool(_PROJECT_FILE.fullmatch(name))


def detect_from_content(head: str, columns: Columns) -> DetectedFormat | None:
    """Detect the format of a file from its start. Return None for plain text."""
    lines = [line.rstrip() for line in head.splitlines()[:_LINES_TRIED]]
    rows = [line for line in lines if line and not line.startswith(("#", "-DOCSTART-"))]
    if kind := _recognize_markup(rows) or _recognize_records(head, rows, lines.count("")):
        return DetectedFormat(kind, {"format": kind})
    if _HTML_PAGE.match(head):
        return DetectedFormat("an HTML page", None, False)
    if _most_match(_LABELLED_LINE, rows):
        return DetectedFormat("fastText's labelled lines", None, False)
    if len(words := " ".join(rows)[:2000].split()) > len(rows) and _most_match(_TAGGED_WORD, words):
        return DetectedFormat("text with a tag on each word", None, False)
    return _recognize_table(rows, columns, head) if len(rows) > 1 else None


def _recognize_table(rows: list[str], columns: Columns, head: str) -> DetectedFormat | None:
    """Detect a table by a header that names the text column, or else by a tab-separated column of sentences."""
    for delimiter in "\t,;":
        has_header = bool(columns.find_main(rows[0].replace('"', "").split(delimiter)))
        if delimiter not in rows[0] or not (has_header or delimiter == "\t"):
            continue
        cells = [next(csv.reader([row[:10_000]], delimiter=delimiter)) for row in rows]
        table = [row for row in cells if len(row) == len(cells[0]) > 1]
        if len(table) < _MIN_SHARE * len(rows):
            continue
        if has_header:
            kind = "tsv" if delimiter == "\t" else "csv"
            return DetectedFormat(f"{kind} with a header", {"format": kind}, False)
        has_cells = all(row[0].strip() for row in table) and not _CLOCK.match(rows[0])  # a tab may only indent
        if has_cells and len(rows) > 2:
            for suggestion in suggest_columns(table, delimiter, head):
                keys = {key.removeprefix("corpus."): value for key, value in suggestion.keys.items()}
                return DetectedFormat("tsv", {"format": "tsv"} | keys, _most_match(_NUMBERED_SENTENCE, rows))
    return None


def suggest_columns(rows: list[list[str]], delimiter: str, head: str) -> list[Suggestion]:
    """If a table has a column of sentences, suggest corpus.text_column for it, or corpus.columns without a header."""
    first = rows[0]
    cells = list(zip(*(row for row in rows if len(row) == len(first)), strict=True))
    place = max(range(len(first)), key=lambda place: sum(map(len, cells[place])))
    if 2 * sum(" " in cell.strip() or (len(cell) > 12 and not cell.isascii()) for cell in cells[place]) < len(rows) - 1:
        return []
    if all(re.fullmatch(r"[^\W\d][\w.-]{0,29}( [\w-]+)?|", cell.strip()) for cell in first):
        return [suggest("If the first row is the header", text_column=first[place].strip())] if rows[1:] else []
    names = ["text" if number == place else f"column_{number + 1}" if number else "id" for number in range(len(first))]
    # Corpora such as Leipzig's and Tatoeba's leave the quotes in their text as they are, and pandas doubles them.
    quoting = {"quoted": '""' in head} if delimiter == "\t" else {}
    return [suggest("If the file has no header", columns=names, **quoting)]


def _recognize_markup(rows: list[str]) -> str | None:
    if any(map(TIMING.match, rows[:10])) and (rows[0].isdigit() or rows[0].startswith("WEBVTT")):
        return "subtitles"
    if not (rows and rows[0].startswith("<") and any(map(_STRUCTURE_TAG.match, rows))):
        return None
    if _most_match(_WORD_AND_TAGS, [row for row in rows if not row.startswith("<")]):
        return "vertical"
    return "tagged" if any(row.lower().startswith("<doc") for row in rows) else None


def _recognize_records(head: str, rows: list[str], blank_lines: int) -> str | None:
    if _JSON_ARRAY.match(head):
        return "json"
    if _most_match(_JSON_OBJECT, rows):
        return "json" if _JSON_WRAPPER.match(head) and len(rows) == 1 else "jsonl"
    if _most_match(_CONLLU_WORD, rows):
        return "conllu"
    return "conll" if _has_tag_column(rows, blank_lines) else None


def _has_tag_column(rows: list[str], blank_lines: int) -> bool:
    """Tell whether the lines have the same number of columns, and one after the first holds tags."""
    cells = [row.split("\t") if "\t" in row else row.split() for row in rows]
    if not cells:
        return False
    [(width, count)] = Counter(map(len, cells)).most_common(1)
    if count < max(2, _MIN_SHARE * len(rows)):
        return False
    columns = zip(*(row for row in cells if len(row) == width), strict=True)
    # Punctuation is its own tag.
    words, *others = ([cell for cell in column if any(map(str.isalnum, cell))] for column in columns)
    # A column of uppercase codes could be any list, so unknown tags also need blank lines between sentences.
    has_sentences = 2 <= blank_lines <= len(rows) / 2 and not _most_match(_ANY_TAG, words)
    return any(
        _most_match(_KNOWN_TAG, tags) or (has_sentences and _most_match(_ANY_TAG, tags))
        for tags in others
        if len(tags) >= 2 and len(set(tags)) <= max(len(set(words)), 2)  # "Chapter I", "Chapter II" have more "tags"
    )


def _most_match(pattern: re.Pattern[str], items: list[str]) -> bool:
    """Tell whether enough items match. It stops early, because plain text is tried against every pattern."""
    allowed = len(items) - math.ceil(_MIN_SHARE * len(items))
    return bool(items) and next(islice(filterfalse(pattern.fullmatch, items), allowed, None), None) is None
