"""CSV and TSV. Every cell stays the text that it is."""

import csv
import re
from collections.abc import Iterator
from itertools import chain, islice, tee
from typing import NamedTuple

from ..columns.wanted import Columns, match_names
from ..decision.headers import LINES_TRIED, find_header_below_title
from ..documents import MAX_DOCUMENT_CHARS, BadFile, BadRecord, Record, explain_too_long
from ..library_errors import library_call
from .input_file import InputFile
from .lines import Lines

_SEPARATORS = {",": "','", ";": "';'", "\t": "tab", "|": "'|'"}
_SEP_LINE = re.compile(r'"?sep=(.)"?[\r\n]*')
_LINE_END = re.compile(r"\r\n|[\r\n]")
_QUOTED_CELL = re.compile(r'"(?:[^"]++|"")*+"')
_LONE_CR = re.compile(r"\r(?!\r*+\n?\Z)")
_HIDDEN_CR = "\ud800"  # csv would end the row at a CR. No decoded text holds this
_QUOTE_ADVICE = (
    "If quotes in this file are plain text, set corpus.quoted=false. If they are not, set corpus.quoted=true."
)


class _Misquoted(BadFile):
    """A quote is left open, or text follows a closing one."""


class _Header(NamedTuple):
    line: int
    names: list[str]  # empty if the file has no row
    is_spaced: bool  # a space follows each delimiter
    advice: str  # to give if a wanted column is not among the names
    title_lines: int = 0  # if this row is a title: the lines above the real header


class _Dialect(NamedTuple):
    delimiter: str
    is_quoted: bool
    escape: str | None
    is_spaced: bool = False


def read_csv(file: InputFile, columns: Columns) -> Iterator[Record]:
    return _read_delimited(file, columns, ",")


def read_tsv(file: InputFile, columns: Columns) -> Iterator[Record]:
    return _read_delimited(file, columns, "\t")


def _read_delimited(file: InputFile, columns: Columns, usual_delimiter: str, title_lines: int = 0) -> Iterator[Record]:
    lines = file.open_lines(keep_line_ends=True)
    settings = columns.settings
    for _ in islice(lines, title_lines or settings.skip_rows):
        pass
    # corpus.columns may be there for CoNLL files beside this one.
    given = list(settings.columns) if settings.columns and match_names(columns.main, settings.columns) else None
    delimiter, source = _choose_delimiter(lines, columns, usual_delimiter, given)
    # Corpora without a header, such as Leipzig's and Tatoeba's, leave their quotes as they are.
    doubts_quotes = bool(given) and delimiter == "\t" and settings.quoted is None and not settings.escape
    dialect = _Dialect(delimiter, settings.quoted is not False and not doubts_quotes, settings.escape)
    header = _Header(0, given, False, "") if given else _read_header(source, lines, columns.main, dialect)
    if header.title_lines and not (title_lines or settings.skip_rows):
        yield from _read_delimited(file, columns, usual_delimiter, header.title_lines)
        return
    if not header.names:
        return
    found = columns.match(header.names, f"{lines.name}:{header.line or 1}", header.advice)
    places = {wanted: header.names.index(name) for wanted, name in found.items()}
    width = len(header.names)
    named_width = max(place for place, name in enumerate(header.names, 1) if name.strip())
    if not given or file.start.line:
        source = lines
    lines.resume()
    for line, cells in _read_rows(source, lines, dialect._replace(is_spaced=header.is_spaced)):
        if _is_header_again(cells, header.names, columns.main, line, lines):
            continue
        if doubts_quotes and any(map(_QUOTED_CELL.fullmatch, cells)):
            raise BadFile(f"{lines.name}:{line}: a cell is in quotes, which may be part of its text", _QUOTE_ADVICE)
        if settings.quoted is None and lines.number > line and named_width > 1:
            _check_stray_quote(delimiter.join(cells), delimiter, width, line, lines)
        if len(cells) < named_width or any(cell.strip() for cell in cells[width:]):
            advice = "A cell that holds the delimiter or a line end must be in quotes"
            names = "corpus.columns" if given else "the header"
            yield BadRecord(line, f"it has {len(cells)} cells, and {names} has {width}. {advice}")
        else:
            yield columns.make_document({wanted: cells[place] for wanted, place in places.items()}, line)


def _is_header_again(cells: list[str], names: list[str], main: str, line: int, lines: Lines) -> bool:
    """Recognise the header of a further file that was joined to this one. Refuse one with other columns."""
    is_marked = lines.last_marked == line
    if cells == names:
        return is_marked or len(names) > 1
    if is_marked and len(names) > 1 and match_names(main, cells):
        raise BadFile(f"{lines.name}:{line}: a file with another header starts here", "Give each as a file of its own.")
    return False


