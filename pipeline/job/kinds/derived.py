"""A table made from a finished table, without a model. Each shard of the source becomes one planned shard."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from ...errors import WordtableError
from ...projection import Projection
from ...runtime.logs import pluralize
from ...runtime.progress import format_size
from ...settings.declare import changed_keys
from ...settings.recorded import shorten_location
from ...settings.schema import Settings
from ...storage.locations import locate
from ...table.occurrences import count_rows
from ...table.reader import Table, choose_vector_column, open_input, projection_of, read_shard, record_of
from ...table.records import Input, JobRecord, Tally
from ...table.vectors import restore_vectors
from ...vector_columns import VECTORS
from ..plan.differences import Difference, compare_inputs
from ..plan.identity import compute_fingerprint
from ..plan.recipe import adopt_model_settings
from ..protocol.recording import Draft, read_job_projection, read_plan
from ..protocol.sums_folder import open_folder
from ..protocol.tasks import Executor, ShardFormat, ShardMaker, ShardTasks, Workspace
from .table_job import TableJob

_FROM_THE_TABLE = ("corpus.", "words.", "model.", "window.", "pooling", "output.update", "output.shard_bytes")
_MOST_DRAWN = 32  # the most shards that are sampled to fit a projection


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


def open_source_table(settings: Settings, named: Sequence[str] = ()) -> tuple[Settings, Table]:
    """Open table.path, and refuse any key that does not go with it. Return the settings with that table's model."""
    output = settings.output
    if given := [key for key in changed_keys(settings) if key.startswith(_FROM_THE_TABLE)]:
        raise WordtableError(
            f"{given[0]} does not go with table.path, whose rows and vectors are taken as they are. Leave one out."
        )
    path = settings.table.required_path()
    _, source = locate("table.path", path, settings.table.storage_options)
    _, target = locate("output.dir", output.required_dir(), output.storage_options)
    if source.rstrip("/") == target.rstrip("/"):
        raise WordtableError("output.dir is the table that is read. Name another folder.")
    table = open_input(settings.table, named, class_numbers=True)
    if record_of(table).projection and (output.dim or output.projection):
        raise WordtableError(
            f"The vectors of {path} are already projected. Leave output.dim and output.projection out."
        )
    if settings.worker.dry_run:
        raise WordtableError("worker.dry_run times a model, and this table is made without one. Use worker.plan_only.")
    return adopt_model_settings(settings, record_of(table)), table


class DerivedJob(TableJob):
    def __init__(self, settings: Settings, executor: Executor, kind: DerivedTable) -> None:
        super().__init__(settings, executor)
        self._kind = kind
        self._source = record_of(kind.source)
        self._shard_names = [shard.name for shard in self._source.shards]

    def draft_table(self) -> Draft:
        source = self._source
        inputs = self._list_inputs(None)
        fingerprint = compute_fingerprint(self._settings, inputs, source.model)
        converter = self._kind.choose_converter(self._projections.find_dim(source.dim), None, None)
        self._projections.check_source_table(source.model.files, None)
        self._projections.check_sample(source.rows)
        sample = partial(_draw_vectors, self._kind.source)
        fitted = self._projections.make_projection(self._executor, sample, source.dim, fingerprint)
        columns = (converter.grouping or converter).schema.names
        shards_by_split = dict(Counter(shard.split for shard in source.shards))
        return self._make_draft(
            self._settings,
            converter,
            self._shard_names,
            fitted or projection_of(self._kind.source),
            fingerprint=fingerprint,
            row=self._kind.row,
            rules_version=source.rules_version,
            model=source.model,
            window=source.window,
            inputs=inputs,
            documents=source.documents,
            planned_shards=len(source.shards),
            classes={name: names for name, names in source.classes.items() if name in columns},
            **({} if converter.grouping else {"splits": list(shards_by_split), "planned_splits": shards_by_split}),
        )

    def list_shard_tasks(self, job: JobRecord) -> ShardTasks:
        projection = None if self._source.projection else read_job_projection(self._executor.store, job)
        dim = projection.components.shape[1] if projection else self._source.dim
        converter = self._kind.choose_converter(dim, projection, job)
        sizes = [shard.bytes for shard in self._source.shards]
        opening = partial(_open_maker, job, self._kind.source, converter)
        return ShardTasks(job=job, format=converter, sizes=sizes, open=opening)

    def estimate(self, draft: Draft, missing: Sequence[int]) -> str:
        shards = [self._source.shards[number] for number in missing]
        rows = pluralize(sum(shard.rows for shard in shards), "row")
        return f"Expect to read {rows} and {format_size(sum(shard.bytes for shard in shards))}."

    def _compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        table, *others = self._list_inputs(stored)
        if stored.inputs[0].digest == self._source.hash_shard_names():  # that is how format 2 identified a table
            table = stored.inputs[0]
        return compare_inputs(stored, [table, *others])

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
        return [table, *self._projections.list_inputs(stored)]


@dataclass(frozen=True)
class _ShardConverter(ShardMaker):
    """Converts a source shard inside `make`, one row group at a time, because the shard may not fit in memory."""

    job: JobRecord
    source: Table
    converter: RowConverter
    workspace: Workspace

    def make(self, number: int, prepared: None, on_done: Callable[[], None]) -> None:
        began = time.monotonic()
        record = record_of(self.source)
        tallies = [Tally(backend=record.backend, precision=record.precision, device=record.device)]

        def count(rows: pa.Table) -> pa.Table:
            if "status" in rows.column_names:
                tallies.append(count_rows(rows["status"], None))
            self.workspace.report_progress()
            return rows

        def add_up() -> Tally:
            return replace(Tally.add_up(tallies), seconds=round(time.monotonic() - began, 4))

        convert = self.converter.convert
        groups = read_shard(self.source, number, list(self.converter.columns or self.source.schema.names))
        # A table of means counts the words that went into it, and any other table counts its own rows.
        tables = convert(map(count, groups)) if self.converter.grouping else map(count, convert(groups))
        open_folder(self.workspace.store, self.job).write_planned(number, self.converter.schema, tables, add_up)
        on_done()
        self.workspace.report_progress(record.shards[number].bytes, add_up().count_words())


@contextlib.contextmanager
def _open_maker(job: JobRecord, source: Table, converter: RowConverter, workspace: Workspace) -> Iterator[ShardMaker]:
    yield _ShardConverter(job, source, converter, workspace)


def _draw_vectors(table: Table, rows: int, workspace: Workspace) -> Iterator[dict[str, np.ndarray]]:
    """Read a seeded sample of about `rows` vectors from the table's first split, to fit a projection on."""
    random = np.random.default_rng(0)
    column = choose_vector_column(table)
    shards = record_of(table).shards
    with_rows = [number for number, shard in enumerate(shards) if shard.rows and shard.split == shards[0].split]
    numbers = sorted(random.permutation(with_rows)[:_MOST_DRAWN].tolist())
    for number in numbers:
        share = rows / sum(shards[other].rows for other in numbers)
        for group in read_shard(table, number, column.stored_names):
            yield {VECTORS: restore_vectors(group, column)[random.random(len(group)) < share]}
