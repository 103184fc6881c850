"""A table made from a finished table, without a model. Each shard of the source becomes one planned shard."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from ...arrays import Flags
from ...errors import WordtableError
from ...projection import Projection
from ...runtime.logs import pluralize
from ...runtime.progress import format_size
from ...settings.declare import changed_keys
from ...settings.recorded import make_public, record_settings, shorten_location
from ...settings.schema import Settings, reads_key
from ...storage.cache import hash_key
from ...storage.locations import RECORDS, is_local, locate
from ...storage.ownership import DATA
from ...table.occurrences import count_rows
from ...table.reader import Table, choose_vector_column, open_input, projection_of, read_shard, record_of
from ...table.records import Input, JobRecord, Tally
from ...table.vectors import restore_vectors
from ...vector_columns import VECTORS, VectorColumn
from ..plan.differences import Difference, compare_inputs
from ..plan.identity import compute_fingerprint
from ..plan.projections import ProjectionChooser
from ..plan.recipe import adopt_model_settings
from ..plan.row_choice import RowChoice
from ..protocol.recording import Draft, read_job_projection, read_plan
from ..protocol.sums_folder import open_folder
from ..protocol.tasks import Executor, ShardFormat, ShardMaker, ShardTasks, Workspace
from .table_job import TableJob

_FROM_THE_TABLE = ("corpus.", "words.", "model.", "window.", "pooling", "output.update", "output.shard_bytes")
_LEAST_DRAWN = 32  # shards that are sampled to fit a projection, if the table has as many


@dataclass(frozen=True, kw_only=True)
class RowConverter(ShardFormat):
    """How the rows of one shard of the source become those of a planned shard. It must be picklable."""

    convert: Callable[[Iterable[pa.Table]], Iterable[pa.Table]]  # takes the row groups of one shard
    columns: Sequence[str] | None = None  # the columns to read. By default all


@dataclass(frozen=True)
class DerivedTable:
    """Describes a table whose rows come from another table."""

    row: str  # what a row of the table is, in words
    source: Table
    # Is called with the dimensions of the new vectors, the projection if any, and the job record (None while planning).
    choose_converter: Callable[[int, Projection | None, JobRecord | None], RowConverter]
    choice: RowChoice | None = None  # of the rows that are converted. By default all are
    vector_columns: Sequence[VectorColumn] | None = None  # that a projection is for. By default table.column
    inputs: Sequence[Input] = ()  # further inputs, such as a word list
    changed_settings: Mapping[str, Any] = field(default_factory=dict)  # keys of the source that no longer hold


def open_source_table(settings: Settings, named: Sequence[str] = ()) -> tuple[Settings, Table]:
    """Open table.path, and refuse any key that conflicts with it. Return the settings with that table's model."""
    output = settings.output
    given = [key for key in changed_keys(settings) if key.startswith(_FROM_THE_TABLE)]
    if given and reads_key(settings.stage, "corpus.path"):  # any other stage has been refused such keys as unread
        raise WordtableError(
            f"{given[0]} cannot be combined with table.path, whose rows and vectors are taken as they are. Leave one "
            "out."
        )
    path = settings.table.required_path()
    fs, source = locate("table.path", path, settings.table.storage_options)
    _, target = locate("output.dir", output.required_dir(), output.storage_options)
    source, target = (os.path.realpath(one) if is_local(fs) else one.rstrip("/") for one in (source, target))
    if target == source or target.startswith((f"{source}/{DATA}/", f"{source}/{RECORDS}")):
        raise WordtableError("output.dir is the table that is read. Name another folder.")
    table = open_input(settings.table, named, class_numbers=True)
    if record_of(table).projection and output.projection:
        raise WordtableError(f"The vectors of {path} are already projected. Leave output.projection out.")
    if settings.worker.dry_run:
        raise WordtableError("worker.dry_run times a model, and this table is made without one. Use worker.plan_only.")
    return adopt_model_settings(settings, record_of(table)), table


