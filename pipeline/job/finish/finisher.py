"""What follows a job's last planned shard: rewriting old parts, assembling the table, and its manifest."""

import posixpath
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from ...storage.ownership import DATA, SUMS
from ...storage.store import Revoked, Store
from ...table.card import describe_features
from ...table.manifest import describe_columns, list_versions, read_manifest
from ...table.records import JobRecord, Manifest, ShardEntry, Tally
from ...vector_columns import find_dim
from ..protocol.folder import JobFolder
from ..protocol.heartbeats import Heartbeats
from ..protocol.lock import hold_lock
from ..protocol.publishing import publish_table
from ..protocol.recording import read_recorder
from ..protocol.reporting import format_time
from ..protocol.tasks import Executor
from .assembly import Assembled, Assembly, ShardFormat
from .checking import check_files
from .concatenate import Concatenate
from .merge_sums import MergeSums
from .remainder import Remainder
from .rewriting import rewrite_parts


def open_assembly(store: Store, job: JobRecord) -> Assembly:
    folder = JobFolder(store, job)
    return MergeSums(folder) if job.merged else Concatenate(folder)


@dataclass(frozen=True)
class Finisher:
    job: JobRecord
    shards: ShardFormat
    entries: Sequence[str] | None = None  # of words.only
    found: Mapping[str, int] | None = None  # their occurrences, where the rows are a sample

    def finish(self, executor: Executor, heartbeats: Heartbeats) -> None:
        """Run the last tasks, and publish the table unless another worker does. Raise Revoked if work is missing."""
        store = executor.workspace.store
        assembly = open_assembly(store, self.job)
        base = None
        if self.job.generation:
            base = read_manifest(store)
        assembly.folder.guard()
        if self.job.generation and not base:
            raise Revoked("the table to update is gone")
        remainder = rewrite_parts(executor, assembly, self.shards, base)
        assembled = assembly.assemble(executor, self.shards, remainder)
        if base:
            # The rewritten files replace what may be the only copy. The others may have lain there since a kill.
            is_resumed = not heartbeats.is_alive(read_recorder(store, self.job.run))
            others = [*assembled.shards, *assembled.sums, *assembled.totals] if is_resumed else []
            check_files(executor, self.job, [*dict.fromkeys(remainder.rewritten.values()), *others])
        with hold_lock(store, heartbeats, "write the manifest", assembly.folder.is_finished) as guard:
            if guard:
                assembly.folder.guard()
                publish_table(store, self._make_manifest(assembly, remainder, assembled, heartbeats.beat), guard)

    def _make_manifest(
        self, assembly: Assembly, remainder: Remainder, assembled: Assembled, beat: Callable[[], None]
    ) -> Manifest:
        names = list(dict.fromkeys([*assembled.tallied, *assembled.sums, *assembled.shards, *assembled.totals]))
        footers = dict(zip(names, assembly.folder.read_footers(names, beat), strict=True))
        remaining, old_tally = remainder.describe(assembly.folder, beat)
        tally = Tally.add_up([old_tally, *(footers[name] for name in assembled.tallied)])

        def list_entries(folder: str, new: Sequence[str]) -> list[ShardEntry]:
            old = remaining if folder == assembly.parts_folder else []
            return [*old, *(ShardEntry.of(posixpath.basename(name), footers[name]) for name in new)]

        shards = sorted(list_entries(DATA, assembled.shards), key=lambda shard: self.job.splits.index(shard.split))
        made = Tally.add_up(footers[name] for name in assembled.tallied)
        rows = sum(shard.rows for shard in shards)
        updates = [*self.job.updates[:-1], *(replace(last, rows=rows) for last in self.job.updates[-1:])]
        return Manifest(
            **replace(self.job, updates=updates).hide_paths().job_fields(),
            rows=rows,
            dim=find_dim(assembled.schema),
            status_counts=tally.status_counts,
            entries=self._count_entries(tally, remainder.base),
            columns=describe_columns(assembled.schema),
            backend=tally.backend,
            precision=tally.precision,
            device=tally.device,
            versions=list_versions(),
            runs=[*(remainder.base.runs if remainder.base else ()), *_describe_run(self.job, made)],
            features=describe_features(assembled.schema, self.job.classes),
            shards=shards,
            sums=list_entries(SUMS, assembled.sums),
            totals=[ShardEntry.of(posixpath.basename(name), footers[name]) for name in assembled.totals],
        )

    def _count_entries(self, tally: Tally, base: Manifest | None) -> dict[str, dict[str, int]] | None:
        """Count each entry of words.only, unless some of the shards have no such counts."""
        if self.entries is None or not self.job.counts_entries or (base and base.entries is None):
            return None
        kept = tally.entry_counts
        found = kept if self.found is None else self.found
        return {entry: {"found": found.get(entry, 0), "kept": kept.get(entry, 0)} for entry in self.entries}


def _describe_run(job: JobRecord, made: Tally) -> list[dict[str, Any]]:
    """Describe the job for the table's history, if it is known when it began."""
    if job.began is None:
        return []
    seconds = max(time.time() - job.began, 1e-3)
    words = made.count_words()
    facts = {"began": format_time(job.began), "seconds": round(seconds, 3), "worker_seconds": made.seconds}
    return [facts | {"words": words, "words_per_second": round(words / seconds, 1)}]
