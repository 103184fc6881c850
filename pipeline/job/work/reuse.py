"""Copying the rows of documents whose text the table already has, in place of running the model on them."""

import threading
from collections.abc import Iterable, Iterator, Sequence
from functools import cached_property

import numpy as np
import pyarrow as pa

from ...arrays import Ints, ranges
from ...corpus.columns.kept import KeptColumn
from ...corpus.documents import Document
from ...storage.store import Revoked
from ...table.manifest import read_manifest
from ...table.random_access import ShardRows
from ...table.records import JobRecord, Manifest
from ..migrate import add_doc_ranges
from ..protocol.folder import open_part
from ..protocol.tasks import Workspace

_MOST_ROWS = 8000  # that are copied at once
_MOST_LIST_BYTES = 8 << 20  # of kept lists, which are repeated in each row, that are made at once


class RowCopier:
    """Reads rows from the base table in any order. One process's writer threads share it."""

    def __init__(
        self, workspace: Workspace, job: JobRecord, schema: pa.Schema, kept: Sequence[KeptColumn], origins: Ints
    ) -> None:
        """`origins` has the doc_index in the base of every document that the job copies, sorted."""
        self._workspace = workspace
        self._job = job
        self._schema = schema
        self._kept = kept
        self._origins = origins
        self._lock = threading.Lock()  # guards the next two
        self._open: dict[str, ShardRows] = {}
        self._copies_left: dict[
            str, int
        ] = {}  # for each open shard. At 0 it is closed, which frees its temporary files

    @cached_property
    def base(self) -> Manifest:
        base = read_manifest(self._workspace.store)
        if not base or base.generation != self._job.generation - 1:
            raise Revoked("the job is finished or replaced")
        return add_doc_ranges(self._workspace.store, base, self._job.lost)

    def merge(self, embedded: Iterable[pa.Table], documents: Sequence[Document]) -> Iterator[pa.Table]:
        """Yield the embedded rows together with the copied rows of `documents`, in order of doc_index."""
        streams = [map(_encode_ids, filter(len, embedded)), self._copy(documents)]
        heads = [next(stream, None) for stream in streams]
        while heads[0] is not None and heads[1] is not None:
            bound = min(heads[side]["doc_index"][-1].as_py() for side in (0, 1))  # type: ignore[index]
            ready = []
            for side, head in enumerate((heads[0], heads[1])):
                count = int(np.searchsorted(head["doc_index"].to_numpy(), bound, "right"))
                ready.append(head.slice(0, count))
                heads[side] = head.slice(count) if count < len(head) else next(streams[side], None)
            yield pa.concat_tables(ready).sort_by("doc_index")
        for rest, stream in zip(heads, streams, strict=True):
            yield from () if rest is None else (rest,)
            yield from stream

    def _copy(self, documents: Sequence[Document]) -> Iterator[pa.Table]:
        shards, shard_of_document, starts, counts = self._locate(np.array([one.origin for one in documents]))
        document_of_row = np.repeat(np.arange(len(documents)), counts)
        place_of_row = ranges(starts, counts)
        lists = [at for at, column in enumerate(self._kept) if pa.types.is_nested(column.type) and not column.per_row]
        list_bytes = max(sum(2 * len(repr(one.kept[at])) for at in lists) for one in documents)
        step = min(_MOST_ROWS, _MOST_LIST_BYTES // (list_bytes + 1) + 1)
        for start in range(0, len(place_of_row), step):
            self._workspace.report_progress()
            document, place = document_of_row[start : start + step], place_of_row[start : start + step]
            order = np.argsort(shard_of_document[document], kind="stable")
            numbers, firsts = np.unique(shard_of_document[document][order], return_index=True)
            places = np.split(place[order], firsts[1:])
            rows = pa.concat_tables([shards[number].take(own) for number, own in zip(numbers, places, strict=True)])
            rows = rows.take(np.argsort(order)) if len(numbers) > 1 else rows
            yield self._refresh(rows, documents[document[0] : document[-1] + 1], document - document[0])

    def _locate(self, origins: Ints) -> tuple[list[ShardRows], Ints, Ints, Ints]:
        """Return the shards with some documents, and each document's shard, first row and number of rows."""
        shards: list[ShardRows] = []
        shard_of_document, starts, counts = np.zeros((3, len(origins)), np.int64)
        order = np.argsort(origins)
        ordered = origins[order]
        for path, entry in self.base.parts.items():
            first, last = entry.doc_range or (0, -1)
            near = order[slice(*np.searchsorted(ordered, [first, last + 1]))]
            if not len(near) or path in self._job.lost:
                continue
            with self._lock:
                shard = self._open.get(path) or self._open_shard(path)
                own_starts, own_counts = shard.find(origins[near])
                is_here = own_counts > 0  # the ranges of two splits' shards may overlap
                self._copies_left[path] -= int(is_here.sum())
                if self._copies_left[path] <= 0:
                    del self._open[path]
            shard_of_document[near[is_here]] = len(shards)
            starts[near[is_here]] = own_starts[is_here]
            counts[near[is_here]] = own_counts[is_here]
            shards.append(shard)
        return shards, shard_of_document, starts, counts

    def _open_shard(self, path: str) -> ShardRows:
        store = self._workspace.store
        entry = self.base.parts[path]
        refreshed = {"doc_index", "doc_id", *(column.name for column in self._kept)}
        names = [name for name in self._schema.names if name not in refreshed]
        self._workspace.report_progress()
        with open_part(store, self.base.run, path, entry) as part:
            shard = self._open[path] = ShardRows(part, store.path(path) if store.local else None, names)
        first, last = entry.doc_range or (0, -1)
        _, counts = shard.find(self._origins[slice(*np.searchsorted(self._origins, [first, last + 1]))])
        self._copies_left[path] = int(np.count_nonzero(counts))
        return shard

    def _refresh(self, rows: pa.Table, documents: Sequence[Document], document_of_row: Ints) -> pa.Table:
        """Add the columns that come from the corpus to the copied ones."""
        columns = dict(zip(rows.column_names, rows.columns, strict=True))
        columns["doc_index"] = np.array([one.index for one in documents], np.int64)[document_of_row]
        columns["doc_id"] = pa.array([one.id for one in documents]).dictionary_encode().take(document_of_row)
        word_index = columns["word_index"].to_numpy() if "word_index" in columns else document_of_row
        for at, column in enumerate(self._kept):
            columns[column.name] = column.spread([one.kept[at] for one in documents], document_of_row, word_index)
        return pa.table([columns[name] for name in self._schema.names], names=self._schema.names)


def _encode_ids(rows: pa.Table) -> pa.Table:
    return rows.set_column(rows.schema.get_field_index("doc_id"), "doc_id", rows["doc_id"].dictionary_encode())
