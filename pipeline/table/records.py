"""What is stored about a table: the job record, the manifest and each shard's footer."""

from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field, fields, replace
from typing import Any, Self

from xxhash import xxh3_128_hexdigest

from ..arrays import Ranges
from ..settings.recorded import make_public, shorten_location
from ..settings.splits import TRAIN
from ..settings.stages import STAGES, Unit
from ..storage.ownership import DATA, RUNS, SUMS, find_shard_split
from .migrate import upgrade_record

FORMAT_VERSION = 4
# The version of the defaults for new tables. A table keeps the version that it began with, so that all its rows are
# made in the same way. Releases up to 0.3 had version 1.
RULES_VERSION = 2
COMPACT = "compact"  # the mode of a compaction in a table's history


@dataclass(frozen=True, kw_only=True)
class Stored:
    """A record that is kept as a JSON object. A field that an earlier format lacks has a default."""

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        return cls(**{name: value for name, value in stored.items() if name in cls.__dataclass_fields__})

    def to_json(self) -> dict[str, Any]:
        return dict(vars(self))


@dataclass(frozen=True, kw_only=True)
class Input(Stored):
    key: str  # the setting that names it
    name: str
    digest: str
    # The other fields apply only to files of the corpus.
    stamp: str | None = None  # a hash of the file's location, size and times when it was read
    ranges: list[list[int]] = field(default_factory=list)  # the first doc_index and the count of each run of records
    documents: int = 0
    bad_records: int = 0
    respaced_documents: int = 0
    split: str = TRAIN
    reading: dict[str, Any] | None = None  # its format, encoding, unit and so on; see `corpus.sources.Reading`
    ends: list[Any] | None = None  # identifies the file after an append or a rename; see `corpus.plan.files.Ends`
    list_counts: list[list[int]] | None = None  # per kept column: lists with one value per word, and other lists
    # Per column: the packed numbers of the classes that it uses or declares.
    class_numbers: dict[str, str] | None = None
    held: list[list[int]] = field(default_factory=list)  # ranges of deleted documents whose removal is postponed
    accepted_bad_records: dict[str, int] | None = None  # known bad records by hash, which postpone no removal
    absent: int = 0  # how many of its documents are not in the table, because they were dropped by id or superseded
    has_superseded: bool = False  # some of those are absent because the table has another version of them
    is_replaced: bool = False  # it is an earlier version of a file that was overwritten under output.update=upsert

    @property
    def all_ranges(self) -> list[list[int]]:
        return [*self.ranges, *self.held]

    @property
    def stored_documents(self) -> int:
        return self.documents + sum(count for _, count in self.held) - self.absent

    @property
    def is_corpus(self) -> bool:
        return self.key.startswith("corpus.")


@dataclass(frozen=True, kw_only=True)
class ModelRecord(Stored):
    name: str
    revision: str | None
    files: dict[str, str]  # the digest of each file, by name
    other_commits: dict[str, str] = field(default_factory=dict)  # pinned repositories of base models and code


@dataclass(frozen=True, kw_only=True)
class Tally(Stored):
    """Counts for a set of rows, with the backend, precision, device and time that made them."""

    status_counts: dict[str, int] = field(default_factory=dict)
    entry_counts: dict[str, int] = field(default_factory=dict)  # rows for each entry of words.only that has any
    backend: str = ""  # names are joined by + where workers differed
    precision: str = ""
    device: str = ""
    seconds: float = 0.0
    words: int | None = None  # the words of the text. `status_counts` may count sentences or links instead

    def count_words(self) -> int:
        return sum(self.status_counts.values()) if self.words is None else self.words

    @staticmethod
    def add_up(tallies: Iterable["Tally"]) -> "Tally":
        """Add up the counts, and join the names."""
        tallies = list(tallies)
        statuses = Counter[str]()
        entries = Counter[str]()
        for tally in tallies:
            statuses.update(tally.status_counts)
            entries.update(tally.entry_counts)
        names: Any = {
            fact: join_names(getattr(one, fact) for one in tallies) for fact in ("backend", "precision", "device")
        }
        seconds = round(sum(tally.seconds for tally in tallies), 4)
        words = sum(tally.count_words() for tally in tallies)
        return Tally(status_counts=dict(statuses), entry_counts=dict(entries), seconds=seconds, words=words, **names)


