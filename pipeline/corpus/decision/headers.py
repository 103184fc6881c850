"""Finding the header of a CSV file, a TSV file or a workbook, and with it the delimiter or the sheet."""

import csv
import re
from contextlib import closing, suppress
from itertools import islice
from typing import Any

from ...runtime.logs import one_line
from ..columns.wanted import Columns
from ..documents import BadFile, suggest
from ..formats.input_file import InputFile
from ..formats.workbook import list_sheets, write_cell
from ..library_errors import iterate_library
from ..sources import Source
from .format_detection import detect_from_content, suggest_columns

Rows = dict[int, list[str]]  # the first non-empty rows, keyed by the number of lines above each

_ROWS_TRIED = 20
_DELIMITERS = ",;\t|"
_SEP_LINE = re.compile(r'"?sep=(.)"?\s*')  # as Excel writes it


def find_delimited_header(source: Source, head: str, columns: Columns) -> dict[str, Any]:
    settings = columns.settings
    skip = settings.skip_rows
    first_end = re.search(r"\r*\n|\r", head)
    lines = re.split("\r" if first_end and first_end[0] == "\r" else r"\r*\n", head)
    first = next((number for number in range(skip, len(lines)) if lines[number].strip()), None)
    stated = settings.delimiter
    if first is not None and (sep_line := _SEP_LINE.fullmatch(lines[first])):
        stated, skip = stated or sep_line[1], first + 1
    usual = "\t" if source.format == "tsv" else ","
    tables = {mark: _split_rows(lines, skip, mark, settings.quoted) for mark in stated or usual + _DELIMITERS}
    if not any(tables.values()):
        return {"delimiter": stated or usual, "skip_rows": skip}
    # Otherwise corpus.columns is meant for the corpus's CoNLL files.
    if settings.columns and columns.find_main(settings.columns):
        suited = [mark for mark in tables if lines[first or 0].count(mark) + 1 == len(settings.columns)]
        suited = ["\t"] if "\t" in suited and len(settings.columns) > 1 else suited  # text hardly ever holds a tab
        return {
            "delimiter": stated or (suited[0] if len(suited) == 1 else usual),
            "skip_rows": skip,
            "has_header": False,
        }

    places = {mark: place for mark, rows in tables.items() if (place := _find_header(rows, columns)) is not None}
    if not places:
        delimiter = max(tables, key=lambda mark: min(map(len, tables[mark].values()), default=0))
        raise _explain_no_header(source, tables[delimiter], columns, head, delimiter)
    delimiter = min(places, key=places.__getitem__)
    found = _describe_header(source, tables[delimiter], places[delimiter], columns)
    _, *others = lines[places[delimiter]].split(delimiter)
    return found | {"delimiter": delimiter, "is_spaced": bool(others) and all(cell[:1] == " " for cell in others)}


def find_sheet_and_header(source: Source, columns: Columns) -> dict[str, Any]:
    """Choose corpus.sheet, or else the only sheet that has the text column, and find its header."""
    settings = columns.settings
    with closing(InputFile(source)) as file:
        tables = {sheet.title: _read_first_rows(sheet, settings.skip_rows) for sheet in list_sheets(file)}
    titles = [
        title
        for title, rows in tables.items()
        if rows and (settings.columns or _find_header(rows, columns) is not None)
    ]
    titles = [title for title in tables if title == settings.sheet] if settings.sheet else titles or list(tables)[:1]
    if len(titles) != 1:
        problem = f"{len(titles)} sheets that could hold the text" if titles else "no such sheet"
        listed = f": {', '.join(titles or tables)}"
        raise BadFile(f"{one_line(source.name)} has {problem}", "Name one in corpus.sheet.", listed)
    rows = tables[titles[0]]
    first = min(rows, default=0)
    if settings.columns or not rows:
        return {"sheet": titles[0], "skip_rows": first, "has_header": rows.get(first) == list(settings.columns or ())}
    if (place := _find_header(rows, columns)) is None:
        raise _explain_no_header(source, rows, columns)
    return {"sheet": titles[0]} | _describe_header(source, rows, place, columns)


def _split_rows(lines: list[str], skip: int, delimiter: str, quoted: bool | None) -> Rows:
    rows: Rows = {}
    with suppress(csv.Error, TypeError, ValueError):  # the reader reports these errors later, with the line
        ended = (line.replace("\r", " ") + "\n" for line in lines[skip:])
        reader = csv.reader(
            ended, delimiter=delimiter, skipinitialspace=True, quotechar=None if quoted is False else '"'
        )
        above = skip
        for cells in reader:
            if _count_filled(cells):
                rows[above] = cells
            if len(rows) == _ROWS_TRIED:
                break
            above = skip + reader.line_num
    return rows


def _read_first_rows(sheet: Any, skip: int) -> Rows:
    values = iterate_library(sheet.iter_rows(min_row=skip + 1, values_only=True))
    rows = enumerate((list(map(write_cell, row)) for row in values), skip)
    return dict(islice(((above, cells) for above, cells in rows if _count_filled(cells)), _ROWS_TRIED))


def _count_filled(cells: list[str]) -> int:
    return sum(bool(cell.strip()) for cell in cells)


def _find_header(rows: Rows, columns: Columns) -> int | None:
    return next((above for above, cells in rows.items() if columns.find_main(cells)), None)


def _describe_header(source: Source, rows: Rows, place: int, columns: Columns) -> dict[str, Any]:
    """Return the fields of the file's `Reading`, given that row `place` is the header.

    Rows above the header are skipped as titles only if they have fewer cells and no other row names the text column.
    """
    header = rows[place]
    titles = [cells for above, cells in rows.items() if above < place]
    is_widest = all(len(cells) < len(header) or _count_filled(cells) < _count_filled(header) for cells in titles)
    is_unique = sum(bool(columns.find_main(cells)) for cells in rows.values()) == 1
    if titles and (columns.settings.skip_rows or not (is_unique and is_widest)):
        raise BadFile(
            f"{one_line(source.name)}:{min(rows) + 1}: this row lacks the column {columns.main[0]!r}, and line "
            f"{place + 1} has it",
            suggestions=[suggest("If that line is the header", skip_rows=place)],
        )
    return {"skip_rows": place, "text_column": ", ".join(columns.find_main(header))}


def _explain_no_header(source: Source, rows: Rows, columns: Columns, head: str = "", delimiter: str = "") -> BadFile:
    name = one_line(source.name)
    detected = detect_from_content(head, columns)
    if detected and detected.keys and detected.keys["format"] not in ("csv", "tsv"):
        return detected.explain(f"{name} has no header, and looks like {detected.kind}")
    missing = columns.explain_missing(columns.main[0], rows[min(rows)])
    suggestions = [] if columns.settings.words_column else suggest_columns(list(rows.values()), delimiter, head)
    advice = "Name the right one in corpus.text_column, or if the file has no header, all in corpus.columns."
    return BadFile(f"{name}:{min(rows) + 1}: {missing.problem}", advice, missing.detail, suggestions)
