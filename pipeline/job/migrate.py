"""Upgrading a job of format 1, where that needs its corpus or its files.

Format 1 did not record the doc_index ranges of input files or shards, and its sums had no hashes. The JSON records
themselves are upgraded in `table/migrate.py`.
"""

from collections.abc import Sequence
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from ..aggregate.means import Grouping
from ..aggregate.sums import hash_keys, list_counts
from ..corpus.plan.files import FileTask
from ..corpus.plan.shards import PlanFiles
from ..storage.ownership import DATA
from ..storage.store import Store
from ..table.migrate import UNPLACED
from ..table.records import Input, Manifest
from .protocol.folder import open_part


def upgrade_sums(sums: pa.Table, grouping: Grouping) -> pa.Table:
    """Add the key and hash columns to sums of format 1."""
    keys = pa.table(grouping.make_keys(sums.column))
    vectors = [column.name for column in grouping.vector_columns]
    values = {name: sums[name] for name in (*list_counts(sums.schema), *vectors)}
    return pa.table({"key0": keys["key0"], "hash": hash_keys(keys.columns), **values})


def add_doc_ranges(store: Store, base: Manifest, lost: Sequence[str]) -> Manifest:
    """Give each shard of occurrences its range of doc_index."""
    shards = []
    for shard in base.shards:
        if base.has_occurrences and shard.rows and not shard.doc_range and f"{DATA}/{shard.name}" not in lost:
            with open_part(store, base.run, f"{DATA}/{shard.name}") as part:
                shard = replace(shard, doc_range=part.footer.doc_range)
        shards.append(shard)
    return replace(base, shards=shards)


def place_documents(
    store: Store, base: Manifest, lost: Sequence[str], tasks: Sequence[FileTask], read_plans: PlanFiles
) -> Manifest:
    """Reconstruct each input file's doc_index ranges and counts for a table of format 1.

    Unchanged files have a known length, so they are placed from both ends of the table. Files between two of unknown
    length are located by doc_id. If the records have their own ids, those files all share one range.
    """
    if lost:
        base = add_doc_ranges(store, base, lost)
    if not base.unplaced:
        return base
    inputs = {one.name: one for one in base.inputs if one.is_corpus}
    for task, file in zip(tasks, read_plans(tasks), strict=True):
        one = inputs.get(task.source.name)
        if one and one.ranges[:1] == [[UNPLACED, UNPLACED]] and file.known is not None and not file.problem:
            bad = int((file.sizes[: file.known] == 0).sum())
            inputs[one.name] = replace(
                one, ranges=[[UNPLACED, file.known]], documents=file.known - bad, bad_records=bad
            )

    names = [name for name, one in inputs.items() if one.ranges and one.ranges[0][0] == UNPLACED]
    first, records = base.unplaced
    end = first + records
    places = {}
    while names and _count_records(inputs[names[0]]) != UNPLACED:
        name = names.pop(0)
        count = _count_records(inputs[name])
        places[name] = [first, count]
        first += count
    while names and _count_records(inputs[names[-1]]) != UNPLACED:
        name = names.pop()
        count = _count_records(inputs[name])
        end -= count
        places[name] = [end, count]
    if names:
        by_id = {}
        if len(names) > 1 and not lost and not base.settings["corpus.id_column"]:
            by_id = _find_by_id(store, base, first, end)
        has_file_ids = by_id and by_id.keys() <= set(names)
        places |= {name: by_id.get(name, [first, 0]) if has_file_ids else [first, end - first] for name in names}
        inputs |= _distribute_counts(base, inputs, names, places if has_file_ids else {})
    for name, place in places.items():
        inputs[name] = replace(inputs[name], ranges=[*([place] if place[1] else []), *inputs[name].ranges[1:]])
    return replace(base, inputs=[inputs[one.name] if one.is_corpus else one for one in base.inputs], unplaced=None)


def _count_records(one: Input) -> int:
    return one.ranges[0][1]


def _distribute_counts(
    base: Manifest, inputs: dict[str, Input], names: list[str], places: dict[str, list[int]]
) -> dict[str, Input]:
    """Assign to the files of unknown length the documents that the table counts beyond those of the other files."""
    *others, last = (name for name in names if _count_records(inputs[name]) == UNPLACED)
    counted = {name: replace(inputs[name], documents=places[name][1]) for name in others if name in places}
    rest = [one for name, one in (inputs | counted).items() if name != last]
    counts = ("documents", "bad_records", "respaced_documents")
    left = {count: max(getattr(base, count) - sum(getattr(one, count) for one in rest), 0) for count in counts}
    return counted | {last: Input.from_json(inputs[last].to_json() | left)}


def _find_by_id(store: Store, base: Manifest, first: int, end: int) -> dict[str, list[int]]:
    """Find the first doc_index and the count for each name in ids of the form `name:line`."""
    places: dict[str, list[int]] = {}
    for path in base.parts:
        with open_part(store, base.run, path) as shard:
            for rows in shard.read_groups(["doc_index", "doc_id"]):
                rows = rows.filter((pc.field("doc_index") >= first) & (pc.field("doc_index") < end))
                rows = rows.append_column("name", pc.replace_substring_regex(rows["doc_id"], r":\d+$", ""))
                for found in rows.group_by("name").aggregate([("doc_index", "min"), ("doc_index", "max")]).to_pylist():
                    start = places.get(found["name"], [found["doc_index_min"]])[0]
                    places[found["name"]] = [start, found["doc_index_max"] - start + 1]
                if len(places) > len(base.inputs):  # the records have ids of their own
                    return {}
    return places
