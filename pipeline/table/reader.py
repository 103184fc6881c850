"""Reading a table from Python."""

import contextlib
import math
import os
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import cached_property
from itertools import accumulate
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from xxhash import xxh3_128_hexdigest

from ..errors import Suggestion, WordtableError, cause
from ..projection import Projection
from ..runtime.cores import count_cores
from ..runtime.logs import pluralize, safe
from ..settings.recorded import make_public
from ..settings.schema import TableSettings
from ..storage.locations import RECORDS
from ..storage.ownership import CARD, CONFIG, DATA, MANIFEST, PARTIAL, PROJECTION
from ..storage.seals import read_note
from ..storage.store import Store
from ..vector_columns import VECTORS, VectorColumn, list_vector_columns
from .changes import check_since, read_changes
from .classes import make_frame, make_named_type, name_classes
from .manifest import find_lost_shards, read_record, read_run, require_job
from .records import JobRecord, Manifest, ShardEntry
from .shards import BadShard, ShardFile, open_shard, read_footer
from .vectors import restore_vectors

if TYPE_CHECKING:  # these are slow to import
    import pandas

    from .by_document import Documents
    from .shuffled import ShuffledBatches

FILE = "file"
_MOST_THREADS = 8  # that read and check vectors


class Table:
    """A table that `open_table` has opened. Its rows are read only when you ask for them, in the stored order.

    If the table is replaced or updated after it was opened, a read gives the old rows or raises WordtableError.

    Attributes:
        dim: The number of dimensions of its vectors.
        schema: Its columns, as a pyarrow.Schema.
        splits: The names of its splits.
        classes: For each class column, the names of its class numbers.
        version: A number that rises with each update that changes a row.
        manifest: Its settings, inputs and files, as a dict.
        complete: False for an unfinished table that was opened with allow_unfinished=True.
    """

    def __init__(
        self, store: Store, allow_unfinished: bool = False, split: str | None = None, column: str = VECTORS
    ) -> None:
        self._store = store
        self._column = column  # that stands for its vectors
        self._split = split
        self._class_names: dict[str, pa.Array] = {}  # for the columns that are read as names; see `open_input`
        while True:
            self.manifest: dict[str, Any] | None = read_record(store, MANIFEST)
            self._record: JobRecord = Manifest.from_json(self.manifest) if self.manifest else require_job(store)
            try:
                self._open(allow_unfinished)
                break
            except WordtableError:
                opened = self._record.run if self.manifest else None
                if read_run(store, MANIFEST) in (None, opened):  # else an update came between, so start over
                    raise
        self.dim = 0
        if column != VECTORS or list_vector_columns(self.schema):
            chosen = choose_vector_column(self)  # a derived table may have further vectors without the default ones
            self._column, self.dim = chosen.name, chosen.dim
        self.version = self._record.version
        self.classes = {name: names for name, names in self._record.classes.items() if name in self.schema.names}

    def _open(self, allow_unfinished: bool) -> None:
        record = self._record
        listed = record.shards if isinstance(record, Manifest) else []
        lost = find_lost_shards(self._store, record) if isinstance(record, Manifest) else []
        self.complete = bool(listed) and not lost
        if not self.complete and not allow_unfinished:
            state = f"is unfinished: {lost[0]} is missing or cut short" if lost else "is unfinished"
            raise WordtableError(
                f"The table in {self._store.url} {state}.\n"
                "Run the command that made it again; from Python, allow_unfinished=True reads what is there."
            )
        if listed:
            self._shards = [shard for shard in listed if f"{DATA}/{shard.name}" not in lost]
        else:
            self._shards = list(self._find_finished_shards())
        self.splits = [split for split in record.splits if any(shard.split == split for shard in self._shards)]
        if self._shards and self._split not in (None, *self.splits):
            raise WordtableError(
                f"The table in {self._store.url} has no split {self._split}. It has {', '.join(self.splits)}."
            )
        chosen = [self._split] if self._split else self.splits
        self._shards = [shard for split in chosen for shard in self._shards if shard.split == split]
        if not self._shards:
            raise WordtableError(f"The table in {self._store.url} has no finished shard yet (stage={record.stage}).")
        with self._open_shard(self._shards[0]) as shard:
            self.schema: pa.Schema = shard.schema

    def _find_finished_shards(self) -> Iterator[ShardEntry]:
        """Find the shards of a job that has no manifest yet."""
        for name in sorted(filter(self._record.is_shard_name, self._store.list(DATA))):
            with self._explain_errors(name):
                footer = read_footer(self._store, f"{DATA}/{name}")
            if footer.run == self._record.run:
                yield ShardEntry.of(name, footer)

    def __len__(self) -> int:
        return sum(shard.rows for shard in self._shards)

    def __repr__(self) -> str:
        parts = [f"{pluralize(len(self), 'row')} from stage={self._record.stage}", self._record.model.name]
        parts += [f"{self.dim} dimensions"] if self.dim else []
        parts += [f"splits {', '.join([self._split] if self._split else self.splits)}"] if self.splits[1:] else []
        parts += [] if self.complete else ["unfinished"]
        return safe(f"<Table {self._store.url!r}: {'; '.join(parts)}; columns {', '.join(self.schema.names)}>")

    def rows(self, columns: Sequence[str] | None = None, *, since: int | None = None) -> pa.Table:
        """Read all rows, with these columns or all of them.

        With `since`, read only the rows of the documents that have been added or changed since that version.
        """
        empty = self.schema.empty_table().select(self._check_columns(columns))
        if not empty.column_names:  # concatenating tables without columns loses their length
            length = len(self) if since is None else len(self.rows(["doc_id"], since=since))
            return pa.table({"": pa.nulls(length)}).select([])
        return pa.concat_tables(list(self._read_since(empty.column_names, since)) or [empty])

    def to_pandas(self, columns: Sequence[str] | None = None) -> "pandas.DataFrame":
        """Read all rows as a pandas.DataFrame, with these columns or all of them. Class columns become categories."""
        return make_frame(self.rows(columns), self.classes)

    def changes(self, since: int) -> pa.Table:
        """List the documents that differ from an earlier `version` of the table, as `doc_id` and `change`.

        A change is `added`, `changed` or `removed`. Version 0 is the empty table.
        """
        check_since(self._store, self._record, since)
        if since:
            return read_changes(self._store, self._record, since, self._split).drop_columns("doc_index")
        ids = [pa.array([], pa.string()), *(rows["doc_id"].unique() for rows in self.row_groups(["doc_id"]))]
        added = pa.concat_arrays(ids).unique()
        return pa.table({"doc_id": added, "change": pa.repeat("added", len(added))})

    def _read_since(self, columns: list[str], since: int | None) -> Iterator[pa.Table]:
        """Yield the rows that are new since a version. Of any other row group, at most the ids are read."""
        if since is not None:
            check_since(self._store, self._record, since)
        if not since:
            yield from self.row_groups(columns)
            return
        changes = read_changes(self._store, self._record, since, self._split).filter(pc.field("change") != "removed")
        ids = set(changes["doc_id"].to_pylist())
        least = pc.min(changes["doc_index"]).as_py()  # a document's doc_index can only rise
        for entry in (one for one in self._shards if ids and one.rows and (one.doc_range or [least])[-1] >= least):
            with self._open_shard(entry) as shard:
                for number, rows in enumerate(shard.read_groups(["doc_id"])):
                    if found := [one for one in rows["doc_id"].unique().to_pylist() if one in ids]:
                        (group,) = shard.read_groups(columns, [number])
                        yield group.filter(pc.is_in(rows["doc_id"], pa.array(found)))

    def vectors(self, column: str | None = None) -> np.ndarray:
        """Read all vectors of a column, by default `embedding`, as [rows, dim]."""
        chosen = choose_vector_column(self, column)
        whole = np.empty((len(self), chosen.dim), np.float32 if chosen.scale else chosen.dtype)
        if chosen.scale:
            start = 0
            for _, vectors in self.batches(columns=[], column=column):
                whole[start : start + len(vectors)] = vectors
                start += len(vectors)
            return whole
        threads = min(count_cores(), _MOST_THREADS)
        turns = math.ceil(threads / len(self._shards))  # with few shards, several threads share each
        ends = accumulate(entry.rows for entry in self._shards)
        with ThreadPoolExecutor(threads) as pool:
            reads = [
                pool.submit(self._read_vectors, entry, chosen.name, whole[end - entry.rows : end], turn, turns)
                for entry, end in zip(self._shards, ends, strict=True)
                for turn in range(turns)
            ]
            try:
                for read in reads:
                    read.result()
            finally:
                pool.shutdown(cancel_futures=True)
        return whole

    def layers(self) -> np.ndarray:
        """Read the columns of output.extra_vectors as [rows, layers, dim], from the lowest layer to the highest."""
        columns = _list_layer_columns(self)
        whole = np.empty((len(self), len(columns), columns[0].dim), "float32" if columns[0].scale else columns[0].dtype)
        for place, column in enumerate(columns):
            whole[:, place] = self.vectors(column.name)
        return whole

    def _read_vectors(self, entry: ShardEntry, name: str, out: np.ndarray, turn: int, turns: int) -> None:
        """Fill a shard's part of an array, from one in every `turns` of its row groups."""
        with self._open_shard(entry) as shard:
            sizes = [shard.metadata.row_group(number).num_rows for number in range(shard.metadata.num_row_groups)]
            edges = [0, *accumulate(sizes)]
            for number in range(turn, len(sizes), turns):
                shard.read_vectors(number, name, out[edges[number] : edges[number + 1]])

    def batches(
        self,
        size: int = 32_000,
        columns: Sequence[str] | None = None,
        column: str | None = None,
        *,
        since: int | None = None,
    ) -> Iterator[tuple[pa.Table, np.ndarray]]:
        """Yield at most `size` rows at a time, with their vectors. By default the rows have every other column."""
        if size < 1:
            raise WordtableError(f"A batch cannot have {size} rows.")
        chosen = choose_vector_column(self, column)
        names = self._check_columns(columns)
        if columns is None:
            vector_names = {one.name for one in list_vector_columns(self.schema)}
            names = [name for name in names if name not in vector_names]
        for group in self._read_since(list(dict.fromkeys([*names, *chosen.stored_names])), since):
            vectors = restore_vectors(group, chosen)
            for at in range(0, len(group), size):
                yield group.slice(at, size).select(names), vectors[at : at + size]  # without columns, slice miscounts

    def by_document(self, columns: Sequence[str] = (), column: str | None = None) -> "Documents":
        """Return a map-style data set for a DataLoader. An item has one document's vectors, and these columns."""
        from .by_document import Documents

        return Documents(self, choose_vector_column(self, column), self._check_columns(columns))

    def shuffled(
        self, batch_size: int, seed: int = 0, columns: Sequence[str] = (), column: str | None = None
    ) -> "ShuffledBatches":
        """Return an iterable data set of shuffled batches. A batch has some rows' vectors, and these columns."""
        from .shuffled import ShuffledBatches

        return ShuffledBatches(self, choose_vector_column(self, column), self._check_columns(columns), batch_size, seed)

    def row_groups(self, columns: list[str]) -> Iterator[pa.Table]:
        """Yield these columns alone, in the portions in which they are stored."""
        for number in range(len(self._shards)):
            yield from read_shard(self, number, columns)

    @cached_property
    def _record_with_paths(self) -> Manifest:
        record = self._record
        assert isinstance(record, Manifest)
        model = (read_note(self._store, CONFIG) or {}).get("model", {})
        full = {f"model.{name}": model.get(name) for name in ("name", "tokenizer_options")}
        matching = {key: full[key] for key, value in make_public(full).items() if value == record.settings.get(key)}
        if self._column.startswith(f"{VECTORS}_"):  # as if it had been made with just that column
            _, layer, *pooling = self._column.split("_")
            matching |= {"model.layers": [int(layer)], "pooling": "".join(pooling) or record.settings["pooling"]}
            matching |= {"output.extra_vectors": []}
        return replace(record, settings=record.settings | matching, shards=self._shards, rows=len(self), dim=self.dim)

    @cached_property
    def _file_starts(self) -> tuple[np.ndarray, pa.Array]:
        """List the first doc_index of each run of records, and its file's name."""
        runs = sorted((first, one.name) for one in self._record.inputs for first, count in one.all_ranges if count)
        return np.array([first for first, _ in runs]), pa.array([name for _, name in runs], pa.string())

    def _check_columns(self, columns: Sequence[str] | None) -> list[str]:
        if isinstance(columns, str):
            raise WordtableError(f"columns takes a list of names, such as [{columns!r}].")
        for name in columns or ():
            if name not in self.schema.names:
                raise WordtableError(f"The table has no column {name!r}. It has {', '.join(self.schema.names)}.")
        return list(self.schema.names if columns is None else columns)

    @contextlib.contextmanager
    def _open_shard(self, entry: ShardEntry) -> Iterator[ShardFile]:
        """Open a shard. One of an update may wait in partial/ for a moment after the manifest, and then moves on."""
        with self._explain_errors(entry.name), contextlib.ExitStack() as stack:
            for folder in (DATA, PARTIAL):
                with contextlib.suppress(FileNotFoundError):
                    shard = stack.enter_context(open_shard(self._store, f"{folder}/{entry.name}", entry))
                    break
            else:
                shard = stack.enter_context(open_shard(self._store, f"{DATA}/{entry.name}", entry))
            yield shard

    @contextlib.contextmanager
    def _explain_errors(self, name: str) -> Iterator[None]:
        try:
            yield
        except (BadShard, pa.ArrowInvalid, OSError) as error:
            problem = f"{self._store.url}/{DATA}/{name} cannot be read: {cause(error)}."
            is_same = self.manifest is None or read_run(self._store, MANIFEST) == self._record.run
            advice = (
                "stage=verify says how to repair the table."
                if is_same
                else "The table has been replaced or updated since it was opened. Open it again."
            )
            raise WordtableError(f"{problem}\n{advice}") from None


