"""One file under several names: links to it, and its compressed copies."""

import os
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace

from ...runtime.logs import one_line
from ...storage.locations import is_local
from ..documents import BadFile
from ..library_errors import LibraryError, library_call
from ..sources import Source, strip_compression, strip_query

_CHUNK_BYTES = 1 << 16


def merge_twins(sources: Sequence[Source], named: Collection[str] = ()) -> list[Source]:
    """Keep each file under its real, uncompressed name, so that a later link or copy changes nothing.

    Compressed copies are compared when the file is inspected, which is done only if one of them is new or has changed.
    Only one whose path is `named` is compared here, since it is to be read if it differs.
    """
    distinct = [sources[best] for best, *_ in _group(sources, _identify_file)]
    kept = {}
    for first, *others in _group(distinct, _identify_name):
        source = distinct[first]
        twins = []
        for number in others:
            if distinct[number].path in named and not starts_with(source, distinct[number]):
                kept[number] = distinct[number]
            else:
                twins.append(distinct[number])
        kept[first] = replace(source, twins=tuple(twins), stamp="\n".join(one.stamp for one in (source, *twins)))
    return [kept[number] for number in sorted(kept)]


def refuse_unequal_twins(source: Source) -> None:
    """Refuse a file if a copy of it that is left out has something that it lacks."""
    for twin in source.twins:
        if not starts_with(source, twin):
            raise BadFile(
                f"{one_line(source.name)} and {one_line(twin.name)} are one file by their names, and their contents "
                "differ",
                "Remove the one that is out of date. To read both, rename one, or list both in corpus.path.",
            )


def _group(sources: Sequence[Source], identify: Callable[[Source], Hashable]) -> list[list[int]]:
    """Group the numbers of the sources, with the best first in each group, and the groups in the order of those."""
    groups = defaultdict(list)
    for number, source in enumerate(sources):
        groups[identify(source)].append(number)
    for numbers in groups.values():
        if len(numbers) > 1:
            numbers.sort(key=lambda number: _rank(sources[number]))
    return sorted(groups.values())


def _rank(source: Source) -> tuple[bool, bool, int]:
    """Order the names of one file: a known format first, then no compression, then the fewest links on its path."""
    links = 0
    path = source.path
    while is_local(source.fs) and path != os.path.dirname(path):
        links += os.path.islink(path)
        path = os.path.dirname(path)
    return not source.format, bool(source.compression), links


def _identify_file(source: Source) -> Hashable:
    """Return a key that all links to one file share."""
    status = os.stat(source.path) if is_local(source.fs) and os.path.exists(source.path) else None
    if not status or not status.st_ino:  # some mounts have no inodes
        return id(source.fs), source.path
    return status.st_dev, status.st_ino, status.st_size


def _identify_name(source: Source) -> Hashable:
    """Return a key that a file shares with its compressed copies."""
    # A URL's query may be all that tells two files apart.
    query = source.path.removeprefix(strip_query(source.path))
    return id(source.fs), strip_compression(source.path), query


def starts_with(source: Source, twin: Source) -> bool:
    """Tell whether a file starts with all that its twin holds."""
    try:
        with library_call(), source.open() as stream:
            return all(stream.read(len(chunk)) == chunk for chunk in _read_so_far(twin))
    except LibraryError:  # what cannot be read is not known to be equal
        return False


def _read_so_far(source: Source) -> Iterator[bytes]:
    """Yield a file's content, up to where it is cut off if it is still being compressed."""
    with suppress(EOFError), source.open() as stream:
        read = getattr(stream, "read1", stream.read)  # read would drop what it has when it meets the cut
        while chunk := read(_CHUNK_BYTES):
            yield chunk
