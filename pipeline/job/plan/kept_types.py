"""The types of an update's kept columns, which must equal those of a table made from the whole corpus at once."""

import contextlib
from collections.abc import Collection, Iterator, Mapping, Sequence

import numpy as np
import pyarrow as pa

from ...corpus.columns.kept import ColumnConflict, KeptColumn, StoredColumn, find_shown_type, unify_types
from ...corpus.plan.files import FileTask
from ...corpus.plan.shards import PlanFiles, settle_kept
from ...corpus.reader import Corpus
from ...errors import WordtableError
from ...table.records import Manifest
from ...table.shards import BadShard, open_shard
from ..protocol.folder import open_part
from ..protocol.sums_folder import open_folder
from ..protocol.tasks import Workspace


def settle_update(
    workspace: Workspace, corpus: Corpus, base: Manifest, tasks: Sequence[FileTask], read_plans: PlanFiles
) -> tuple[list[FileTask], list[KeptColumn], bool]:
    """Decide an update's kept columns. Return the updated tasks, the columns, and whether any type changes."""
    if not corpus.columns.kept:
        return list(tasks), [], False
    types = _read_types(workspace, base, corpus.columns.kept_as)
    counts = _add_list_counts(base, corpus.columns.kept_as, {task.source.name for task in tasks})

    def describe(types: Mapping[str, pa.DataType]) -> dict[str, StoredColumn]:
        # Their types are unknown if all shards are lost.
        unread = {name: pa.null() for name in base.classes if name in corpus.columns.kept_as}
        return {
            name: StoredColumn(
                kind, *counts[name], base.classes.get(name), base.unlabelled_splits.get(name, ()), base.splits
            )
            for name, kind in (unread | dict(types)).items()
        }

    with contextlib.suppress(ColumnConflict):
        settled, kept = settle_kept(corpus, tasks, read_plans, describe(types))
        if all(column.type == types.get(column.name, column.type) for column in kept):
            return settled, kept, False
    # A column with only nulls so far was stored as text, so infer the types from the stored values.
    shown = _find_shown_types(workspace, base, types)
    settled, kept = settle_kept(corpus, tasks, read_plans, describe(shown))
    retyped = [column for column in kept if column.type != types.get(column.name, column.type)]
    for column in retyped:
        if not base.has_occurrences and not pa.types.is_null(shown[column.name]):
            raise WordtableError(
                f"The key {column.name!r} is {types[column.name]} in the table, and the new files hold {column.type}.\n"
                "Give their values the table's type, or make the table again in another output.dir."
            )
    return settled, kept, bool(retyped)


def read_kept_columns(workspace: Workspace, base: Manifest, names: Sequence[str]) -> Iterator[pa.Table]:
    """Yield some columns of a table's parts. A lost part is skipped, because its files are embedded again."""
    lost = open_folder(workspace.store, base).list_lost(base)
    for path in (path for path in base.parts if path not in lost):
        with open_part(workspace.store, base.run, path) as part:
            stored_as = _name_in_parts(base, part.schema)
            for rows in part.read_groups([stored_as.get(name, name) for name in names]):
                workspace.report_progress()
                yield rows.rename_columns(names)


def _name_in_parts(base: Manifest, schema: pa.Schema) -> dict[str, str]:
    """Map the table's column names to those in its parts. Files of sums have the key columns first, renamed."""
    return dict(zip(base.columns if base.has_occurrences else base.key_columns, schema.names, strict=False))


def _read_types(workspace: Workspace, base: Manifest, names: Collection[str]) -> dict[str, pa.DataType]:
    for path in base.parts:
        with contextlib.suppress(FileNotFoundError, BadShard), open_shard(workspace.store, path) as part:
            stored_as = _name_in_parts(base, part.schema)
            return {name: part.schema.field(stored_as[name]).type for name in names if name in stored_as}
    return {}


def _find_shown_types(workspace: Workspace, base: Manifest, names: Collection[str]) -> dict[str, pa.DataType]:
    """Infer the types of some columns from their values, by reading them all."""
    shown = dict.fromkeys(names, pa.null())
    for rows in read_kept_columns(workspace, base, list(names)):
        for name in names:
            shown[name] = unify_types(shown[name], find_shown_type(rows[name].combine_chunks()))
    return shown


def _add_list_counts(base: Manifest, names: Sequence[str], read_again: Collection[str]) -> dict[str, tuple[int, int]]:
    """Map each kept column to two counts: its lists that have one value per word, and those that do not.

    The counts come from the base table's manifest, and leave out the files that this update reads again.
    """
    totals = np.zeros((len(names), 2), np.int64)
    for one in base.inputs:
        if one.list_counts and one.name not in read_again:
            totals += one.list_counts
    return {name: (fits, misfits) for name, (fits, misfits) in zip(names, totals.tolist(), strict=True)}