def open_table(
    path: str | os.PathLike[str],
    *,
    split: str | None = None,
    allow_unfinished: bool = False,
    storage_options: dict[str, Any] | None = None,
) -> Table:
    """Open a table that a stage has written. Read it with `rows()`, `to_pandas()`, `vectors()` or `batches()`.

    Args:
        path: The table's folder, or its fsspec URL.
        split: The split to read, such as "train". By default all splits are read.
        allow_unfinished: Open an unfinished table too, and read the shards that it has so far.
        storage_options: Options for fsspec, such as credentials.
    """
    return Table(Store("table.path", os.fspath(path), storage_options), allow_unfinished, split)


# What follows is for the stages. It is kept off the class, whose methods are public.


def open_input(settings: TableSettings, named: Iterable[str | None] = (), *, class_numbers: bool = False) -> Table:
    """Open the table that a stage reads. If `file` is among the columns that its keys have `named`, it has that.

    Classes are read as their names, like any column of text. Only a stage that writes a table needs `class_numbers`.
    """
    store = Store("table.path", settings.required_path(), settings.storage_options)
    table = Table(store, split=settings.split, column=settings.column)
    for name, classes in () if class_numbers else table.classes.items():
        table._class_names[name] = pa.array(classes, pa.string())
        place = table.schema.get_field_index(name)
        table.schema = table.schema.set(place, pa.field(name, make_named_type(table.schema.types[place])))
    if FILE in named and FILE not in table.schema.names and record_of(table).has_occurrences:
        if table._record.unplaced:
            raise WordtableError(
                "This table was made by the first release, which did not record the input file of each row.\n"
                "Make it again, with 'corpus.keep_columns=[file]'."
            )
        table.schema = table.schema.append(pa.field(FILE, pa.string()))
    return table


