"""From `corpus.path` to an ordered list of files, each with its format."""

import bz2
import glob
import gzip
import json
import logging
import lzma
import os
import posixpath
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from io import BufferedReader
from typing import IO, Any

import pyarrow as pa
from fsspec import AbstractFileSystem

from ..errors import WordtableError, cause
from ..locations import RECORDS, is_local, locate, stamp
from ..settings.schema import CorpusSettings

log = logging.getLogger(__name__)

_FORMATS = {
    "text": (".txt", ".text"),
    "jsonl": (".jsonl", ".ndjson"),
    "json": (".json",),
    "csv": (".csv",),
    "tsv": (".tsv", ".tab"),
    "parquet": (".parquet", ".pq"),
    "conllu": (".conllu",),
    "conll": (".conll", ".iob", ".bio"),
}
# Each of these raises on a cut-off stream. The zstandard package, which fsspec would use, ends it quietly.
_DECOMPRESSORS: dict[str, Callable[[Any], Any]] = {
    ".gz": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    **dict.fromkeys((".zst", ".zstd"), lambda file: BufferedReader(pa.CompressedInputStream(file, "zstd"))),
}


@dataclass(frozen=True)
class Source:
    path: str
    format: str
    stamp: str
    fs: AbstractFileSystem = None
    name: str = ""  # the path below the corpus's root

    @property
    def compression(self) -> str | None:
        return _extensions(self.path)[1]

    @property
    def seeks(self) -> bool:
        """Whether a reader can go to a record without reading all that lies before it."""
        if self.format in ("json", "saved", "dataset") or self.compression:
            return False
        return "http" not in self.fs.protocol  # not every web server takes a range

    @contextmanager
    def open(self) -> Iterator[IO[bytes]]:
        whole = {"block_size": 0} if "http" in self.fs.protocol and self.format != "parquet" else {}
        with open(self.path, "rb") if is_local(self.fs) else self.fs.open(self.path, "rb", **whole) as file:
            if self.compression and self.fs.size(self.path) == 0:
                raise EOFError("it has no bytes at all")
            yield _DECOMPRESSORS[self.compression](file) if self.compression else file


def find_sources(settings: CorpusSettings, output_dir: str | None) -> list[Source]:
    if settings.dataset:
        from .dataset import dataset_stamp

        name = posixpath.basename(settings.dataset.rstrip("/"))
        return [Source(settings.dataset, "dataset", dataset_stamp(settings), name=name)]
    if not settings.path:
        raise WordtableError("corpus.path is not set. Name a file, folder or glob, as in corpus.path=news.jsonl.")
    output = output_dir and (output_dir.partition("://")[2].rpartition("@")[2] or locate("output.dir", output_dir)[1])
    sources, roots = [], []
    for url in settings.path:
        fs, path = locate("corpus.path", url, settings.storage_options)
        try:
            root, found = _expand(fs, path, url, settings, output)
        except WordtableError:
            raise
        except Exception as error:  # each file system has errors of its own
            raise WordtableError(f"corpus.path={url} cannot be read: {cause(error)}.") from None
        roots.append(root)
        sources += found
    parts = os.path.commonprefix([root.split("/") for root in roots])
    return [replace(s, name="/".join(_without_query(s.path).split("/")[len(parts) :])) for s in sources]


