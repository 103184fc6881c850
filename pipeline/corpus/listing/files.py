"""From `corpus.path` or `corpus.dataset` to an ordered list of files, each with its name below the corpus's root."""

import glob
import os
import posixpath
from collections import Counter
from dataclasses import replace
from typing import Any, NamedTuple

from fsspec import AbstractFileSystem

from ...errors import WordtableError, cause
from ...runtime.logs import list_some
from ...settings.schema import CorpusSettings
from ...storage.locations import is_local, locate, stamp
from ...storage.ownership import find_own_files
from ..documents import BadFile
from ..formats.dataset import list_splits, make_sources
from ..library_errors import LibraryError, library_call
from ..sources import Reading, Source, detect_format, strip_query
from .archives import Archive, is_archive, open_archive
from .companions import find_companions
from .duplicates import merge_duplicates
from .folders import Entries, FolderWalker
from .hub_files import HubListing, is_on_hub, list_hub_files
from .naming import name_sources


class Listing(NamedTuple):
    sources: list[Source]  # in order and without duplicates, with the format from corpus.format or the extension
    left_out: dict[str, str]  # the names of the excluded files, each with the reason


def list_files(
    settings: CorpusSettings, output_dir: str | None = None, may_be_empty: bool = False, hub: HubListing | None = None
) -> Listing:
    """List the corpus's files. For a hub data set, the caller may pass a listing that it already has as `hub`."""
    if settings.dataset:
        return _list_dataset(settings, hub)
    if not settings.paths:
        raise WordtableError("corpus.path is not set. Name a file, folder or glob, as in corpus.path=news.jsonl.")
    if settings.subset or settings.data_files:
        raise WordtableError(
            "corpus.subset and corpus.data_files choose among a data set's files, and corpus.path reads all that it "
            "names.\nLeave them out, or give the folder as corpus.dataset."
        )
    output = _find_output_path(output_dir) if output_dir else None
    found = []
    named = set()
    left_out: dict[str, str] = {}
    for url in settings.paths:
        fs, path = locate("corpus.path", url, settings.storage_options)
        reasons: dict[str, str] = {}
        try:
            root, sources = _expand(fs, path, url, settings, output, reasons)
        except LibraryError as failure:
            raise WordtableError(f"corpus.path={url} cannot be read: {cause(failure.error)}.") from None
        reasons = {file[len(root) :].lstrip("/"): reason for file, reason in reasons.items()}
        if not (sources or may_be_empty):
            others = (
                f"\nThese are read only if corpus.path names them: {list_some(sorted(reasons))}." if reasons else ""
            )
            raise WordtableError(f"corpus.path={url} holds no file to read.{others}")
        found.append((root, sources))
        named.add(path)
        left_out |= reasons
    return _drop_duplicates(name_sources(found), named, left_out)


def _list_dataset(settings: CorpusSettings, hub: HubListing | None) -> Listing:
    if is_on_hub(settings):
        hub = hub or list_hub_files(settings)
        settings = replace(settings, revision=hub.commit)
    splits = hub.splits if hub else list_splits(settings)
    sources = [source for split in splits for source in make_sources(split, settings, not hub or hub.streams_parquet)]
    are_chosen = settings.data_files or len(sources) == 1
    companions = {} if are_chosen else find_companions({source.path for source in sources})
    listed = name_sources([(posixpath.dirname(strip_query(source.path)), [source]) for source in sources])
    left_out = {source.name: companions[source.path] for source in listed if source.path in companions}
    return _drop_duplicates([source for source in listed if source.path not in companions], set(), left_out)


def _find_output_path(output_dir: str) -> str:
    """Return output.dir as its file system spells paths, without connecting to a remote one."""
    _, _, address = output_dir.partition("://")
    _, _, path = address.rpartition("@")
    if not path:
        _, path = locate("output.dir", output_dir)
    return path


def _drop_duplicates(sources: list[Source], named: set[str], left_out: dict[str, str]) -> Listing:
    """Remove links and compressed copies. `named` has the paths that corpus.path lists."""
    merged = merge_duplicates(sources, named)
    repeated = Counter(source.name for source in sources) - Counter(source.name for source in merged)
    left_out |= dict.fromkeys(repeated, "they are links to other files, or copies of them")
    read = {source.name for source in merged}  # another entry of corpus.path may name a file that one leaves out
    return Listing(merged, {name: reason for name, reason in left_out.items() if name not in read})