def record_of(table: Table) -> Manifest:
    """Return the manifest of the open split, with the model's paths in full if the table has its hidden folder."""
    return table._record_with_paths


def public_record_of(table: Table) -> Manifest:
    """Return the whole manifest, as it may be shared."""
    assert isinstance(table._record, Manifest)
    return table._record.hide_paths()


def read_card(table: Table) -> bytes | None:
    return table._store.read(CARD)


def list_shard_openers(table: Table) -> list[tuple[contextlib.AbstractContextManager[ShardFile], str | None]]:
    """Give for each shard what opens it and explains its damage, and its path if it is a local file."""
    store = table._store
    return [
        (table._open_shard(one), store.path(f"{DATA}/{one.name}") if store.local else None) for one in table._shards
    ]


def require_vectors(table: Table, suggestions: Iterable[Suggestion] = ()) -> None:
    """Refuse a table that has no vectors, and say why it has none."""
    if not list_vector_columns(table.schema):
        has_links = table._record.unit == "pair"
        why = "holds the links between words from stage=align" if has_links else "was made with output.vectors=false"
        raise WordtableError(
            f"The table in {table._store.url} has no vectors, because it {why}.", suggestions=suggestions
        )


def choose_vector_column(table: Table, name: str | None = None) -> VectorColumn:
    """Return a column of vectors, by default the one that the table was opened for."""
    require_vectors(table)
    columns = {column.name: column for column in list_vector_columns(table.schema)}
    name = name or table._column
    if name not in columns and name != VECTORS:
        raise WordtableError(f"The table has no vectors in a column {name!r}. It has {', '.join(columns)}.")
    return columns.get(name) or next(iter(columns.values()))


