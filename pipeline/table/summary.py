"""A finished table in a few lines: the closing summary of a run, and the counts on its card."""

import json

from ..runtime.logs import list_some, one_line, pluralize
from .records import Manifest


def make_summary(manifest: Manifest, url: str, speed: str) -> str:
    quoted = json.dumps(url, ensure_ascii=False)
    load = (
        f"datasets.load_dataset({quoted})" if manifest.has_splits else f'datasets.load_dataset({quoted}, split="train")'
    )
    if "://" in url or not manifest.rows:
        load = f"wordtable.open_table({quoted})"
    return f"{describe_counts(manifest)}\nspeed      {speed}\ntable      {one_line(url)}\nload it    {one_line(load)}"


def list_loadable_splits(manifest: Manifest) -> list[str]:
    """List the splits that have rows, since `datasets` refuses a data set with an empty one."""
    counts = manifest.count_rows_by_split()
    return [split for split, rows in counts.items() if rows] or list(counts)[:1]


def describe_counts(manifest: Manifest) -> str:
    statuses = manifest.status_counts
    skipped = [
        pluralize(count, noun)
        for noun, count in (("bad record", manifest.bad_records), ("bad file", len(manifest.bad_files)))
        if count
    ]
    size = f" of {manifest.dim} dimensions" if manifest.dim else ""
    lines = []
    if any(one.is_corpus for one in manifest.inputs):
        lines.append(f"documents  {manifest.documents:,}" + (f" ({' and '.join(skipped)} skipped)" if skipped else ""))
    if manifest.waiting_for:
        lines.append(f"waiting    removals wait until these can be read: {list_some(manifest.waiting_for)}")
    if manifest.unit != "pair":  # a link has no status
        lines.append(f"{'parts' if manifest.unit == 'text' else 'words':<11}{sum(statuses.values()):,}")
        lines.append("status     " + ", ".join(f"{name} {count:,}" for name, count in reversed(statuses.items())))
    lines.append(f"rows       {manifest.rows:,}{size}, in {pluralize(len(manifest.shards), 'shard')}")
    if manifest.has_splits:
        counts = manifest.count_rows_by_split()
        lines.append("splits     " + ", ".join(f"{split} {rows:,}" for split, rows in counts.items()))
    lines.append(
        f"model      {one_line(manifest.model.name)}: {manifest.backend} backend, "
        f"{manifest.precision}, on {manifest.device}"
    )
    if projection := manifest.projection:
        lines.append(
            f"projection from {projection['from_dim']} dimensions, keeping {projection['variance_kept']:.1%} of the "
            f"variance of the {projection['fitted_rows']:,} rows that it was fitted on"
        )
    return "\n".join(lines)
