"""Telling from a file's first bytes that it is not what its name says."""

import re
from collections import Counter
from contextlib import suppress

from ...runtime.logs import one_line
from ...settings.formats import FORMATS
from ...settings.schema import CorpusSettings
from ..documents import BadFile
from ..formats.lines import choose_encoding
from ..library_errors import LibraryError, library_call
from ..sources import Source

_HEAD_BYTES = 1 << 13
_LINES_TRIED = 100
_LEAST_SHARE = 0.8  # the share of lines that shows a format; a line or two of prose can look like anything

_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize \d+\s*"
)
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
_CUE_TIMES = re.compile(r"[\d:,.]{5,} --> [\d:,.]{5,}")
_STRUCTURE_TAG = re.compile(r"(?i)<(doc|text|s|sentence)(>$|\s+[\w:-]+=)")
_WORD_AND_TAGS = re.compile(r"[^\t]+\t.*|\S{1,30}")
_BINARY = [
    (rb"PK\x03\x04", "a zip archive or an Office file", "Give it the extension .zip or .xlsx, or save it as text."),
    (rb".{257}ustar[ \x00]", "a tar archive", "Give it the extension .tar, or .tar.gz if it is compressed so."),
    (rb"\x1f\x8b\x08", "compressed by gzip", "Add the extension .gz."),
    (rb"\xd0\xcf\x11\xe0", "an older Office file", "Save it as .xlsx, CSV or text."),
    (rb"%PDF-\d", "a PDF", "Extract its text first."),
    (rb"7z\xbc\xaf|Rar!\x1a", "a 7z or RAR archive", "Unpack it first."),
]


def refuse_binary(source: Source) -> None:
    """Refuse a Git LFS pointer, and a file that is to be read as text and holds none."""
    with library_call(), source.open_raw(_HEAD_BYTES) as file:
        head = file.read(1024)
    if _LFS_POINTER.fullmatch(head):
        raise BadFile(
            f"{one_line(source.name)} is a Git LFS pointer, not the file that it stands for",
            "Fetch the file: run `git lfs pull` in its repository.",
        )
    if source.format and not FORMATS[source.format].is_text:
        return
    if source.compression:
        head = _read_bytes(source)
    for signature, kind, advice in _BINARY:
        if re.match(signature, head, re.DOTALL):
            raise BadFile(f"{one_line(source.name)} is {kind}, not text", advice)


def refuse_other_format(source: Source, settings: CorpusSettings) -> None:
    """Refuse a file that is plain text only by its extension, and holds tags or keys that would become words."""
    if not settings.format and (found := _recognize_format(_read_head(source, settings))):
        kind, keys = found
        raise BadFile(
            f"{one_line(source.name)} looks like {kind}, and as plain text its tags or keys would become words",
            f"Set {keys} to read it so. If it is plain text, set corpus.format=text.",
        )


def advise_format(source: Source, settings: CorpusSettings) -> str:
    """Say how to read a file whose extension names no format."""
    with suppress(LibraryError):
        try:
            refuse_binary(source)
        except BadFile as error:
            return f"{error.problem}. {error.advice}"
        if found := _recognize_format(_read_head(source, settings)):
            return f"It looks like {found[0]}: set {found[1]}."
    known = ", ".join(name for name, declared in FORMATS.items() if declared.is_selectable and name != "saved")
    return f"Set corpus.format to one of {known}."


def is_json_lines(source: Source, settings: CorpusSettings) -> bool:
    """Recognise JSON Lines under the name .json, as `Dataset.to_json` and the large web corpora write it."""
    head = _read_head(source, settings).lstrip(" \t\r\n")
    return head.startswith("{") and not head[1:].lstrip(" ").startswith(("\r", "\n"))


def _read_head(source: Source, settings: CorpusSettings) -> str:
    head = _read_bytes(source)
    return head.decode(choose_encoding(head, settings.encoding), "ignore").lstrip("\ufeff")


def _read_bytes(source: Source) -> bytes:
    with library_call(), source.open(_HEAD_BYTES) as stream:
        return stream.read(_HEAD_BYTES)


def _recognize_format(head: str) -> tuple[str, str] | None:
    """Name the format that the start of a file looks like, and the keys that read it. Plain text gives None."""
    lines = [line.rstrip() for line in head.splitlines()[:_LINES_TRIED]]
    rows = [line for line in lines if line and not line.startswith(("#", "-DOCSTART-"))]
    if kind := _recognize_markup(rows) or _recognize_records(head, rows, lines.count("")):
        return kind, f"corpus.format={kind}"
    if len(rows) > 2 and _most_match(_NUMBERED_SENTENCE, rows) and sum(" " in row or len(row) > 12 for row in rows) > 1:
        cells = rows[0].split("\t")
        text = max(range(1, len(cells)), key=lambda place: len(cells[place]), default=1)
        names = ",".join("text" if place == text else f"column_{place + 1}" for place in range(1, len(cells)))
        return "tsv without a header", f"corpus.format=tsv 'corpus.columns=[id,{names}]' corpus.quoted=false"
    return None


def _recognize_markup(rows: list[str]) -> str | None:
    if any(map(_CUE_TIMES.match, rows[:10])) and (rows[0].isdigit() or rows[0].startswith("WEBVTT")):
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
