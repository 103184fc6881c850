"""Planning one file: a pass that checks every record, and notes its size and a hash of it.

What the digest covers is part of the stored format, since later releases must recognise the same input.
"""

import base64
import zlib
from array import array
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any

import numpy as np
from xxhash import xxh3_128, xxh32_intdigest

from .documents import BadFile, BadRecord, Record
from .formats.input_file import Place
from .kept import KeptSurvey
from .reader import Corpus, describe_bad
from .sources import Source
from .walk import Walk

REPORTS_KEPT = 1000
EMPTY_DIGEST = xxh3_128().hexdigest()

_ADVANCE_BYTES = 1 << 16


@dataclass(frozen=True)
class FileTask:
    source: Source
    known_digest: str | None = None  # of the records that a table already has from this file
    per_row: list[bool] = field(default_factory=list)  # see Walk
    limit: int | None = None  # records to read at most


@dataclass
class FilePlan:
    # For each record: twice its size, plus 1 if it continues a context group; 0 for a bad one. Then its hash.
    records: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.uint32))
    marks: list[Place] = field(default_factory=lambda: [Place()])  # about a shard apart
    digest: str = EMPTY_DIGEST
    known: int | None = None  # how many of the first records have the known digest
    reports: list[tuple[int, str]] = field(default_factory=list)  # on bad records, with their numbers
    kept: dict[str, Any] | None = None  # see KeptSurvey.summarize
    problem: str | None = None  # why the file cannot be read, without anything that it holds

    def __len__(self) -> int:
        return self.records.shape[1]

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {"records": base64.b64encode(zlib.compress(self.records.tobytes(), 1)).decode()}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "FilePlan":
        records = np.frombuffer(zlib.decompress(base64.b64decode(stored["records"])), np.uint32).reshape(2, -1)
        marks = [Place(*mark) for mark in stored["marks"]]
        return replace(FilePlan(**stored), records=records, marks=marks)


def plan_file(corpus: Corpus, task: FileTask, shard_bytes: int, advance: Callable[[int], None]) -> FilePlan:
    """Read a file through. `advance` is told of the bytes of text as they are read."""
    try:
        return _plan_records(corpus, task, shard_bytes, advance)
    except BadFile as error:
        if not corpus.settings.max_bad_files:
            raise
        return FilePlan(problem=str(error.without_detail()))


def _plan_records(corpus: Corpus, task: FileTask, shard_bytes: int, advance: Callable[[int], None]) -> FilePlan:
    columns = corpus.new_columns()
    plan, kept, digest = FilePlan(), KeptSurvey(columns), xxh3_128()
    sizes, hashes = array("I"), array("I")
    plan.known = 0 if task.known_digest == EMPTY_DIGEST else None
    bad = since_mark = unreported = 0
    with closing(Walk(task.source, columns, per_row=task.per_row)) as walk:
        for record in islice(walk, task.limit):
            content = describe_content(record, task.source.name)
            digest.update(content)
            hashes.append(xxh32_intdigest(content))
            if isinstance(record, BadRecord):
                sizes.append(0)
                bad += 1
                if task.known_digest is None:  # else it may be among those that the table has skipped already
                    corpus.tolerate_record(record, task.source, bad)
                if len(plan.reports) < REPORTS_KEPT:
                    plan.reports.append((len(sizes) - 1, describe_bad(record, task.source)))
            else:
                size = record.size
                sizes.append(2 * size + record.continues)
                kept.see(record)
                since_mark, unreported = since_mark + size, unreported + size
                if since_mark >= shard_bytes:
                    plan.marks.append(walk.place())
                    since_mark = 0
                if unreported >= _ADVANCE_BYTES:
                    advance(unreported)
                    unreported = 0
            if task.known_digest and plan.known is None and digest.hexdigest() == task.known_digest:
                plan.known = len(sizes)
                plan.reports.clear()
        walk.conclude()
    advance(unreported)
    plan.records, plan.digest, plan.kept = np.array([sizes, hashes], np.uint32), digest.hexdigest(), kept.summarize()
    return plan


def describe_content(record: Record, name: str) -> bytes:
    """Serialise what a record gives to the table, less the file's name, so that a copied file is the same input."""
    if isinstance(record, BadRecord):
        return b"bad %d\n" % record.line
    own_id = "" if record.id == f"{name}:{record.line}" else record.id
    rest = f"{record.spans!a} {record.words!a} {record.kept!a}" if record.spans is not None or record.kept else ""
    joint = "+" if record.continues else ""
    return f"{joint}{record.line} {len(record.text)} {own_id!a} {rest}\n{record.text}".encode()
