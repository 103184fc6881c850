"""CSV and TSV. Every cell stays the text that it is."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, tee
from typing import NamedTuple

from ...settings.schema import CorpusSettings
from ..columns import Columns, match_names
from ..documents import MAX_DOCUMENT_CHARS, BadFile, BadRecord, Record, explain_too_long
from ..library_errors import library_call
from .input_file import InputFile
from .lines import Lines

_SEPARATORS = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}
_SEP_LINE = re.compile(r'"?sep=(.)"?[\r\n]*')
_LINE_END = re.compile(r"\r\n|[\r\n]")


class _Misquoted(BadFile):
    """A quote is left open, or text follows a closing one."""


class _Header(NamedTuple):
    line: int
    names: list[str]  # empty if the file has no row
    is_spaced: bool  # a space follows each delimiter
    advice: str  # to give if a wanted column is not among the names


def read_csv(file: InputFile, columns: Columns) -> Iterator[Record]:
    return _read_delimited(file, columns, ",")


def read_tsv(file: InputFile, columns: Columns) -> Iterator[Record]:
    return _read_delimited(file, columns, "\t")


def _read_delimited(file: InputFile, columns: Columns, usual_delimiter: str) -> Iterator[Record]:
    lines = file.open_lines(keep_line_ends=True)
    settings = columns.settings
    for _ in islice(lines, settings.skip_rows):
        pass
    delimiter, source = _choose_delimiter(lines, settings, usual_delimiter)
    header = _read_header(source, lines, settings, delimiter)
    if not header.names:
        return
    found = columns.match(header.names, f"{lines.name}:{header.line}", header.advice)
    places = {wanted: header.names.index(name) for wanted, name in found.items()}
    width = len(header.names)
    named_width = max(place for place, name in enumerate(header.names, 1) if name.strip())
    lines.resume()
    for line, cells in _read_rows(lines, lines, delimiter, settings.quoted is not False, header.is_spaced):
        if settings.quoted is None and lines.number > line and named_width > 1:
            _check_stray_quote(delimiter.join(cells), delimiter, width, line, lines)
        if len(cells) < named_width or any(cell.strip() for cell in cells[width:]):
            advice = "A cell that holds the delimiter or a line end must be in quotes"
            yield BadRecord(line, f"it has {len(cells)} cells, and the header has {width}. {advice}")
        else:
            yield columns.make_document({wanted: cells[place] for wanted, place in places.items()}, line)


def _choose_delimiter(lines: Lines, settings: CorpusSettings, usual: str) -> tuple[str, Iterator[str]]:
    """Take the delimiter from the settings, from Excel's `sep=` line, or from the header if only one suits it.

    Return it with the lines from the header on.
    """
    first = next((line for line in lines if line.strip()), "")
    if stated := _SEP_LINE.fullmatch(first):
        return settings.delimiter or stated[1], lines
    main_column = _get_main_column(settings)
    suited = [mark for mark in _SEPARATORS if match_names(main_column, _split_plainly(first, mark))]
    found = suited[0] if len(suited) == 1 else usual
    return settings.delimiter or found, chain([first], lines)


def _get_main_column(settings: CorpusSettings) -> str:
    """Return the name by which a header is recognised."""
    return settings.words_column or settings.text_column or ""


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


def _read_header(source: Iterator[str], lines: Lines, settings: CorpusSettings, delimiter: str) -> _Header:
    """Read the first row of `source`, which is `lines`, perhaps with one line put back in front."""
    quoted = settings.quoted is not False
    first_line = lines.number + 1 if source is lines else lines.number
    main_column = _get_main_column(settings)
    source, copy = tee(source)
    try:
        line, names = next(_read_rows(source, lines, delimiter, quoted), (0, []))
    except _Misquoted:
        if advice := _suggest_keys(main_column, copy, first_line, delimiter):
            raise BadFile(f"{lines.name}:{first_line}: the header cannot be read", advice) from None
        raise
    if lines.last_undecodable:
        raise lines.explain_encoding(lines.last_undecodable)
    line = min(line, lines.number)  # a line that was put back has been counted already
    is_spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    if is_spaced and quoted:
        names = [name.strip().strip('"') for name in names]
    if not names or match_names(main_column, names):
        return _Header(line, names, is_spaced, "")
    otherwise = "Name the right one. If these are not the file's headings, check corpus.delimiter and corpus.skip_rows."
    return _Header(line, names, is_spaced, _suggest_keys(main_column, copy, first_line, delimiter) or otherwise)


def _read_rows(
    source: Iterator[str], lines: Lines, delimiter: str, quoted: bool, spaced: bool = False
) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that have a cell filled, each with its first line."""
    csv.field_size_limit(MAX_DOCUMENT_CHARS)
    with library_call():  # a `sep=` line may state a delimiter that csv refuses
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
            # csv has one type of error, without a code, so only its text tells a long cell from a stray quote.
            if "field limit" in str(error) and lines.number == line:
                raise explain_too_long(f"{lines.name}:{line}") from None
            # Not a record to skip: nothing says where the next one starts.
            raise _Misquoted(
                f"{lines.name}:{line}: a quote is left open, or text follows a closing quote",
                "Mend the row, or check corpus.delimiter. If quotes in this file are plain text, set "
                "corpus.quoted=false.",
                f" ({error})",
            ) from None
        if any(cell.strip() for cell in cells):
            yield line, cells


def _suggest_keys(wanted: str, lines: Iterator[str], first: int, delimiter: str) -> str | None:
    """Suggest the keys that would find a header further down, or with another separator."""
    has_title = False
    for number, line in enumerate(islice(lines, 20), first):
        for separator in dict.fromkeys([delimiter, *_SEPARATORS]):
            if not match_names(wanted, _split_plainly(line, separator)):
                continue
            keys = []
            causes = []
            if has_title:
                keys.append(f"corpus.skip_rows={number - 1}")
                causes.append(f"the header is on line {number}, below a title")
            if separator != delimiter:
                keys.append(f"corpus.delimiter={_SEPARATORS[separator]}")
                causes.append(f"the cells are separated by {_SEPARATORS[separator]}")
            return f"It looks as if {' and '.join(causes)}: set {' '.join(keys)}." if keys else None
        has_title = has_title or bool(line.strip())
    return None
