"""The job of a table of means that is made from a finished table of occurrences, without a model."""

import uuid
from collections.abc import Sequence
from typing import NoReturn

from xxhash import xxh3_128_hexdigest

from ...aggregate.means import Grouping
from ...errors import WordtableError
from ...runtime.logs import pluralize
from ...runtime.progress import format_size
from ...settings.declare import changed_keys
from ...settings.recorded import record_settings, shorten_location
from ...settings.schema import Settings
from ...storage.locations import locate
from ...table.reader import Table, open_input, projection_of, record_of, require_columns, require_words
from ...table.records import Input, JobRecord, Manifest
from ...vector_columns import VECTORS, VectorColumn
from ..finish.finisher import Finisher
from ..plan.differences import Difference, Kind, compare_inputs
from ..plan.identity import compute_fingerprint
from ..plan.projections import Shrinker
from ..protocol.recording import Draft, read_job_projection, read_plan
from ..protocol.tasks import Executor
from ..work.shard_summer import StoredSample, SumShards

_FROM_THE_TABLE = ("corpus.", "words.", "model.", "window.", "pooling", "output.update", "output.shard_bytes")


def open_occurrences(settings: Settings) -> Table:
    """Open table.path, and refuse it or any setting that does not go with it."""
    path = settings.table.required_path()
    output = settings.output
    if given := [key for key in changed_keys(settings) if key.startswith(_FROM_THE_TABLE)]:
        raise WordtableError(
            f"{given[0]} does not go with table.path, whose rows and vectors are taken as they are. Leave one out."
        )
    _, source = locate("table.path", path, settings.table.storage_options)
    _, target = locate("output.dir", output.required_dir(), output.storage_options)
    if source.rstrip("/") == target.rstrip("/"):
        raise WordtableError("output.dir is the table that is read. Name another folder.")
    table = open_input(settings.table, settings.types.by, class_numbers=True)
    require_words(table, "stage=types")
    require_columns(table, "types.by", settings.types.by)
    if record_of(table).projection and (output.dim or output.projection):
        raise WordtableError(
            f"The vectors of {path} are already projected. Leave output.dim and output.projection out."
        )
    return table


class RegroupingJob:
    """A `TableJob`. Each shard of the table that it reads is one of its planned shards."""

    def __init__(self, settings: Settings, executor: Executor, table: Table, row: str) -> None:
        """`settings` have the model's keys of that table. `row` says in words what a row of the new one is."""
        self._settings = settings
        self._executor = executor
        self._table = table
        self._source = record_of(table)
        self._row = row
        self._shrinker = Shrinker(settings)

    def compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        table, *others = self._list_inputs(stored)
        if stored.inputs[0].digest == self._source.hash_shard_names():  # a table may be known by that, too
            table = stored.inputs[0]
        return compare_inputs(stored, [table, *others])

    def compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        """Compare the shards that are still to be read. The table's fingerprint covers its model."""
        planned = read_plan(self._executor.workspace.store, stored.run) if has_work else None
        is_cut_alike = stored.planned_shards == len(self._source.shards) and planned in (None, self._list_shards())
        if has_work and not is_cut_alike:
            return [Difference(Kind.OTHER_INPUT, "table.path has been compacted since this job was planned")]
        return []

    def list_files(self) -> list[Input]:
        return []

    def draft_table(self) -> Draft:
        source = self._source
        inputs = self._list_inputs(None)
        fingerprint = compute_fingerprint(self._settings, inputs, source.model)
        self._check_settings()
        fitted = self._shrinker.make_projection(self._executor, StoredSample(self._table), source.dim, fingerprint)
        projection = fitted or projection_of(self._table)
        record = JobRecord(
            run=uuid.uuid4().hex,
            stage=self._settings.stage,
            fingerprint=fingerprint,
            row=self._row,
            settings=record_settings(self._settings),
            model=source.model,
            inputs=inputs,
            documents=source.documents,
            window=source.window,
            projection=projection.describe() if projection else None,
            planned_shards=len(source.shards),
            classes={name: names for name, names in source.classes.items() if name in self._settings.types.by},
            merged=True,
            means_have_status=True,
        )
        return Draft(record, self._list_shards(), projection)

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> None:
        raise AssertionError("output.update is refused with table.path")

    def list_shard_tasks(self, job: JobRecord) -> SumShards:
        is_projected = bool(self._source.projection)
        projection = None if is_projected else read_job_projection(self._executor.workspace.store, job)
        dim = projection.components.shape[1] if projection else self._source.dim
        sizes = [shard.bytes for shard in self._source.shards]
        return SumShards(job, self._table, self._make_grouping(dim, job.means_have_status), projection, sizes)

    def make_finisher(self, job: JobRecord) -> Finisher:
        return Finisher(job, self.list_shard_tasks(job).format)

    def estimate(self, draft: Draft | None) -> str:
        if not draft:
            self._check_settings()
        size = format_size(sum(shard.bytes for shard in self._source.shards))
        return f"Expect to read {pluralize(self._source.rows, 'row')} and {size}, and to write a smaller table."

    def rehearse(self, draft: Draft | None) -> NoReturn:
        raise WordtableError("worker.dry_run times a model, and a table is summed without one. Use worker.plan_only.")

    def conclude(self, manifest: Manifest) -> None:
        """Do nothing: every row of the table that was read is counted."""

    def _list_inputs(self, stored: JobRecord | None) -> list[Input]:
        # The fingerprint covers the text, and neither the names in doc_id nor the numbers in doc_index.
        files = [(one.name, one.all_ranges) for one in self._source.inputs if one.is_corpus]
        identity = [self._source.fingerprint, files]
        digest = xxh3_128_hexdigest(ascii(identity).encode())
        table = Input(key="table.path", name=shorten_location(self._settings.table.required_path()), digest=digest)
        return [table, *self._shrinker.list_inputs(stored)]

    def _list_shards(self) -> list[str]:
        return [shard.name for shard in self._source.shards]

    def _check_settings(self) -> None:
        self._make_grouping(self._shrinker.find_dim(self._source.dim), True)
        self._shrinker.check_lender(self._source.model.files, None)
        self._shrinker.check_sample(self._source.rows)

    def _make_grouping(self, dim: int, with_status: bool) -> Grouping:
        keys = {name: self._table.schema.field(name).type for name in self._settings.types.by}
        columns = [VectorColumn(VECTORS, self._settings.output.dtype, dim)]
        return Grouping(keys, columns, self._settings, bool(self._source.settings.get("words.only")), with_status)
