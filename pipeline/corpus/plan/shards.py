"""The plan of a job, which says which records make up each shard. It is built from the plans of single files.

The plan depends only on the inputs and settings. Shard boundaries are part of the stored format: a later release can
resume an unfinished job only if it computes the same boundaries.
"""

import base64
import logging
import zlib
from bisect import bisect_right
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import compress, islice
from operator import attrgetter
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64, xxh32_intdigest

from ...arrays import Flags, Ints, offsets, to_ranges
from ...errors import WordtableError
from ...runtime.logs import list_some
from ...settings.formats import FORMATS
from ...settings.splits import TRAIN
from ..columns.classes import choose_renaming, map_labels
from ..columns.kept import KeptColumn, KeptSurvey, StoredColumn, find_class_numbers, get_list_counts
from ..documents import Document
from ..formats.input_file import Place
from ..formats.walk import Walk
from ..reader import Corpus
from ..sources import Source
from .files import REPORTS_KEPT, Ends, FilePlan, FileTask, serialize_record

log = logging.getLogger(__name__)


PlanFiles = Callable[[Sequence[FileTask]], Iterable[FilePlan]]

# A record's origin says where its rows come from: from the table's document with that doc_index, or else as follows.
EMBED = -1  # from the model
SKIP = -2  # it gets no rows
_SKIP_SPEEDUP = 32  # a record that is skipped counts so many times less toward a shard's size, since it is only read


class InputChanged(WordtableError):
    """A file no longer holds the records that were planned."""


class Segment(NamedTuple):
    """The records that a job takes from one file: all of them, or a run of those that are new or changed."""

    name: str
    digest: str  # of the whole file's records
    first: int
    end: int
    doc_index: int  # the doc_index of the record `first`
    mark: Place  # a seek position at or before the record `first`
    bad_records: int
    respaced: int = 0  # nonzero only in a plan that an earlier release stored
    ends: Ends | None = None  # this field and the next describe the whole file
    list_counts: list[list[int]] | None = None
    classes: list[list[str] | None] | None = None  # the class names that the file declares for each kept column, if any
    split: str = TRAIN
    plan_name: str = ""  # of the file's cached plan
    bad_record_counts: dict[str, int] | None = None  # of the whole file, by hash
    class_numbers: dict[str, str] | None = None  # see `table.records.Input`


class Shard(NamedTuple):
    """The consecutive records of one planned shard. They may span several segments."""

    segment: int  # the index of the segment in which the shard starts
    first: int  # the number of the shard's first record in that segment's file
    mark: Place  # a seek position at or before that record
    records: int
    size: int  # bytes of text
    digest: str
    origins: str | None = None  # of its records, packed. By default all are EMBED

    def read_origins(self) -> Ints:
        if self.origins is None:
            return np.full(self.records, EMBED)
        return np.cumsum(np.frombuffer(zlib.decompress(base64.b64decode(self.origins)), np.int64))


def _pack_origins(origins: Ints) -> str:
    """Store the differences between the origins, which compress well, since most documents keep their order."""
    return base64.b64encode(zlib.compress(np.diff(origins, prepend=0).tobytes(), 1)).decode()


@dataclass
class Plan:
    """The shards of a job, the files that they come from, and what was skipped."""

    segments: list[Segment] = field(default_factory=list)
    shards: list[Shard] = field(default_factory=list)
    kept: list[KeptColumn] = field(default_factory=list)
    bad_record_reports: list[str] = field(default_factory=list)
    bad_files: list[str] = field(default_factory=list)

    @property
    def records(self) -> int:
        return sum(segment.end - segment.first for segment in self.segments)

    def get_split(self, number: int) -> str:
        return self.segments[self.shards[number].segment].split

    def describe(self) -> dict[str, Any]:
        """Return the fields of the job record that follow from the plan."""
        return {
            "planned_shards": len(self.shards),
            "planned_splits": dict(Counter(map(self.get_split, range(len(self.shards))))),
            "classes": {column.name: column.classes for column in self.kept if column.classes is not None},
            "unlabelled_splits": {column.name: list(column.unlabelled) for column in self.kept if column.unlabelled},
            "bad_files": self.bad_files,
        }

    def first_doc_index(self, number: int) -> int:
        shard = self.shards[number]
        segment = self.segments[shard.segment]
        return segment.doc_index + shard.first - segment.first

    def divide(self, number: int) -> Iterator[tuple[int, Segment]]:
        """Yield each segment that overlaps a shard, trimmed to the shard's records, together with its position."""
        shard = self.shards[number]
        place = shard.segment
        left = shard.records
        while left:
            segment = self.segments[place]
            if place == shard.segment:
                segment = segment._replace(first=shard.first, mark=shard.mark)
            count = min(left, segment.end - segment.first)
            if count:
                yield place, segment._replace(end=segment.first + count)
            left -= count
            place += 1

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"kept": [column.to_json() for column in self.kept]}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "Plan":
        segments = [Segment(*fields) for fields in stored["segments"]]
        shards = [Shard(*fields) for fields in stored["shards"]]
        # JSON stores each `Place` as a list.
        segments = [segment._replace(mark=Place(*segment.mark)) for segment in segments]
        shards = [shard._replace(mark=Place(*shard.mark)) for shard in shards]
        kept = [KeptColumn.from_json(column) for column in stored["kept"]]
        return replace(Plan(**stored), segments=segments, shards=shards, kept=kept)


