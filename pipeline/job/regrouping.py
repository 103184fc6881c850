"""The job of a table of means that is made from a finished table of occurrences, without a model."""

import contextlib
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
from xxhash import xxh3_128_hexdigest

from ..aggregate.means import Grouping
from ..aggregate.sums import Sums
from ..errors import WordtableError
from ..projection import Projection
from ..runtime.logs import pluralize
from ..runtime.progress import Progress, format_size
from ..settings.declare import changed_keys
from ..settings.recorded import record_settings, shorten_location
from ..settings.schema import Settings
from ..storage.locations import locate
from ..storage.store import Revoked
from ..table.occurrences import count_rows
from ..table.reader import Table, open_table, projection_of, read_shard, record_of, require_columns
from ..table.records import Input, JobRecord, Manifest, Tally
from ..table.vectors import VECTORS, restore_vectors
from .finish.finisher import Finisher
from .finish.merging import Merger
from .launch.claims import Claims
from .launch.team import Team
from .launch.worker import Worker
from .plan.differences import Difference
from .plan.identity import adopt_model_settings, compute_fingerprint
from .plan.shrinking import Shrinker
from .protocol.folder import JobFolder
from .protocol.recording import Draft, read_job_projection

_FROM_THE_TABLE = ("corpus.", "words.", "model.", "window.", "pooling", "output.update", "output.shard_bytes")
_MOST_DRAWN = 32  # shards that a projection is fitted on


class RegroupingJob:
    """A `TableJob`. Each shard of the table that it reads is one of its planned shards."""

    def __init__(self, settings: Settings, team: Team, row: str) -> None:
        path = settings.table.required_path()
        for key in (key for key in changed_keys(settings) if key.startswith(_FROM_THE_TABLE)):
            raise WordtableError(
                f"{key} does not go with table.path, whose rows and vectors are taken as they are. Leave one out."
            )
        if locate("table.path", path, settings.table.storage_options)[1].rstrip("/") == team.store.root:
            raise WordtableError("output.dir is the table that is read. Name another folder.")
        self._table = open_table(path, storage_options=settings.table.storage_options)
        self._record, self._team = record_of(self._table), team
        if "doc_index" not in self._table.schema.names or self._record.merged:
            raise WordtableError(f"table.path={path} has no row for each occurrence. Name a table of stage=extract.")
        require_columns(self._table, "types.by", settings.types.by)
        if self._record.projection and (settings.output.dim or settings.output.projection):
            raise WordtableError(
                f"The vectors of {path} are already projected. Leave output.dim and output.projection out."
            )
        adopted = adopt_model_settings(settings, self._record)
        self.settings, self.row, self._shrinker = adopted, row, Shrinker(adopted)
        self.speed: str | None = None

    def list_inputs(self, stored: JobRecord | None, corpus: bool = True) -> list[Input]:
        digest = xxh3_128_hexdigest(
            ascii([self._record.fingerprint, [one.name for one in self._record.shards]]).encode()
        )
        return [
            Input(key="table.path", name=shorten_location(self.settings.table.path or ""), digest=digest),
            *self._shrinker.list_inputs(stored),
        ]

    def compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        return []  # the table's fingerprint covers them

    def draft(self) -> Draft:
        source, inputs = self._record, self.list_inputs(None)
        fingerprint = compute_fingerprint(self.settings, inputs, source.model)
        self._check_settings()
        fitted = self._shrinker.make_projection(source.dim, self._team.claims, fingerprint, self._draw)
        projection = fitted or projection_of(self._table)
        record = JobRecord(
            run=uuid.uuid4().hex,
            stage=self.settings.stage,
            fingerprint=fingerprint,
            row=self.row,
            settings=record_settings(self.settings),
            model=source.model,
            inputs=inputs,
            documents=source.documents,
            window=source.window,
            projection=projection.describe() if projection else None,
            planned_shards=len(source.shards),
            merged=True,
            means_have_status=True,
        )
        return Draft(record, None, projection)

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> None:
        raise AssertionError("output.update is refused with table.path")

    def work(self, folder: JobFolder) -> None:
        team, began = self._team, time.monotonic()
        if self.settings.worker.processes:
            team.recruit(len(folder.list_missing()) or 1)
        projection = None if self._record.projection else read_job_projection(folder.store, folder.job)
        dim = projection.components.shape[1] if projection else self._record.dim
        grouping = self._make_grouping(dim, folder.job.means_have_status)
        maker = _ShardSummer(self._table, grouping, projection, folder, team.claims)
        Worker(
            folder,
            team.claims,
            team.role,
            maker,
            Finisher(folder, team.claims, grouping.sums_schema(), Merger(grouping)).finish,
        ).run()
        self.speed = f"{pluralize(maker.rows, 'row')} read in {time.monotonic() - began:.1f} s"

    def estimate(self, stored: JobRecord | None, base: Manifest | None) -> str:
        self._check_settings()
        size = format_size(sum(shard.bytes for shard in self._record.shards))
        return f"Expect to read {pluralize(self._record.rows, 'row')} and {size}, and to write a smaller table."

    def conclude(self, manifest: Manifest) -> None:
        """Do nothing: every row of the table that was read is counted."""

    def _check_settings(self) -> None:
        self._make_grouping(self._shrinker.find_dim(self._record.dim), True)
        self._shrinker.check_lender(self._record.model.files, None)
        self._shrinker.check_sample(self._record.rows)

    def _make_grouping(self, dim: int, with_status: bool) -> Grouping:
        keys = {name: self._table.schema.field(name).type for name in self.settings.types.by}
        return Grouping(keys, dim, self.settings, bool(self._record.settings.get("words.only")), with_status)

    def _draw(self, rows: int) -> Iterator[np.ndarray]:
        random, shards = np.random.default_rng(0), self._record.shards
        numbers = sorted(
            random.permutation([at for at, shard in enumerate(shards) if shard.rows])[:_MOST_DRAWN].tolist()
        )
        for number in numbers:
            for group in read_shard(self._table, number, _list_vector_columns(self._table)):
                is_drawn = random.random(len(group)) < rows / sum(shards[at].rows for at in numbers)
                yield restore_vectors(group)[is_drawn]


