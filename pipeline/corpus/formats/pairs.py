"""Parallel text: a sentence and its translation on each line, or on the same line of two files."""

from collections.abc import Iterator, Sequence
from contextlib import closing

from ...errors import WordtableError
from ..columns.wanted import Columns
from ..documents import BadRecord, Records
from .input_file import InputFile

TARGET = "target"  # the column with the translation
SEPARATOR = "|||"


def read_pairs(file: InputFile, columns: Columns) -> Iterator[Records]:
    """Read `text ||| target`. A blank line is an empty pair, so that every line has its record."""
    lines = file.open_lines()
    places = columns.match(["text", TARGET], lines.name)
    for line in lines:
        sides = line.split(SEPARATOR) if line.strip() else ["", ""]
        if len(sides) == 2:
            yield _make_pair(sides, places, columns, lines.number)
        else:
            problem = f"it is not a sentence, then {SEPARATOR}, then its translation"
            yield BadRecord(lines.number, problem, ". For translations in a second file or column, set align.target")


def read_parallel(file: InputFile, columns: Columns) -> Iterator[Records]:
    """Pair each line of a file with the same line of its translation, `source.partner`."""
    partner = file.source.partner
    assert partner
    lines = file.open_lines()
    places = columns.match(["text", TARGET], lines.name)
    with closing(InputFile(partner, file.start)) as other:
        targets = other.open_lines()
        for sides in zip(lines, targets, strict=False):
            if targets.last_undecodable == targets.number:
                record = targets.report_encoding(lines.number)
                yield BadRecord(lines.number, f"in {targets.name}, {record.problem}", record.detail)
            else:
                yield _make_pair(sides, places, columns, lines.number)
        counts = [one.number + sum(1 for _ in one) for one in (lines, targets)]
    if counts[0] != counts[1]:
        raise WordtableError(
            f"{lines.name} has {counts[0]:,} lines and {targets.name} has {counts[1]:,}, so they cannot be paired.\n"
            "Each line must be the translation of the line with its number."
        )


def _make_pair(sides: Sequence[str], places: dict[str, int], columns: Columns, line: int) -> Records:
    return columns.make_document({wanted: sides[place].strip() for wanted, place in places.items()}, line)
