"""CSV and TSV. Every cell stays the text that it is."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, tee

from ..columns import Columns, matching
from ..documents import MAX_DOCUMENT_CHARS, BadFile, BadRecord, Record, too_long
from ..library_errors import library_call
from .input_file import InputFile
from .lines import Lines

_SEPARATORS = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}
_STATED = re.compile(r'"?sep=(.)"?[\r\n]*')
_LINE_END = re.compile(r"\r\n|[\r\n]")


class _Misquoted(BadFile):
    pass


def read_csv(file: InputFile, columns: Columns) -> Iterator[Record]:
    return _read_delimited(file, columns, ",")


def read_tsv(file: InputFile, columns: Columns) -> Iterator[Record]:
    return _read_delimited(file, columns, "\t")


def _read_delimited(file: InputFile, columns: Columns, delimiter: str) -> Iterator[Record]:
    lines = file.open_lines(keep_line_ends=True)
    settings = columns.settings
    for _ in islice(lines, settings.skip_rows):
        pass
    delimiter, source = _choose_delimiter(lines, columns, delimiter)
    line, header, spaced, hint = _read_header(source, lines, columns, delimiter)
    if not header:
        return
    places = {
        wanted: header.index(name) for wanted, name in columns.match(header, f"{lines.name}:{line}", hint).items()
    }
    width = max(place for place, name in enumerate(header, 1) if name.strip())
    lines.resume()
    for line, cells in _rows(lines, lines, delimiter, settings.quoted is not False, spaced):
        if settings.quoted is None and lines.number > line and width > 1:
            _check_stray_quote(delimiter.join(cells), delimiter, len(header), line, lines)
        if len(cells) < width or any(cell.strip() for cell in cells[len(header) :]):
            advice = "A cell that holds the delimiter or a line end must be in quotes"
            yield BadRecord(line, f"it has {len(cells)} cells, and the header has {len(header)}. {advice}")
        else:
            yield columns.document({wanted: cells[place] for wanted, place in places.items()}, line)


def _choose_delimiter(lines: Lines, columns: Columns, usual: str) -> tuple[str, Iterator[str]]:
    """Take the delimiter from the settings, from Excel's `sep=` line, or from the header if only one suits it.

    Return it with the lines from the header on.
    """
    settings = columns.settings
    first = next((line for line in lines if line.strip()), "")
    if stated := _STATED.fullmatch(first):
        return settings.delimiter or stated[1], lines
    main = settings.words_column or settings.text_column or ""
    suited = [mark for mark in _SEPARATORS if matching(main, _split_plainly(first, mark))]
    found = suited[0] if len(suited) == 1 else usual
    return settings.delimiter or found, chain([first], lines)


def _split_plainly(line: str, delimiter: str) -> list[str]:
    return [cell.strip().strip('"') for cell in line.split(delimiter)]


def _check_stray_quote(record: str, delimiter: str, width: int, line: int, lines: Lines) -> None:
    """Refuse a quoted cell that swallowed rows: each of its lines would be a whole row by itself."""
    rows = [row for row in _LINE_END.split(record) if row.strip()]
    least = 2 if delimiter == "\t" else 3  # text is full of commas, so two lines may well look like rows
    if len(rows) >= least and all(row.count(delimiter) == width - 1 for row in rows):
        raise BadFile(
            f"{lines.name}:{line}: a quote joins the lines up to {lines.number} into one row, and each has a row's "
            "cells",
            "If quotes in this file are plain text, set corpus.quoted=false. If they are not, set corpus.quoted=true.",
        )


def _read_header(
    source: Iterator[str], lines: Lines, columns: Columns, delimiter: str
) -> tuple[int, list[str], bool, str]:
    """Return its line and cells, whether a space follows each delimiter, and advice in case a column is absent."""
    settings, quoted = columns.settings, columns.settings.quoted is not False
    first = lines.number + 1 if source is lines else lines.number
    main = settings.words_column or settings.text_column or ""
    source, again = tee(source)
    try:
        line, header = next(_rows(source, lines, delimiter, quoted), (0, []))
    except _Misquoted:
        if hint := _real_header(main, again, first, delimiter):
            raise BadFile(f"{lines.name}:{first}: the header cannot be read", hint) from None
        raise
    if lines.undecodable:
        raise lines.wrong_encoding(lines.undecodable)
    spaced = len(header) > 1 and all(name.startswith(" ") for name in header[1:])
    if spaced and quoted:
        header = [name.strip().strip('"') for name in header]
    if not header or matching(main, header):
        return min(line, lines.number), header, spaced, ""
    otherwise = "Name the right one. If these are not the file's headings, check corpus.delimiter and corpus.skip_rows."
    return min(line, lines.number), header, spaced, _real_header(main, again, first, delimiter) or otherwise


def _rows(
    source: Iterator[str], lines: Lines, delimiter: str, quoted: bool, spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that have a cell filled, each with its first line."""
    csv.field_size_limit(MAX_DOCUMENT_CHARS)
    quoting = csv.QUOTE_MINIMAL if quoted else csv.QUOTE_NONE
    with library_call():  # a `sep=` line may state a delimiter that csv refuses
        reader = csv.reader(source, delimiter=delimiter, quoting=quoting, skipinitialspace=spaced, strict=True)
    while True:
        line = lines.number + 1
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            # csv has one type of error, without a code, so only its text tells a long cell from a stray quote.
            if "field limit" in str(error) and lines.number == line:
                raise too_long(f"{lines.name}:{line}") from None
            # Not a record to skip: nothing says where the next one starts.
            raise _Misquoted(
                f"{lines.name}:{line}: a quote is left open, or text follows a closing quote",
                "Mend the row, or check corpus.delimiter. If quotes in this file are plain text, set "
                "corpus.quoted=false.",
                f" ({error})",
            ) from None
        if any(cell.strip() for cell in cells):
            yield line, cells


def _real_header(wanted: str, lines: Iterator[str], first: int, delimiter: str) -> str | None:
    """Look for the header further down or with another separator, only to word an error."""
    titled = False
    for number, line in enumerate(islice(lines, 20), first):
        for separator in dict.fromkeys([delimiter, *_SEPARATORS]):
            if matching(wanted, _split_plainly(line, separator)):
                keys = [f"corpus.skip_rows={number - 1}"] if titled else []
                causes = [f"the header is on line {number}, below a title"] if titled else []
                if separator != delimiter:
                    keys.append(f"corpus.delimiter={_SEPARATORS[separator]}")
                    causes.append(f"the cells are separated by {_SEPARATORS[separator]}")
                return f"It looks as if {' and '.join(causes)}: set {' '.join(keys)}." if keys else None
        titled = titled or bool(line.strip())
    return None
