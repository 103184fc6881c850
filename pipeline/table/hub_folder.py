"""A copy of a table that is ready to upload: its shards, card, manifest and projection, and nothing else."""

import shutil

from ..errors import WordtableError
from ..settings.schema import CardSettings, OutputSettings
from ..storage.output_folder import removing_empty_folders
from ..storage.ownership import CARD, DATA, JOB, MANIFEST, PROJECTION
from ..storage.seals import seal_record
from ..storage.store import Store
from .card import renew_card
from .manifest import read_manifest
from .reader import Table, list_shard_openers, projection_of, public_record_of, read_card
from .records import Manifest
from .shards import BadShard, read_footer

_BLOCK_BYTES = 16 << 20


def export_for_hub(table: Table, output: OutputSettings, own: CardSettings) -> Store:
    """Check and copy a table. The manifest is written last, so a copy that was killed counts as unfinished."""
    store = Store("output.dir", output.required_dir(), output.storage_options)
    manifest = public_record_of(table)
    projection = projection_of(table)
    card = renew_card(read_card(table), manifest, False, own)
    old = _list_earlier_export(store, manifest, card, own, output.overwrite)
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
        store.write_json(MANIFEST, seal_record(manifest.to_json()), indent=1)
    return store


def _list_earlier_export(
    store: Store, manifest: Manifest, card: bytes, own: CardSettings, overwrite: bool
) -> list[str]:
    """List the files to replace, or refuse the folder. Hidden files, such as those of Git, stay."""
    names = [name for name in store.list("") if name != DATA and not name.startswith(".")]
    shards = [f"{DATA}/{name}" for name in store.list(DATA)]
    foreign = [name for name in names if name not in (MANIFEST, CARD, PROJECTION)]
    foreign += [name for name in shards if not _is_shard(store, name)]
    if foreign or store.exists(JOB):
        held = foreign[0] if foreign else "a table that was made there"
        raise WordtableError(f"output.dir={store.url} holds {held}. export.format=hub needs a folder of its own.")
    if (names or shards) and not overwrite:
        raise WordtableError(f"{store.url} holds an export. Choose another output.dir, or set output.overwrite=true.")
    read_manifest(store)  # refuses another program's
    if (old_card := store.read(CARD)) and renew_card(old_card, manifest, False, own) != card:
        raise WordtableError(
            f"{store.url}/{CARD} has other text or metadata than the new card, and will not be replaced.\n"
            "Move it away. Text in the table's own card is exported each time."
        )
    return [*sorted(names, key=lambda name: name != MANIFEST), *shards]


def _is_shard(store: Store, name: str) -> bool:
    try:
        return bool(read_footer(store, name))
    except BadShard:
        return False