@dataclass(frozen=True, kw_only=True)
class Footer(Tally):
    """The record in a shard's footer. `rows`, `bytes`, `checksum` and `doc_range` are read from the Parquet file."""

    format_version: int
    fingerprint: str
    run: str = ""  # empty for a file that belongs to no job
    rows: int
    bytes: int
    checksum: str
    doc_range: list[int] | None  # its first and last doc_index
    has_plain_vectors: bool = True  # the vectors' pages have the layout that `vector_pages` writes


@dataclass(frozen=True, kw_only=True)
class ShardEntry(Stored):
    name: str
    rows: int
    bytes: int
    checksum: str
    backend: str = ""
    precision: str = ""
    device: str = ""
    doc_range: list[int] | None = None
    split: str = TRAIN

    @staticmethod
    def of(name: str, footer: Footer) -> "ShardEntry":
        return ShardEntry.from_json(footer.to_json() | {"name": name, "split": find_shard_split(name) or TRAIN})


@dataclass(frozen=True, kw_only=True)
class Update(Stored):
    """One line of a table's history."""

    run: str
    mode: str
    time: str
    files_added: int = 0
    files_grown: int = 0
    files_moved: int = 0
    files_redone: int = 0
    files_dropped: int = 0
    documents_added: int = 0
    documents_changed: int | None = 0  # formats 1 to 3 lack this count and the next two
    documents_removed: int | None = 0
    documents_embedded: int | None = 0  # those that went through the model
    dropped_by_name: list[str] = field(default_factory=list)  # the files in output.drop. A manifest omits them
    rows: int = 0  # in the table afterwards
    version: int | None = None  # the table's new version, if the update has changed a row


@dataclass(frozen=True, kw_only=True)
class Recipe(Stored):
    """The part of a job's record that says how the rows are made."""

    format_version: int = FORMAT_VERSION
    run: str  # the job's unique id. It is stored first, so that workers can read it from the file's first bytes
    stage: str
    fingerprint: str  # a hash of everything that shapes the rows
    source_stage: str | None = None  # of a table that keeps the rows of another: the stage that first made those rows
    row: str = ""  # what a row of the table is, in words
    settings: dict[str, Any]
    model: ModelRecord
    rules_version: int = 1
    model_measures: list[str] = field(default_factory=list)  # the adjustments that the model needs to run correctly
    window: dict[str, int] | None = None
    word_rule: str | None = None  # the version of ICU
    projection: dict[str, Any] | None = None
    merged: bool = False  # the planned shards hold sums, which are merged into a table of means
    keeps_sums: bool = False  # the sums are kept, so that the table can be updated
    means_have_status: bool = False  # the sums count unknown words, and the table of means has a status column
    counts_entries: bool = True  # every shard counts its rows for each entry of words.only