def _list_layer_columns(table: Table) -> list[VectorColumn]:
    """List a column for each stored layer, in the order of the layers. They must all have the same pooling."""
    require_vectors(table)
    by_pooling: dict[str, dict[int, VectorColumn]] = {}
    for column in list_vector_columns(table.schema):
        if column.layer_and_pooling:
            layer, pooling = column.layer_and_pooling
            by_pooling.setdefault(pooling or table._record.settings["pooling"], {})[layer] = column
    if not by_pooling:
        raise WordtableError(
            f"The table in {table._store.url} has none of the columns that output.extra_vectors adds, so layers() has "
            "nothing to read.\n"
            "Call vectors() instead, or make the table again with output.extra_vectors=all."
        )
    if len(by_pooling) > 1:
        found = "; ".join(f"{how} in {', '.join(one.name for one in own.values())}" for how, own in by_pooling.items())
        raise WordtableError(
            f"The layers of the table in {table._store.url} have different poolings: {found}.\n"
            "Read each with vectors(column), or keep those of one pooling with stage=derive and derive.columns."
        )
    (by_layer,) = by_pooling.values()
    return [by_layer[layer] for layer in sorted(by_layer)]


def require_words(table: Table, asker: str) -> None:
    """Refuse a table that has no row for each occurrence of a word."""
    record = record_of(table)
    if not record.has_occurrences or "word_index" not in record.columns:
        raise WordtableError(
            f"{asker} needs a row for each occurrence of a word, and {table._store.url} has a row for "
            f"{record.row or 'something else'}.\nName a table that stage=extract made."
        )
    require_vectors(table)


