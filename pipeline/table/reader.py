"""Reading a table from Python."""

import os
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from ..errors import WordtableError, cause
from .columns import vectors_of
from .manifest import lost_shards, read_manifest, required_job
from .shards import DATA, SHARD_NAME, read_batches
from .store import Store


class Table:
    """What `open_table` gives. Rows come in the table's order, and are read only when asked for."""

    def __init__(self, store: Store, allow_unfinished: bool = False) -> None:
        self._store = store
        job = required_job(store)
        self.manifest: dict[str, Any] | None = read_manifest(store)
        lost = lost_shards(store, self.manifest) if self.manifest else []
        self.complete = self.manifest is not None and not lost
        if not self.complete and not allow_unfinished:
            raise WordtableError(
                f"The table in {store.url} is unfinished{f': {lost[0]} is missing' if lost else ''}.\n"
                "Run the command that made it again; from Python, allow_unfinished=True reads what is there."
            )
        names = [shard["name"] for shard in self.manifest["shards"]] if self.manifest else store.list(DATA)
        self._shards = [f"{DATA}/{name}" for name in names if SHARD_NAME.fullmatch(name) and name not in lost]
        if not self._shards:
            raise WordtableError(f"The table in {store.url} has no finished shard yet (stage={job['stage']}).")
        self.schema: pa.Schema = self._metadata(self._shards[0]).schema.to_arrow_schema().remove_metadata()
        self.dim: int = self.schema.field("embedding").type.list_size

    def __len__(self) -> int:
        if self.manifest and self.complete:
            return int(self.manifest["rows"])
        return sum(self._metadata(shard).num_rows for shard in self._shards)

    def rows(self, columns: Sequence[str] | None = None) -> pa.Table:
        """All rows, with these columns or all of them."""
        empty = self.schema.empty_table().select(self._known(columns))
        return pa.concat_tables(list(self.row_groups(empty.column_names)) or [empty])

    def vectors(self) -> np.ndarray:
        """[rows, dim]"""
        whole, at = np.empty((len(self), self.dim), vectors_of(self.schema.empty_table()).dtype), 0
        for group in self.row_groups(["embedding"]):
            whole[at : at + len(group)] = vectors_of(group)
            at += len(group)
        return whole

    def batches(
        self, size: int = 32_000, columns: Sequence[str] | None = None
    ) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """At most `size` rows at a time, with their vectors. By default the rows have every other column."""
        if size < 1:
            raise WordtableError(f"A batch cannot have {size} rows.")
        names = [name for name in self._known(columns) if columns is not None or name != "embedding"]
        for group in self.row_groups(list(dict.fromkeys([*names, "embedding"]))):
            vectors = vectors_of(group)
            for at in range(0, len(group), size):
                yield group.select(names).slice(at, size), vectors[at : at + size]

    def _known(self, columns: Sequence[str] | None) -> list[str]:
        for name in columns or ():
            if name not in self.schema.names:
                raise WordtableError(f"The table has no column {name!r}. It has {', '.join(self.schema.names)}.")
        return list(self.schema.names if columns is None else columns)

    def row_groups(self, columns: list[str]) -> Iterator[pa.Table]:
        """These columns alone, in the portions in which they are stored."""
        for shard in self._shards:
            try:
                for group in read_batches(self._store, shard, self._known(columns)):
                    yield group.replace_schema_metadata()
            except (pa.ArrowInvalid, OSError) as error:
                raise self._damaged(shard, error) from None

    def _metadata(self, shard: str) -> pq.FileMetaData:
        try:
            with self._store.open(shard) as file:
                return pq.read_metadata(file)
        except (pa.ArrowInvalid, OSError) as error:
            raise self._damaged(shard, error) from None

    def _damaged(self, shard: str, error: Exception) -> WordtableError:
        return WordtableError(
            f"{self._store.url}/{shard} cannot be read: {cause(error)}.\nstage=verify says how to have it redone."
        )


def open_table(
    path: str | os.PathLike[str], *, allow_unfinished: bool = False, storage_options: dict[str, Any] | None = None
) -> Table:
    """Opens the table in a folder or at an fsspec URL. An unfinished one is refused unless you allow it."""
    return Table(Store("table.path", os.fspath(path), storage_options), allow_unfinished)
