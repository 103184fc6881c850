"""CSV and TSV. Every cell stays the text that it is."""

import csv
from collections.abc import Iterator
from itertools import islice, tee

from ..errors import WordtableError
from .columns import Columns, matching
from .documents import MAX_DOCUMENT_CHARS, BadRecord, Document, too_long
from .lines import Lines

_SEPARATORS = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}


class _Misquoted(WordtableError):
    pass


def read_delimited(lines: Lines, columns: Columns, delimiter: str) -> Iterator[Document | BadRecord]:
    settings = columns.settings
    delimiter = settings.delimiter or delimiter
    for _ in islice(lines, settings.skip_rows):
        pass
    line, header, spaced, hint = _header(lines, columns, delimiter)
    if not header:
        return
    places = {
        wanted: header.index(name) for wanted, name in columns.match(header, f"{lines.name}:{line}", hint).items()
    }
    width = max(place for place, name in enumerate(header, 1) if name.strip())
    lines.resume()
    for line, cells in _rows(lines, lines, delimiter, settings.quoted, spaced):
        if len(cells) < width or any(cell.strip() for cell in cells[len(header) :]):
            advice = "A cell that holds the delimiter or a line end must be in quotes"
            yield BadRecord(line, f"it has {len(cells)} cells, and the header has {len(header)}. {advice}")
        else:
            yield columns.document({wanted: cells[place] for wanted, place in places.items()}, line)


def _header(lines: Lines, columns: Columns, delimiter: str) -> tuple[int, list[str], bool, str]:
    """Its line and cells, whether a space follows each delimiter, and what to advise if a column is not there."""
    settings, first = columns.settings, lines.number + 1
    main = settings.words_column or settings.text_column or ""
    source, again = tee(lines)
    try:
        line, header = next(_rows(source, lines, delimiter, settings.quoted), (0, []))
    except _Misquoted:
        if hint := _real_header(main, again, first, delimiter):
            raise WordtableError(f"{lines.name}:{first}: the header cannot be read.\n{hint}") from None
        raise
    if lines.undecodable:
        raise lines.wrong_encoding(lines.undecodable)
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    if spaced and settings.quoted:
        header = [name.strip().strip('"') for name in header]
    if not header or matching(main, header):
        return line, header, spaced, ""
    otherwise = "Name the right one. If these are not the file's headings, check corpus.delimiter and corpus.skip_rows."
    return line, header, spaced, _real_header(main, again, first, delimiter) or otherwise


def _rows(
    source: Iterator[str], lines: Lines, delimiter: str, quoted: bool, spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Rows with a cell filled, each with its first line."""
    csv.field_size_limit(MAX_DOCUMENT_CHARS)
    reader = csv.reader(
        source,
        delimiter=delimiter,
        quoting=csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE,
        skipinitialspace=spaced,
        strict=True,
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
            raise _Misquoted(
                f"{lines.name}:{line}: a quote is left open, or text follows a closing quote ({error}).\n"
                "Mend the row, or check corpus.delimiter. If quotes in this file are plain text, set "
                "corpus.quoted=false."
            ) from None
        if any(cell.strip() for cell in cells):
            yield line, cells


def _real_header(wanted: str, lines: Iterator[str], first: int, delimiter: str) -> str | None:
    """Looks for the header further down or with another separator, only to word an error."""
    titled = False
    for number, line in enumerate(islice(lines, 20), first):
        for separator in dict.fromkeys([delimiter, *_SEPARATORS]):
            if matching(wanted, [cell.strip().strip('"') for cell in line.split(separator)]):
                keys = [f"corpus.skip_rows={number - 1}"] * titled
                causes = [f"the header is on line {number}, below a title"] * titled
                if separator != delimiter:
                    keys.append(f"corpus.delimiter={_SEPARATORS[separator]}")
                    causes.append(f"the cells are separated by {_SEPARATORS[separator]}")
                return f"It looks as if {' and '.join(causes)}: set {' '.join(keys)}." if keys else None
        titled = titled or bool(line.strip())
    return None
