"""Building the index of a table that has none: one of an earlier release, or one that has lost that file.

The ids come from the table's rows. The hashes of the text come from those files of the corpus that still begin with the
table's records, so the documents of any other file cannot be reused.
"""

import re
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np

from ...arrays import from_ranges
from ...corpus.plan.files import FileTask
from ...corpus.plan.hashes import BAD_RECORD, hash_id, hash_line
from ...table.records import Manifest
from ..migrate import place_documents
from ..protocol.folder import open_part
from ..protocol.tasks import Workspace
from .document_index import ENTRY, UNKNOWN_TEXT, index_records, store_index
from .dropped_ids import DroppedIds
from .kept_types import settle_update
from .planner import FilePlanner

_ITEM = re.compile(r"(.*)#([0-9]{1,9})", re.DOTALL)
_LINE_ID = re.compile(r".*:([0-9]{1,18})", re.DOTALL)


def rebuild_index(
    planner: FilePlanner,
    base: Manifest,
    lost: Sequence[str],
    tasks: Sequence[FileTask],
    ids: DroppedIds,
    output: str,
    workspace: Workspace,
) -> None:
    """Write the index of `base`. `tasks` compare each of its inputs with the file of that name."""
    read_plans = partial(planner.read_plans, workspace)
    tasks, _, _ = settle_update(workspace, planner.corpus, base, tasks, read_plans)
    base = place_documents(workspace.store, base, lost, tasks, read_plans)
    from_rows = np.concatenate([np.empty(0, ENTRY), *_index_rows(workspace, base, lost)])
    inputs = {one.name: one for one in base.inputs if one.is_corpus}
    from_files = []
    for task, file in zip(tasks, read_plans(tasks), strict=True):
        one = inputs[task.source.name]
        doc_index = from_ranges(one.ranges)
        if file.known == len(doc_index):
            entries = index_records(file, ids)[: file.known]
            entries["doc_index"] = doc_index
            is_stored = np.isin(doc_index, from_rows["doc_index"]) if one.absent else True
            from_files.append(entries[(entries["id_hash"] != BAD_RECORD) & is_stored])
    entries = np.concatenate([*from_files, from_rows])
    _, first = np.unique(entries["doc_index"], return_index=True)
    store_index(workspace.cache, base, [entries[first]])


def _index_rows(workspace: Workspace, base: Manifest, lost: Sequence[str]) -> Iterator[np.ndarray]:
    """Yield an entry for each document that has rows, with only its id."""
    may_have_items = "." in str(base.settings.get("corpus.text_column"))
    for path in base.parts if base.has_occurrences else ():
        if path in lost:
            continue
        with open_part(workspace.store, base.run, path) as part:
            for rows in part.read_groups(["doc_index", "doc_id"]):
                workspace.report_progress()
                doc_index, first = np.unique(rows["doc_index"].to_numpy(), return_index=True)
                entries = []
                for number, doc_id in zip(doc_index.tolist(), rows["doc_id"].take(first).to_pylist(), strict=True):
                    item = _ITEM.fullmatch(doc_id) if may_have_items else None
                    record_id = item[1] if item else doc_id
                    line = None if base.settings.get("corpus.id_column") else _LINE_ID.fullmatch(record_id)
                    id_hash = hash_line(int(line[1])) if line else hash_id(record_id, bool(item))
                    entries.append((number, id_hash, UNKNOWN_TEXT, 0, int(item[2]) + 1 if item else 0))
                yield np.array(entries, ENTRY)
