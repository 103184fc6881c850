"""Planning an update: how a corpus's files differ from those that a table holds."""

import logging
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import pyarrow as pa

from ...corpus.file_plan import EMPTY_DIGEST, REPORTS_KEPT, FilePlan, FileTask
from ...corpus.plan import Plan, PlanBuilder, PlanFiles, Segment, settle_kept
from ...corpus.reader import Corpus
from ...corpus.sources import Source
from ...errors import WordtableError
from ...runtime.logs import list_some, one_line
from ...storage.store import Store
from ...table.records import UNPLACED, Input, Manifest, overlaps
from ..finish.dropping import place_shards
from ..launch.claims import hash_key
from ..migrate import place_inputs

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Changes:
    plan: Plan
    inputs: list[Input]  # the corpus's files in the table afterwards
    facts: dict[str, Any]  # further fields of the job record
    counts: dict[str, int]  # for the history


def hash_stamp(source: Source) -> str:
    return hash_key(source.stamp)


def describe_segment(key: str, segment: Segment, stamp: str | None, before: Input | None = None) -> Input:
    """Describe a file as an input, after these records of it are added."""
    old, count = before or Input(key=key, name=segment.name, digest=""), segment.end - segment.first
    return replace(
        old,
        digest=segment.digest,
        stamp=stamp if segment.digest != EMPTY_DIGEST else None,  # a file that could not be read is tried again
        ranges=[*old.ranges, [segment.doc_index, count]] if count else old.ranges,
        documents=old.documents + count - segment.bad_records,
        bad_records=old.bad_records + segment.bad_records,
        respaced_documents=old.respaced_documents + segment.respaced,
    )


def follow_moves(sources: Sequence[Source], inputs: Sequence[Input]) -> list[Source]:
    """Give each file that has been moved the name by which the table knows it, unless another file has taken that."""
    listed = {source.name for source in sources}
    known_as = {one.moved_to: one.name for one in inputs if one.moved_to and one.name not in listed}
    return [replace(source, name=known_as.get(source.name, source.name)) for source in sources]


def list_tasks(sources: Sequence[Source], base: Manifest, every_file: bool) -> list[FileTask]:
    """List the files to read: those that the table lacks, and those that may have changed since it took them."""
    known = {one.name: one for one in base.inputs if one.is_corpus}
    for name, count in Counter(source.name for source in sources).most_common(1):
        if count > 1 or len(known) < sum(one.is_corpus for one in base.inputs):
            raise WordtableError(
                f"output.update knows files by their names, and one such as {one_line(name)} is there twice.\n"
                "List each file once in corpus.path."
            )
    return [
        FileTask(source, known[source.name].digest if source.name in known else None)
        for source in sources
        if every_file or source.name not in known or known[source.name].stamp != hash_stamp(source)
    ]


