"""The tasks that merge files of sums into a table of means."""

import contextlib
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...aggregate.means import Grouping
from ...aggregate.sums import HASHES, Sums, negate_sums
from ...arrays import is_among, offsets
from ...storage.ownership import PARTIAL
from ...storage.store import Revoked
from ...table.records import JobRecord, ShardEntry, Tally
from ...table.shards import BadShard, ShardFile, open_shard
from ...vector_columns import list_vector_columns
from ..migrate import upgrade_sums
from ..protocol.folder import reading_base
from ..protocol.sums_folder import SumsFolder
from ..protocol.tasks import Workspace

RANGE_BYTES = 32 << 20  # the bytes of sums that are held in memory at once
SHARD_BYTES = 64 << 20  # decides the table's shard names, so it is part of the stored format

OpenFiles = Mapping[str, ShardFile]


@dataclass(frozen=True)
class Merge:
    """The tasks of one merge. `fold`, `reduce` and `gather` each write the file `output`."""

    job: JobRecord
    grouping: Grouping
    # The other fields describe the base table of an update.
    base_run: str = ""
    parts: Mapping[str, ShardEntry] = field(default_factory=dict)
    totals: Mapping[str, ShardEntry] = field(default_factory=dict)
    subtracted: frozenset[str] = frozenset()  # the parts whose dropped rows are subtracted from the totals

    @property
    def schema(self) -> pa.Schema:
        # With float64, the rounding error of subtracting a file's sums later is too small to show in float32.
        return self.grouping.sums_schema("float64" if self.job.keeps_sums else "float32")

    @contextlib.contextmanager
    def open(self, workspace: Workspace, files: Sequence[str]) -> Iterator[OpenFiles]:
        with contextlib.ExitStack() as stack:
            opened = {}
            for name in files:
                entry = self.parts.get(name) or self.totals.get(name)
                with self.reading(workspace, name):
                    opened[name] = stack.enter_context(open_shard(workspace.store, name, entry))
                    if not entry and opened[name].footer.run != self.job.run:
                        raise BadShard("it belongs to another table")
            yield opened

    @contextlib.contextmanager
    def reading(self, workspace: Workspace, name: str) -> Iterator[None]:
        """Handle a missing or damaged file. Unless it is one of `parts`, raise Revoked so that it is made again."""
        if name in self.parts:
            with reading_base(workspace.store, self.base_run, name):
                yield
            return
        try:
            yield
        except FileNotFoundError as error:
            raise Revoked(name) from error
        except BadShard as problem:
            SumsFolder(workspace.store, self.job).discard(name, problem)
            raise Revoked(name) from None

    def split_hashes(self, files: OpenFiles, most: int = HASHES) -> list[range]:
        """Divide the hashes of the grouping keys into ranges whose sums fit in memory, the same way in every worker."""
        size = sum(file.footer.rows for file in files.values()) * _count_row_bytes(self.schema)
        count = min(size // RANGE_BYTES + 1, most)
        edges = (HASHES * number // count for number in range(count + 1))
        return [range(start, stop) for start, stop in pairwise(edges)]

    def add_up(self, workspace: Workspace, files: OpenFiles, hashes: range) -> pa.Table:
        """Add up the sums whose keys have these hashes."""
        sums = Sums(self.schema)
        for name, file in files.items():
            with self.reading(workspace, name):
                for table in self._read_range(file, hashes):
                    if name in self.subtracted:
                        table = negate_sums(table.filter(is_among(table["doc_index"], self.job.dropped)))
                    sums.add(table)
                    workspace.report_progress()
        return sums.total()

    def _read_range(self, file: ShardFile, hashes: range) -> Iterator[pa.Table]:
        if "hash" in file.schema.names:
            bounds = enumerate(file.list_bounds("hash"))
            groups = [number for number, (least, most) in bounds if least < hashes.stop and most >= hashes.start]
            tables = file.read_groups(None, groups)
        else:
            tables = (upgrade_sums(table, self.grouping) for table in file.read_groups())
        for table in tables:
            values = table["hash"].to_numpy()
            is_wanted = (values >= hashes.start) & (values <= hashes.stop - 1)  # the last stop is past int64
            yield table if is_wanted.all() else table.filter(is_wanted)

    def fold(self, halves: list[str], output: str, workspace: Workspace) -> None:
        """Add two files of sums into `output`, and remove both inputs unless the table keeps them for updates."""
        folder = SumsFolder(workspace.store, self.job)
        with self.open(workspace, halves) as files:
            sums = (self.add_up(workspace, files, hashes) for hashes in self.split_hashes(files))
            tally = Tally.add_up(file.footer for file in files.values())
            folder.write(output, self.schema, sums, lambda: tally, folder.group_bytes)
        folder.store.remove_guarded([name for name in halves if name.startswith(PARTIAL)], folder.guard)

    def reduce(
        self, names: list[str], hashes: range, runs: int, totals: str | None, output: str, workspace: Workspace
    ) -> None:
        """Add up one range of hashes over all files, and write the sorted means. `runs` is the number of ranges.

        `totals` names the file in which the range's sums are kept for the next update.
        """
        folder = SumsFolder(workspace.store, self.job)
        with self.open(workspace, names) as files:
            sums = self.add_up(workspace, files, hashes)
        if totals:
            with contextlib.suppress(FileExistsError):
                folder.write(totals, self.schema, [sums.filter(pc.field("count") > 0)], None, folder.group_bytes)
        means = self.grouping.make_means(sums)
        folder.write(output, means.schema, [means], None, SHARD_BYTES // runs)

    def find_cuts(self, runs: list[str], workspace: Workspace) -> list[list[int]]:
        """For each shard boundary of the final table, return the row offset in each sorted file that `reduce` wrote."""
        columns = [name for name, _ in self.grouping.order]
        keys = []
        with self.open(workspace, runs) as files:
            for name, file in files.items():
                with self.reading(workspace, name):
                    groups = list(file.read_groups(columns))
                keys.append(pa.concat_tables([file.schema.empty_table().select(columns), *groups]))
                workspace.report_progress()
        order = pc.sort_indices(pa.concat_tables(keys), self.grouping.order).to_numpy()
        run_of_row = np.repeat(np.arange(len(keys)), list(map(len, keys)))[order]
        shard_rows = max(SHARD_BYTES // _count_row_bytes(self.grouping.schema), 1)
        starts = range(0, max(len(order), 1), shard_rows)
        taken = [np.bincount(run_of_row[start : start + shard_rows], minlength=len(keys)) for start in starts]
        return np.cumsum([np.zeros(len(keys), np.int64), *taken], axis=0).tolist()

    def gather(self, runs: list[str], starts: list[int], ends: list[int], output: str, workspace: Workspace) -> None:
        """Write one shard by merging rows `starts[i]:ends[i]` of each sorted file `runs[i]` that `reduce` wrote."""
        slices = [self.grouping.schema.empty_table()]
        with self.open(workspace, runs) as files:
            for (name, file), start, end in zip(files.items(), starts, ends, strict=True):
                if end > start:
                    with self.reading(workspace, name):
                        slices.append(_read_slice(file, start, end))
                workspace.report_progress()
        rows = pa.concat_tables(slices).sort_by(self.grouping.order)
        SumsFolder(workspace.store, self.job).write(output, self.grouping.schema, [rows])


def _read_slice(file: ShardFile, start: int, end: int) -> pa.Table:
    sizes = [file.metadata.row_group(number).num_rows for number in range(file.metadata.num_row_groups)]
    edges = offsets(np.array(sizes, int))
    groups = np.flatnonzero((edges[:-1] < end) & (edges[1:] > start)).tolist()
    return pa.concat_tables(file.read_groups(None, groups)).slice(start - edges[groups[0]], end - start)


def _count_row_bytes(schema: pa.Schema) -> int:
    """Count the bytes of a row's vectors. A row without vectors counts as 64 bytes."""
    return sum(column.row_bytes for column in list_vector_columns(schema)) or 64