class _ShardSummer:
    """A `ShardMaker` that sums one shard of a table at a time."""

    seeks, depth = True, 1

    def __init__(
        self, table: Table, grouping: Grouping, projection: Projection | None, folder: JobFolder, claims: Claims
    ) -> None:
        self._table, self._grouping, self._projection, self._folder, self._claims = (
            table,
            grouping,
            projection,
            folder,
            claims,
        )
        self.sizes, self.rows = [shard.bytes for shard in record_of(table).shards], 0

    def read(self, number: int) -> None:
        """Leave the reading to `make`, since a shard need not fit in memory."""

    def prepare(self, read: None) -> None:
        """Do nothing, likewise."""

    def writing(self) -> contextlib.nullcontext[None]:
        return contextlib.nullcontext()

    def make(self, number: int, prepared: None, progress: Progress, release: Callable[[], None]) -> None:
        record, grouping, folder, began = record_of(self._table), self._grouping, self._folder, time.monotonic()
        columns = list(dict.fromkeys([*grouping.keys, "n_pieces", "status", *_list_vector_columns(self._table)]))
        sums, tallies = (
            Sums(grouping.sums_schema()),
            [Tally(backend=record.backend, precision=record.precision, device=record.device)],
        )
        for rows in read_shard(self._table, number, columns):
            vectors = restore_vectors(rows).astype(np.float32, copy=False)
            vectors = self._projection.apply(vectors) if self._projection else vectors
            sums.add(grouping.make_occurrences(rows.column, vectors))
            tallies.append(count_rows(rows["status"], None))
            self._claims.heartbeat()
        tally = replace(Tally.add_up(tallies), seconds=round(time.monotonic() - began, 4))
        with contextlib.suppress(FileExistsError, Revoked):  # another worker has taken it over
            folder.write(
                folder.name(number), grouping.sums_schema(), [sums.total()], lambda: tally, **Merger.write_options
            )
            Merger(grouping).fold_above(folder, self._claims, number)
        release()
        self.rows += record.shards[number].rows
        progress.words += record.shards[number].rows
        progress.advance(self.sizes[number])


def _list_vector_columns(table: Table) -> list[str]:
    return [VECTORS, "scale"] if pa.types.is_int8(table.schema.field(VECTORS).type.value_type) else [VECTORS]