def find_changes(
    corpus: Corpus,
    sources: Sequence[Source],
    plan_files: PlanFiles,
    store: Store,
    base: Manifest,
    lost: Sequence[str],
    *,
    sync: bool,
    fixed: Mapping[str, pa.DataType],
) -> Changes:
    """Compare the files with the table, and plan the records that it lacks. `fixed` has the table's column types."""
    key = next(one.key for one in base.inputs if one.is_corpus)
    inputs = {one.name: one for one in base.inputs if one.is_corpus}
    listed = {source.name: source for source in sources}
    tasks, kept = settle_kept(corpus, list_tasks(sources, base, bool(lost)), plan_files, fixed)
    builder = PlanBuilder(corpus, base.settings["output.shard_bytes"], kept, base.next_doc_index)

    changed, unreadable = [], set()
    for task, file in zip(tasks, plan_files(tasks), strict=True):
        name = task.source.name
        if file.problem:
            builder.skip(file.problem)
            unreadable.add(name)
        elif name in inputs and _is_changed(file):
            changed.append(name)
        elif name in inputs:
            inputs[name] = _count_known(inputs[name], file)
    if changed and not sync:
        raise WordtableError(
            f"output.update=append only adds, and the table's records of {list_some(changed)} have changed.\n"
            "Put the file back as it was, or set output.update=sync to redo it."
        )
    gone = [name for name in inputs if name not in listed] if sync else []
    inputs, unplaced = place_inputs(
        store, base, inputs, lost, keep=inputs.keys() - {*changed, *gone} if changed or gone or lost else None
    )
    redone = {*changed, *_find_incomplete(store, base, inputs, unplaced, lost)}
    if unplaced and any(_is_unplaced(inputs[name]) for name in (*redone, *gone)):  # their rows cannot be told apart
        redone |= {name for name, one in inputs.items() if _is_unplaced(one)}
    redone -= set(gone)
    if absent := sorted(name for name in redone if name not in listed or name in unreadable):
        raise WordtableError(
            f"The rows of {list_some(absent)} have to be made again, and the file is gone or cannot be read.\n"
            "Put it back, or remove it and set output.update=sync to drop its rows."
        )
    old = [inputs.pop(name) for name in (*redone, *gone)]
    dropped = [span for one in old for span in one.ranges if span[0] != UNPLACED]
    if unplaced and not any(map(_is_unplaced, inputs.values())):
        dropped, unplaced = (
            [*dropped, *_subtract(unplaced, [*inputs.values(), *old])] if any(map(_is_unplaced, old)) else dropped,
            None,
        )

    counts = Counter(files_redone=len(redone), files_dropped=len(gone))
    planned = {task.source.name: task for task in tasks}
    per_row = [column.per_row for column in kept]
    tasks = [
        planned.get(name) or FileTask(source, per_row=per_row)
        for name, source in listed.items()
        if name in planned or name in redone
    ]
    tasks = [replace(task, known_digest=None) if task.source.name in redone else task for task in tasks]
    vanished = {
        one.digest: one.name for one in inputs.values() if one.name not in listed and one.digest != EMPTY_DIGEST
    }
    for task, file in zip(tasks, plan_files(tasks), strict=True):
        name, before = task.source.name, inputs.get(task.source.name)
        first = (file.known or 0) if before else 0
        if name in unreadable or (before is None and not len(file)):
            continue
        if before and first == len(file):
            inputs[name] = replace(before, stamp=hash_stamp(task.source))
            continue
        if not before and (old_name := vanished.pop(file.digest, None)):
            inputs[old_name] = replace(inputs[old_name], moved_to=name, stamp=hash_stamp(task.source))
            counts["files_moved"] += 1
            log.info("%s has the records of %s, which is gone. Their rows stay as they are.", name, old_name)
            continue
        inputs[name] = describe_segment(key, builder.add(task.source, file, first), hash_stamp(task.source), before)
        if name not in redone:
            counts["files_grown" if before else "files_added"] += 1
    plan = builder.finish()
    if not any(one.digest != EMPTY_DIGEST for one in inputs.values()):
        raise corpus.empty(plan.bad_files)

    added = {"documents": plan.records - plan.bad_records, "bad_records": plan.bad_records}
    added["respaced_documents"] = sum(segment.respaced for segment in plan.segments)
    facts: dict[str, Any] = {
        name: getattr(base, name) + more - sum(getattr(one, name) for one in old)
        if unplaced
        else sum(getattr(one, name) for one in inputs.values())
        for name, more in added.items()
    }
    stale = tuple(f"{one_line(one.name)}:" for one in old)
    reports = [report for report in base.bad_record_reports if not report.startswith(stale)] + plan.bad_record_reports
    facts |= {"bad_record_reports": reports[:REPORTS_KEPT], "bad_files": plan.bad_files, "lost": list(lost)}
    facts |= {"dropped": sorted(dropped), "unplaced": unplaced, "next_doc_index": base.next_doc_index + plan.records}
    return Changes(plan, list(inputs.values()), facts, {**counts, "documents_added": added["documents"]})


def _is_changed(file: FilePlan) -> bool:
    """Tell whether the table's records are not the file's first ones, or a new record extends their context."""
    return file.known is None or (file.known < len(file) and bool(file.records[0, file.known] % 2))


def _is_unplaced(one: Input) -> bool:
    return bool(one.ranges) and one.ranges[0][0] == UNPLACED


def _count_known(one: Input, file: FilePlan) -> Input:
    """Fill in the counts that format 1 did not record for each file."""
    if one.ranges[:1] != [[UNPLACED, UNPLACED]]:
        return one
    records, bad = file.known or 0, int((file.records[0, : file.known] == 0).sum())
    return replace(one, ranges=[[UNPLACED, records]], documents=records - bad, bad_records=bad)


def _find_incomplete(
    store: Store, base: Manifest, inputs: Mapping[str, Input], unplaced: list[int] | None, lost: Sequence[str]
) -> set[str]:
    """Find the files that had rows in a lost shard. A table of means is merged anew, and so has none."""
    shards, found = place_shards(store, base, lost) if lost and not base.merged else [], set()
    for number, shard in enumerate(shards):
        if shard.name in lost and shard.rows:
            first = max((other.doc_range[1] + 1 for other in shards[:number] if other.doc_range), default=0)
            end = min(
                (other.doc_range[0] for other in shards[number + 1 :] if other.doc_range), default=base.next_doc_index
            )
            first, last = shard.doc_range or (first, end - 1)
            for name, one in inputs.items():
                if overlaps(first, last, [span if span[0] != UNPLACED else unplaced or [0, 0] for span in one.ranges]):
                    found.add(name)
    return found


def _subtract(whole: list[int], inputs: Sequence[Input]) -> list[list[int]]:
    """List the parts of a range of doc_index that belong to none of the inputs."""
    at, end, parts = whole[0], sum(whole), []
    for first, count in sorted(span for one in inputs for span in one.ranges if whole[0] <= span[0] < end):
        parts.append([at, first - at])
        at = first + count
    return [part for part in [*parts, [at, end - at]] if part[1] > 0]
