"""Counting the rows that a table would lose if some of its input files were removed."""

import contextlib
from collections.abc import Mapping, Sequence

import numpy as np

from ...settings.recorded import make_public, record_settings
from ...settings.schema import Settings
from ...storage.store import Store
from ...table.records import Input, JobRecord, Manifest, ShardEntry
from ...table.shards import BadShard, open_shard
from ..protocol.recording import Losses
from ..protocol.tasks import Workspace


def find_lost_share(old: Input, new: Input | None) -> float:
    """Estimate the share of a file's rows that are not made again, by how many of its documents remain."""
    return max(1 - new.stored_documents / max(old.stored_documents, 1), 0) if new else 1


def count_replaced(workspace: Workspace, old: JobRecord, inputs: Sequence[Input], settings: Settings) -> Losses:
    """Count the rows that the table `old` loses if a table made from `inputs` replaces it."""
    recorded = make_public(old.settings)
    shaping = record_settings(settings, "shapes_rows")
    is_read_alike = all(recorded.get(key, now) == now for key, now in shaping.items() if key.startswith("corpus."))
    by_name = {one.name: one for one in inputs if one.is_corpus}
    remaining = {one.digest for one in by_name.values()} | {one.stamp for one in by_name.values() if one.stamp}
    shares = {}
    for one in (one for one in old.inputs if one.is_corpus and not remaining & {one.digest, one.stamp}):
        # With other corpus.* settings, the same text may be split into fewer documents.
        if is_read_alike or one.name not in by_name:
            shares[one.name] = find_lost_share(one, by_name.get(one.name))
    return count_losses(workspace, old, shares)


def count_losses(workspace: Workspace, table: JobRecord, shares: Mapping[str, float]) -> Losses:
    """Count the rows lost, given the lost fraction of each file. If need be, estimate them from document counts."""
    files = [one for one in table.inputs if one.is_corpus and shares.get(one.name)]
    if not isinstance(table, Manifest):
        counts = _share_by_documents(table, files, table.documents)
        return Losses(_scale(counts, shares), table.documents, "document")
    words = sum(table.status_counts.values())
    parts = table.parts
    is_placed = not table.unplaced and all(part.doc_range or not part.rows for part in parts.values())
    if files and parts and is_placed:
        counts = _count_in_parts(workspace, table, parts, files)
    else:
        counts = _share_by_documents(table, files, words)
    return Losses(_scale(counts, shares), words, "row" if table.has_occurrences else "word")


def _scale(counts: Mapping[str, float], shares: Mapping[str, float]) -> dict[str, int]:
    return {name: round(count * shares[name]) for name, count in counts.items()}


def _share_by_documents(table: JobRecord, files: Sequence[Input], total: int) -> dict[str, float]:
    corpus = [one for one in table.inputs if one.is_corpus]
    if table.unplaced:  # the number of documents in each file is unknown
        return {one.name: total / len(corpus) for one in files}
    return {one.name: total * one.documents / max(table.documents, 1) for one in files}


def _count_in_parts(
    workspace: Workspace, table: Manifest, parts: Mapping[str, ShardEntry], files: Sequence[Input]
) -> dict[str, float]:
    owners = dict(sorted(((first, first + count), one.name) for one in files for first, count in one.all_ranges))
    starts, ends = np.array(list(owners), np.int64).reshape(-1, 2).T
    counts = np.zeros(len(owners))
    for path, part in parts.items():
        if not part.doc_range:
            continue
        first, last = part.doc_range
        overlap = (np.minimum(ends, last + 1) - np.maximum(starts, first)).clip(0) / (last + 1 - first)
        if not overlap.any():
            continue
        workspace.report_progress()
        found = part.rows * overlap
        if not (table.has_occurrences and overlap.max() == 1):
            with contextlib.suppress(FileNotFoundError, BadShard):  # keep the estimate if the part is unreadable
                found = _count_in_part(workspace.store, path, table.has_occurrences, starts, ends)
        counts += found
    by_file = dict.fromkeys((one.name for one in files), 0.0)
    for name, count in zip(owners.values(), counts.tolist(), strict=True):
        by_file[name] += count
    return by_file


def _count_in_part(store: Store, path: str, has_occurrences: bool, starts: np.ndarray, ends: np.ndarray) -> np.ndarray:
    counts = np.zeros(len(starts))
    with open_shard(store, path) as part:
        for rows in part.read_groups(["doc_index"] if has_occurrences else ["doc_index", "count"]):
            doc_index = rows["doc_index"].to_numpy()
            weights = np.ones(len(rows)) if has_occurrences else rows["count"].to_numpy()
            owner = np.searchsorted(starts, doc_index, "right") - 1
            is_counted = (owner >= 0) & (doc_index < ends[owner])
            counts += np.bincount(owner[is_counted], weights[is_counted], len(starts))
    return counts
