"""Working out which doc_index values each file has in a table of format 1, which did not record it."""

from collections.abc import Collection, Mapping, Sequence
from dataclasses import replace

import pyarrow.compute as pc

from ..storage.ownership import DATA
from ..storage.store import Store
from ..table.records import UNPLACED, Input, Manifest
from ..table.shards import open_shard


def place_inputs(
    store: Store, base: Manifest, inputs: Mapping[str, Input], lost: Sequence[str], keep: Collection[str] | None
) -> tuple[dict[str, Input], list[int] | None]:
    """Place the files whose numbers of records are known. Return all files, and the range that the others share.

    Files are counted off from both ends of the range. If rows are about to be dropped, the files to `keep` that lie
    between two of unknown length are found by their doc_id.
    """
    placed = dict(inputs)
    if not base.unplaced:
        return placed, None
    first, end = base.unplaced[0], sum(base.unplaced)
    names = [name for name, one in inputs.items() if one.ranges and one.ranges[0][0] == UNPLACED]

    def place(name: str, start: int, count: int) -> None:
        placed[name] = replace(placed[name], ranges=[[start, count], *placed[name].ranges[1:]])

    while names and (count := inputs[names[0]].ranges[0][1]) != UNPLACED:
        place(names.pop(0), first, count)
        first += count
    while names and (count := inputs[names[-1]].ranges[0][1]) != UNPLACED:
        end -= count
        place(names.pop(), end, count)
    between = [name for name in names if name in (keep or ()) and inputs[name].ranges[0][1] != UNPLACED]
    if (
        between
        and not lost
        and not base.settings["corpus.id_column"]
        and len(between) == len(set(names) & set(keep or ()))
    ):
        spans = _find_by_id(store, base, first, end)
        if spans.keys() <= set(names):  # else the records have ids of their own
            for name in between:
                low, high = spans.get(name, (first, first - 1))
                place(name, low, high - low + 1)
    return placed, [first, end - first] if names else None


def _find_by_id(store: Store, base: Manifest, first: int, end: int) -> dict[str, tuple[int, int]]:
    """Find the least and the greatest doc_index of each name in ids of the form `name:line`."""
    spans: dict[str, tuple[int, int]] = {}
    for entry in base.shards:
        with open_shard(store, f"{DATA}/{entry.name}") as shard:
            for rows in shard.read_groups(["doc_index", "doc_id"]):
                rows = rows.filter((pc.field("doc_index") >= first) & (pc.field("doc_index") < end))
                rows = rows.append_column("name", pc.replace_substring_regex(rows["doc_id"], r":\d+$", ""))
                for found in rows.group_by("name").aggregate([("doc_index", "min"), ("doc_index", "max")]).to_pylist():
                    spans[found["name"]] = (
                        spans.get(found["name"], (found["doc_index_min"],))[0],
                        found["doc_index_max"],
                    )
    return spans