def _expand(
    fs: AbstractFileSystem, path: str, url: str, settings: CorpusSettings, output: str | None
) -> tuple[str, list[Source]]:
    """One entry of `corpus.path`: the folder that names start from, and its files in order."""
    # A name that exists is taken as it is, whatever glob characters it holds.
    if fs.isfile(path):
        if not (kind := _format(path, settings)):
            raise WordtableError(
                f"The extension of {url} does not say what it holds.\nSet corpus.format to one of {', '.join(_FORMATS)}."
            )
        return posixpath.dirname(_without_query(path)), [Source(path, kind, stamp(fs, path), fs)]
    if fs.isdir(path):
        root, matches = path.rstrip("/"), {path: {"type": "directory"}}
    elif glob.has_magic(url):
        root = path
        while not fs.isdir(root) and glob.has_magic(root):
            root = posixpath.dirname(root)
        matches = fs.glob(glob.escape(root) + path[len(root) :], detail=True)
    elif fs.exists(path):
        raise WordtableError(
            f"corpus.path={url} is not a regular file. A corpus is read more than once: save it first."
        )
    else:
        raise WordtableError(f"corpus.path={url} does not exist. Check the name; relative ones start at {os.getcwd()}.")
    if saved := _saved_files(fs, root, settings):
        if root == path.rstrip("/"):
            return root, [Source(file, "saved", stamp(fs, file), fs) for file in saved]
    elif settings.format == "saved":
        raise WordtableError(f"corpus.path={url} has no state.json, so it was not written by Dataset.save_to_disk.")
    files = dict(_files(fs, matches, root, output))
    formats = {file: _format(file, settings) for file in sorted(files)}
    others = [file[len(root) + 1 :] for file, kind in formats.items() if not kind]
    named = ", ".join(others[:5]) + (f" and {len(others) - 5} more" if len(others) > 5 else "")
    if len(others) == len(files):
        advice = f"Set corpus.format to read {named}." if others else "Hidden files and output.dir are not corpus."
        raise WordtableError(f"corpus.path={url} holds no file to read.\n{advice}")
    if others:
        log.warning("Not read, because the extension names no format (corpus.format does): %s", named)
    return root, [Source(file, kind, stamp(fs, file, files[file]), fs) for file, kind in formats.items() if kind]


def _files(
    fs: AbstractFileSystem, entries: dict[str, Any], root: str, output: str | None
) -> Iterator[tuple[str, dict[str, Any]]]:
    """The files at and below some entries, less hidden ones and tables that wordtable wrote."""
    real = os.path.realpath if is_local(fs) else str

    def inside(path: str, folder: str) -> bool:
        return (real(path) + "/").startswith(real(folder).rstrip("/") + "/")

    if output and not inside(output, root):
        output = None
    for path, info in entries.items():
        if "/." in path[len(root) :] or (output and inside(path, output)):
            continue
        if info["type"] == "directory" or (info.get("islink") and fs.isdir(path)):
            if info.get("islink") and inside(posixpath.dirname(path), path):
                continue  # a link back to a folder above
            below = {entry["name"]: entry for entry in fs.ls(path, detail=True) if entry["name"].rstrip("/") != path}
            if not any(posixpath.basename(name) == RECORDS for name in below):
                yield from _files(fs, below, root, output)
        else:
            yield path, info


def _saved_files(fs: AbstractFileSystem, folder: str, settings: CorpusSettings) -> list[str]:
    if fs.isfile(f"{folder}/dataset_dict.json"):
        splits = json.loads(fs.cat_file(f"{folder}/dataset_dict.json"))["splits"]
        split = settings.split or (splits[0] if len(splits) == 1 else None)
        if split not in splits:
            raise WordtableError(f"{folder} holds several splits. Set corpus.split to one of {', '.join(splits)}.")
        folder = f"{folder}/{split}"
    if not (fs.isfile(f"{folder}/state.json") and fs.isfile(f"{folder}/dataset_info.json")):
        return []
    return [f"{folder}/{file['filename']}" for file in json.loads(fs.cat_file(f"{folder}/state.json"))["_data_files"]]


def _format(path: str, settings: CorpusSettings) -> str | None:
    extension = _extensions(path)[0]
    return settings.format or next((kind for kind, endings in _FORMATS.items() if extension in endings), None)


def _extensions(path: str) -> tuple[str, str | None]:
    """The extension that names the format, and the one that names the compression."""
    stem, last = posixpath.splitext(_without_query(path).lower())
    return (posixpath.splitext(stem)[1], last) if last in _DECOMPRESSORS else (last, None)


def _without_query(path: str) -> str:
    return path.partition("?")[0] if path.startswith(("http://", "https://")) else path
