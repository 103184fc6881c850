"""From `corpus.path` or `corpus.dataset` to an ordered list of files, each with its name below the corpus's root."""

import glob
import logging
import os
import posixpath
from collections import Counter
from dataclasses import replace
from typing import Any

from fsspec import AbstractFileSystem

from ...errors import WordtableError, cause
from ...runtime.logs import list_some
from ...settings.schema import CorpusSettings
from ...settings.splits import ALL
from ...storage.locations import is_local, locate, stamp
from ...storage.ownership import find_own_files
from ..decision.appearance import advise_format
from ..decision.splits import choose_split
from ..formats.dataset import list_splits, make_sources
from ..library_errors import LibraryError, library_call
from ..sources import Source, detect_format, strip_query
from .archives import Archive, is_archive, name_unpacked, open_archive
from .companions import find_companions
from .folders import Entries, FolderWalker
from .hub_files import HubListing, is_on_hub, list_hub_files
from .naming import name_sources
from .twins import merge_twins

log = logging.getLogger(__name__)


def find_sources(
    settings: CorpusSettings,
    output_dir: str | None,
    *,
    may_be_empty: bool = False,
    quiet: bool = False,
    hub: HubListing | None = None,
) -> list[Source]:
    """List the corpus's files in order, each once. One whose extension names no format has the format "".

    Unless `quiet`, log what is left out. `hub` has the files of a hub data set, if they have been listed.
    """
    if settings.dataset:
        return _list_dataset(settings, quiet, hub)
    if not settings.paths:
        raise WordtableError("corpus.path is not set. Name a file, folder or glob, as in corpus.path=news.jsonl.")
    output = _find_output_path(output_dir) if output_dir else None
    found = []
    named = set()
    for url in settings.paths:
        fs, path = locate("corpus.path", url, settings.storage_options)
        try:
            found.append(_expand(fs, path, url, settings, output, may_be_empty, quiet))
        except LibraryError as failure:
            raise WordtableError(f"corpus.path={url} cannot be read: {cause(failure.error)}.") from None
        named.add(path)
    sources = name_sources(found)
    if settings.subset or settings.data_files:
        raise WordtableError(
            "corpus.subset and corpus.data_files choose among a data set's files, and corpus.path reads all that it "
            "names.\nLeave them out, or give the folder as corpus.dataset."
        )
    if settings.split not in (None, ALL) and sources and not any(source.format == "saved" for source in sources):
        sources = choose_split(sources, settings.split)
    return _drop_repeats(sources, named, quiet)


def _list_dataset(settings: CorpusSettings, quiet: bool, hub: HubListing | None) -> list[Source]:
    if is_on_hub(settings):
        hub = hub or list_hub_files(settings)
        settings = replace(settings, revision=hub.commit)
    splits = hub.splits if hub else list_splits(settings)
    sources = [source for split in splits for source in make_sources(split, settings, not hub or hub.streams_parquet)]
    are_chosen = settings.data_files or len(sources) == 1
    companions = {} if are_chosen else find_companions({source.path for source in sources})
    listed = name_sources([(posixpath.dirname(strip_query(source.path)), [source]) for source in sources])
    if not quiet:
        _log_left_out({source.name: companions[source.path] for source in listed if source.path in companions})
    return _drop_repeats([source for source in listed if source.path not in companions], set(), quiet)


def _find_output_path(output_dir: str) -> str:
    """Return output.dir as its file system spells paths, without connecting to a remote one."""
    _, _, address = output_dir.partition("://")
    _, _, path = address.rpartition("@")
    if not path:
        _, path = locate("output.dir", output_dir)
    return path


def _drop_repeats(sources: list[Source], named: set[str], quiet: bool) -> list[Source]:
    """Keep one name of each file. `named` has the paths that corpus.path gives."""
    merged = merge_twins(sources, named)
    if len(merged) < len(sources) and not quiet:
        repeated = Counter(source.name for source in sources) - Counter(source.name for source in merged)
        _log_left_out(dict.fromkeys(repeated, "they are links to other files, or copies of them"))
    return merged


def _log_left_out(reasons: dict[str, str]) -> None:
    """Log the names of files, by the reason why each is not read."""
    for reason in dict.fromkeys(reasons.values()):
        names = sorted(name for name in reasons if reasons[name] == reason)
        log.info("Not read, because %s: %s", reason, list_some(names))


