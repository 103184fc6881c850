"""Estimating the rows and bytes that planned shards will produce."""

from collections.abc import Sequence
from dataclasses import dataclass

from ...pieces.preparer import Prepared, Preparer
from ...runtime.progress import format_size
from .shards import RowBuilder, Shards

_SHARDS_TRIED = 8


@dataclass(frozen=True)
class Estimate:
    rows: float
    bytes: float
    is_exact: bool = False  # every row was counted

    def describe(self, builder: RowBuilder) -> str:
        rows = f"{float(f'{self.rows:.2g}'):,.0f}"
        if builder.grouping:
            return f"about {format_size(self.bytes)} of working files for {rows} words, and a smaller table"
        return f"about {rows} rows and {format_size(self.bytes)} in the shards still to do"


def scale_up(prepared: Prepared, builder: RowBuilder, times: float) -> Estimate:
    """Estimate the output for `times` as much text as one prepared shard has."""
    return Estimate(len(prepared.rows) * builder.rows_a_word * times, builder.estimate_bytes(prepared, times))


def estimate_shards(shards: Shards, numbers: Sequence[int], preparer: Preparer, builder: RowBuilder) -> Estimate:
    """Estimate the output of the shards `numbers`, by preparing a few of them."""
    tried = numbers[:: -(-len(numbers) // _SHARDS_TRIED) or 1]
    size = sum(shards.sizes[number] for number in numbers)
    size_tried = sum(shards.sizes[number] for number in tried)
    rows = 0.0
    table_bytes = 0.0
    for number in tried:
        estimate = scale_up(shards.prepare(preparer, shards.read(number)), builder, size / shards.sizes[number])
        weight = shards.sizes[number] / size_tried
        rows += weight * estimate.rows
        table_bytes += weight * estimate.bytes
    return Estimate(rows, table_bytes, len(tried) == len(numbers))
