"""Planning one file: a pass that validates every record, and stores its size and hash.

What the digest covers is part of the stored format, since later releases must recognise the same input.
"""

import json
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
UNKNOWN_HASH = "unknown"  # the key under which bad records are counted if their hashes were not recorded

_PROGRESS_BYTES = 1 << 16
_SHARD_LOAD_BYTES = 32 << 20  # how many bytes of kept values and spans fill a shard
_BYTES_A_SPAN_CHAR = 2


class Ends(NamedTuple):
    """Hashes of a file's first and last records, which identify the file after it is appended to or renamed."""

    records: int
    first_hash: int
    others_hash: str  # a hash over the hashes of all records but the last
    last_line: int
    last_length: int | None  # the length of the last record's text, or None for a bad record
    last_text_hash: int

    @staticmethod
    def of(hashes: "array[int]", last: Record) -> "Ends":
        text = None if isinstance(last, BadRecord) else last.text
        length = None if text is None else len(text)
        return Ends(len(hashes), hashes[0], xxh3_64_hexdigest(hashes[:-1]), last.line, length, _hash_text(text or ""))

    def is_completed_by(self, hashes_before: "array[int]", record: Record) -> bool:
        """Tell whether the file's last record may have been a truncated form of this record."""
        if xxh3_64_hexdigest(hashes_before) != self.others_hash:
            return False
        if self.last_length is None:
            return True
        return not isinstance(record, BadRecord) and _hash_text(record.text[: self.last_length]) == self.last_text_hash


@dataclass(frozen=True)
class FileTask:
    """The request to plan one file."""

    source: Source
    known_digest: str | None = None  # the digest of the records that the table already has from this file
    per_row: list[bool] = field(default_factory=list)  # for each kept column, whether it has one value per word
    limit: int | None = None  # the maximum number of records to read
    known_ends: Ends | None = None  # describes the same records as `known_digest`


@dataclass
class FilePlan:
    """The plan of one file: the size and hash of each record, and positions from which reading can start."""

    # [2, records], packed as it is stored. Read it through `sizes`, `continues` and `hashes`.
    records: np.ndarray = field(default_factory=lambda: np.zeros((2, 0), np.uint32))
    record_hashes: np.ndarray = field(default_factory=lambda: np.zeros((0, len(HASH_NAMES)), np.uint64))
    name: str = ""  # the plan's name in the cache
    marks: list[Place] = field(default_factory=lambda: [Place()])  # seek positions, about one shard apart
    digest: str = EMPTY_DIGEST
    known: int | None = None  # how many leading records the table already has, or None if the table's records differ
    completes_last: bool = False  # the table also has a truncated form of the record that follows the known ones
    ends: Ends | None = None
    reports: list[tuple[int, str]] = field(default_factory=list)  # the number and error message of bad records
    kept: dict[str, Any] | None = None  # see KeptSurvey.summarize
    problem: str | None = None  # why the file cannot be read. It quotes none of the file's content

    def __len__(self) -> int:
        return self.records.shape[1]

    @property
    def sizes(self) -> Ints:
        """Return the bytes that each record adds to its shard's size. A bad record adds 0."""
        return self.records[0].astype(np.int64) // 2

    @property
    def continues(self) -> Flags:
        """Tell for each record whether it is in the same corpus.context group as the record before it."""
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

    def to_bytes(self) -> bytes:
        """Write a line of JSON, and then the two arrays."""
        fields = vars(self) | {"records": len(self), "record_hashes": None}
        return b"".join([json.dumps(fields).encode(), b"\n", self.record_hashes.tobytes(), self.records.tobytes()])

    @staticmethod
    def from_bytes(content: bytes) -> "FilePlan":
        start = content.index(b"\n") + 1
        stored = json.loads(content[:start])
        hashes = np.frombuffer(content, np.uint64, stored["records"] * len(HASH_NAMES), start)
        records = np.frombuffer(content, np.uint32, offset=start + hashes.nbytes).reshape(2, -1)
        stored |= {"records": records, "record_hashes": hashes.reshape(-1, len(HASH_NAMES))}
        marks = [Place(*mark) for mark in stored["marks"]]
        return replace(FilePlan(**stored), marks=marks, ends=stored["ends"] and Ends(*stored["ends"]))


def plan_file(
    corpus: Corpus, task: FileTask, shard_bytes: int, advance: Callable[[int], None], weighs_kept: bool = True
) -> FilePlan:
    """Validate and measure every record of a file. `advance` is called with the bytes read, to show progress."""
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
            record_hashes.extend(hash_record(record, task.source.name, columns))
            if isinstance(record, BadRecord):
                packed_sizes.append(0)
                bad_records += 1
                if task.known_digest is None:  # in an update, the table may have skipped this record already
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
                    size = max(size, _weigh_extras(record, len(content), shard_bytes))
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
            is_sought = number == last_known if task.known_ends else plan.known is None
            if task.known_digest and is_sought and digest.hexdigest() == task.known_digest:
                plan.known = number + 1
                plan.completes_last = False
                plan.reports.clear()
        if too_large and too_large[0] >= (plan.known or 0):  # a table of release 0.3 may already have such a text
            raise too_large[1]
        walk.check_whole_file()
    advance(bytes_unreported)
    plan.records = np.array([packed_sizes, hashes], np.uint32)
    plan.record_hashes = np.frombuffer(record_hashes, np.uint64).reshape(-1, len(HASH_NAMES))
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


def _weigh_extras(document: Document, serialized: int, shard_bytes: int) -> int:
    """Convert the size of a document's kept values and overlapping spans into the equivalent bytes of text."""
    load = serialized - document.size + _BYTES_A_SPAN_CHAR * document.count_span_chars()
    return min(load, _SHARD_LOAD_BYTES) * shard_bytes // _SHARD_LOAD_BYTES


def serialize_record(record: Record, name: str) -> bytes:
    """Serialise a record for hashing. The file's name is left out, so that a copied file has the same digest."""
    if isinstance(record, BadRecord):
        return b"bad %d\n" % record.line
    own_id = strip_line_id(record, name)
    rest = f"{record.spans!a} {record.words!a} {record.kept!a}" if record.spans is not None or record.kept else ""
    joint = "+" if record.continues else ""
    return f"{joint}{record.line} {len(record.text)} {own_id!a} {rest}\n{record.text}".encode()


def _hash_text(text: str) -> int:
    return xxh32_intdigest(text.encode())
