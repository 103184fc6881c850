"""The plan of a job: which records make up each shard. It is put together from the plans of single files.

It depends on the inputs and settings alone. Where shards end is part of the stored format: an unfinished run can only
go on if a later release cuts the same shards.
"""

import logging
from bisect import bisect_right
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
import pyarrow as pa
from xxhash import xxh3_64, xxh32_intdigest

from ..arrays import offsets
from ..errors import WordtableError
from ..runtime.logs import list_some
from ..settings.formats import FORMATS
from .documents import Document
from .file_plan import REPORTS_KEPT, FilePlan, FileTask, describe_content
from .formats.input_file import Place
from .kept import KeptColumn, KeptSurvey
from .reader import Corpus
from .sources import Source
from .walk import Walk

log = logging.getLogger(__name__)


PlanFiles = Callable[[Sequence[FileTask]], Iterable[FilePlan]]


class InputChanged(WordtableError):
    """A file no longer holds the records that were planned."""


class Segment(NamedTuple):
    """The records that a job takes from one file: all of them, or those that were added at its end."""

    name: str
    digest: str  # of the whole file's records
    first: int
    end: int
    doc_index: int  # of the first
    mark: Place  # at or before the first
    bad_records: int
    respaced: int = 0  # only a stored plan can have any


class Shard(NamedTuple):
    segment: int
    first: int  # the record in that segment's file
    mark: Place  # at or before it
    records: int
    size: int  # bytes of text
    digest: str


@dataclass
class Plan:
    segments: list[Segment] = field(default_factory=list)
    shards: list[Shard] = field(default_factory=list)
    kept: list[KeptColumn] = field(default_factory=list)
    bad_record_reports: list[str] = field(default_factory=list)
    bad_files: list[str] = field(default_factory=list)

    @property
    def bad_records(self) -> int:
        return sum(segment.bad_records for segment in self.segments)

    @property
    def records(self) -> int:
        return sum(segment.end - segment.first for segment in self.segments)

    def first_doc_index(self, number: int) -> int:
        shard = self.shards[number]
        return self.segments[shard.segment].doc_index + shard.first - self.segments[shard.segment].first

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"kept": [column.to_json() for column in self.kept]}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Plan":
        segments = [Segment(*one)._replace(mark=Place(*one[5])) for one in stored["segments"]]
        shards = [Shard(*one)._replace(mark=Place(*one[2])) for one in stored["shards"]]
        kept = [KeptColumn.from_json(column) for column in stored["kept"]]
        return replace(Plan(**stored), segments=segments, shards=shards, kept=kept)


def settle_kept(
    corpus: Corpus, tasks: Sequence[FileTask], plan_files: PlanFiles, fixed: Mapping[str, pa.DataType] | None = None
) -> tuple[list[FileTask], list[KeptColumn]]:
    """Decide the kept columns over all files. Return them, and the tasks with what that changes.

    Once a column is known to have a value for each word, a list of another length is a bad record.
    """
    if not corpus.columns.kept:
        return list(tasks), []
    survey, misfits, has_records = KeptSurvey(corpus.new_columns()), {}, False
    for number, (task, plan) in enumerate(zip(tasks, plan_files(tasks), strict=True)):
        if plan.kept:
            survey.add_summary(plan.kept, task.source.name)
            misfits[number], has_records = plan.kept["misfits"], has_records or bool(plan.records[0].any())
    kept = survey.result(fixed if has_records else fixed or {})
    per_row = [column.per_row for column in kept]
    again = {number for number, counts in misfits.items() if np.dot(counts, per_row)}
    return [replace(task, per_row=per_row) if number in again else task for number, task in enumerate(tasks)], kept


