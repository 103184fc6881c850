"""Finding files that are listed under several names, as links or as compressed copies."""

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


def merge_duplicates(sources: Sequence[Source], named: Collection[str] = ()) -> list[Source]:
    """Keep one source for each file, under its real, uncompressed name, so that adding a link changes no doc_id.

    Comparing a file with its compressed copies is slow, so `check_compressed_copies` does it later, and only for new or
    changed files. A copy that corpus.path lists (`named`) is compared here, because it is read if it differs.
    """
    distinct = [sources[best] for best, *_ in _group(sources, _identify_file)]
    kept = {}
    for first, *others in _group(distinct, _identify_name):
        source = distinct[first]
        copies = []
        for number in others:
            if distinct[number].path in named and not starts_with(source, distinct[number]):
                kept[number] = distinct[number]
            else:
                copies.append(distinct[number])
        stamp = "\n".join(one.stamp for one in (source, *copies))
        kept[first] = replace(source, compressed_copies=tuple(copies), stamp=stamp)
    return [kept[number] for number in sorted(kept)]


def check_compressed_copies(source: Source) -> None:
    """Refuse a file if one of its compressed copies, which are not read, has content that the file lacks."""
    for copy in source.compressed_copies:
        if not starts_with(source, copy):
            raise BadFile(
                f"{one_line(source.name)} and {one_line(copy.name)} look like copies of one file by their names, but "
                "their contents differ",
                "Remove the one that is out of date. To read both, rename one, or list both in corpus.path.",
            )


def _group(sources: Sequence[Source], identify: Callable[[Source], Hashable]) -> list[list[int]]:
    """Group the indices of the sources by key. The preferred name leads each group and orders the groups."""
    groups = defaultdict(list)
    for number, source in enumerate(sources):
        groups[identify(source)].append(number)
    for numbers in groups.values():
        if len(numbers) > 1:
            numbers.sort(key=lambda number: _rank(sources[number]))
    return sorted(groups.values())


def _rank(source: Source) -> tuple[bool, bool, int]:
    """Return the sort key that prefers a known format, then no compression, then the fewest symlinks in the path."""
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


def starts_with(source: Source, prefix: Source) -> bool:
    """Tell whether the whole decompressed content of `prefix` is at the start of `source`."""
    try:
        with library_call(), source.open() as stream:
            return all(stream.read(len(chunk)) == chunk for chunk in _read_chunks(prefix))
    except LibraryError:  # what cannot be read is not known to be equal
        return False


def _read_chunks(source: Source) -> Iterator[bytes]:
    """Yield a file's content in chunks. Accept a truncated file, since it may still be being compressed."""
    with suppress(EOFError), source.open() as stream:
        read = getattr(stream, "read1", stream.read)  # `read` would lose its buffered data at a truncation
        while chunk := read(_CHUNK_BYTES):
            yield chunk
