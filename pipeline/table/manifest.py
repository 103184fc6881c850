"""Reading the job record, and `_manifest.json`, which lists the shards of the table that was last finished."""

import json
import re
from collections.abc import Mapping
from functools import cache
from importlib.metadata import version
from typing import Any

import pyarrow as pa

from ..errors import WordtableError
from ..storage.ownership import DATA, JOB, MANIFEST, PARTIAL
from ..storage.seals import SEAL, is_seal_intact
from ..storage.store import Store
from .migrate import is_sealed_format
from .records import FORMAT_VERSION, JobRecord, Manifest

_LIBRARIES = ("wordtable", "torch", "transformers", "tokenizers", "pyarrow", "datasets", "accelerate", "icu4py")
_RUN = re.compile(rb'\{\s*"format_version": (?!1,)\d+,\s*"run": "(\w+)"')  # format 1 has no run id


class DamagedRecord(WordtableError):
    """A job record or a manifest is corrupt. `content` is its parsed JSON, if it can still be parsed."""

    def __init__(self, store: Store, name: str, content: Any = None) -> None:
        super().__init__(
            f"{store.url}/{name} is damaged, or was not written by wordtable.\n"
            "If this is a table's folder, remove that file and run the command that made the table. No row is lost."
        )
        self.name = name
        self.content = content


def read_manifest(store: Store, name: str = MANIFEST) -> Manifest | None:
    stored = read_record(store, name)
    return Manifest.from_json(stored) if stored else None


def read_job(store: Store) -> JobRecord | None:
    """Read job.json, or else the manifest, which contains the whole job record too."""
    stored = read_record(store, JOB) or read_record(store, MANIFEST)
    return JobRecord.from_json(stored) if stored else None


def require_job(store: Store) -> JobRecord:
    if job := read_job(store):
        return job
    raise refuse_no_table(store)


def refuse_no_table(store: Store) -> WordtableError:
    return WordtableError(
        f"{store.key}={store.url} holds no table: it has no {MANIFEST} and no plan.\n"
        "Check the name. If a run has just started there, it may still be reading its corpus."
    )


def read_run(store: Store, name: str) -> str | None:
    """Read the run id of a job record or a manifest, usually from the file's first bytes alone."""
    head = store.read(name, 256)
    if head is None:
        return None
    if match := _RUN.match(head):
        return match[1].decode()
    stored = read_record(store, name)  # format 1, or a file whose keys have been reordered
    return JobRecord.from_json(stored).run if stored else None


def read_record(store: Store, name: str) -> Any:
    """Read a job record or a manifest as JSON, and check it. Return None if there is none."""
    content = store.read(name)
    if content is None:
        return None
    try:
        found = json.loads(content)
    except ValueError:
        raise DamagedRecord(store, name) from None
    if not (isinstance(found, dict) and isinstance(found.get("format_version"), int) and "fingerprint" in found):
        raise DamagedRecord(store, name)
    if (SEAL in found or is_sealed_format(found)) and not is_seal_intact(found):
        raise DamagedRecord(store, name, found)
    if found["format_version"] > FORMAT_VERSION:
        raise WordtableError(
            f"{store.url} is in format {found['format_version']}, and this wordtable reads up to {FORMAT_VERSION}. "
            "Upgrade wordtable."
        )
    return found


def find_lost_shards(store: Store, manifest: Manifest, sizes: Mapping[str, int] | None = None) -> list[str]:
    """List the paths of the shards that are missing or have the wrong size. `sizes` is a listing of data/.

    An update's new shards may still wait in partial/ for a moment after its manifest is written.
    """
    sizes = store.list_sizes(DATA) if sizes is None else sizes
    lost = [shard for shard in manifest.shards if sizes.get(shard.name) != shard.bytes]
    if lost and manifest.generation:
        sizes = store.list_sizes(PARTIAL) | store.list_sizes(DATA)  # list partial/ first, as shards move from there
        lost = [shard for shard in lost if sizes.get(shard.name) != shard.bytes]
    return [f"{DATA}/{shard.name}" for shard in lost]


def describe_columns(schema: pa.Schema) -> dict[str, str]:
    # Parquet renames a list's items.
    return {field.name: str(field.type).replace("<element: ", "<item: ") for field in schema}


@cache
def list_versions() -> dict[str, str]:
    return {library: version(library) for library in _LIBRARIES}
