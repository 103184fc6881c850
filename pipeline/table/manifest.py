"""`_manifest.json`, which exists if and only if the table is complete, and the job record that precedes it."""

from collections import Counter
from importlib.metadata import version
from typing import Any

import pyarrow as pa

from ..errors import WordtableError
from ..locations import RECORDS
from .shards import DATA, FORMAT_VERSION
from .store import Store

MANIFEST = "_manifest.json"
JOB = f"{RECORDS}/job.json"

_LIBRARIES = ("wordtable", "torch", "transformers", "tokenizers", "pyarrow", "datasets", "accelerate", "icu4py")
_SHARD_FACTS = ("rows", "bytes", "checksum", "backend", "precision", "device")


def read_manifest(store: Store) -> dict[str, Any] | None:
    return _read(store, MANIFEST)


def read_job(store: Store) -> dict[str, Any] | None:
    """What the table is made from. A manifest says all of that too, should the hidden folder be lost."""
    return _read(store, JOB) or _read(store, MANIFEST)


def required_job(store: Store) -> dict[str, Any]:
    if job := read_job(store):
        return job
    raise WordtableError(
        f"{store.key}={store.url} holds no table: it has no {MANIFEST} and no plan.\n"
        "Check the name. If a run has just started there, it may still be reading its corpus."
    )


def lost_shards(store: Store, manifest: dict[str, Any]) -> list[str]:
    present = set(store.list(DATA))
    return [shard["name"] for shard in manifest["shards"] if shard["name"] not in present]


def make_manifest(
    job: dict[str, Any], schema: pa.Schema, shards: dict[str, dict[str, Any]], work: list[dict[str, Any]]
) -> dict[str, Any]:
    """`shards` are the footers of the table's files, and `work` those of the files that the model's output went to."""
    statuses: Counter[str] = Counter()
    for footer in work:
        statuses.update(footer["status_counts"])
    return job | {
        "rows": sum(footer["rows"] for footer in shards.values()),
        "dim": schema.field("embedding").type.list_size,
        "status_counts": dict(statuses),
        "columns": columns_of(schema),
        **{fact: joined([footer[fact] for footer in work]) for fact in ("backend", "precision", "device")},
        "versions": {library: version(library) for library in _LIBRARIES},
        "shards": [
            {"name": name, **{fact: footer[fact] for fact in _SHARD_FACTS if fact in footer}}
            for name, footer in shards.items()
        ],
    }


def columns_of(schema: pa.Schema) -> dict[str, str]:
    # Parquet renames a list's items.
    return {field.name: str(field.type).replace("<element: ", "<item: ") for field in schema}


def joined(values: list[str]) -> str:
    """One name where all agree, else the names joined by +."""
    return "+".join(sorted({name for value in values for name in value.split("+")}))


def _read(store: Store, name: str) -> dict[str, Any] | None:
    found = store.read_json(name)
    if found is not None and not (isinstance(found, dict) and {"format_version", "fingerprint"} <= found.keys()):
        raise WordtableError(f"{store.url}/{name} was not written by wordtable. Choose another {store.key}.")
    if found and found["format_version"] > FORMAT_VERSION:
        raise WordtableError(
            f"{store.url} is in format {found['format_version']}, and this wordtable reads up to {FORMAT_VERSION}. "
            "Upgrade wordtable."
        )
    return found