def _expand(
    fs: AbstractFileSystem,
    path: str,
    url: str,
    settings: CorpusSettings,
    output: str | None,
    may_be_empty: bool,
    quiet: bool,
) -> tuple[str, list[Source]]:
    """Expand one entry of `corpus.path` into its root folder and its files in order."""
    with library_call():
        is_file = fs.isfile(path)
        is_folder = not is_file and fs.isdir(path)
    # A name that exists is taken as it is, whatever glob characters it holds.
    if is_file and is_archive(path):
        return _expand_archive(_make_source(fs, path, "archive"), url, settings, may_be_empty, quiet)
    if is_file:
        return posixpath.dirname(strip_query(path)), [_make_single_source(fs, path, url, settings)]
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
    left_out = walker.left_out | dict.fromkeys(own_files, "wordtable wrote them")
    companions = find_companions(files.keys() - left_out.keys(), "" if is_folder else path)
    left_out |= companions
    formats = {file: detect_format(file, settings) or "" for file in sorted(files)}
    if not isinstance(fs, Archive):
        formats |= dict.fromkeys(filter(is_archive, formats), "archive")
    formats |= {file: "saved" for file, info in files.items() if info.get("saved")}
    # An empty file of no format, such as a mark that a copy is done, has nothing to lose.
    markers = [file for file, kind in formats.items() if not kind and files[file].get("size") == 0]
    left_out = dict.fromkeys(markers, "they are empty") | left_out
    formats = {file: kind for file, kind in formats.items() if file not in left_out}

    names = {file: file[len(root) :].lstrip("/") for file in (*files, *left_out)}
    if not quiet:
        _log_left_out({names[file]: reason for file, reason in left_out.items()})
    if settings.format == "saved" and not any(info.get("saved") for info in files.values()):
        raise WordtableError(f"corpus.path={url} has no state.json, so it was not written by Dataset.save_to_disk.")
    sources = []
    for file, kind in formats.items():
        source = _make_source(fs, file, kind, files[file])
        if kind == "archive":
            _, members = _expand_archive(source, url, settings, may_be_empty=True, quiet=quiet)
            sources += _leave_out_unpacked(members, source, files, quiet)
        else:
            sources.append(source)
    if not any(source.format for source in sources) and not may_be_empty:
        unknown = [replace(source, name=source.path[len(root) :].lstrip("/")) for source in sources]
        raise _explain_no_file(url, unknown, sorted(names[file] for file in companions), settings)
    return root, sources


def _expand_archive(
    source: Source, url: str, settings: CorpusSettings, may_be_empty: bool, quiet: bool
) -> tuple[str, list[Source]]:
    """Expand an archive as a folder. One that cannot be listed stays one file, which is then found to be bad."""
    root = strip_query(source.path)
    try:
        with library_call():
            archive, links = open_archive(source)
    except LibraryError:
        return posixpath.dirname(root), [source]
    if not quiet:
        _log_left_out({link[len(root) + 1 :]: "they are links in an archive" for link in links})
    return _expand(archive, root, url, settings, None, may_be_empty, quiet)


def _leave_out_unpacked(members: list[Source], archive: Source, files: Entries, quiet: bool) -> list[Source]:
    """Leave out an archive's files that lie unpacked beside it, with the same name and size."""
    folders = (posixpath.dirname(archive.path), name_unpacked(archive.path))
    unpacked = {}
    for member in (member for member in members if isinstance(member.fs, Archive)):
        copies = [files.get(folder + member.path.removeprefix(archive.path), {}) for folder in folders]
        if member.fs.size(member.path) in [copy.get("size") for copy in copies]:
            unpacked[member.path] = member.path[len(folders[0]) + 1 :]
    if not quiet:
        _log_left_out(dict.fromkeys(unpacked.values(), "they lie unpacked beside their archive"))
    return [member for member in members if member.path not in unpacked]


def _make_single_source(fs: AbstractFileSystem, path: str, url: str, settings: CorpusSettings) -> Source:
    """Make the source of a file that corpus.path names, which must have a format."""
    format_name = detect_format(path, settings)
    if not format_name:
        advice = advise_format(Source(path, "", "", fs, name=url), settings)
        raise WordtableError(f"The extension of {url} does not say what it holds.\n{advice}")
    return _make_source(fs, path, format_name)


def _make_source(fs: AbstractFileSystem, path: str, format_name: str, info: dict[str, Any] | None = None) -> Source:
    if not format_name:  # it will not be read
        return Source(path, "", "", fs)
    if is_local(fs) and not os.path.isfile(path):
        raise _explain_not_regular(path)
    with library_call():
        file_stamp = stamp(fs, path, info)
    return Source(path, format_name, file_stamp, fs, declared_split=(info or {}).get("split", ""))


def _explain_absence(fs: AbstractFileSystem, path: str, url: str) -> WordtableError:
    """Build the error for a path that is no file, folder or glob."""
    with library_call():
        exists = fs.exists(path)
    if exists:
        return _explain_not_regular(f"corpus.path={url}")
    advice = f"; relative ones start at {os.getcwd()}" if is_local(fs) else " and the connection"
    return WordtableError(f"corpus.path={url} does not exist. Check the name{advice}.")


def _explain_no_file(
    url: str, unknown: list[Source], companions: list[str], settings: CorpusSettings
) -> WordtableError:
    advice = "Hidden files and wordtable's own are not corpus."
    if unknown:
        names = list_some([source.name for source in unknown])
        advice = f"No extension says what these hold: {names}. {advise_format(unknown[0], settings)}"
    elif companions:
        advice = f"Companions and unfinished copies are read only if corpus.path names them: {list_some(companions)}."
    return WordtableError(f"corpus.path={url} holds no file to read.\n{advice}")


def _explain_not_regular(what: str) -> WordtableError:
    return WordtableError(
        f"{what} is not a regular file, but a pipe, a device or a link to nothing.\n"
        "A corpus is read more than once: save it as a file first."
    )


def _match_glob(fs: AbstractFileSystem, path: str) -> tuple[str, Entries]:
    """Return the folder in which a glob starts, and what it matches.

    It matches as a shell does: `*` follows a link to a folder and `**` does not. fsspec's glob follows neither.
    """
    root = path
    with library_call():
        while glob.has_magic(root) and not fs.isdir(root):
            root = posixpath.dirname(root)
    pattern = glob.escape(root) + path[len(root) :]
    if is_local(fs) and "**" not in pattern:
        return root, {match.rstrip("/"): {"type": "other", "size": _read_size(match)} for match in glob.glob(pattern)}
    with library_call():
        return root, fs.glob(pattern, detail=True)


def _read_size(path: str) -> int | None:
    return os.path.getsize(path) if os.path.isfile(path) else None