class DerivedJob(TableJob):
    def __init__(self, settings: Settings, executor: Executor, kind: DerivedTable) -> None:
        super().__init__(settings, executor)
        self._kind = kind
        self._source = record_of(kind.source)
        self._shard_names = [shard.name for shard in self._source.shards]
        self._width = kind.vector_columns[0].dim if kind.vector_columns else self._source.dim
        self._projections = ProjectionChooser(replace(settings, stage=self._source.first_stage))
        self._choice: RowChoice | None = None

    def draft_table(self) -> Draft:
        source = self._source
        inputs = self._list_inputs(None)
        fingerprint = compute_fingerprint(self._settings, inputs, source.model)
        dim = self._projections.find_dim(self._width)
        borrowed = self._projections.borrow() if self._settings.output.projection else None
        converter = self._kind.choose_converter(dim, borrowed, None)  # it refuses impossible columns
        self._projections.check_source_table(source.model.files, None)
        self._projections.check_sample(source.rows)
        sample = partial(_draw_vectors, self._kind.source, self._kind.vector_columns, self._settle_choice(fingerprint))
        fitted = self._projections.make_projection(self._executor, sample, self._width, fingerprint)
        earlier = projection_of(self._kind.source)
        columns = (converter.grouping or converter).schema.names
        return self._make_draft(
            self._settings,
            converter,
            self._shard_names,
            earlier.then(fitted) if earlier and fitted else earlier or fitted,
            fingerprint=fingerprint,
            row=self._kind.row,
            rules_version=source.rules_version,
            model=source.model,
            window=source.window,
            planned_shards=len(source.shards),
            classes={name: names for name, names in source.classes.items() if name in columns},
            **{"inputs": inputs, "documents": source.documents} | ({} if converter.grouping else self._inherit(inputs)),
        )

    def list_shard_tasks(self, job: JobRecord) -> ShardTasks:
        output = self._settings.output
        projection = read_job_projection(self._executor.store, job) if output.dim or output.projection else None
        if projection and (earlier := projection_of(self._kind.source)):
            projection = projection.after(earlier)
        dim = projection.components.shape[1] if projection else self._width
        converter = self._kind.choose_converter(dim, projection, job)
        choice = self._settle_choice(job.fingerprint)
        return ShardTasks(
            job=job,
            format=converter,
            sizes=[shard.bytes for shard in self._source.shards],
            open=partial(_open_maker, job, self._kind.source, choice, converter),
            entries=choice.words.entries if choice else None,
            found=choice.found if choice else None,
        )

    def _settle_choice(self, fingerprint: str) -> RowChoice | None:
        if self._kind.choice and not self._choice:
            self._choice = self._kind.choice.settle(self._executor, hash_key([fingerprint, self._shard_names]))
        return self._choice

    def _inherit(self, inputs: Sequence[Input]) -> dict[str, Any]:
        """Return the fields by which a table that keeps the source's rows describes them as the source does."""
        source = self._source
        own = {key: value for key, value in record_settings(self._settings).items() if value or key != "words.only"}
        shards_by_split = dict(Counter(shard.split for shard in source.shards))
        names = ("unplaced", "unlabelled_splits", "repeated_ids", "missing_ids", "word_rule", "model_measures")
        return {name: getattr(source, name) for name in names} | {
            "source_stage": source.first_stage,
            "settings": make_public(source.settings) | dict(self._kind.changed_settings) | own,
            "inputs": [*inputs, *self._list_files()],
            "splits": list(shards_by_split),
            "planned_splits": shards_by_split,
        }

    def _list_files(self) -> list[Input]:
        split = self._settings.table.split
        return [one for one in self._source.inputs if one.is_corpus and split in (None, one.split)]

    def estimate(self, draft: Draft, missing: Sequence[int]) -> str:
        shards = [self._source.shards[number] for number in missing]
        rows = pluralize(sum(shard.rows for shard in shards), "row")
        return f"Expect to read {rows} and {format_size(sum(shard.bytes for shard in shards))}."

    def _compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        table, *others = self._list_inputs(stored)
        if stored.inputs[0].digest == self._source.hash_shard_names():  # that is how format 2 identified a table
            table = stored.inputs[0]
        files = [one for one in stored.inputs if one.is_corpus]  # the table's digest covers these
        return compare_inputs(stored, [table, *others, *files])

    def _compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        """Check that the source still has the planned shards. Its fingerprint already covers its model."""
        planned = read_plan(self._executor.store, stored.run) if has_work else None
        is_cut_alike = stored.planned_shards == len(self._shard_names) and planned in (None, self._shard_names)
        if has_work and not is_cut_alike:
            return [Difference("table.path has been compacted since this job was planned")]
        return []

    def _list_inputs(self, stored: JobRecord | None) -> list[Input]:
        # The fingerprint covers the text, but not doc_id or doc_index, so the files' names and ranges are hashed too.
        files = [(one.name, one.all_ranges) for one in self._source.inputs if one.is_corpus]
        digest = xxh3_128_hexdigest(ascii([self._source.fingerprint, files]).encode())
        table = Input(key="table.path", name=shorten_location(self._settings.table.required_path()), digest=digest)
        return [table, *self._kind.inputs, *self._projections.list_inputs(stored)]