@dataclass(frozen=True, kw_only=True)
class Contents(Stored):
    """The part of a job's record that says what planning has found in the inputs."""

    inputs: list[Input]
    corpus_commit: str | None = None  # of a data set on the hub
    documents: int = 0
    bad_records: int = 0
    bad_record_reports: list[str] = field(default_factory=list)
    bad_files: list[str] = field(default_factory=list)
    first_bad_files: list[str] = field(default_factory=list)  # hashes of the files that the first run skipped
    waiting_for: list[str] = field(default_factory=list)  # the unreadable files because of which removals are postponed
    dropped_ids: str | None = None  # the digest of the file of hashed ids that output.drop_ids keeps out
    repeated_ids: int | None = None  # how many ids are in several records. Formats 1 to 3 lack this and the next
    missing_ids: int | None = None  # how many documents have no id of their own
    respaced_documents: int = 0
    splits: list[str] = field(default_factory=lambda: [TRAIN])  # all splits that the table has or has had
    replaced_splits: list[str] = field(default_factory=list)  # the splits of overwritten tables, whose card is kept
    classes: dict[str, list[str]] = field(default_factory=dict)  # the names for each column that is a ClassLabel
    # Per column: the splits in which -1 means no label.
    unlabelled_splits: dict[str, list[str]] = field(default_factory=dict)
    next_doc_index: int = 0
    unplaced: list[int] | None = None  # in format 1, the doc_index range that is not yet assigned to inputs


@dataclass(frozen=True, kw_only=True)
class Delta(Stored):
    """The part of a job's record that says what the job changes. Each update starts from the defaults."""

    planned_shards: int = 0
    planned_splits: dict[str, int] = field(default_factory=dict)  # the shards of each split. If empty, all are train
    dropped: list[list[int]] = field(default_factory=list)  # the ranges of doc_index that it removes
    lost: list[str] = field(default_factory=list)  # the base's files that were missing or truncated at planning time
    renamed: list[list[str]] = field(default_factory=list)  # the old and the new name of each input that has moved
    retyped: bool = False  # a kept column gets another type
    joined: list[list[str]] = field(default_factory=list)  # groups of consecutive shards that each become one shard
    # In a compaction, `hash_shard_names()` of the table before it was first compacted.
    document_index: str | None = None  # the path of an earlier job's index of documents, if this job keeps that
    keeps_history: bool = False  # the documents have unique ids before and after it, so its changes can be listed
    shard_names_hash: str | None = None


@dataclass(frozen=True, kw_only=True)
class JobRecord(Delta, Contents, Recipe):
    """The record of one job. It is written before the first shard, and all workers follow it."""

    began: float | None = None  # when the command that recorded it started, in seconds since 1970
    generation: int = 0  # the number of updates so far, including this job
    version: int = 1  # of the table's rows. An unfinished update still has that of its base
    updates: list[Update] = field(default_factory=list)

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        stored = upgrade_record(stored)
        parts = {"model": ModelRecord.from_json(stored["model"])}
        lists = {name: list(map(kind.from_json, stored[name])) for name, kind in _LISTS.items() if name in stored}
        return super().from_json(stored | parts | lists)

    def to_json(self) -> dict[str, Any]:
        lists = {name: [one.to_json() for one in getattr(self, name)] for name in _LISTS if hasattr(self, name)}
        return super().to_json() | {"format_version": FORMAT_VERSION, "model": self.model.to_json()} | lists

    def job_fields(self) -> dict[str, Any]:
        return {declared.name: getattr(self, declared.name) for declared in fields(JobRecord)}

    def follow_with(self, update: Update, **facts: Any) -> "JobRecord":
        """Return the record of an update of this job's table. `facts` are the fields that the update sets."""
        record = JobRecord(**self.job_fields() | vars(Delta()) | facts)
        return replace(record, run=update.run, generation=self.generation + 1, updates=[*self.updates, update])

    @property
    def index_path(self) -> str:
        return self.document_index or f"{RUNS}/{self.run}.documents.parquet"

    @property
    def dropped_ids_path(self) -> str:
        return f"{RUNS}/{self.dropped_ids}.dropped_ids"

    @property
    def first_stage(self) -> str:
        return self.source_stage or self.stage

    @property
    def unit(self) -> Unit:
        return STAGES[self.first_stage].unit

    @property
    def is_legacy(self) -> bool:
        return self.rules_version < RULES_VERSION

    @property
    def has_splits(self) -> bool:
        return self.splits != [TRAIN]

    @property
    def may_name_dropped_classes(self) -> bool:
        """Tell whether an earlier release removed files from the table, and may have left their class names behind."""
        has_removed = any(update.files_dropped or update.files_redone for update in self.updates)
        is_tracked = any(one.class_numbers for one in self.inputs if one.is_corpus)
        is_recent = self.settings.get("output.predictions")  # no earlier release has the key, whose classes all stay
        return bool(self.classes) and has_removed and not (is_tracked or is_recent)

    def list_known_splits(self) -> list[str]:
        """List the splits that wordtable may have put on the folder's card."""
        return [*self.splits, *self.replaced_splits]

    def is_shard_name(self, name: str) -> bool:
        """Tell whether a file in data/ is named like a shard of this table. Other files are never touched."""
        return find_shard_split(name) in self.splits

    def hide_paths(self) -> Self:
        """Return the record for a manifest, without private paths, credentials and the names of dropped files."""
        inputs = [one if one.is_corpus else replace(one, name=shorten_location(one.name)) for one in self.inputs]
        model = replace(self.model, name=shorten_location(self.model.name))
        updates = [replace(update, dropped_by_name=[]) for update in self.updates]
        return replace(self, settings=make_public(self.settings), model=model, inputs=inputs, updates=updates)


