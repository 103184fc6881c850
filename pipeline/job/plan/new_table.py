"""Planning a new table from the plans of its files."""

from collections.abc import Iterable, Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from ...arrays import Ints
from ...corpus.plan.files import FileTask
from ...corpus.plan.shards import SKIP, plan_shards
from ...corpus.sources import Source
from ..protocol.tasks import Workspace
from .document_index import ENTRY, count_ids, index_records
from .documents import Addition, DocumentChanges
from .dropped_ids import DroppedIds
from .planner import FilePlanner


def plan_new_table(
    planner: FilePlanner,
    sources: Sequence[Source],
    inherited: Mapping[str, list[str]],
    ids: DroppedIds,
    is_upsert: bool,
    workspace: Workspace,
) -> dict[str, Any]:
    """Return the plan, the counts of ids, and further fields for the `Input` of each file that has skipped records.

    `inherited` has the classes of from_table.
    """
    read_plans = partial(planner.read_plans, workspace)
    found: dict[str, Any] = {"skipped": {}}

    def choose_origins(tasks: Sequence[FileTask]) -> Iterable[Ints | None]:
        if not (is_upsert or ids.digest):  # then only one file's hashes need to be in memory at a time
            found["ids"] = count_ids(index_records(file, ids) for file in read_plans(tasks))
            return [None] * len(tasks)
        documents = DocumentChanges(np.empty(0, ENTRY), [], [], list(map(Addition, tasks)), read_plans, ids)
        if is_upsert:
            documents.keep_last_versions(is_upsert)
        documents.match(can_reuse=False)
        found["ids"] = documents.count_ids()
        origins = [own for own, _ in documents.list_origins()]
        for task, own in zip(tasks, origins, strict=True):
            name = task.source.name
            found["skipped"][name] = {
                "absent": int((own == SKIP).sum()),
                "has_superseded": name in documents.superseded,
            }
        return origins

    plan = plan_shards(planner.corpus, sources, planner.shard_bytes, read_plans, inherited, choose_origins)
    return found | {"plan": plan.to_json()}
