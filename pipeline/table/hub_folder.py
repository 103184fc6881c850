"""A copy of a table that is ready to upload: its shards, card, manifest and projection, and nothing else."""

import math
import shlex
import shutil
from dataclasses import replace

from ..corpus.columns.classes import blank_classes
from ..errors import WordtableError
from ..settings.schema import CardSettings, CompactSettings, OutputSettings
from ..storage.output_folder import HUB_COPY, OutputFolder, removing_empty_folders
from ..storage.ownership import CARD, DATA, MANIFEST, PROJECTION
from ..storage.seals import seal_record
from ..storage.store import Store
from .card import describe_features, renew_card
from .classes import find_used_numbers
from .manifest import read_manifest
from .reader import Table, list_shard_openers, projection_of, public_record_of, read_card
from .records import Manifest
from .shards import BadShard, read_footer

_BLOCK_BYTES = 16 << 20
MOST_SHARDS = 10_000  # the hub's limit on the files in one folder


def export_for_hub(table: Table, output: OutputSettings, own: CardSettings, path: str) -> Store:
    """Check and copy a table. The manifest is written last, so a copy that was killed counts as unfinished.

    The table must be open with its class numbers. `path` is its table.path.
    """
    folder = OutputFolder(output, HUB_COPY)
    store = folder.store
    manifest = public_record_of(table)
    _check_shard_count(manifest, path)
    if manifest.may_name_dropped_classes:
        manifest = _remove_unused_classes(table, manifest)
    projection = projection_of(table)
    card = renew_card(read_card(table), manifest, False, own)
    old = folder.list_earlier_copy(lambda name: _is_shard(store, name))
    read_manifest(store)  # refuses another program's
    if (old_card := store.read(CARD)) and renew_card(old_card, manifest, False, own) != card:
        raise WordtableError(
            f"{store.url}/{CARD} has edits that the export would overwrite.\n"
            "Move that file away. To keep your edits, make them in the README.md of table.path, which every export "
            "copies."
        )
    with removing_empty_folders(store):
        for name in old:
            store.remove(name)
        for entry, (opener, _) in zip(manifest.shards, list_shard_openers(table), strict=True):
            with opener as shard, store.writing(f"{DATA}/{entry.name}") as file:
                shard.check_all()
                shutil.copyfileobj(shard.rewind(), file, _BLOCK_BYTES)
        if projection:
            store.write(PROJECTION, projection.to_bytes())
        store.write(CARD, card)
        store.write_json(MANIFEST, seal_record(_remove_former_splits(manifest).to_json()), indent=1)
    return store


def _check_shard_count(manifest: Manifest, path: str) -> None:
    if len(manifest.shards) <= MOST_SHARDS:
        return
    problem = f"The table has {len(manifest.shards):,} shards, and the hub takes {MOST_SHARDS:,} files in a folder."
    if not manifest.has_occurrences:
        raise WordtableError(f"{problem}\nMake it again in another output.dir, with a larger output.shard_bytes.")
    # After a compaction, any two neighbouring shards of a split hold at least half of compact.max_bytes.
    size = math.ceil(5 * sum(shard.bytes for shard in manifest.shards) / MOST_SHARDS)
    keys = ["stage=compact", f"output.dir={path}", f"compact.max_bytes={max(size, CompactSettings.max_bytes)}"]
    raise WordtableError(f"{problem}\nJoin the shards first, and then export again: wordtable {shlex.join(keys)}")


def _remove_unused_classes(table: Table, manifest: Manifest) -> Manifest:
    """Remove the names of the classes that no row has, since they may be those of dropped files."""
    classes = {
        name: blank_classes(names, find_used_numbers(rows[name] for rows in table.row_groups([name])))
        for name, names in table.classes.items()
    }
    return replace(manifest, classes=classes, features=describe_features(table.schema, classes))


def _remove_former_splits(manifest: Manifest) -> Manifest:
    """Leave out the splits that the table no longer has. It lists them only to recognise its own old files."""
    present = {one.split for one in manifest.inputs if one.is_corpus} | {shard.split for shard in manifest.shards}
    splits = [split for split in manifest.splits if split in present]
    unlabelled = {name: [one for one in own if one in present] for name, own in manifest.unlabelled_splits.items()}
    return replace(manifest, splits=splits, replaced_splits=[], unlabelled_splits=unlabelled)


def _is_shard(store: Store, name: str) -> bool:
    try:
        return bool(read_footer(store, name))
    except BadShard:
        return False
