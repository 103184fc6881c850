"""A table of links in the Pharaoh format of fast_align and Moses."""

from functools import lru_cache
from typing import IO

import pyarrow as pa
import pyarrow.compute as pc

from .reader import Table, read_shard, record_of
from .records import COMPACT, Input, Manifest, overlaps


def write_pharaoh(table: Table, file: IO[bytes]) -> None:
    """Write a line for every record of the corpus, in its order. That of an empty or skipped pair is blank."""
    record = record_of(table)
    splits = {shard.split for shard in record.shards}

    @lru_cache(maxsize=1)
    def read_lines(number: int) -> dict[int, str]:
        rows = pa.concat_tables(read_shard(table, number, ["doc_index", "source_index", "target_index"]))
        links = pc.binary_join_element_wise(*(rows.column(side).cast(pa.string()) for side in (1, 2)), "-")
        pairs = rows.append_column("link", links).group_by("doc_index", use_threads=False).aggregate([("link", "list")])
        return dict(zip(pairs["doc_index"].to_pylist(), pc.binary_join(pairs[1], " ").to_pylist(), strict=True))

    shards = sorted((*shard.doc_range, number) for number, shard in enumerate(record.shards) if shard.doc_range)
    for first, count in (span for one in _order_inputs(record) if one.split in splits for span in one.ranges):
        at = first
        for low, high, number in shards:
            if overlaps(low, high, [[first, count]]):
                lines = read_lines(number)
                end = min(high + 1, first + count)
                file.write("".join(lines.get(index, "") + "\n" for index in range(at, end)).encode())
                at = end
        file.write(b"\n" * (first + count - at))


def _order_inputs(record: Manifest) -> list[Input]:
    """Order the files as the corpus listed them. An earlier release's update lost that order, so the names give it."""
    files = [one for one in record.inputs if one.is_corpus]
    last = next((update for update in reversed(record.updates) if update.mode != COMPACT), None)
    if last and last.documents_embedded is None:
        files.sort(key=lambda one: one.name)
    return sorted(files, key=lambda one: record.splits.index(one.split))