def read_shard(
    table: Table, number: int, columns: list[str], groups: Iterable[int] | None = None
) -> Iterator[pa.Table]:
    """Yield some columns of a shard's row groups, by default of all."""
    for rows in _read_stored_rows(table, number, table._check_columns(columns), groups):
        for place, name in enumerate(columns):
            if name in table._class_names:
                named = name_classes(rows.column(place).combine_chunks(), table._class_names[name])
                rows = rows.set_column(place, name, named)
        yield rows


def _read_stored_rows(
    table: Table, number: int, columns: list[str], groups: Iterable[int] | None
) -> Iterator[pa.Table]:
    with table._open_shard(table._shards[number]) as shard:
        if FILE in shard.schema.names or FILE not in columns:
            yield from shard.read_groups(columns, groups)
            return
        starts, names = table._file_starts
        stored = list(dict.fromkeys("doc_index" if name == FILE else name for name in columns))
        for rows in shard.read_groups(stored, groups):
            files = names.take(np.searchsorted(starts, rows["doc_index"].to_numpy(), "right") - 1)
            yield rows.append_column(FILE, files).select(columns)


def require_columns(table: Table, key: str, names: Sequence[str]) -> None:
    """Refuse names that are not columns with a single value in each row."""
    usable = [field.name for field in table.schema if not pa.types.is_nested(field.type)]
    for name in names:
        if name not in usable:
            raise WordtableError(
                f"{key} names {name!r}, and the table has no such column of single values. "
                f"It has {', '.join(usable)}.\n"
                "corpus.keep_columns copies a corpus's columns to a table."
            )


def read_projection(store: Store, record: JobRecord) -> Projection | None:
    """Read the projection that a table's vectors went through."""
    if not record.projection:
        return None
    content = read_sound_projection(store, record)
    if content is None:
        raise WordtableError(
            f"{store.url}/{PROJECTION} is missing, or is not the table's own.\n"
            f"The command that made the table restores it from its copy in {RECORDS}/. Without that folder, copy the "
            "table again."
        )
    return Projection.from_bytes(content)


def read_sound_projection(store: Store, record: JobRecord, name: str = PROJECTION) -> bytes | None:
    """Read a file if it is the table's projection, undamaged."""
    content = store.read(name)
    is_sound = content and record.projection and xxh3_128_hexdigest(content) == record.projection["digest"]
    return content if is_sound else None


def projection_of(table: Table) -> Projection | None:
    """Return the table's projection, with that of the column which the table was opened for as the main one."""
    projection = read_projection(table._store, table._record)
    return projection and replace(projection.choose(table._column), others=projection.others)
