"""Listing the files of a hub data set at one commit. The listing is cached, so the hub is asked only once."""

import contextlib
import json
import os
from dataclasses import dataclass, replace
from typing import Any

from xxhash import xxh3_128_hexdigest

from ...errors import WordtableError
from ...settings.schema import CorpusSettings
from ...storage.cache import CacheEntry
from ...storage.hub import Hub, open_assets, split_url
from ..formats.dataset import SplitListing, list_splits

# The built-in loaders of `datasets`, which are not hub repositories.
_PACKAGED = ("arrow", "csv", "json", "pandas", "parquet", "text", "webdataset", "xml")


@dataclass(frozen=True)
class HubListing:
    commit: str
    splits: list[SplitListing]
    streams_parquet: bool = False  # for older tables, whose ids number the rows of a split instead of a file

    def to_json(self) -> dict[str, Any]:
        return {"commit": self.commit, "splits": [vars(split) for split in self.splits]}

    @staticmethod
    def from_json(stored: dict[str, Any]) -> "HubListing":
        return HubListing(stored["commit"], [SplitListing(**split) for split in stored["splits"]])


def is_on_hub(settings: CorpusSettings) -> bool:
    name = settings.dataset
    return bool(name and name not in _PACKAGED and "://" not in name and not os.path.exists(os.path.expanduser(name)))


def list_hub_files(settings: CorpusSettings, *, fetch: bool = False) -> HubListing:
    """List a hub data set. With `fetch`, also download the files that our own readers will read."""
    assert settings.dataset
    hub = Hub("corpus.dataset")
    repository = hub.resolve(settings.dataset, settings.revision, "dataset")
    key = [settings.dataset, repository.commit, settings.subset, settings.split, settings.data_files]
    # The name must not change between releases, since a machine that is offline cannot list the data set again.
    name = f"hub/{xxh3_128_hexdigest(ascii(key).encode())}"
    stored = None
    with contextlib.suppress(WordtableError):
        stored = CacheEntry(open_assets(), name).read()
    if stored:
        listing = HubListing.from_json(json.loads(stored))
    else:
        splits = hub.ask(settings.dataset, list_splits, replace(settings, revision=repository.commit))
        listing = HubListing(repository.commit, splits)
        with contextlib.suppress(WordtableError):
            CacheEntry(open_assets(), name).write(listing.to_json())
    if fetch:
        paths = {split_url(url)[2] for split in listing.splits if split.is_plain for url in split.urls}
        hub.fetch(repository, paths.__contains__)
    return listing
