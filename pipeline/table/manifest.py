"""Reading the job record, and `_manifest.json`, which lists the shards of the table that was last finished."""

import re
from importlib.metadata import version
from typing import Any

import pyarrow as pa

from ..errors import WordtableError
from ..storage.ownership import DATA, JOB, MANIFEST
from ..storage.store import Store
from .records import FORMAT_VERSION, JobRecord, Manifest

_LIBRARIES = ("wordtable", "torch", "transformers", "tokenizers", "pyarrow", "datasets", "accelerate", "icu4py")
_RUN = re.compile(rb'\{\s*"format_version": 2,\s*"run": "(\w+)"')


def read_manifest(store: Store) -> Manifest | None:
    stored = read_record(store, MANIFEST)
    return Manifest.from_json(stored) if stored else None


def read_job(store: Store) -> JobRecord | None:
    """Read what the table is made from. A manifest says all of that too, should the hidden folder be lost."""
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
    """Read which run a job record or a manifest is of, at a cost that does not follow the number of inputs."""
    head = store.read(name, 256)
    if head is None:
        return None
    if match := _RUN.match(head):
        return match[1].decode()
    stored = read_record(store, name)  # its keys are in another order
    return JobRecord.from_json(stored).run if stored else None


def read_record(store: Store, name: str) -> Any:
    found = store.read_json(name)
    if found is not None and not (isinstance(found, dict) and {"format_version", "fingerprint"} <= found.keys()):
        raise WordtableError(f"{store.url}/{name} was not written by wordtable. Choose another {store.key}.")
    if found and found["format_version"] > FORMAT_VERSION:
        raise WordtableError(
            f"{store.url} is in format {found['format_version']}, and this wordtable reads up to {FORMAT_VERSION}. "
            "Upgrade wordtable."
        )
    return found


def find_lost_shards(store: Store, manifest: Manifest) -> list[str]:
    present = set(store.list(DATA))
    return [shard.name for shard in manifest.shards if shard.name not in present]


def describe_columns(schema: pa.Schema) -> dict[str, str]:
    # Parquet renames a list's items.
    return {field.name: str(field.type).replace("<element: ", "<item: ") for field in schema}


def list_versions() -> dict[str, str]:
    return {library: version(library) for library in _LIBRARIES}
