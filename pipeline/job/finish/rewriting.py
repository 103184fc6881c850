"""Rewriting a table's parts in an update, to drop rows, change ids or column types, or join small parts.

Only the parts that change are written again.
"""

import contextlib
import posixpath
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa

from ...arrays import Ints, Ranges, is_among
from ...runtime.threads import prefetch
from ...storage.store import Store
from ...table.records import JobRecord, Manifest, ShardEntry, Tally, overlaps
from ...table.shards import join_tables, rewritten_name
from ..migrate import add_doc_ranges
from ..protocol.folder import JobFolder, open_part
from ..protocol.tasks import Executor, ShardFormat, Task, Workspace


@dataclass(frozen=True)
class Remainder:
    """The parts of the table `base` that remain after an update. For a new table it is empty."""

    base: Manifest | None = None
    parts: dict[str, ShardEntry] = field(default_factory=dict)  # the base's parts by path, except for lost ones
    rewritten: dict[str, str] = field(default_factory=dict)  # for each part that changes, its new file

    def list_files(self) -> list[str]:
        """List the files that hold the remaining rows, in order."""
        return list(dict.fromkeys(self.rewritten.get(path, path) for path in self.parts))

    def describe(self, folder: JobFolder, report_progress: Callable[[], None]) -> tuple[list[ShardEntry], Tally]:
        """Return the manifest's entries for the remaining parts, and their total counts."""
        if not self.base:
            return [], Tally()
        new = list(dict.fromkeys(self.rewritten.values()))
        footers = dict(zip(new, folder.read_footers(new, report_progress), strict=True))
        entries = self.parts | {path: ShardEntry.of(posixpath.basename(path), footers[path]) for path in new}
        files = self.list_files()
        remaining = [entries[path] for path in files if entries[path].rows or path not in footers]
        if not remaining and not folder.job.planned_shards:  # a table without rows still has its schema
            remaining = [entries[path] for path in files[:1]]
        if not folder.job.dropped:
            counts = {entry: count["kept"] for entry, count in (self.base.entries or {}).items()}
            return remaining, Tally.from_json(vars(self.base) | {"entry_counts": counts})
        for path in (path for path in files if path not in footers):
            report_progress()
            with open_part(folder.store, self.base.run, path, entries[path]) as part:
                footers[path] = part.footer
        return remaining, Tally.add_up(footers[path] for path in files)


@dataclass(frozen=True)
class Rename:
    """A renamed input file. Its documents' ids of the form `name:line` must get the new name."""

    old: str
    new: str
    ranges: Ranges


@dataclass(frozen=True)
class RewriteParts:
    """The task that copies consecutive parts of the base into one file, and applies the job's changes."""

    job: JobRecord
    base_run: str
    sources: Mapping[str, ShardEntry]
    dropped: Ranges  # those of the job's ranges that overlap the sources
    renames: Sequence[Rename]
    shards: ShardFormat

    def run(self, output: str, workspace: Workspace) -> None:
        tallies: list[Tally] = []
        tables = (rows for path in self.sources for rows in self._read(workspace, path, tallies))
        folder = JobFolder(workspace.store, self.job)
        with contextlib.closing(prefetch(join_tables(tables), lambda rows: rows, 1)) as ahead:
            folder.write(output, self.shards.schema, ahead, lambda: Tally.add_up(tallies))

    def _read(self, workspace: Workspace, path: str, tallies: list[Tally]) -> Iterator[pa.Table]:
        """Yield a part's rows with the job's changes applied, and append their counts to `tallies`."""
        entry = self.sources[path]
        first, last = entry.doc_range or (0, 0)
        count_rows = self.shards.count_rows if len(self.dropped) else None
        edits_cells = self.renames or self.job.retyped
        is_emptied = any(start <= first and last < start + count for start, count in self.dropped)
        with open_part(workspace.store, self.base_run, path, entry) as part:
            if count_rows:
                made_by = Tally(backend=part.footer.backend, precision=part.footer.precision, device=part.footer.device)
                tallies += [made_by, count_rows(part.schema.empty_table())]
            else:
                tallies.append(part.footer)
            for rows in () if is_emptied else part.read_groups():
                workspace.report_progress()
                if count_rows:
                    rows = rows.filter(~is_among(rows["doc_index"], self.dropped))
                    tallies.append(count_rows(rows))
                yield _retype(_rename_ids(rows, self.renames), self.shards.schema) if edits_cells else rows


