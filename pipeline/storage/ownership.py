"""Telling the files that wordtable wrote from a user's own."""

import json
import posixpath
import re
from collections.abc import Sequence
from functools import cache

from fsspec import AbstractFileSystem

from .locations import RECORDS

DATA = "data"
MANIFEST = "_manifest.json"
PROJECTION = "_projection.safetensors"
CARD = "README.md"
CARD_MARK = "<!-- Written by wordtable"
JOB = f"{RECORDS}/job.json"
CONFIG = f"{RECORDS}/config.json"  # all settings of the last job, with this machine's paths
RUNS = f"{RECORDS}/runs"  # a run's plan and projection, under its name
PARTIAL = f"{RECORDS}/partial"  # finished work that is not, or not yet, part of the table
SUMS = f"{RECORDS}/sums"  # what a table of means keeps so that it can be updated
DROPPED = f"{RECORDS}/dropped"  # an empty file for each name that output.drop has removed from the table
HISTORY = f"{RECORDS}/history"  # the documents that each update has changed
FILE_LIST = ".wordtable-files.json"  # in a folder of loose results: what it holds, and the names of its files

# A shard of an update has its number in front, and one that an update rewrote has it behind.
_SHARD_NAME = re.compile(r"(?P<split>\w+)-(u\d{5,}-)?\d{5,}-of-\d{5,}(\.u\d{5,})?\.parquet")


def find_shard_split(name: str) -> str | None:
    """Return the split that a shard's name gives, or None for any other name."""
    found = _SHARD_NAME.fullmatch(name)
    return found["split"] if found else None


def find_own_files(fs: AbstractFileSystem, paths: Sequence[str]) -> set[str]:
    """Find those of some paths that belong to a table or to another stage's results."""

    @cache
    def is_table(folder: str) -> bool:
        manifest = f"{folder}/{MANIFEST}"
        return fs.isfile(f"{folder}/{JOB}") or (fs.isfile(manifest) and b'"format_version"' in fs.head(manifest, 64))

    @cache
    def list_results(folder: str) -> list[str]:
        path = f"{folder}/{FILE_LIST}"
        return json.loads(fs.cat_file(path))["files"] if fs.isfile(path) else []

    def is_own(path: str) -> bool:
        folder, name = posixpath.split(path)
        if find_shard_split(name) and posixpath.basename(folder) == DATA:
            return is_table(posixpath.dirname(folder))
        if name in (MANIFEST, PROJECTION, CARD):
            return is_table(folder)
        return name in list_results(folder)

    return set(filter(is_own, paths))