def settle_kept(
    corpus: Corpus,
    tasks: Sequence[FileTask],
    plan_files: PlanFiles,
    fixed: Mapping[str, StoredColumn] | None = None,
    inherited: Mapping[str, list[str]] | None = None,
) -> tuple[list[FileTask], list[KeptColumn]]:
    """Decide the type of each kept column from all files. Return the updated tasks, and the columns.

    If a column turns out to have one value per word, a list of another length is a bad record. Files with such lists
    get a new task, so that they are planned again.
    """
    if not (corpus.columns.kept or corpus.columns.joined):
        return list(tasks), []
    survey = KeptSurvey(corpus.new_columns(), inherited)
    misfits = {}  # for each task: how many lists in each column differ in length from the record's words
    has_records = False
    for number, (task, plan) in enumerate(zip(tasks, plan_files(tasks), strict=True)):
        if plan.kept:
            survey.add_summary(plan.kept, task.source.name, task.source.split)
            misfits[number] = plan.kept["misfits"]
            has_records = has_records or bool(plan.sizes.any())
    if fixed is None and not has_records:
        fixed = {}  # report an empty corpus as empty, and not as lacking a column
    kept = survey.decide_columns(fixed)
    per_row = [column.per_row for column in kept]
    settled = list(tasks)
    for number, counts in misfits.items():
        if any(compress(counts, per_row)):
            settled[number] = replace(tasks[number], per_row=per_row)
    return settled, kept


