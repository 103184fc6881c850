"""Plain text: a document is a line, a paragraph or the file."""

from collections.abc import Iterator
from operator import methodcaller

from ..columns.wanted import Columns
from ..documents import Document, Records
from .input_file import InputFile
from .lines import Lines, read_blocks


def read_text(file: InputFile, columns: Columns) -> Iterator[Records]:
    lines = file.open_lines()
    columns.refuse_any(lines.name, "Plain text has no columns; is corpus.format right?")
    for document in _read_units(lines, file.reading.unit):
        found = columns.make_document({"text": document.text}, document.line) if columns.from_name else document
        if isinstance(found, Document):
            found.is_wrapped = file.reading.joins_lines
        yield found


def _read_units(lines: Lines, unit: str) -> Iterator[Document]:
    if unit == "line":
        for line in map(methodcaller("removesuffix", "\n"), lines):  # `map` avoids keeping two copies of a long line
            if line.strip():
                yield Document(line, lines.number)
    elif unit == "paragraph":
        for first, block in read_blocks(lines):
            yield Document("".join(block).removesuffix("\n"), first)
    else:
        for _, block in read_blocks(lines, blank=""):
            yield Document("".join(block), 1)
        if lines.number == 0:
            lines.number = 1  # an empty file is one document, so the position has to advance past it
            yield Document("", 1)