def _choose_delimiter(lines: Lines, columns: Columns, usual: str, given: list[str] | None) -> tuple[str, Iterator[str]]:
    """Take the delimiter from the settings, from Excel's `sep=` line, or from the first row if only one suits it.

    Return it with the lines from that row on.
    """
    stated = columns.settings.delimiter
    first = next((line for line in lines if line.strip()), "")
    if sep_line := _SEP_LINE.fullmatch(first):
        return stated or sep_line[1], lines
    if given:
        suited = [mark for mark in _SEPARATORS if first.count(mark) + 1 == len(given)]
        suited = ["\t"] if "\t" in suited and "\t" in first else suited  # which text hardly ever holds
    else:
        suited = [mark for mark in _SEPARATORS if match_names(columns.main, _split_plainly(first, mark))]
    return stated or (suited[0] if len(suited) == 1 else usual), chain([first], lines)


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
            _QUOTE_ADVICE,
        )


def _read_header(source: Iterator[str], lines: Lines, main: str, dialect: _Dialect) -> _Header:
    """Read the first row of `source`, which is `lines`, perhaps with one line put back in front."""
    first_line = lines.number + 1 if source is lines else lines.number
    source, copy = tee(source)
    try:
        line, names = next(_read_rows(source, lines, dialect), (0, []))
    except _Misquoted:
        head = list(islice(copy, LINES_TRIED))
        if advice := _suggest_keys(main, head, first_line, dialect.delimiter):
            raise BadFile(f"{lines.name}:{first_line}: the header cannot be read", advice) from None
        raise
    if lines.last_undecodable:
        raise lines.explain_encoding(lines.last_undecodable)
    is_spaced = len(names) > 1 and all(name.startswith(" ") for name in names[1:])
    if is_spaced and dialect.is_quoted:
        names = [name.strip().strip('"') for name in names]
    if not names or match_names(main, names):
        return _Header(line, names, is_spaced, "")
    head = list(islice(copy, LINES_TRIED))
    advice = _suggest_keys(main, head, first_line, dialect.delimiter) or (
        "Name the right one. If the file has no header, name its columns, as in 'corpus.columns=[id,text]'. "
        "Else check corpus.delimiter and corpus.skip_rows."
    )
    return _Header(line, names, is_spaced, advice, _count_title_lines(head, first_line, main))


def _count_title_lines(head: list[str], first_line: int, main: str) -> int:
    """Count the lines above the header, if only one line can be the header, whatever the separator."""
    places = [find_header_below_title([_split_plainly(line, mark) for line in head], main) for mark in _SEPARATORS]
    found = set(filter(None, places))
    return first_line + found.pop() - 1 if len(found) == 1 else 0


def _read_rows(source: Iterator[str], lines: Lines, dialect: _Dialect) -> Iterator[tuple[int, list[str]]]:
    """Yield the rows that have a cell filled, each with its first line."""
    csv.field_size_limit(MAX_DOCUMENT_CHARS)
    read: list[tuple[int, str]] = []  # the lines of the row, with their numbers
    escape = re.escape(dialect.escape or "")
    idle_escapes = re.compile(f'({escape}["{escape}])|{escape}')

    def prepare(line: str) -> str:
        if dialect.escape:  # csv would drop one before any other character, as in C:\new
            line = idle_escapes.sub(lambda match: match[1] or 2 * match[0], line)
        if "\r" in line and not lines.ends_in_cr:
            line = _LONE_CR.sub(_HIDDEN_CR, line)
        read.append((lines.number, line))
        return line

    with library_call():  # a `sep=` line may state a delimiter that csv refuses
        reader = csv.reader(
            map(prepare, source),
            delimiter=dialect.delimiter,
            quoting=csv.QUOTE_MINIMAL if dialect.is_quoted else csv.QUOTE_NONE,
            escapechar=dialect.escape,
            skipinitialspace=dialect.is_spaced,
            strict=True,
        )
    while True:
        read.clear()
        try:
            cells = next(reader)
        except StopIteration:
            return
        except csv.Error as error:
            raise _explain_csv_error(error, read, lines.name, dialect) from None
        if any(_HIDDEN_CR in text for _, text in read):
            cells = [cell.replace(_HIDDEN_CR, "\r") for cell in cells]
        if any(cell.strip() for cell in cells):
            yield read[0][0], cells


def _explain_csv_error(error: csv.Error, read: list[tuple[int, str]], name: str, dialect: _Dialect) -> BadFile:
    """Build the error for a row that csv refuses. It is no record to skip: nothing says where the next one starts."""
    where = f"{name}:{read[0][0]}"
    if len(read) == 1 and len(read[0][1]) > MAX_DOCUMENT_CHARS:
        return explain_too_long(where)
    advice = "Mend the row, or check corpus.delimiter. If quotes in this file are plain text, set corpus.quoted=false."
    if not dialect.escape and any('\\"' in text for _, text in read):
        advice = "It has a backslash before a quote, as Spark writes it: set 'corpus.escape=\\'."
    return _Misquoted(f"{where}: a quote is left open, or text follows a closing quote", advice, f" ({error})")


def _suggest_keys(wanted: str, lines: list[str], first: int, delimiter: str) -> str | None:
    """Suggest the keys that would find a header further down, or with another separator."""
    has_title = False
    for number, line in enumerate(lines, first):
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
