"""Finding the header of a table that has a title above it."""

from collections.abc import Sequence

from ..columns.wanted import match_names

LINES_TRIED = 20


def find_header_below_title(rows: Sequence[Sequence[str]], wanted: str) -> int | None:
    """Find the only row that can be the header: it has the wanted name, and more cells filled than any above it."""
    named = [place for place, cells in enumerate(rows) if match_names(wanted, cells)]
    if len(named) != 1:
        return None
    *above, filled = [sum(bool(cell.strip()) for cell in cells) for cells in rows[: named[0] + 1]]
    return named[0] if filled > max(above, default=0) else None
