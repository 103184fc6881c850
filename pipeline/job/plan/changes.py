"""Planning an update: how a corpus's files differ from those that a table holds."""

import contextlib
import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import pyarrow as pa

from ...corpus.file_plan import EMPTY_DIGEST, REPORTS_KEPT, FilePlan, FileTask
from ...corpus.plan import Plan, PlanBuilder, PlanFiles, Segment, settle_kept
from ...corpus.sources import Source
from ...errors import WordtableError
from ...runtime.logs import list_some, one_line
from ...storage.ownership import DATA
from ...storage.store import Store
from ...table.records import Input, Manifest, ShardEntry, overlaps
from ...table.shards import BadShard, open_shard
from ..finish.finisher import open_assembly
from ..migrate import place_documents
from ..protocol.tasks import Workspace, hash_key
from .planner import FilePlanner

log = logging.getLogger(__name__)


def hash_stamp(source: Source) -> str:
    return hash_key(source.stamp)


def describe_segment(key: str, segment: Segment, stamp: str | None, before: Input | None = None) -> Input:
    """Describe a file as an input, after these records of it are added."""
    old = before or Input(key=key, name=segment.name, digest="")
    count = segment.end - segment.first
    return replace(
        old,
        digest=segment.digest,
        stamp=stamp if segment.digest != EMPTY_DIGEST else None,  # a file that could not be read is tried again
        ranges=[*old.ranges, [segment.doc_index, count]] if count else old.ranges,
        documents=old.documents + count - segment.bad_records,
        bad_records=old.bad_records + segment.bad_records,
    )


def count_documents(inputs: Collection[Input]) -> dict[str, Any]:
    """Add up the counts that a job record has for all of its files."""
    names = ("documents", "bad_records", "respaced_documents")
    return {name: sum(getattr(one, name) for one in inputs) for name in names}


def follow_moves(sources: Sequence[Source], inputs: Sequence[Input]) -> list[Source]:
    """Give each file that has been moved the name by which the table knows it, unless another file has taken that."""
    listed = {source.name for source in sources}
    known_as = {one.moved_to: one.name for one in inputs if one.moved_to and one.name not in listed}
    return [replace(source, name=known_as.get(source.name, source.name)) for source in sources]


def list_tasks(sources: Sequence[Source], base: Manifest, every_file: bool) -> list[FileTask]:
    """List the files to read: those that the table lacks, and those that may have changed since it took them."""
    files = [one for one in base.inputs if one.is_corpus]
    for listing in (sources, files):
        if repeated := [name for name, count in Counter(one.name for one in listing).items() if count > 1]:
            raise WordtableError(
                f"output.update knows files by their names, and one such as {one_line(repeated[0])} is there twice.\n"
                "List each file once in corpus.path."
            )
    known = {one.name: one for one in files}
    return [
        FileTask(source, known[source.name].digest if source.name in known else None)
        for source in sources
        if every_file or source.name not in known or known[source.name].stamp != hash_stamp(source)
    ]


