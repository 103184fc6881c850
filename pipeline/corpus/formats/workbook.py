"""Excel's .xlsx. Each cell becomes the text that a CSV would have for it."""

import datetime
import warnings
import zipfile
from collections.abc import Iterator, Sequence
from typing import Any

import openpyxl
from openpyxl.cell.read_only import EMPTY_CELL
from openpyxl.utils.escape import unescape

from ..columns.wanted import Columns
from ..documents import BadFile, BadRecord, Records
from ..library_errors import iterate_library, library_call
from .input_file import InputFile

MAX_SHARED_BYTES = 300_000_000  # of a workbook's distinct texts, which are held in memory


def read_workbook(file: InputFile, columns: Columns) -> Iterator[Records]:
    rows = _read_rows(_open_sheet(file, data_only=True), file.reading.skip_rows)
    names = list(columns.settings.columns or ())
    line, header = next(rows, (0, [])) if file.reading.has_header else (1, [])
    if not (names := names or [write_cell(cell.value) for cell in header]):
        return
    places = columns.match(names, f"{file.name}:{line}")
    formulas = _read_formulas(file)  # a second, lazy pass over the sheet, which shows formulas instead of values
    for number, row in rows:
        if number <= file.start.line:
            continue
        cells = {wanted: row[place] if place < len(row) else EMPTY_CELL for wanted, place in places.items()}
        blank = [places[name] for name in columns.main if name in cells and _is_blank(cells[name])]
        if blank and _has_formula(formulas, number, blank):
            yield BadRecord(number, "its text is a formula without a stored result. Open the file and save it")
        elif errors := [wanted for wanted, cell in cells.items() if cell.data_type == "e"]:
            yield BadRecord(number, f"{errors[0]!r} holds a spreadsheet's error", f", {cells[errors[0]].value}")
        elif any(write_cell(cell.value).strip() for cell in row):
            yield columns.make_document({wanted: write_cell(cell.value) for wanted, cell in cells.items()}, number)


def list_sheets(file: InputFile, data_only: bool = True) -> list[Any]:
    stream = file.open_bytes()
    # Openpyxl warns about styles and extensions, which we do not read.
    with library_call(), warnings.catch_warnings(action="ignore"):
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


def _open_sheet(file: InputFile, data_only: bool) -> Any:
    with library_call():  # the file may have changed since its sheet was chosen
        return {sheet.title: sheet for sheet in list_sheets(file, data_only)}[file.reading.sheet]


def _read_rows(sheet: Any, skip: int) -> Iterator[tuple[int, Sequence[Any]]]:
    return enumerate(iterate_library(sheet.iter_rows(min_row=skip + 1)), skip + 1)


def write_cell(value: Any) -> str:
    if isinstance(value, str):
        return str(unescape(value)).encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, datetime.datetime) and value.time() == datetime.time():
        return value.date().isoformat()
    return "" if value is None else str(value)


def _is_blank(cell: Any) -> bool:
    """Tell whether a cell has no stored value. A formula whose stored result is empty text has the type `str`."""
    return cell.value is None and cell.data_type != "str"


def _read_formulas(file: InputFile) -> Iterator[tuple[int, Sequence[Any]]]:
    yield from _read_rows(_open_sheet(file, data_only=False), 0)


def _has_formula(formulas: Iterator[tuple[int, Sequence[Any]]], number: int, places: list[int]) -> bool:
    row: Sequence[Any] = next((row for at, row in formulas if at == number), ())
    return any(row[place].data_type == "f" for place in places if place < len(row))
