"""The relative names of a corpus's files. Tables store them and are shared, so no name is an absolute path."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile

from ...settings.secrets import redact
from ..sources import Source, strip_query


def name_sources(found: Sequence[tuple[str, list[Source]]]) -> list[Source]:
    """Name the files of each root by their paths below the folder that all roots share."""
    depths = _count_dropped_folders([root for root, _ in found])
    return [_name_source(source, depths[root]) for root, sources in found for source in sources]


def _name_source(source: Source, depth: int) -> Source:
    name = redact("/".join(strip_query(source.path).split("/")[depth:]))
    # A file name may contain bytes that are not UTF-8, which doc_id cannot hold.
    return replace(source, name=name.encode(errors="backslashreplace").decode())


def _count_dropped_folders(roots: list[str]) -> dict[str, int]:
    """For each root, count the leading path components that are removed from its files' names."""
    parts = {root: root.rstrip("/").split("/") for root in roots}
    shared = len(list(takewhile(lambda folders: len(set(folders)) == 1, zip(*parts.values(), strict=False))))
    if "" in roots:  # the top of an archive, whose paths do not start with a slash
        shared = 0
    depths = dict.fromkeys(roots, shared)
    absolute = [root for root in parts if root.startswith("/")]
    if shared > 1 or not absolute:
        return depths
    # The roots have no common folder. Keep the fewest trailing folders that distinguish each root from the others.
    for kept in range(1, max(len(parts[root]) for root in absolute) + 1):
        depths |= {root: max(len(parts[root]) - kept, 1) for root in absolute}
        prefixes = {root: "/".join(parts[root][depths[root] :]) + "/" for root in parts}
        if not any(prefixes[other].startswith(prefixes[root]) for root in absolute for other in parts if other != root):
            break
    return depths
