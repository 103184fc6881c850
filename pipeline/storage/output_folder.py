"""The one guard on output.dir: no stage replaces a file that wordtable did not write, nor its own files unasked."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from datetime import datetime
from typing import IO

import xxhash

from ..errors import WordtableError
from ..runtime import signals
from ..runtime.logs import list_some
from ..settings.schema import OutputSettings
from .locations import RECORDS
from .ownership import CARD, CARD_MARK, DATA, FILE_LIST, JOB, MANIFEST, PROJECTION
from .store import STAGED, Store

# What a folder can hold. The list of files records one of these, or "tokenizer", "model" or "audit".
TABLE = "table"
HUB_COPY = "copy for the hub"  # it has no list of files, so this is never stored
RESULTS = "results"  # exports, scores and comparisons, which may share a folder with anything

_BLOCK_BYTES = 16 << 20

Content = bytes | Callable[[IO[bytes]], None]


class OutputFolder:
    """Checks output.dir when it is opened, so that a stage is refused before it does any work.

    A tokenizer, a model or an audit needs a folder of its own. For `RESULTS`, give the `names` of the files instead.
    """

    def __init__(self, output: OutputSettings, holds: str, names: Sequence[str] = (), writer: str = "writer") -> None:
        self.store = Store("output.dir", output.required_dir(), output.storage_options, writer)
        self.url = self.store.url
        self._holds = holds
        self._overwrite = output.overwrite
        if holds == TABLE:
            self._refuse_foreign_table_files()
        elif holds != HUB_COPY:
            self._find_replaceable(names)
            with removing_empty_folders(self.store):
                self.store.require_folder(STAGED)

    def write(self, files: Iterable[tuple[str, Content]]) -> None:
        """Write all files aside, then put them in place of the old ones."""
        store = self.store
        aside = {}  # for each file's name, its staged name
        with signals.graceful_stop(), removing_empty_folders(self.store):
            try:
                for name, content in files:
                    aside[name] = f"{STAGED}/{store.writer}.{os.getpid()}.{name}"
                    with store.writing(aside[name]) as file:
                        if isinstance(content, bytes):
                            file.write(content)
                        else:
                            content(file)
                self._put_in_place(aside)
            finally:
                for staged in aside.values():
                    store.remove(staged)

    def list_earlier_copy(self, is_shard: Callable[[str], bool]) -> list[str]:
        """List the files of an earlier copy for the hub, the manifest first, or refuse the folder.

        Any other file is refused, because it would be uploaded too. Hidden files, such as those of Git, stay.
        """
        names = [name for name in self.store.list("") if name != DATA and not name.startswith(".")]
        shards = [f"{DATA}/{name}" for name in self.store.list(DATA)]
        foreign = [name for name in names if name not in (MANIFEST, CARD, PROJECTION)]
        foreign += [name for name in shards if not is_shard(name)]
        if foreign or self.store.exists(JOB):
            held = foreign[0] if foreign else "a table that was made there"
            raise WordtableError(f"output.dir={self.url} holds {held}. export.format=hub needs a folder of its own.")
        self._require_overwrite([*names, *shards])
        return [*sorted(names, key=lambda name: name != MANIFEST), *shards]

    def _put_in_place(self, aside: dict[str, str]) -> None:
        """Replace the old files by the staged ones, and bring the list of files up to date."""
        store = self.store
        old = self._find_replaceable(list(aside))
        holds, known = self._read_list()
        kept = {name: digests for name, digests in known.items() if name not in old}
        new = {name: [self._hash_file(staged)] for name, staged in aside.items()}
        # Listed before they are moved, so that output.overwrite can still clear up after a crash.
        self._write_list(holds, known | {name: [*known.get(name, ()), *new[name]] for name in new})
        for name in old:
            store.remove(name)
        for name, staged in aside.items():
            with store.explain_errors("write", name):
                store.move_file(staged, name)
        self._write_list(holds, kept | new)

    def _find_replaceable(self, names: Sequence[str]) -> set[str]:
        """Return the old files that new ones of these names replace, or refuse the folder."""
        store = self.store
        if (store.info("") or {}).get("type") == "file" or (store.local and os.path.isfile(store.root)):
            raise WordtableError(f"output.dir={self.url} is a file. Name a folder.")
        present = set(store.list("")) - {RECORDS}
        holds, known = self._read_list()
        replaced = present.intersection(names)
        if self._holds != RESULTS:
            holds = TABLE if self._has_table() else holds
            if holds != self._holds:
                raise WordtableError(
                    f"output.dir={self.url} holds {_describe(holds)}, not {_describe(self._holds)}. "
                    "Name another folder."
                )
            self._require_overwrite(sorted(present - {DATA}) or store.list(DATA))
            replaced |= present.intersection(known)
        for name in sorted(replaced):
            if name not in known:
                raise self._explain_foreign_file(name)
            if self._hash_file(name) not in known[name]:
                raise WordtableError(
                    f"output.dir={self.url} has a {name} that was changed after wordtable wrote it, and so will not "
                    "be replaced.\nMove it away, or name another folder."
                )
        self._require_overwrite(sorted(replaced))
        return replaced

    def _require_overwrite(self, existing: Sequence[str]) -> None:
        if existing and not self._overwrite:
            raise WordtableError(
                f"output.dir={self.url} exists and is not empty.\n"
                f"It has {list_some(existing)}. Name another folder, or set output.overwrite=true to replace the files "
                "that wordtable wrote there."
            )

    def _read_list(self) -> tuple[str, dict[str, list[str]]]:
        """Return what the folder holds, and the digests that each listed file may have.

        An older list has no digests. Then a file counts as wordtable's unless it was modified after the list. A
        tokenizer's or a model's folder is not judged by its times, because such folders are cloned and copied.
        """
        record = self.store.read_json(FILE_LIST) or {}
        holds = record.get("holds", self._holds).split()[-1]  # releases up to 0.4 stored "a model" or "an audit"
        if "digests" in record:
            return holds, dict(record["digests"])
        known = {}
        for name in filter(self.store.exists, record.get("files", ())):
            is_edited = holds == RESULTS and self._read_modified_time(name) > self._read_modified_time(FILE_LIST)
            known[name] = [] if is_edited else [self._hash_file(name)]
        return holds, known

    def _write_list(self, holds: str, digests: dict[str, list[str]]) -> None:
        in_order = dict(sorted(digests.items()))
        self.store.write_json(FILE_LIST, {"holds": holds, "files": list(in_order), "digests": in_order})

    def _hash_file(self, name: str) -> str:
        digest = xxhash.xxh3_128()
        with self.store.reading(name) as file:
            while block := file.read(_BLOCK_BYTES):  # hashlib.file_digest would make a request for each 256 kB
                digest.update(block)
        return digest.hexdigest()

    def _read_modified_time(self, name: str) -> datetime:
        with self.store.explain_errors("read", name):
            modified: datetime = self.store.fs.modified(self.store.path(name))
        return modified

    def _refuse_foreign_table_files(self) -> None:
        card = self.store.read(CARD)
        if card is not None and CARD_MARK.encode() not in card:
            raise self._explain_foreign_file(CARD)
        if self._has_table():
            return
        shards = [name for name in self.store.list(DATA) if name.endswith(".parquet")]
        if shards and not self._has_table():  # asked again, because another worker may have begun meanwhile
            raise self._explain_foreign_file(f"{DATA}/{shards[0]}")

    def _has_table(self) -> bool:
        return self.store.exists(JOB) or self.store.exists(MANIFEST)

    def _explain_foreign_file(self, name: str) -> WordtableError:
        return WordtableError(
            f"output.dir={self.url} has a {name} that wordtable did not write, and so wordtable will not write to "
            "this folder.\nMove it away, or name another folder."
        )


def _describe(holds: str) -> str:
    return {RESULTS: "results", "audit": "an audit"}.get(holds, f"a {holds}")


@contextlib.contextmanager
def removing_empty_folders(store: Store) -> Iterator[None]:
    """Leave no empty folder behind that the block made."""
    folders = [STAGED, RECORDS]
    if not store.exists(""):
        folders.append("")
    try:
        yield
    finally:
        if store.local:
            for folder in folders:
                with contextlib.suppress(OSError):  # it is not empty, or was never made
                    os.rmdir(store.path(folder))
