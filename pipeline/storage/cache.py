"""The one cache: results that can be computed again, stored as files that are named after all that decides them."""

import json
from dataclasses import dataclass
from typing import Any

from xxhash import xxh3_64_hexdigest, xxh3_128_hexdigest

from .store import Store

_CHECKSUM_BYTES = 16


def hash_key(key: Any) -> str:
    """Hash plain values and dataclasses. Any other object counts as its text."""
    encoded = json.dumps(key, default=lambda value: getattr(value, "__dict__", None) or str(value))
    return xxh3_128_hexdigest(encoded.encode())[:24]


@dataclass(frozen=True)
class CacheEntry:
    """One cached result. Its file ends in a checksum, because it is written without a sync and a crash may cut it."""

    store: Store
    path: str

    @staticmethod
    def of(store: Store, prefix: str, key: Any) -> "CacheEntry":
        """Find the entry for a key. `prefix` is its folder, and perhaps the start of its name."""
        return CacheEntry(store, prefix + hash_key(key))

    def read(self) -> bytes | None:
        """Return the content, or None if there is none. A damaged entry is removed."""
        stored = self.store.read(self.path)
        if stored is None:
            return None
        content = stored[:-_CHECKSUM_BYTES]
        if stored[-_CHECKSUM_BYTES:] == xxh3_64_hexdigest(content).encode():
            return content
        self.store.remove(self.path)
        return None

    def write(self, result: Any) -> None:
        """Store bytes as they are, and plain values as JSON. If another process was first, its result stays."""
        content = result if isinstance(result, bytes) else json.dumps(result).encode()
        self.store.write(self.path, content + xxh3_64_hexdigest(content).encode(), replace=False, durable=False)
