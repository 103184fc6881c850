"""CSV and TSV. Every cell stays the text that it is."""

import csv
from collections.abc import Iterator
from itertools import islice

from ..errors import WordtableError
from .columns import Columns, matching
from .documents import MAX_DOCUMENT_CHARS, BadRecord, Document, too_long
from .lines import Lines

_SEPARATORS = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}


def read_delimited(lines: Lines, columns: Columns, delimiter: str) -> Iterator[Document | BadRecord]:
    settings = columns.settings
    delimiter = settings.delimiter or delimiter
    for _ in islice(lines, settings.skip_rows):
        pass
    rows = _rows(lines, delimiter, settings.quoted)
    line, header = next(rows, (0, []))
    if not header:
        return
    if lines.undecodable:
        raise lines.wrong_encoding(lines.undecodable)
    main = settings.words_column or settings.text_column or ""
    hint = "" if matching(main, header) else _why_missing(main, header, lines, delimiter)
    places = {
        wanted: header.index(name) for wanted, name in columns.match(header, f"{lines.name}:{line}", hint).items()
    }
    width = max(place for place, name in enumerate(header, 1) if name.strip())
    lines.resume()
    for line, cells in rows:
        if len(cells) < width or any(cell.strip() for cell in cells[len(header) :]):
            advice = "A cell that holds the delimiter or a line end must be in quotes"
            yield BadRecord(line, f"it has {len(cells)} cells, and the header has {len(header)}. {advice}")
        else:
            yield columns.document({wanted: cells[place] for wanted, place in places.items()}, line)


def _rows(lines: Lines, delimiter: str, quoted: bool) -> Iterator[tuple[int, list[str]]]:
    """Rows with a cell filled, each with its first line."""
    csv.field_size_limit(MAX_DOCUMENT_CHARS)
    reader = csv.reader(
        lines, delimiter=delimiter, quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE, strict=True
    )
    while True:
        line = lines.number + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            if "field limit" in str(error) and lines.number == line:
                raise too_long(f"{lines.name}:{line}") from None
            # Not a record to skip: nothing says where the next one starts.
            raise WordtableError(
                f"{lines.name}:{line}: a quote is left open, or text follows a closing quote ({error}).\n"
                "Mend the row, or check corpus.delimiter. If quotes in this file are plain text, set "
                "corpus.quoted=false."
            ) from None
        if any(cell.strip() for cell in cells):
            yield line, cells


def _why_missing(wanted: str, header: list[str], lines: Lines, delimiter: str) -> str:
    """Looks for the real header, only to word the error."""
    first = lines.number
    for number, line in enumerate([delimiter.join(header), *islice(lines, 20)], first):
        for separator in dict.fromkeys([delimiter, *_SEPARATORS]):
            if matching(wanted, [cell.strip().strip('"') for cell in line.split(separator)]):
                keys = [f"corpus.skip_rows={number - 1}"] * (number > first)
                causes = [f"the header is on line {number}, below a title"] * (number > first)
                if separator != delimiter:
                    keys.append(f"corpus.delimiter={_SEPARATORS[separator]}")
                    causes.append(f"the cells are separated by {_SEPARATORS[separator]}")
                if keys:
                    return f"It looks as if {' and '.join(causes)}: set {' '.join(keys)}."
    return "Name the right one. If these are not the file's headings, check corpus.delimiter and corpus.skip_rows."
