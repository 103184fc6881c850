"""Vertical files, and running text in <doc> tags. Both use XML-like tags, but are seldom well-formed XML."""

import html
import re
from collections.abc import Iterator
from html.entities import html5
from typing import Any, NamedTuple

from ...errors import WordtableError
from ..columns.given import locate_words
from ..columns.wanted import Columns
from ..documents import (
    MAX_DOCUMENT_CHARS,
    BadFile,
    BadRecord,
    Record,
    Records,
    Unreadable,
    check_unicode,
    explain_too_long,
)
from .input_file import InputFile
from .sentences import Sentence, complete_document, name_columns, refuse_word_keys, transpose

_NAME = r"[A-Za-z_][\w:.-]*+"
_TAG = re.compile(rf"<(/?)({_NAME})(\s++{_NAME}\s*+=[^\n]*?)?\s*+(/?)>")
# A vertical file has one word on each line, so there <p heading> is a tag. In running text it may be words.
_VERTICAL_TAG = re.compile(rf"<(/?)({_NAME})((?: ++{_NAME}(?!\s*+=))*+(?:\s++{_NAME}\s*+=[^\n]*?)?)\s*+(/?)>")
# A value ends at the quote before the next attribute, because WikiExtractor does not escape quotes in titles.
_ATTRIBUTE = re.compile(rf"""({_NAME})\s*+=\s*+(?:(["'])(.*?)\2(?=\s++{_NAME}\s*+=|\s*+$)|(\S*+))""")
_COMMENT_OR_DECLARATION = re.compile(r"<[?!].*>")
_COLUMN_NAMES = re.compile(r"<!-- #vrt positional-attributes: (.*) -->")
_ENTITY = re.compile(r"&(#\d{1,7};|#[xX][0-9a-fA-F]{1,6};|\w+;)")
_SENTENCES = {"s", "sentence", "seg", "u", "p", "paragraph"}  # other tags inside these do not end a document
_TEXTS = {"text", "doc"}
_MAX_OPEN = 100
_MAX_TAG_CHARS = 10_000


class Tag(NamedTuple):
    name: str
    attributes: dict[str, str]
    is_closing: bool
    is_empty: bool


def unescape(text: str) -> str:
    """Decode whole entities. `html.unescape` alone would also change the &copy of a URL."""
    return _ENTITY.sub(
        lambda found: html.unescape(found[0]) if found[1][0] == "#" else html5.get(found[1], found[0]), text
    )


def parse_tag(line: str, pattern: re.Pattern[str] = _TAG) -> Tag | None:
    """Parse a line that is one tag and nothing else."""
    match = pattern.fullmatch(line.strip()) if len(line) < _MAX_TAG_CHARS else None
    if not match:
        return None
    pairs = _ATTRIBUTE.findall(match[3] or "")
    attributes = {name: unescape(quoted or bare) for name, _, quoted, bare in pairs}
    return Tag(match[2].lower(), attributes, bool(match[1]), bool(match[4]))


def _update_open_tags(file: InputFile, tag: Tag, line: int) -> None:
    """Push or pop a tag on the stack in `file.notes`. The list is copied, as earlier `Place`s still refer to it."""
    if tag.is_empty:
        return
    opened = file.notes.get("open", [])
    names = [name for name, _, _ in opened]
    if tag.name in names:  # an opening tag implicitly closes an open tag of the same name
        opened = opened[: names.index(tag.name)]
    file.notes["open"] = opened if tag.is_closing else [*opened[-_MAX_OPEN:], [tag.name, tag.attributes, line]]


def _list_attributes(opened: list[Any]) -> dict[str, Any]:
    values = {f"{name}.{key}": value for name, attributes, _ in opened for key, value in attributes.items()}
    check_unicode("".join(values.values()))
    return values