@dataclass(frozen=True)
class PlanChanges:
    """Compares the files with the table, and plans the records that it lacks. It gives a `SourcePlan` as JSON."""

    planner: FilePlanner
    sources: Sequence[Source]
    base: Manifest
    lost: Sequence[str]  # the table's shards that are missing
    sync: bool

    def compute(self, workspace: Workspace) -> dict[str, Any]:
        store = workspace.store
        corpus = self.planner.corpus
        read_plans = partial(self.planner.read_plans, workspace)
        tasks = list_tasks(self.sources, self.base, bool(self.lost))
        tasks, kept = settle_kept(corpus, tasks, read_plans, self._read_column_types(store))
        base = place_documents(store, self.base, self.lost, tasks, read_plans)
        builder = PlanBuilder(corpus, self.planner.shard_bytes, kept, base.next_doc_index)
        inputs = {one.name: one for one in base.inputs if one.is_corpus}

        changed, unreadable = self._compare_files(inputs, tasks, read_plans, builder)
        gone = inputs.keys() - {source.name for source in self.sources} if self.sync else set()
        incomplete = _find_incomplete(
            inputs, open_assembly(store, base).list_parts(base), self.lost, base.next_doc_index
        )
        redone = _add_entangled(inputs, changed | incomplete | gone) - gone
        self._require_readable(redone, unreadable)
        removed = [inputs.pop(name) for name in redone | gone]

        by_name = {task.source.name: task for task in tasks if task.source.name not in unreadable}
        per_row = [column.per_row for column in kept]
        for source in (source for source in self.sources if source.name in redone):
            first_pass = by_name.get(source.name) or FileTask(source, per_row=per_row)
            by_name[source.name] = replace(first_pass, known_digest=None)
        tasks = [by_name[source.name] for source in self.sources if source.name in by_name]
        changes = self._add_records(inputs, tasks, read_plans, builder, redone)
        plan = builder.finish()
        if not any(one.digest != EMPTY_DIGEST for one in inputs.values()):
            raise corpus.empty(plan.bad_files)

        changes.update(files_redone=len(redone), files_dropped=len(gone))
        changes.update(documents_added=plan.records - plan.bad_records)
        return {
            "inputs": [one.to_json() for one in inputs.values()],
            "facts": count_documents(inputs.values()) | self._describe_update(plan, removed),
            "plan": plan.to_json(),
            "changes": changes,
        }

    def _read_column_types(self, store: Store) -> dict[str, pa.DataType]:
        """Read the types that the table gives to the corpus's columns."""
        if not self.planner.corpus.columns.kept:
            return {}
        columns = self.base.columns if self.base.has_occurrences else self.base.key_columns
        for path in open_assembly(store, self.base).list_parts(self.base):
            with contextlib.suppress(FileNotFoundError, BadShard), open_shard(store, path) as part:
                return dict(zip(columns, part.schema.types, strict=False))
        return {}

    def _compare_files(
        self, inputs: Mapping[str, Input], tasks: Sequence[FileTask], read_plans: PlanFiles, builder: PlanBuilder
    ) -> tuple[set[str], set[str]]:
        """Find the files whose records in the table have changed, and those that cannot be read."""
        changed = set()
        unreadable = set()
        for task, file in zip(tasks, read_plans(tasks), strict=True):
            if file.problem:
                builder.skip(file.problem)
                unreadable.add(task.source.name)
            elif task.source.name in inputs and _is_changed(file):
                changed.add(task.source.name)
        if changed and not self.sync:
            raise WordtableError(
                f"output.update=append only adds, and the table's records of {list_some(sorted(changed))} have "
                "changed.\nPut the file back as it was, or set output.update=sync to redo it."
            )
        return changed, unreadable

    def _require_readable(self, redone: set[str], unreadable: set[str]) -> None:
        readable = {source.name for source in self.sources} - unreadable
        if absent := sorted(redone - readable):
            raise WordtableError(
                f"The rows of {list_some(absent)} have to be made again, and the file is gone or cannot be read.\n"
                "Put it back, or remove it and set output.update=sync to drop its rows."
            )

    def _add_records(
        self,
        inputs: dict[str, Input],
        tasks: Sequence[FileTask],
        read_plans: PlanFiles,
        builder: PlanBuilder,
        redone: set[str],
    ) -> Counter[str]:
        """Add each file's new records to the plan and to `inputs`, and count the files by what happened to them."""
        key = next(one.key for one in self.base.inputs if one.is_corpus)
        listed = {source.name for source in self.sources}
        vanished = {one.digest: name for name, one in inputs.items() if name not in listed}
        changes = Counter[str]()
        for task, file in zip(tasks, read_plans(tasks), strict=True):
            name = task.source.name
            stamp = hash_stamp(task.source)
            before = inputs.get(name)
            first = (file.known or 0) if before else 0
            if first == len(file):
                if before:
                    inputs[name] = replace(before, stamp=stamp)
            elif not before and name not in redone and file.digest in vanished:
                old_name = vanished.pop(file.digest)
                inputs[old_name] = replace(inputs[old_name], moved_to=name, stamp=stamp)
                changes["files_moved"] += 1
                log.info("%s has the records of %s, which is gone. Their rows stay as they are.", name, old_name)
            else:
                inputs[name] = describe_segment(key, builder.add(task.source, file, first), stamp, before)
                if name not in redone:
                    changes["files_grown" if before else "files_added"] += 1
        return changes

    def _describe_update(self, plan: Plan, removed: Sequence[Input]) -> dict[str, Any]:
        """Give the fields of the job record that an update sets."""
        removed_places = tuple(f"{one_line(one.name)}:" for one in removed)
        reports = [report for report in self.base.bad_record_reports if not report.startswith(removed_places)]
        dropped = {(first, count) for one in removed for first, count in one.ranges}
        return {
            "bad_record_reports": [*reports, *plan.bad_record_reports][:REPORTS_KEPT],
            "bad_files": plan.bad_files,
            "lost": list(self.lost),
            "dropped": sorted(map(list, dropped)),
            "unplaced": None,
            "next_doc_index": self.base.next_doc_index + plan.records,
            "planned_shards": len(plan.shards),
        }


def _is_changed(file: FilePlan) -> bool:
    """Tell whether the table's records are not the file's first ones, or a new record extends their context."""
    return file.known is None or (file.known < len(file) and bool(file.continues[file.known]))


def _find_incomplete(
    inputs: Mapping[str, Input], parts: Mapping[str, ShardEntry], lost: Sequence[str], end: int
) -> set[str]:
    """Find the files that had rows in a lost part. One whose range is not known fills the gap that the others leave."""
    lost_paths = {f"{DATA}/{name}" for name in lost}
    ranges = [part.doc_range for part in parts.values()]
    found = set()
    for number, (path, part) in enumerate(parts.items()):
        if path in lost_paths and part.rows:
            gap_start = max((last + 1 for _, last in filter(None, ranges[:number])), default=0)
            gap_end = min((first for first, _ in filter(None, ranges[number + 1 :])), default=end)
            first, last = part.doc_range or (gap_start, gap_end - 1)
            found |= {name for name, one in inputs.items() if overlaps(first, last, one.ranges)}
    return found


def _add_entangled(inputs: Mapping[str, Input], names: set[str]) -> set[str]:
    """Add the files that share a range of doc_index with one of these, and so would lose their rows with it."""
    ranges = {tuple(span) for name in names for span in inputs[name].ranges}
    return names | {name for name, one in inputs.items() if ranges.intersection(map(tuple, one.ranges))}