class PlanBuilder:
    """Divides the records of successive files into shards, with only one file's plan in memory at a time."""

    def __init__(self, corpus: Corpus, shard_bytes: int, kept: list[KeptColumn], doc_index: int = 0) -> None:
        self._corpus = corpus
        self._shard_bytes = shard_bytes
        self._doc_index = doc_index  # of the next record
        self._plan = Plan(kept=kept, bad_files=corpus.report_unknown_files())
        self._bad_records = 0
        self._open: Shard | None = None  # the last shard, until it is full
        self._digest = xxh3_64()  # of that shard
        self._origins: list[Ints] = []  # of its records
        self._has_documents = False  # it has a record that is neither bad nor skipped

    @property
    def bad_files(self) -> list[str]:
        return self._plan.bad_files

    def skip(self, problem: str) -> None:
        """Record that an unreadable file is skipped, or raise an error if that exceeds corpus.max_bad_files."""
        report = self._corpus.check_bad_file(problem, len(self._plan.bad_files) + 1)
        self._plan.bad_files.append(report)
        log.warning("Skipped %s", report)

    def describe(self, source: Source, file: FilePlan, first: int = 0) -> Segment:
        """Describe a file's records from `first` on as one segment for `place`, and report the bad ones."""
        bad_records = self._report_bad_records(source, file, first)
        mark = _find_mark(file, first)
        segment = Segment(source.name, file.digest, first, len(file), self._doc_index, mark, bad_records)
        segment = segment._replace(ends=file.ends, list_counts=get_list_counts(file.kept), split=source.split)
        segment = segment._replace(plan_name=file.name, bad_record_counts=file.count_bad_records())
        segment = segment._replace(class_numbers=find_class_numbers(file.kept, self._plan.kept))
        if file.kept and any(file.kept["classes"]):
            segment = segment._replace(classes=file.kept["classes"])
        return segment

    def place(
        self, whole: Segment, file: FilePlan, origins: Ints | None = None, stays: Flags | None = None
    ) -> list[list[int]]:
        """Add a segment's records to the shards, and return the ranges of doc_index that they get, in their order.

        A record that `stays` is left out. It keeps its rows, and its origin remains its doc_index.
        """
        origins = np.full(whole.end - whole.first, EMBED) if origins is None else origins
        stays = np.zeros(len(origins), bool) if stays is None else stays
        doc_index = np.where(stays, origins, self._doc_index + np.cumsum(~stays) - 1)
        origins = np.concatenate([np.full(whole.first, EMBED), origins])
        sizes = file.sizes
        bytes_before = offsets(np.where(origins == SKIP, sizes // _SKIP_SPEEDUP, sizes))
        possible_ends = np.append(np.flatnonzero(~file.continues), len(file))  # not inside a context group
        if self._plan.segments and self._plan.segments[-1].split != whole.split:
            self._close_shard()
        for start, count in to_ranges(whole.first + np.flatnonzero(~stays)) if len(stays) else [(whole.first, 0)]:
            segment = whole._replace(first=start, end=start + count, doc_index=self._doc_index)
            while start < segment.end:
                shard = self._open or Shard(len(self._plan.segments), start, _find_mark(file, start), 0, 0, "")
                room = self._shard_bytes - shard.size
                full_at = min(int(np.searchsorted(bytes_before, bytes_before[start] + room)), len(file))
                end = min(int(possible_ends[np.searchsorted(possible_ends, full_at)]), segment.end)
                self._digest.update(file.hashes[start:end].tobytes())
                self._origins.append(origins[start:end])
                self._has_documents |= bool(sizes[start:end][origins[start:end] != SKIP].any())
                added_bytes = int(bytes_before[end] - bytes_before[start])
                self._open = shard._replace(records=shard.records + end - start, size=shard.size + added_bytes)
                if self._open.size >= self._shard_bytes:
                    self._close_shard()
                start = end
            self._plan.segments.append(segment._replace(mark=_find_mark(file, segment.first)))
            self._doc_index += count
        return to_ranges(doc_index)

    def _report_bad_records(self, source: Source, file: FilePlan, first: int) -> int:
        """Log and count a file's bad records from `first` on. Raise an error beyond corpus.max_bad_records."""
        bad_records = int((file.sizes[first:] == 0).sum())
        reports = [report for number, report in file.reports if number >= first]
        for count, report in enumerate(reports, self._bad_records + 1):
            self._corpus.check_bad_record_count(report, count)
            log.warning("Skipped %s", report)
        self._bad_records += bad_records
        if bad_records > len(reports):
            summary = f"{source.name} has {bad_records:,} bad records."
            self._corpus.check_bad_record_count(summary, self._bad_records)
        self._plan.bad_record_reports += reports[: REPORTS_KEPT - len(self._plan.bad_record_reports)]
        return bad_records

    def finish(self) -> Plan:
        self._close_shard()
        return self._plan

    def _close_shard(self) -> None:
        if self._open and self._has_documents:
            origins = np.concatenate(self._origins)
            packed = None if (origins == EMBED).all() else _pack_origins(origins)
            self._plan.shards.append(self._open._replace(digest=self._digest.hexdigest(), origins=packed))
        self._origins = []
        self._has_documents = False
        self._open = None
        self._digest = xxh3_64()


def _find_mark(file: FilePlan, record: int) -> Place:
    """Return the last seek position at or before a record."""
    return file.marks[bisect_right(file.marks, record, key=attrgetter("record")) - 1]


def plan_shards(
    corpus: Corpus,
    sources: Sequence[Source],
    shard_bytes: int,
    plan_files: PlanFiles,
    inherited: Mapping[str, list[str]] | None = None,
    choose_origins: Callable[[Sequence[FileTask]], Iterable[Ints | None]] = lambda tasks: [None] * len(tasks),
) -> Plan:
    """Plan the shards of a new table. `plan_files` returns each file's plan, and must cache its results.

    `inherited` has the classes from `from_table`, which get the first numbers in their columns.
    `choose_origins` gives the origins of each file's records, by which some can be skipped.
    """
    tasks = list(_limit_tasks(sources, corpus.settings.limit, plan_files))
    tasks, kept = settle_kept(corpus, tasks, plan_files, inherited=inherited)
    builder = PlanBuilder(corpus, shard_bytes, kept)
    for task, file, origins in zip(tasks, plan_files(tasks), choose_origins(tasks), strict=True):
        if file.problem:
            builder.skip(file.problem)
        builder.place(builder.describe(task.source, file), file, origins)
    plan = builder.finish()
    if not plan.shards:
        raise corpus.empty(plan.bad_files + plan.bad_record_reports)
    return plan


def _limit_tasks(sources: Sequence[Source], limit: int | None, plan_files: PlanFiles) -> Iterator[FileTask]:
    """Yield a task for each file, until the files so far hold `limit` records."""
    for source in sources:
        task = FileTask(source, limit=limit)
        yield task
        if limit is not None:
            [plan] = plan_files([task])
            limit -= len(plan)
            if limit == 0:
                return


class ShardReader:
    """Reads planned shards. If they are read in ascending order, a file that cannot seek is read only once."""

    def __init__(self, corpus: Corpus, plan: Plan, sources: Sequence[Source | None], is_legacy: bool = False) -> None:
        """`sources` has the file of each segment, or None if that file is gone.

        In a legacy job, a file that numbers its classes as the table does keeps its numeric labels, because earlier
        releases compared words.only with those numbers.
        """
        self._is_legacy = is_legacy
        self._columns = corpus.new_columns()
        self._plan = plan
        self._sources = sources
        self._per_row = [column.per_row for column in plan.kept]
        self._walk: Walk | None = None

    def read(self, number: int) -> list[Document]:
        """Return a shard's documents, or raise InputChanged if its records are not those that were planned."""
        shard = self._plan.shards[number]
        doc_index = self._plan.first_doc_index(number)
        documents: list[Document] = []
        hashes: list[int] = []
        names = []
        origins = shard.read_origins().tolist()
        has_lost_start = False  # the first document of the current group of corpus.context was skipped
        for place, segment in self._plan.divide(number):
            names.append(segment.name)
            source = self._sources[place]
            if source is None:
                continue
            walk = self._walk_to(source, segment.first, segment.mark)
            first = len(documents)
            for record in islice(walk, segment.end - segment.first):
                position = len(hashes)
                hashes.append(xxh32_intdigest(serialize_record(record, source.name)))
                if not isinstance(record, Document):
                    continue
                record.continues = record.continues and not has_lost_start
                has_lost_start = origins[position] == SKIP and not record.continues
                if origins[position] != SKIP:
                    record.index = doc_index + position
                    record.origin = origins[position]
                    documents.append(record)
            self._name_labels(documents[first:], segment)
        if xxh3_64(np.array(hashes, np.uint32).tobytes()).hexdigest() != shard.digest:
            raise InputChanged(
                f"The input has changed since this run was planned: {list_some(list(dict.fromkeys(names)))}.\n"
                "Put it back as it was, or start again with output.overwrite=true."
            )
        return documents

    def _name_labels(self, documents: Sequence[Document], segment: Segment) -> None:
        """Turn a file's labels into the names of their classes."""
        for number, column in enumerate(self._plan.kept):
            declared = segment.classes[number] if segment.classes else None
            if column.classes is None or (declared is None and not self._columns.is_class_column(number)):
                continue
            if self._is_legacy and declared is not None and column.classes[: len(declared)] == declared:
                continue
            rename = choose_renaming(declared, segment.split in column.unlabelled)
            for document in documents:
                kept = document.kept
                document.kept = (*kept[:number], map_labels(kept[number], rename), *kept[number + 1 :])

    def _walk_to(self, source: Source, record: int, mark: Place) -> Walk:
        """Return a reader that is positioned at a record. `mark` is a seek position at or before that record."""
        if self._walk is None or not _should_read_forward(self._walk, source, record, mark):
            if self._walk:
                self._walk.close()
            self._walk = Walk(source, self._columns, mark, self._per_row)
        for _ in islice(self._walk, record - self._walk.record):
            pass
        return self._walk


def _should_read_forward(walk: Walk, source: Source, record: int, mark: Place) -> bool:
    """Tell whether an open reader reaches a record sooner by reading forward than by reopening the file at `mark`."""
    if walk.source is not source or walk.record > record:
        return False
    if walk.record >= mark.record or not source.seeks:
        return True
    return record - walk.record < FORMATS[source.format].seek_cost