@dataclass(frozen=True)
class _ShardConverter(ShardMaker):
    """Converts a source shard inside `make`, one row group at a time, because the shard may not fit in memory."""

    job: JobRecord
    source: Table
    choice: RowChoice | None
    converter: RowConverter
    workspace: Workspace

    def make(self, number: int, prepared: None, on_done: Callable[[], None]) -> None:
        began = time.monotonic()
        record = record_of(self.source)
        tallies = [Tally(backend=record.backend, precision=record.precision, device=record.device)]

        def count(rows: pa.Table) -> pa.Table:
            if self.converter.count_rows:
                tallies.append(self.converter.count_rows(rows))
            elif "status" in rows.column_names:
                tallies.append(count_rows(rows["status"], None))
            self.workspace.report_progress()
            return rows

        def add_up() -> Tally:
            return replace(Tally.add_up(tallies), seconds=round(time.monotonic() - began, 4))

        convert = self.converter.convert
        columns = list(self.converter.columns or self.source.schema.names)
        masks = list(self.choice.list_masks(number, self.workspace)) if self.choice else None
        groups = _read_chosen(self.source, number, columns, masks)
        # A table of means counts the words that went into it, and any other table counts its own rows.
        tables = convert(map(count, groups)) if self.converter.grouping else map(count, convert(groups))
        open_folder(self.workspace.store, self.job).write_planned(number, self.converter.schema, tables, add_up)
        on_done()
        self.workspace.report_progress(record.shards[number].bytes, add_up().count_words())


@contextlib.contextmanager
def _open_maker(
    job: JobRecord, source: Table, choice: RowChoice | None, converter: RowConverter, workspace: Workspace
) -> Iterator[ShardMaker]:
    yield _ShardConverter(job, source, choice, converter, workspace)


def _read_chosen(table: Table, number: int, columns: list[str], masks: list[Flags] | None) -> Iterator[pa.Table]:
    """Yield a shard's rows, or with a mask for each row group, the chosen ones. Other row groups are not read."""
    if masks is None:
        yield from read_shard(table, number, columns)
        return
    groups = [group for group, mask in enumerate(masks) if mask.any()]
    for group, rows in zip(groups, read_shard(table, number, columns, groups), strict=True):
        yield rows if masks[group].all() else rows.filter(masks[group])


def _draw_vectors(
    table: Table, columns: Sequence[VectorColumn] | None, choice: RowChoice | None, rows: int, workspace: Workspace
) -> Iterator[dict[str, np.ndarray]]:
    """Read a seeded sample of about `rows` of the chosen rows of the table's first split, to fit a projection on."""
    random = np.random.default_rng(0)
    shards = record_of(table).shards
    masks: dict[int, list[Flags] | None] = {}
    found = 0
    for number in random.permutation(len(shards)).tolist():
        if shards[number].split == shards[0].split and (len(masks) < _LEAST_DRAWN or found < rows):
            own = masks[number] = list(choice.list_masks(number, workspace)) if choice else None
            found += shards[number].rows if own is None else sum(int(mask.sum()) for mask in own)
    main, *others = columns or [choose_vector_column(table)]
    named = {VECTORS: main} | {one.name: one for one in ([main, *others] if columns else ())}
    names = [name for one in (main, *others) for name in one.stored_names]
    for number in sorted(masks):
        for group in _read_chosen(table, number, names, masks[number]):
            drawn = random.random(len(group)) < rows / found
            yield {name: restore_vectors(group, column)[drawn] for name, column in named.items()}