class PlanBuilder:
    """Cuts shards over the files that it is given in order, holding one file's plan at a time."""

    def __init__(self, corpus: Corpus, shard_bytes: int, kept: list[KeptColumn], doc_index: int = 0) -> None:
        self._corpus, self._shard_bytes, self._doc_index = corpus, shard_bytes, doc_index
        self._plan, self._bad = Plan(kept=kept, bad_files=corpus.tolerate_unknown()), 0
        self._open: Shard | None = None
        self._digest = xxh3_64()

    def skip(self, problem: str) -> None:
        self._plan.bad_files.append(self._corpus.tolerate_file(problem, len(self._plan.bad_files) + 1))
        log.warning("Skipped %s", self._plan.bad_files[-1])

    def add(self, source: Source, file: FilePlan, first: int = 0) -> Segment:
        """Add a file's records from `first` on."""
        sizes, marks = file.records[0].astype(np.int64) // 2, [mark.record for mark in file.marks]
        bad = int((sizes[first:] == 0).sum())
        reports = [report for number, report in file.reports if number >= first]
        for count, report in enumerate(reports, self._bad + 1):
            log.warning("Skipped %s", self._corpus.tolerate(report, source, count))
        self._bad += bad
        if bad > len(reports):
            self._corpus.tolerate(f"{source.name} has {bad:,} bad records.", source, self._bad)
        self._plan.bad_record_reports += reports[: REPORTS_KEPT - len(self._plan.bad_record_reports)]

        def mark_before(record: int) -> Place:
            return file.marks[bisect_right(marks, record) - 1]

        segment = Segment(source.name, file.digest, first, len(file), self._doc_index, mark_before(first), bad)
        before = offsets(sizes)
        may_end = np.append(np.flatnonzero(file.records[0] % 2 == 0), len(file))  # not inside a context group
        at = first
        while at < len(file):
            shard = self._open or Shard(len(self._plan.segments), at, mark_before(at), 0, 0, "")
            full = int(np.searchsorted(before, before[at] + self._shard_bytes - shard.size))
            end = int(may_end[np.searchsorted(may_end, min(full, len(file)))])
            self._digest.update(file.records[1, at:end].tobytes())
            self._open = shard._replace(
                records=shard.records + end - at, size=shard.size + int(before[end] - before[at])
            )
            if self._open.size >= self._shard_bytes:
                self._close_shard()
            at = end
        self._plan.segments.append(segment)
        self._doc_index += len(file) - first
        return segment

    def finish(self) -> Plan:
        self._close_shard()
        return self._plan

    def _close_shard(self) -> None:
        if self._open and self._open.size:
            self._plan.shards.append(self._open._replace(digest=self._digest.hexdigest()))
        self._open, self._digest = None, xxh3_64()


def plan_shards(corpus: Corpus, sources: Sequence[Source], shard_bytes: int, plan_files: PlanFiles) -> Plan:
    """Plan whole files. `plan_files` gives the plan of each, and must not read a file twice for the same task."""
    tasks, kept = settle_kept(corpus, list(_limit_tasks(sources, corpus.settings.limit, plan_files)), plan_files)
    builder = PlanBuilder(corpus, shard_bytes, kept)
    for task, file in zip(tasks, plan_files(tasks), strict=True):
        if file.problem:
            builder.skip(file.problem)
        builder.add(task.source, file)
    plan = builder.finish()
    if not plan.shards:
        raise corpus.empty(plan.bad_files + plan.bad_record_reports)
    return plan


def _limit_tasks(sources: Sequence[Source], limit: int | None, plan_files: PlanFiles) -> Iterator[FileTask]:
    for source in sources:
        yield (task := FileTask(source, limit=limit))
        if limit is not None and not (limit := limit - sum(map(len, plan_files([task])))):
            return


class ShardReader:
    """Reads planned shards. Asked in rising order, it goes through a file that cannot seek only once."""

    def __init__(self, corpus: Corpus, plan: Plan, sources: Sequence[Source | None]) -> None:
        """`sources` has the file of each segment, or None where that is gone."""
        self._columns, self._plan, self._sources = corpus.new_columns(), plan, sources
        self._per_row = [column.per_row for column in plan.kept]
        self._walk: Walk | None = None

    def read(self, number: int) -> list[Document]:
        shard, doc_index = self._plan.shards[number], self._plan.first_doc_index(number)
        documents, hashes, names = [], [], []
        at, first, mark, left = shard.segment, shard.first, shard.mark, shard.records
        while left:
            segment, source = self._plan.segments[at], self._sources[at]
            if at > shard.segment:
                first, mark = segment.first, segment.mark
            count, at = min(left, segment.end - first), at + 1
            names += [segment.name] if count else []
            for record in islice(self._walk_to(source, first, mark), count) if count and source else ():
                hashes.append(xxh32_intdigest(describe_content(record, source.name if source else "")))
                if isinstance(record, Document):
                    record.index = doc_index + len(hashes) - 1
                    documents.append(record)
            left -= count
        if xxh3_64(np.array(hashes, np.uint32).tobytes()).hexdigest() != shard.digest:
            raise InputChanged(
                f"The input has changed since this run was planned: {list_some(names)}.\n"
                "Put it back as it was, or start again with output.overwrite=true."
            )
        return documents

    def _walk_to(self, source: Source, record: int, mark: Place) -> Walk:
        walk = self._walk
        goes_on = walk and walk.source is source and walk.record <= record
        if walk and goes_on and walk.record < mark.record and source.seeks:
            goes_on = record - walk.record < FORMATS[source.format].seek_cost
        if not (walk and goes_on):
            if walk:
                walk.close()
            walk = self._walk = Walk(source, self._columns, mark, self._per_row)
        for _ in islice(walk, record - walk.record):
            pass
        return walk
