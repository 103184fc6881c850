"""Taking the rows of some documents out of a table. Only shards that lose a row are written again."""

import contextlib
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np
import pyarrow as pa

from ...arrays import Flags
from ...corpus.plan import InputChanged
from ...errors import WordtableError
from ...storage.ownership import DATA, MANIFEST, PARTIAL, SUMS
from ...storage.store import Revoked, Store
from ...table.manifest import read_run
from ...table.records import Footer, Manifest, ShardEntry, Tally, overlaps
from ...table.shards import BadShard, compute_checksum, open_shard, read_footer, rewritten_name
from ..launch.claims import Claims
from ..protocol.folder import JobFolder


@dataclass(frozen=True)
class Remainder:
    """What an update leaves of the shards before it. For a table of means, these are the shards of sums."""

    base: Manifest | None = None
    shards: list[ShardEntry] = field(default_factory=list)  # as they were
    rewritten: dict[str, str] = field(default_factory=dict)  # for each shard that loses rows, its new file

    @property
    def affected(self) -> list[str]:
        return list(self.rewritten)

    def describe(
        self, folder: JobFolder, heartbeat: Callable[[], None], keep_one: bool
    ) -> tuple[list[ShardEntry], Tally]:
        """Return the shards that remain, and what went into them. With `keep_one`, an empty one may remain."""
        if not (base := self.base):
            return [], Tally()
        if not folder.job.dropped:
            counts = {entry: count["kept"] for entry, count in (base.entries or {}).items()}
            return self.shards, Tally.from_json(vars(base) | {"entry_counts": counts})
        new = dict(zip(self.rewritten, folder.read_footers(list(self.rewritten.values()), heartbeat), strict=True))
        kept, footers = [], []
        for shard in self.shards:
            heartbeat()
            footers.append(new.get(shard.name) or _read_old_footer(folder.store, base, shard.name))
            if shard.name in new:
                shard = ShardEntry.of(rewritten_name(shard.name, folder.job.generation), footers[-1])
            kept.append(shard)
        remaining = [shard for shard, old in zip(kept, self.shards, strict=True) if shard.rows or shard is old]
        return remaining or (kept[:1] if keep_one else []), Tally.add_up(footers)


def is_among(doc_index: pa.ChunkedArray, ranges: Sequence[Sequence[int]]) -> Flags:
    """Tell for each value whether it lies in one of some (first, count) ranges, which do not overlap."""
    edges = np.array([edge for first, count in sorted(map(tuple, ranges)) for edge in (first, first + count)])
    return np.searchsorted(edges, doc_index.to_numpy(), "right") % 2 == 1


def place_shards(store: Store, base: Manifest, lost: Sequence[str]) -> list[ShardEntry]:
    """List the shards that hold documents, with the range of doc_index that format 1 did not record for each."""
    return [
        shard
        if shard.doc_range or not shard.rows or shard.name in lost
        else replace(shard, doc_range=_read_old_footer(store, base, shard.name).doc_range)
        for shard in (base.sums if base.merged else base.shards)
    ]


def drop_rows(
    folder: JobFolder, claims: Claims, base: Manifest | None, count_rows: Callable[[pa.Table], Tally] | None
) -> Remainder:
    """Have the workers rewrite the shards that lose rows in this update."""
    job, store = folder.job, folder.store
    if not base:
        return Remainder()
    if not job.dropped:
        return Remainder(base, base.sums if base.merged else base.shards)
    assert count_rows
    shards = [shard for shard in place_shards(store, base, job.lost) if base.merged or shard.name not in job.lost]
    target = SUMS if base.merged else PARTIAL
    affected = [shard for shard in shards if _loses_rows(store, base, shard, job.dropped)]
    files = {shard.name: f"{target}/{rewritten_name(shard.name, job.generation)}" for shard in affected}
    tasks = {
        files[shard.name]: partial(_rewrite, folder, claims, base, shard, files[shard.name], count_rows)
        for shard in affected
    }
    claims.run_tasks(tasks, "take rows out of a shard")
    return Remainder(base, shards, files)


def _loses_rows(store: Store, base: Manifest, shard: ShardEntry, dropped: Sequence[Sequence[int]]) -> bool:
    if not shard.doc_range or not overlaps(shard.doc_range[0], shard.doc_range[1], dropped):
        return False
    if any(overlaps(edge, edge, dropped) for edge in shard.doc_range):
        return True
    with _explain_errors(store, base, shard.name) as name, open_shard(store, name) as file:
        return any(is_among(group["doc_index"], dropped).any() for group in file.read_groups(["doc_index"]))


def _rewrite(
    folder: JobFolder,
    claims: Claims,
    base: Manifest,
    shard: ShardEntry,
    target: str,
    count_rows: Callable[[pa.Table], Tally],
) -> None:
    store, dropped = folder.store, folder.job.dropped
    first, last = shard.doc_range or (0, 0)
    is_emptied = any(start <= first and last < start + count for start, count in dropped)
    with _explain_errors(store, base, shard.name) as name, open_shard(store, name) as old:
        if not is_emptied and compute_checksum(store, name) != shard.checksum:  # or damage would get a new checksum
            raise BadShard("its checksum is wrong")
        tallies = [count_rows(old.schema.empty_table())]

        def read_remaining() -> Iterator[pa.Table]:
            for group in () if is_emptied else old.read_groups():
                claims.heartbeat()
                tallies.append(count_rows(group := group.filter(~is_among(group["doc_index"], dropped))))
                yield group

        made = Tally(backend=old.footer.backend, precision=old.footer.precision, device=old.footer.device)
        folder.write(target, old.schema, read_remaining(), lambda: Tally.add_up([made, *tallies]))


def _read_old_footer(store: Store, base: Manifest, shard: str) -> Footer:
    with _explain_errors(store, base, shard) as name:
        return read_footer(store, name)


@contextlib.contextmanager
def _explain_errors(store: Store, base: Manifest, shard: str) -> Iterator[str]:
    name = f"{SUMS if base.merged else DATA}/{shard}"
    try:
        yield name
    except FileNotFoundError:
        if read_run(store, MANIFEST) != base.run:
            raise Revoked("the table has moved on") from None
        raise InputChanged(f"{store.url}/{name} was removed during the update. Run the command again.") from None
    except (BadShard, pa.ArrowInvalid) as problem:
        raise WordtableError(
            f"{store.url}/{name} is damaged: {problem}.\nRemove it, and run the command again."
        ) from None
