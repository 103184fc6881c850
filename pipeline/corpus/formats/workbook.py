"""Excel's .xlsx. Each cell becomes the text that a CSV would have for it."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from itertools import chain, islice
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from ..columns.wanted import Columns, match_names
from ..decision.headers import LINES_TRIED, find_header_below_title
from ..documents import BadFile, BadRecord, Record
from ..library_errors import iterate_library, library_call
from .input_file import InputFile

MAX_SHARED_BYTES = 300_000_000  # of a workbook's distinct texts, which are held in memory

Row = tuple[int, list[str]]


def read_workbook(file: InputFile, columns: Columns) -> Iterator[Record]:
    sheet = _choose_sheet(file, columns)
    rows = _read_rows(sheet, columns.settings.skip_rows)
    head = list(islice(rows, LINES_TRIED))
    if not head:
        return
    header = 0
    if not (columns.settings.columns or match_names(columns.main, head[0][1])):
        header = find_header_below_title([cells for _, cells in head], columns.main) or 0
    names = list(columns.settings.columns or head[header][1])
    advice = "Name the right one. If these are not the headings, set corpus.skip_rows, or corpus.columns for none."
    found = columns.match(names, f"{file.name}:{head[header][0]}", advice)
    places = {wanted: names.index(name) for wanted, name in found.items()}
    formulas = _Formulas(file, sheet.title)
    for number, cells in chain(head[header + (head[header][1] == names) :], rows):
        if number <= file.start.line:
            continue
        values = {wanted: cells[place] if place < len(cells) else "" for wanted, place in places.items()}
        if not values.get(columns.main) and formulas.has_one(number, places.get(columns.main, 0)):
            yield BadRecord(number, "its text is a formula that was never worked out. Open the file and save it")
        elif any(map(str.strip, cells)):
            yield columns.make_document(values, number)


def _list_sheets(file: InputFile, data_only: bool) -> list[Any]:
    stream = file.open_bytes()
    with library_call(), warnings.catch_warnings(action="ignore"):  # of styles and extensions, which are not read
        parts = zipfile.ZipFile(stream).infolist()
        if sum(part.file_size for part in parts if "/worksheets/" not in part.filename) > MAX_SHARED_BYTES:
            raise BadFile(
                f"{file.name} has over {MAX_SHARED_BYTES // 10**6} MB of shared text, which is the limit",
                "Save it as CSV, which streams.",
            )
        sheets = openpyxl.load_workbook(stream, read_only=True, data_only=data_only, keep_links=False).worksheets
        for sheet in sheets:
            sheet.reset_dimensions()  # some programs state too few rows
    return list(sheets)


def _choose_sheet(file: InputFile, columns: Columns) -> Any:
    """Take corpus.sheet, or else the only sheet that has the text's column."""
    sheets = _list_sheets(file, data_only=True)
    wanted = columns.settings.sheet

    def may_hold_text(sheet: Any) -> bool:
        head = [cells for _, cells in islice(_read_rows(sheet, columns.settings.skip_rows), LINES_TRIED)]
        return any(columns.settings.columns or match_names(columns.main, cells) for cells in head)

    chosen = [sheet for sheet in sheets if (sheet.title == wanted if wanted else may_hold_text(sheet))]
    if len(chosen) > 1 or not (chosen or (sheets and not wanted)):
        titles = [sheet.title for sheet in chosen or sheets]
        problem = f"{len(chosen)} sheets that could hold the text" if chosen else "no such sheet"
        raise BadFile(f"{file.name} has {problem}", "Set corpus.sheet to one of them.", f": {', '.join(titles)}")
    return (chosen or sheets)[0]


def _read_rows(sheet: Any, skip: int) -> Iterator[Row]:
    """Yield the rows from the first that has a cell filled, with their numbers."""
    has_begun = False
    for number, row in enumerate(iterate_library(sheet.iter_rows(min_row=skip + 1, values_only=True)), skip + 1):
        cells = list(map(_write_cell, row))
        has_begun = has_begun or any(map(str.strip, cells))
        if has_begun and cells:
            yield number, cells


def _write_cell(value: Any) -> str:
    if isinstance(value, str):
        return str(unescape(value)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)


class _Formulas:
    """Tells a formula without a stored result from an empty cell, by reading the sheet again as far as needed."""

    def __init__(self, file: InputFile, title: str) -> None:
        self._rows = self._read(file, title)

    def has_one(self, number: int, place: int) -> bool:
        cells: Sequence[Any] = next((cells for at, cells in self._rows if at == number), ())
        return place < len(cells) and cells[place] is not None and cells[place] != ""

    def _read(self, file: InputFile, title: str) -> Iterator[tuple[int, Sequence[Any]]]:
        [sheet] = [sheet for sheet in _list_sheets(file, data_only=False) if sheet.title == title]
        yield from enumerate(iterate_library(sheet.iter_rows(values_only=True)), 1)