def _expand(
    fs: AbstractFileSystem, path: str, url: str, settings: CorpusSettings, output: str | None, left_out: dict[str, str]
) -> tuple[str, list[Source]]:
    """Expand one entry of `corpus.path` into its root folder and its files in order. Add the others to `left_out`."""
    with library_call():
        is_file = fs.isfile(path)
        is_folder = not is_file and fs.isdir(path)
    # A name that exists is taken as it is, whatever glob characters it holds.
    if is_file and is_archive(path):
        return _expand_archive(_make_source(fs, path, "archive"), url, settings, left_out)
    if is_file:
        return posixpath.dirname(strip_query(path)), [_make_source(fs, path, detect_format(path, settings.format))]
    if is_folder:
        root = path.rstrip("/")
        matches: Entries = {path: {"type": "directory"}}
    elif glob.has_magic(strip_query(url)):
        root, matches = _match_glob(fs, path)
    else:
        raise _explain_absence(fs, path, url)

    walker = FolderWalker(fs, root, settings, output)
    files = dict(walker.find_files(matches))
    with library_call():
        own_files = find_own_files(fs, list(files))
    left_out |= walker.left_out | dict.fromkeys(own_files, "wordtable wrote them")
    left_out |= find_companions(files.keys() - left_out.keys(), "" if is_folder else path)
    if settings.format == "saved" and not any(info.get("saved") for info in files.values()):
        raise WordtableError(f"corpus.path={url} has no state.json, so it was not written by Dataset.save_to_disk.")
    sources = []
    for file in sorted(files.keys() - left_out.keys()):
        info = files[file]
        format_name = "saved" if info.get("saved") else detect_format(file, settings.format)
        if is_archive(file) and not isinstance(fs, Archive):
            _, members = _expand_archive(_make_source(fs, file, "archive", info), url, settings, left_out)
            sources += members
        elif not format_name and info.get("size") == 0:  # for example a marker file that signals a finished copy
            left_out[file] = "they are empty"
        else:
            sources.append(_make_source(fs, file, format_name, info))
    return root, sources


def _expand_archive(
    source: Source, url: str, settings: CorpusSettings, left_out: dict[str, str]
) -> tuple[str, list[Source]]:
    """Expand an archive like a folder. If it cannot be listed, return it as one file, for `Inspector` to report."""
    root = strip_query(source.path)
    try:
        with library_call():
            archive, links = open_archive(source)
    except (LibraryError, BadFile):
        return posixpath.dirname(root), [source]
    left_out |= dict.fromkeys(links, "they are links in an archive")
    return _expand(archive, root, url, settings, None, left_out)


def _make_source(fs: AbstractFileSystem, path: str, format_name: str, info: dict[str, Any] | None = None) -> Source:
    if not format_name:  # it will not be read
        return Source(path, Reading(""), fs=fs)
    if is_local(fs) and not os.path.isfile(path):
        raise _explain_not_regular(path)
    with library_call():
        file_stamp = stamp(fs, path, info)
    return Source(path, Reading(format_name), file_stamp, fs, declared_split=(info or {}).get("split", ""))


def _explain_absence(fs: AbstractFileSystem, path: str, url: str) -> WordtableError:
    """Build the error for a path that is no file, folder or glob."""
    with library_call():
        exists = fs.exists(path)
    if exists:
        return _explain_not_regular(f"corpus.path={url}")
    advice = f"; relative ones start at {os.getcwd()}" if is_local(fs) else " and the connection"
    return WordtableError(f"corpus.path={url} does not exist. Check the name{advice}.")


def _explain_not_regular(what: str) -> WordtableError:
    return WordtableError(
        f"{what} is not a regular file, but a pipe, a device or a link to nothing.\n"
        "A corpus is read more than once: save it as a file first."
    )


def _match_glob(fs: AbstractFileSystem, path: str) -> tuple[str, Entries]:
    """Return the folder in which a glob starts, and the entries that the glob matches.

    As in a shell, `*` follows a symlink to a folder and `**` does not. fsspec's glob follows neither.
    """
    root = path
    with library_call():
        while glob.has_magic(root) and not fs.isdir(root):
            root = posixpath.dirname(root)
    parts = (glob.escape(root) + path[len(root) :]).split("/")
    with library_call():
        # glob and fsspec silently skip an unreadable folder, whose files would seem deleted. scandir raises instead.
        for end in range(root.count("/") + 1, len(parts)) if is_local(fs) else ():
            for folder in _glob(fs, "/".join(parts[:end])) if glob.has_magic(parts[end]) else ():
                if os.path.isdir(folder) and posixpath.basename(folder) != "lost+found":
                    os.scandir(folder).close()
        return root, _glob(fs, "/".join(parts))


def _glob(fs: AbstractFileSystem, pattern: str) -> Entries:
    if not is_local(fs) or "**" in pattern:
        return dict(fs.glob(pattern, detail=True))
    sizes = {path: os.path.getsize(path) if os.path.isfile(path) else None for path in glob.glob(pattern)}
    return {path.rstrip("/"): {"type": "other", "size": size} for path, size in sizes.items()}