@dataclass(frozen=True, kw_only=True)
class Manifest(JobRecord):
    """The job record of a complete table, together with the job's results."""

    rows: int
    dim: int
    status_counts: dict[str, int]
    entries: dict[str, dict[str, int]] | None = None  # for each entry of words.only: occurrences found, and kept
    columns: dict[str, str]
    backend: str
    precision: str
    device: str
    versions: dict[str, str]
    runs: list[dict[str, Any]] = field(default_factory=list)  # when each job began, how long it took, and its rate
    features: list[Any] | None = None  # the columns as a data set card has them, where some are classes
    shards: list[ShardEntry]
    sums: list[ShardEntry] = field(default_factory=list)  # kept for updates: the sums of each planned shard
    totals: list[ShardEntry] = field(default_factory=list)  # the files that hold the sums over all shards

    @property
    def parts(self) -> dict[str, ShardEntry]:
        """Return the table's parts by path: its shards, or for a table of means its files of sums."""
        folder, entries = (SUMS, self.sums) if self.merged else (DATA, self.shards)
        return {f"{folder}/{entry.name}": entry for entry in entries}

    def hash_shard_names(self) -> str:
        """Hash the fingerprint with the shards' names, as they were before any compaction that led to this table."""
        names = [self.fingerprint, [shard.name for shard in self.shards]]
        return self.shard_names_hash or xxh3_128_hexdigest(ascii(names).encode())

    def count_rows_by_split(self) -> dict[str, int]:
        counts: dict[str, int] = {}
        for shard in self.shards:
            counts[shard.split] = counts.get(shard.split, 0) + shard.rows
        return counts

    @property
    def has_occurrences(self) -> bool:
        """Tell whether each row belongs to one document, as an occurrence of a word does."""
        return not self.merged and "doc_index" in self.columns

    @property
    def key_columns(self) -> list[str]:
        """Return the columns that identify a row: those of types.by, a text's doc_id and part_index, or else `word`."""
        names = list(self.columns)
        if self.unit == "text":
            return ["doc_id", "part_index"]
        return names[: names.index("count")] if self.merged else ["word"]


_LISTS: dict[str, type[Stored]] = {
    "inputs": Input,
    "updates": Update,
    "shards": ShardEntry,
    "sums": ShardEntry,
    "totals": ShardEntry,
}


def join_names(values: Iterable[str]) -> str:
    """Return one name where all agree, else the names joined by +."""
    return "+".join(sorted({name for value in values for name in value.split("+") if name}))


def overlaps(first: int, last: int, ranges: Ranges) -> bool:
    """Tell whether the doc_index range from `first` to `last`, inclusive, overlaps any (start, count) range."""
    return any(start <= last and first < start + count and count > 0 for start, count in ranges)
