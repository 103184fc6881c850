"""Planning one file: a pass that checks every record, and notes its size and a hash of it.

What the digest covers is part of the stored format, since later releases must recognise the same input.
"""

import base64
import zlib
from array import array
from collections import Counter
from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

import numpy as np
from xxhash import xxh3_64_hexdigest, xxh3_128, xxh32_intdigest

from ...arrays import Flags, Ints
from ...runtime.logs import one_line
from ..columns.kept import KeptSurvey
from ..documents import DIVIDE_DOCUMENT, MAX_TEXT_BYTES, BadFile, BadRecord, Document, Record
from ..formats.input_file import Place
from ..formats.walk import Walk
from ..reader import Corpus, describe_bad_record
from ..sources import Source
from .hashes import BAD_RECORD, HASH_NAMES, hash_record, strip_line_id

REPORTS_KEPT = 1000
EMPTY_DIGEST = xxh3_128().hexdigest()
UNKNOWN_HASH = "unknown"  # stands for bad records whose hashes were not recorded

_PROGRESS_BYTES = 1 << 16
_SHARD_LOAD_BYTES = 32 << 20  # that a shard may hold beside its text
_BYTES_A_SPAN_CHAR = 2


class Ends(NamedTuple):
    """What tells a file's records again when its last one has been completed, or it has grown under another name."""

    records: int
    first_hash: int
    others_hash: str  # of the hashes of all records but the last
    last_line: int
    last_length: int | None  # of its text. A bad record has none
    last_text_hash: int

    @staticmethod
    def of(hashes: "array[int]", last: Record) -> "Ends":
        text = None if isinstance(last, BadRecord) else last.text
        length = None if text is None else len(text)
        return Ends(len(hashes), hashes[0], xxh3_64_hexdigest(hashes[:-1]), last.line, length, _hash_text(text or ""))

    def is_completed_by(self, hashes_before: "array[int]", record: Record) -> bool:
        """Tell whether a record could be the whole of the last one, had that been cut off."""
        if xxh3_64_hexdigest(hashes_before) != self.others_hash:
            return False
        if self.last_length is None:
            return True
        return not isinstance(record, BadRecord) and _hash_text(record.text[: self.last_length]) == self.last_text_hash


@dataclass(frozen=True)
class FileTask:
    """A file to plan, and how."""

    source: Source
    known_digest: str | None = None  # of the records that a table already has from this file
    per_row: list[bool] = field(default_factory=list)  # see Walk
    limit: int | None = None  # records to read at most
    known_ends: Ends | None = None  # of the same records as `known_digest`


@dataclass
class FilePlan:
    """What a pass over one file found."""

    # [2, records], packed as it is stored. Read it through `sizes`, `continues` and `hashes`.
    records: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.uint32))
    record_hashes: np.ndarray = field(default_factory=lambda: np.zeros((0, len(HASH_NAMES)), np.uint64))
    name: str = ""  # under which it is cached
    marks: list[Place] = field(default_factory=lambda: [Place()])  # about a shard apart
    digest: str = EMPTY_DIGEST
    known: int | None = None  # how many of the first records are as the table has them, if it has no others
    completes_last: bool = False  # the table has one more, which was the beginning of the next
    ends: Ends | None = None
    reports: list[tuple[int, str]] = field(default_factory=list)  # on bad records, with their numbers
    kept: dict[str, Any] | None = None  # see KeptSurvey.summarize
    problem: str | None = None  # why the file cannot be read, without anything that it holds

    def __len__(self) -> int:
        return self.records.shape[1]

    @property
    def sizes(self) -> Ints:
        """Return what each record counts toward a shard, which is 0 for a bad one."""
        return self.records[0].astype(np.int64) // 2

    @property
    def continues(self) -> Flags:
        """Tell for each record whether it continues a context group."""
        return self.records[0] % 2 == 1

    @property
    def hashes(self) -> np.ndarray:
        return self.records[1]

    def count_bad_records(self) -> dict[str, int]:
        """Count the bad records by their hashes, so that a later version of the file can be compared with this one."""
        hashes = self.record_hashes[self.record_hashes[:, 0] == BAD_RECORD, 1].tolist()
        if len(hashes) > REPORTS_KEPT:
            return {UNKNOWN_HASH: len(hashes)}
        return dict(Counter(f"{value >> 32:08x}" for value in hashes))

    def to_json(self) -> dict[str, Any]:
        return vars(self) | {
            "records": base64.b64encode(zlib.compress(self.records.tobytes(), 1)).decode(),
            "record_hashes": base64.b64encode(self.record_hashes.tobytes()).decode(),
        }

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "FilePlan":
        records = np.frombuffer(zlib.decompress(base64.b64decode(stored["records"])), np.uint32).reshape(2, -1)
        marks = [Place(*mark) for mark in stored["marks"]]
        hashes = np.frombuffer(base64.b64decode(stored["record_hashes"]), np.uint64).reshape(-1, len(HASH_NAMES))
        ends = stored["ends"] and Ends(*stored["ends"])
        return replace(FilePlan(**stored), records=records, record_hashes=hashes, marks=marks, ends=ends)