def rewrite_parts(executor: Executor, folder: JobFolder, shards: ShardFormat, base: Manifest | None) -> Remainder:
    """Run the tasks that rewrite the parts which this update changes."""
    if not base:
        return Remainder()
    job = folder.job
    store = folder.store
    if job.dropped or job.renamed:
        base = add_doc_ranges(store, base, job.lost)
    parts = {path: entry for path, entry in base.parts.items() if path not in job.lost}
    ranges = {one.name: one.all_ranges for one in job.inputs}
    renames = [Rename(old, new, ranges[new]) for old, new in job.renamed if base.has_occurrences]
    dropped = np.array(job.dropped, np.int64)
    tasks = []
    rewritten: dict[str, str] = {}
    for sources in _group_parts(parts, job.joined):
        path, entry = next(iter(sources.items()))
        first, last = entry.doc_range or (0, -1)
        own_renames = [one for one in renames if overlaps(first, last, one.ranges)]
        own_dropped = narrow_ranges(dropped, entry)
        if len(sources) > 1 or job.retyped or _is_changed(store, base, path, entry, own_dropped, own_renames):
            output = f"{folder.shard_folder}/{rewritten_name(entry.name, job.generation)}"
            tasks.append(Task(output, RewriteParts(job, base.run, sources, own_dropped, own_renames, shards).run))
            rewritten |= dict.fromkeys(sources, output)
    executor.run(tasks, "write a shard again")
    return Remainder(base, parts, rewritten)


def narrow_ranges(ranges: Ints, part: ShardEntry) -> list[list[int]]:
    """Return those of some ranges of doc_index that overlap a part's."""
    first, last = part.doc_range or (0, -1)
    ranges = ranges.reshape(-1, 2)
    return list(ranges[(ranges[:, 0] <= last) & (ranges.sum(axis=1) > first) & (ranges[:, 1] > 0)].tolist())


def _group_parts(parts: Mapping[str, ShardEntry], joined: Sequence[Sequence[str]]) -> list[dict[str, ShardEntry]]:
    """Group the parts that are joined into one file. Every other part forms a group by itself."""
    followers = {name for names in joined for name in names[1:]}
    groups: list[dict[str, ShardEntry]] = []
    for path, entry in parts.items():
        if entry.name not in followers:
            groups.append({})
        groups[-1][path] = entry
    return groups


def _is_changed(
    store: Store, base: Manifest, path: str, entry: ShardEntry, dropped: Ranges, renames: Sequence[Rename]
) -> bool:
    """Tell whether a part has a row to drop or an id to rename. Its rows are read only if its doc_range cannot tell."""
    if not entry.doc_range:
        return False
    first, last = entry.doc_range
    if overlaps(first, first, dropped) or overlaps(last, last, dropped):
        return True
    if not (renames or overlaps(first, last, dropped)):
        return False
    with open_part(store, base.run, path, entry) as part:
        groups = part.read_groups(["doc_index", "doc_id"] if renames else ["doc_index"])
        with contextlib.closing(groups):
            return any(
                is_among(rows["doc_index"], dropped).any() or _rename_ids(rows, renames) != rows for rows in groups
            )


def _rename_ids(rows: pa.Table, renames: Sequence[Rename]) -> pa.Table:
    if not renames or not len(rows):
        return rows
    _, first_rows, document = np.unique(rows["doc_index"].to_numpy(), return_index=True, return_inverse=True)
    ids = rows["doc_id"].take(first_rows).to_pylist()
    renamed = list(ids)
    for rename in renames:
        for number in np.flatnonzero(is_among(rows["doc_index"].take(first_rows), rename.ranges)).tolist():
            name, _, line = ids[number].rpartition(":")
            if name == rename.old and line.replace("#", "", 1).isdigit():
                renamed[number] = f"{rename.new}:{line}"
    place = rows.schema.get_field_index("doc_id")
    return rows.set_column(place, rows.field(place), pa.array(renamed, pa.string()).take(document))


def _retype(rows: pa.Table, schema: pa.Schema) -> pa.Table:
    """Convert the columns to a schema. This goes through Python, as Arrow cannot cast null strings to lists."""
    columns = [
        column if column.type == kind else pa.array(column.to_pylist(), kind)
        for column, kind in zip(rows.columns, schema.types, strict=True)
    ]
    return pa.table(columns, names=schema.names)
