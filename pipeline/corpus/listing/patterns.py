"""Matching files against the paths and globs in corpus.path or corpus.splits, and suggesting such globs."""

import posixpath
import re
from collections.abc import Sequence

from fsspec.utils import glob_translate

from ...settings.schema import CorpusSettings
from ...storage.locations import is_local
from ..sources import Source, strip_compression
from .archives import Archive

_MAX_LISTED = 20


def is_matched(path: str, entry: str) -> bool:
    """Tell whether `entry`, taken literally or as a glob, matches a file or one of its parent folders."""
    entry = entry.rstrip("/")
    if f"{path}/".startswith(f"{entry}/"):
        return True
    entry = re.sub(r"(?<=[^/])\*\*|\*\*(?=[^/])", "*", entry)  # fsspec takes ** only as a whole part of a path
    return any(re.match(glob_translate(entry + below), path) for below in ("", "/**"))


def write_globs(chosen: Sequence[Source], listed: Sequence[Source]) -> list[str]:
    """Return globs or paths that match `chosen` and no other listed file, or an empty list if too many are needed."""
    by_ending: dict[str, list[str]] = {}
    for source in chosen:
        stem, _ = posixpath.splitext(strip_compression(source.path))
        by_ending.setdefault(source.path.removeprefix(stem), []).append(source.path)
    entries = []
    for ending, paths in by_ending.items():
        folder = posixpath.commonprefix(paths).rpartition("/")[0]
        depth = "/" if all(posixpath.dirname(path) == folder for path in paths) else "/**/"
        start = posixpath.commonprefix([posixpath.basename(path).removesuffix(ending) for path in paths])
        globs = (f"{folder}{depth}{prefix}*{ending}" for prefix in ("", start))
        exact = (glob for glob in globs if {one.path for one in listed if is_matched(one.path, glob)} == set(paths))
        entries += [glob] if (glob := next(exact, None)) else paths
    fs = chosen[0].fs
    urls = entries if is_local(fs) or isinstance(fs, Archive) else list(map(fs.unstrip_protocol, entries))
    return urls if len(urls) <= _MAX_LISTED else []


def write_corpus_path(chosen: Sequence[Source], listed: Sequence[Source], settings: CorpusSettings) -> str | list[str]:
    """Return a value of corpus.path that selects `chosen`, or an empty list if there is none, as inside an archive."""
    can_name = settings.path and not any(isinstance(source.fs, Archive) for source in chosen)
    entries = write_globs(chosen, listed) if can_name else []
    return entries[0] if len(entries) == 1 else entries
