"""Walking the folders of a corpus."""

import json
import os
import posixpath
from collections.abc import Iterator
from typing import Any

from fsspec import AbstractFileSystem

from ...errors import WordtableError
from ...settings.schema import CorpusSettings
from ...settings.splits import ALL
from ...storage.locations import is_local
from ..formats.dataset import explain_splits
from ..library_errors import library_call

# What Spark, Dask, Windows and macOS put into a folder and hide without a leading dot.
_BOOKKEEPING = {"_SUCCESS", "_metadata", "_common_metadata", "Thumbs.db", "desktop.ini", "__MACOSX"}

Entries = dict[str, dict[str, Any]]  # fsspec's `info` for each path


class FolderWalker:
    """Finds the files below a root, and leaves out hidden ones and output.dir."""

    def __init__(self, fs: AbstractFileSystem, root: str, settings: CorpusSettings, output: str | None) -> None:
        self._fs = fs
        self._root = root
        self._split = settings.split
        self._resolve = os.path.realpath if is_local(fs) else str
        self._output = output if output and self._is_inside(output, root) else None
        self.left_out: dict[str, str] = {}  # paths, each with the reason

    def find_files(self, entries: Entries, above: tuple[str, ...] = ()) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the path and info of each file in or below `entries`. `above` lists the enclosing folders."""
        for path, info in entries.items():
            if any(part.startswith(".") or part in _BOOKKEEPING for part in path[len(self._root) :].split("/")):
                self.left_out[path] = "they are hidden"
            elif self._output and self._is_inside(path, self._output):
                self.left_out[path] = "they are output.dir"
            elif info["type"] == "file" or (info["type"] != "directory" and not self._is_folder(path)):
                yield path, info
            elif not any(self._is_inside(folder, path) for folder in above):  # skip a symlink cycle
                yield from self._enter(path, (*above, path))

    def _enter(self, folder: str, above: tuple[str, ...]) -> Iterator[tuple[str, dict[str, Any]]]:
        """Yield the files below a folder. For a saved data set, yield only its Arrow files, marked as `saved`."""
        with library_call():
            listed = self._fs.ls(folder, detail=True)
        entries = {entry["name"].rstrip("/"): entry for entry in listed}
        entries.pop(folder.rstrip("/"), None)
        paths = {posixpath.basename(path): path for path in entries}
        if "dataset_dict.json" in paths:
            with library_call():  # the file may be damaged, or hold any JSON
                splits = list(map(str, json.loads(self._fs.cat_file(paths["dataset_dict.json"]))["splits"]))
            wanted = self._split or (splits[0] if len(splits) == 1 else None)
            if wanted not in (*splits, ALL):
                raise explain_splits(f"{folder} holds the splits {', '.join(splits)}", splits)
            for split in splits if wanted == ALL else [wanted]:
                yield from ((path, info | {"split": split}) for path, info in self._enter(f"{folder}/{split}", above))
        elif "state.json" in paths and "dataset_info.json" in paths:
            with library_call():
                state = json.loads(self._fs.cat_file(paths["state.json"]))
                names = [str(file["filename"]) for file in state["_data_files"]]
            for name in names:
                if name not in paths:
                    raise WordtableError(
                        f"{folder} lacks {name}, which its state.json lists. Copy or save the whole data set again."
                    )
                yield paths[name], entries[paths[name]] | {"saved": True}
        else:
            yield from self.find_files(entries, above)

    def _is_folder(self, path: str) -> bool:
        with library_call():
            return self._fs.isdir(path)

    def _is_inside(self, path: str, folder: str) -> bool:
        return (self._resolve(path) + "/").startswith(self._resolve(folder).rstrip("/") + "/")
