"""CSV and TSV. Every cell is read as text, without type inference."""

import csv
import re
from collections.abc import Iterator
from itertools import islice

from ..columns.wanted import Columns
from ..documents import MAX_DOCUMENT_CHARS, BadFile, BadRecord, Records, explain_too_long, suggest
from ..library_errors import library_call
from .input_file import InputFile
from .lines import Lines

_LINE_END = re.compile(r"\r\n|[\r\n]")
_QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')
_LONE_CR = re.compile(r"\r(?!\r*+\n?\Z)")
_HIDDEN_CR = "\ud800"  # replaces a lone CR, at which csv would end the row. Valid text never contains it
_AS_TEXT = suggest("If quotes in this file are plain text", quoted=False)
_AS_QUOTING = suggest("If they enclose cells", quoted=True)


def read_delimited(file: InputFile, columns: Columns) -> Iterator[Records]:
    settings, reading = columns.settings, file.reading
    lines = file.lines = file.open_text(keep_line_ends=True)
    for _ in islice(lines, reading.skip_rows):
        pass
    # Corpora without a header, such as Leipzig's and Tatoeba's, leave their quotes as they are.
    has_ambiguous_quotes = not reading.has_header and reading.delimiter == "\t" and settings.quoted is None
    has_ambiguous_quotes = has_ambiguous_quotes and not settings.escape
    rows = _read_rows(file, lines, settings.quoted is not False and not has_ambiguous_quotes, settings.escape)
    line, names = next(rows, (0, [])) if reading.has_header else (1, list(settings.columns or ()))
    if lines.last_undecodable:
        raise lines.explain_encoding(lines.last_undecodable)
    if not names:
        return
    places = columns.match(names, f"{lines.name}:{line}")
    width = len(names)
    named_width = max(place for place, name in enumerate(names, 1) if name.strip())
    lines.skip_to(file.start.line, file.start.offset)
    for line, cells in rows:
        if _is_repeated_header(cells, names, columns, line, lines):
            continue
        if has_ambiguous_quotes and any(map(_QUOTED_CELL.fullmatch, cells)):
            problem = f"{lines.name}:{line}: a cell is in quotes, which may be part of its text"
            raise BadFile(problem, suggestions=[_AS_TEXT, _AS_QUOTING])
        if settings.quoted is None and lines.number > line and named_width > 1:
            _check_stray_quote(cells, file, width, line, lines)
        if len(cells) < named_width or any(cell.strip() for cell in cells[width:]):
            advice = "A cell that holds the delimiter or a line end must be in quotes"
            header = "the header" if reading.has_header else "corpus.columns"
            yield BadRecord(line, f"it has {len(cells)} cells, and {header} has {width}. {advice}")
        else:
            yield columns.make_document({wanted: cells[place] for wanted, place in places.items()}, line)


def _is_repeated_header(cells: list[str], names: list[str], columns: Columns, line: int, lines: Lines) -> bool:
    """Recognise a repeated header in concatenated files, and refuse a header with different columns."""
    has_bom = lines.last_bom_line == line
    if cells == names:
        return has_bom or len(names) > 1
    if has_bom and len(names) > 1 and columns.find_main(cells):
        raise BadFile(
            f"{lines.name}:{line}: a file with another header starts here", "Save the parts as separate files."
        )
    return False


def _check_stray_quote(cells: list[str], file: InputFile, width: int, line: int, lines: Lines) -> None:
    """Refuse a multi-line quoted cell if each of its lines looks like a complete row, which suggests a stray quote."""
    delimiter = file.reading.delimiter
    rows = [row for row in _LINE_END.split(delimiter.join(cells)) if row.strip()]
    if delimiter != "\t" and not file.reading.is_spaced:  # a comma before a space is punctuation
        rows = [row.replace(f"{delimiter} ", "") for row in rows]
    least = 2 if delimiter == "\t" else 3  # numbers have commas, so two lines may well look like rows
    if len(rows) >= least and all(row.count(delimiter) == width - 1 for row in rows):
        problem = f"a quote joins the lines up to {lines.number} into one row, although each line looks like a row"
        raise BadFile(f"{lines.name}:{line}: {problem}", suggestions=[_AS_TEXT, _AS_QUOTING])


def _read_rows(file: InputFile, lines: Lines, is_quoted: bool, escape: str | None) -> Iterator[tuple[int, list[str]]]:
    """Yield each non-empty row, with the number of its first line."""
    csv.field_size_limit(MAX_DOCUMENT_CHARS)
    read: list[tuple[int, str]] = []  # the lines of the row, with their numbers
    mark = re.escape(escape or "")
    escapes = re.compile(f'({mark}["{mark}])|{mark}')

    def prepare(line: str) -> str:
        if escape:  # csv would drop an escape before an ordinary character, as in C:\new, so double it
            line = escapes.sub(lambda match: match[1] or 2 * match[0], line)
        if "\r" in line and not lines.ends_in_cr:
            line = _LONE_CR.sub(_HIDDEN_CR, line)
        read.append((lines.number, line))
        return line

    with library_call():  # a `sep=` line may state a delimiter that csv refuses
        reader = csv.reader(
            map(prepare, lines),
            delimiter=file.reading.delimiter,
            quoting=csv.QUOTE_MINIMAL if is_quoted else csv.QUOTE_NONE,
            escapechar=escape,
            skipinitialspace=file.reading.is_spaced,
            strict=True,
        )
    while True:
        read.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise _explain_csv_error(error, read, lines.name, escape) from None
        if any(_HIDDEN_CR in text for _, text in read):
            cells = [cell.replace(_HIDDEN_CR, "\r") for cell in cells]
        if any(cell.strip() for cell in cells):
            yield read[0][0], cells


def _explain_csv_error(error: csv.Error, read: list[tuple[int, str]], name: str, escape: str | None) -> BadFile:
    """Build the error for a row that csv rejects. The row cannot be skipped, because its end is unknown."""
    where = f"{name}:{read[0][0]}"
    if len(read) == 1 and len(read[0][1]) > MAX_DOCUMENT_CHARS:
        return explain_too_long(where)
    suggestion = _AS_TEXT
    if not escape and any('\\"' in text for _, text in read):
        suggestion = suggest("If a backslash stands before each quote in a cell, as Spark writes it", escape="\\")
    problem = f"{where}: a quote is left open, or text follows a closing quote"
    return BadFile(problem, "Mend the row, or check corpus.delimiter.", f" ({error})", [suggestion])