def read_vertical(file: InputFile, columns: Columns) -> Iterator[Record]:
    """Read a word and its tags from each line. A document is a sentence, or else the words between two XML tags."""
    refuse_word_keys(file, columns)
    lines = file.open_lines()
    rows: list[list[str]] = []
    spaces: list[bool] = []
    first = size = 0
    around: list[Any] = []
    for line in lines:
        tag = parse_tag(line, _VERTICAL_TAG) if line.lstrip().startswith("<") else None
        if tag:
            opened = file.notes.get("open", [])
            if tag.name == "g" and spaces:
                spaces[-1] = False
            _update_open_tags(file, tag, lines.number)
            if rows and _divides(tag, opened):
                yield _make_sentence(rows, spaces, around, first, file, columns)
                rows, spaces, size = [], [], 0
        elif names := _COLUMN_NAMES.match(line):
            file.notes["columns"] = [name.rstrip("/") for name in names[1].split()]
        elif line.strip(" \t\n") and not _COMMENT_OR_DECLARATION.fullmatch(line.strip()):
            if not rows:
                first, around = lines.number, file.notes.get("open", [])
            rows.append([unescape(cell) for cell in line.removesuffix("\n").split("\t")])
            spaces.append(True)
            size += len(line)
            if size > MAX_DOCUMENT_CHARS:
                raise explain_too_long(f"{file.name}:{first}")
    if rows:
        yield _make_sentence(rows, spaces, around, first, file, columns)


def _divides(tag: Tag, opened: list[Any]) -> bool:
    """Tell whether a tag ends the current document."""
    if tag.is_empty:
        return False
    names = [name for name, _, _ in opened]
    innermost = max((place for place, name in enumerate(names) if name in _SENTENCES), default=None)
    return innermost is None or tag.name in _SENTENCES or tag.name in names[:innermost]


def _make_sentence(
    rows: list[list[str]], spaces: list[bool], around: list[Any], line: int, file: InputFile, columns: Columns
) -> Record:
    names = columns.settings.columns or file.notes.get("columns") or name_columns(len(rows[0]))
    if "word" not in names:
        raise WordtableError(
            "corpus.columns must give exactly one column the name 'word', as in corpus.columns=[word,pos,lemma]."
        )
    if starts := [start for name, _, start in around if name in _TEXTS]:
        file.notes["newdoc"] = starts[-1]
    if widths := {len(cells) for cells in rows} - {len(names)}:
        return BadRecord(line, f"a line has {min(widths)} columns between tabs where {len(names)} are expected")
    try:
        values = _list_attributes(around) | transpose(names, rows)
        return complete_document(Sentence(locate_words(values["word"], None, spaces), values), line, columns)
    except Unreadable as problem:
        return problem.at(line)


def read_tagged(file: InputFile, columns: Columns) -> Iterator[Records]:
    """Read the text between <doc> and </doc>, without the lines that consist of a single tag."""
    lines = file.open_lines()
    parts: list[str] = []
    first = size = 0
    around: list[Any] | None = None  # the open tags, including <doc>, or None outside a document
    for line in lines:
        opening, text, closing = _split_document_tags(line)
        if opening:
            if around is not None:
                raise _explain_unclosed(file, first)
            first, parts, size = lines.number, [], 0
            around = [*file.notes.get("open", []), ["doc", opening.attributes, first]]
        tag = parse_tag(text)
        if around is not None and not tag:
            parts.append(text)
            size += len(text)
            if size > MAX_DOCUMENT_CHARS:
                raise explain_too_long(f"{file.name}:{first}")
        elif around is None and tag:
            _update_open_tags(file, tag, lines.number)
        elif around is None and text.strip() and not _COMMENT_OR_DECLARATION.fullmatch(text.strip()):
            yield BadRecord(lines.number, "it is text outside <doc> and </doc>")
        if closing and around is not None:
            yield _make_tagged_document("".join(parts), around, first, columns)
            around = None
    if around is not None:
        raise _explain_unclosed(file, first)


def _split_document_tags(line: str) -> tuple[Tag | None, str, bool]:
    """Return the <doc> that starts a line, the rest of it, and whether </doc> ends it."""
    is_closing = line.rstrip()[-6:].lower() == "</doc>"
    rest = line.rstrip()[:-6] if is_closing else line
    if rest.lstrip()[:4].lower() == "<doc":
        for end in re.finditer(r"""["'\w]\s*+>""", rest[:_MAX_TAG_CHARS]):
            tag = parse_tag(rest[: end.end()])
            if tag and tag.name == "doc" and (rest.count('"', 0, end.end()) % 2 == 0 or not rest[end.end() :].strip()):
                return tag, rest[end.end() :], is_closing
    return None, rest, is_closing


def _make_tagged_document(text: str, around: list[Any], line: int, columns: Columns) -> Records:
    try:
        values = columns.pick(_list_attributes(around) | {"text": unescape(text.strip("\n"))})
    except Unreadable as problem:
        return problem.at(line)
    return columns.make_document(values, line)


def _explain_unclosed(file: InputFile, line: int) -> BadFile:
    return BadFile(f"{file.name}:{line}: this <doc> has no </doc>", "The file may be cut off. Fetch it again.")
