"""Checksums on the small JSON files that we write and later rely on."""

import json
from typing import Any

from xxhash import xxh3_64_hexdigest

from .store import Store

SEAL = "checksum"  # the key of a JSON object that holds the hash of all the others


def seal_record(record: dict[str, Any]) -> dict[str, Any]:
    """Add the checksum to a JSON object. It holds however the object is indented or its keys are ordered."""
    content = {key: value for key, value in record.items() if key != SEAL}
    return content | {SEAL: xxh3_64_hexdigest(json.dumps(content, sort_keys=True).encode())}


def is_seal_intact(record: dict[str, Any]) -> bool:
    return record.get(SEAL) == seal_record(record)[SEAL]


def read_note(store: Store, name: str) -> Any:
    """Read a JSON file that nothing depends on. A damaged one counts as absent."""
    try:
        return json.loads(store.read(name) or b"null")
    except ValueError:
        return None
