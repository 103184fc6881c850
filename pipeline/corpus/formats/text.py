"""Plain text: a document is a line, a paragraph or the file."""

from collections.abc import Iterator

from ..columns import Columns
from ..documents import MAX_DOCUMENT_CHARS, Document, too_long
from ..first_bytes import refuse_other_format
from .input_file import InputFile
from .lines import Lines


def read_text(file: InputFile, columns: Columns) -> Iterator[Document]:
    if file.is_first_reading:
        refuse_other_format(file.source, columns.settings)
    lines = file.open_lines()
    columns.refuse_unless_among([], lines.name, "Plain text has no columns; is corpus.format right?")
    lines.resume()
    unit = columns.settings.unit
    if unit == "line":
        for line in lines:
            if line.strip():
                yield Document(line.removesuffix("\n"), lines.number)
    elif unit == "paragraph":
        for first, block in blocks(lines):
            yield Document("".join(block).removesuffix("\n"), first)
    else:
        for _, block in blocks(lines, blank=""):
            yield Document("".join(block), 1)
        if lines.number == 0:
            lines.number = 1  # an empty file is a document too, and a place after it must lie past it
            yield Document("", 1)


def blocks(lines: Lines, *, blank: str | None = None) -> Iterator[tuple[int, list[str]]]:
    """Yield each run of lines between blank ones, with the number of its first line.

    A blank line has only the characters of `blank`, by default any whitespace.
    """
    block: list[str] = []
    first = size = 0
    for line in lines:
        if line.strip(blank):
            if not block:
                first, size = lines.number, 0
            block.append(line)
            size += len(line)
            if size > MAX_DOCUMENT_CHARS + 1:
                raise too_long(f"{lines.name}:{first}")
        elif block:
            yield first, block
            block = []
    if block:
        yield first, block