def plan_file(
    corpus: Corpus, task: FileTask, shard_bytes: int, advance: Callable[[int], None], weighs_kept: bool = True
) -> FilePlan:
    """Check and measure every record of a file. `advance` is told of the bytes of text as they are read."""
    try:
        return _plan_records(corpus, task, shard_bytes, advance, weighs_kept)
    except BadFile as error:
        if not corpus.settings.max_bad_files:
            raise
        return FilePlan(problem=error.describe(quotes_corpus=False))


def _plan_records(
    corpus: Corpus, task: FileTask, shard_bytes: int, advance: Callable[[int], None], weighs_kept: bool
) -> FilePlan:
    columns = corpus.new_columns()
    plan = FilePlan(known=0 if task.known_digest == EMPTY_DIGEST else None)
    survey = KeptSurvey(columns)
    digest = xxh3_128()
    packed_sizes = array("I")
    hashes = array("I")
    record_hashes = array("Q")
    bad_records = 0
    bytes_since_mark = 0
    bytes_unreported = 0
    text_bytes = 0  # of the current record, with those before it in its group of corpus.context
    too_large: tuple[int, BadFile] | None = None
    last_known = task.known_ends.records - 1 if task.known_ends else -1
    with closing(Walk(task.source, columns, per_row=task.per_row)) as walk:
        for number, record in enumerate(islice(walk, task.limit)):
            if number == last_known and task.known_ends and task.known_ends.is_completed_by(hashes, record):
                plan.known = number
                plan.completes_last = True
                plan.reports.clear()
            content = serialize_record(record, task.source.name)
            digest.update(content)
            hashes.append(xxh32_intdigest(content))
            record_hashes.extend(hash_record(record, task.source.name))
            if isinstance(record, BadRecord):
                packed_sizes.append(0)
                bad_records += 1
                if task.known_digest is None:  # else it may be among those that the table has skipped already
                    corpus.check_bad_record(record, task.source, bad_records)
                if len(plan.reports) < REPORTS_KEPT:
                    plan.reports.append((number, describe_bad_record(record, task.source)))
            else:
                size = record.size
                text_bytes = text_bytes + size if record.continues else size - 1
                if text_bytes > MAX_TEXT_BYTES:
                    too_large = number, _explain_too_large(record, task.source.name)
                    if task.known_digest is None:
                        break
                if weighs_kept and (record.kept or record.spans):
                    size = max(size, _weigh_load(record, len(content), shard_bytes))
                packed_sizes.append(2 * size + record.continues)
                survey.add_document(record)
                bytes_since_mark += size
                if bytes_since_mark >= shard_bytes and walk.has_place:
                    plan.marks.append(walk.get_place())
                    bytes_since_mark = 0
                bytes_unreported += size
                if bytes_unreported >= _PROGRESS_BYTES:
                    advance(bytes_unreported)
                    bytes_unreported = 0
            is_sought = plan.known is None or number == last_known
            if task.known_digest and is_sought and digest.hexdigest() == task.known_digest:
                plan.known = number + 1
                plan.completes_last = False
                plan.reports.clear()
        if too_large and too_large[0] >= (plan.known or 0):  # a table of release 0.3 may already have such a text
            raise too_large[1]
        walk.check_whole_file()
    advance(bytes_unreported)
    plan.records = np.array([packed_sizes, hashes], np.uint32)
    plan.record_hashes = np.array(record_hashes, np.uint64).reshape(-1, len(HASH_NAMES))
    plan.digest = digest.hexdigest()
    plan.ends = Ends.of(hashes, record) if hashes else None
    plan.kept = survey.summarize()
    return plan


def _explain_too_large(document: Document, name: str) -> BadFile:
    what = "a group of corpus.context" if document.continues else "a record"
    return BadFile(
        f"{one_line(name)}:{document.line}: {what} is larger than the limit of {MAX_TEXT_BYTES:,} bytes in UTF-8",
        "Group by something smaller." if document.continues else DIVIDE_DOCUMENT,
    )


def _weigh_load(document: Document, serialized: int, shard_bytes: int) -> int:
    """Give the share of a shard that a document's kept values and overlapping spans take, in bytes of text."""
    load = serialized - document.size + _BYTES_A_SPAN_CHAR * document.count_span_chars()
    return min(load, _SHARD_LOAD_BYTES) * shard_bytes // _SHARD_LOAD_BYTES


def serialize_record(record: Record, name: str) -> bytes:
    """Serialise what a record gives to the table, less the file's name, so that a copied file is the same input."""
    if isinstance(record, BadRecord):
        return b"bad %d\n" % record.line
    own_id = strip_line_id(record, name)
    rest = f"{record.spans!a} {record.words!a} {record.kept!a}" if record.spans is not None or record.kept else ""
    joint = "+" if record.continues else ""
    return f"{joint}{record.line} {len(record.text)} {own_id!a} {rest}\n{record.text}".encode()


def _hash_text(text: str) -> int:
    return xxh32_intdigest(text.encode())
