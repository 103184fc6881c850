"""The change feed: which documents a table's updates have added, changed or removed.

Each update that changes a row leaves a file of history. It lists a digest of each document whose rows the update has
removed, and then one of each document whose rows it has added.
"""

import operator

import pyarrow as pa
import pyarrow.compute as pc

from ..errors import WordtableError
from ..runtime.logs import pluralize
from ..storage.locations import RECORDS
from ..storage.ownership import HISTORY
from ..storage.store import Store
from .records import JobRecord, Manifest
from .shards import BadShard, open_shard

HISTORY_SCHEMA = pa.schema(
    {
        "doc_index": pa.int64(),
        "doc_id": pa.string(),
        "digest": pa.uint64(),
        "split": pa.string(),
        "is_added": pa.bool_(),
    }
)
_START_OVER = "Start over from since=0, which gives every document as added."


def name_history(run: str) -> str:
    return f"{HISTORY}/{run}.parquet"


def check_since(store: Store, table: JobRecord, since: int) -> None:
    """Refuse a version that the table has never had, and a table whose changes cannot be told by doc_id."""
    if isinstance(since, bool) or not hasattr(since, "__index__") or not 0 <= operator.index(since) <= table.version:
        raise WordtableError(
            f"since={since!r} is not a version of {store.url}, whose version is {table.version}.\n"
            f"If the table has been replaced, what was read from the old one is out of date. {_START_OVER}"
        )
    if not isinstance(table, Manifest) or not table.has_occurrences:
        problem = "is not a finished table with rows for each document"
    elif table.missing_ids is None:
        problem = "has no history of its documents. A table of an earlier release gains one with its next update"
    elif table.missing_ids:
        problem = f"has {pluralize(table.missing_ids, 'document')} without an id. Make it with corpus.id_column"
    elif table.repeated_ids:
        problem = f"has {pluralize(table.repeated_ids, 'repeated id')}. output.update=upsert keeps the last of each"
    elif not store.list(RECORDS):
        problem = f"lacks the folder {RECORDS}/, which has its history"
    else:
        return
    raise WordtableError(f"The changes cannot be listed, because {store.url} {problem}.")


def read_changes(store: Store, table: JobRecord, since: int, split: str | None) -> pa.Table:
    """Return the net changes since a version from 1 on, as `doc_id`, `change` and the `doc_index` at that change."""
    runs = {update.version: update.run for update in reversed(table.updates)}  # the first update with each version
    events = [HISTORY_SCHEMA.empty_table()]
    for version in range(since + 1, table.version + 1):
        try:
            with open_shard(store, name_history(runs[version])) as history:
                events += history.read_groups()
        except (KeyError, FileNotFoundError, BadShard):
            raise WordtableError(
                f"{store.url} has no record of the changes that led to version {version}. The table was replaced or "
                f"repaired, had repeated ids, or has lost that record.\n{_START_OVER}"
            ) from None
    rows = pa.concat_tables(events)
    rows = rows.filter(pc.field("split") == split) if split else rows
    ends = [(name, end) for name in ("is_added", "digest") for end in ("first", "last")]
    net = rows.group_by("doc_id", use_threads=False).aggregate([*ends, ("doc_index", "last")])
    is_new, is_there = net["is_added_first"], net["is_added_last"]
    if_was_there = pc.if_else(
        is_there, pc.if_else(pc.equal(net["digest_first"], net["digest_last"]), None, "changed"), "removed"
    )
    change = pc.if_else(is_new, pc.if_else(is_there, "added", None), if_was_there)
    return pa.table({"doc_id": net["doc_id"], "change": change, "doc_index": net["doc_index_last"]}).drop_null()
