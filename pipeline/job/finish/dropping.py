"""Taking the rows of some documents out of a table. Only the parts that lose a row are written again."""

import posixpath
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...arrays import Flags
from ...storage.ownership import DATA
from ...storage.store import Store
from ...table.records import Footer, JobRecord, Manifest, ShardEntry, Tally, overlaps
from ...table.shards import BadShard, compute_checksum, open_shard, read_footer, rewritten_name
from ..migrate import add_doc_ranges
from ..protocol.folder import JobFolder, reading_base
from ..protocol.tasks import Executor, Workspace
from .assembly import Assembly, ShardFormat


@dataclass(frozen=True)
class RewritePart:
    """Copies a part of the table without the rows that the job drops."""

    output: str
    job: JobRecord
    base: Manifest
    source: str
    entry: ShardEntry
    count_rows: Callable[[pa.Table], Tally]

    def run(self, workspace: Workspace) -> None:
        store = workspace.store
        first, last = self.entry.doc_range or (0, 0)
        is_emptied = any(start <= first and last < start + count for start, count in self.job.dropped)
        with reading_base(store, self.base, self.source), open_shard(store, self.source) as old:
            # Without this check, damage would get a new checksum.
            if not is_emptied and compute_checksum(store, self.source) != self.entry.checksum:
                raise BadShard("its checksum is wrong")
            made_by = Tally(backend=old.footer.backend, precision=old.footer.precision, device=old.footer.device)
            tallies = [made_by, self.count_rows(old.schema.empty_table())]

            def read_remaining() -> Iterator[pa.Table]:
                for group in () if is_emptied else old.read_groups():
                    workspace.report_progress()
                    remaining = group.filter(~is_among(group["doc_index"], self.job.dropped))
                    tallies.append(self.count_rows(remaining))
                    yield remaining

            JobFolder(store, self.job).write(self.output, old.schema, read_remaining(), lambda: Tally.add_up(tallies))


@dataclass(frozen=True)
class Remainder:
    """What an update leaves of the parts before it."""

    base: Manifest | None = None
    parts: dict[str, ShardEntry] = field(default_factory=dict)  # as they were, by path
    rewritten: dict[str, str] = field(default_factory=dict)  # for each part that loses rows, its new file

    def describe(self, folder: JobFolder, report_progress: Callable[[], None]) -> tuple[list[ShardEntry], Tally]:
        """Return the parts that remain, and what went into them."""
        if not self.base:
            return [], Tally()
        if not folder.job.dropped:
            counts = {entry: count["kept"] for entry, count in (self.base.entries or {}).items()}
            return list(self.parts.values()), Tally.from_json(vars(self.base) | {"entry_counts": counts})
        new_footers = folder.read_footers(list(self.rewritten.values()), report_progress)
        footers = dict(zip(self.rewritten, new_footers, strict=True))
        remaining: list[ShardEntry] = []
        emptied: list[ShardEntry] = []
        for path, entry in self.parts.items():
            report_progress()
            if path in self.rewritten:
                entry = ShardEntry.of(posixpath.basename(self.rewritten[path]), footers[path])
                (remaining if entry.rows else emptied).append(entry)
            else:
                footers[path] = _read_base_footer(folder.store, self.base, path)
                remaining.append(entry)
        if not remaining and not folder.job.planned_shards:  # a table without rows still has its schema
            remaining = emptied[:1]
        return remaining, Tally.add_up(footers[path] for path in self.parts)


def is_among(doc_index: pa.ChunkedArray, ranges: Sequence[Sequence[int]]) -> Flags:
    """Tell for each value whether it lies in one of some (first, count) ranges, which do not overlap."""
    edges = np.array([edge for first, count in sorted(map(tuple, ranges)) for edge in (first, first + count)])
    return np.searchsorted(edges, doc_index.to_numpy(), "right") % 2 == 1


def drop_rows(executor: Executor, assembly: Assembly, shards: ShardFormat, base: Manifest | None) -> Remainder:
    """Have the parts that lose rows in this update written again."""
    job = assembly.folder.job
    store = assembly.folder.store
    if not base:
        return Remainder()
    if not job.dropped:
        return Remainder(base, assembly.list_parts(base))
    assert shards.count_rows
    lost = {f"{DATA}/{name}" for name in job.lost}
    parts = assembly.list_parts(add_doc_ranges(store, base, job.lost))
    parts = {path: entry for path, entry in parts.items() if path not in lost}
    tasks = []
    for path, entry in parts.items():
        if _loses_rows(store, base, path, entry, job.dropped):
            output = f"{assembly.shard_folder}/{rewritten_name(entry.name, job.generation)}"
            tasks.append(RewritePart(output, job, base, path, entry, shards.count_rows))
    executor.run(tasks, "take rows out of a shard")
    return Remainder(base, parts, {task.source: task.output for task in tasks})


def _loses_rows(store: Store, base: Manifest, path: str, entry: ShardEntry, dropped: Sequence[Sequence[int]]) -> bool:
    if not entry.doc_range:
        return False
    first, last = entry.doc_range
    if not overlaps(first, last, dropped):
        return False
    if overlaps(first, first, dropped) or overlaps(last, last, dropped):
        return True
    with reading_base(store, base, path), open_shard(store, path) as file:
        return any(is_among(group["doc_index"], dropped).any() for group in file.read_groups(["doc_index"]))


def _read_base_footer(store: Store, base: Manifest, path: str) -> Footer:
    with reading_base(store, base, path):
        return read_footer(store, path)
