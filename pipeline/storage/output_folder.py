"""The one guard on output.dir: no stage replaces a file that wordtable did not write, nor its own files unasked."""

import contextlib
import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import IO

from ..errors import WordtableError
from ..runtime import signals
from ..settings.schema import OutputSettings
from .locations import RECORDS
from .ownership import CARD, CARD_MARK, DATA, FILE_LIST, JOB, MANIFEST
from .store import STAGED, Store

TABLE = "a table"
RESULTS = "results"  # exports, scores and comparisons, which may share a folder with anything

Content = bytes | Callable[[IO[bytes]], None]


class OutputFolder:
    """Checks the folder when it is made, so that one that is in the way costs no time.

    A tokenizer, a model or an audit wants the folder to itself. Other results give their file `names` instead.
    """

    def __init__(self, output: OutputSettings, holds: str, names: Sequence[str] = (), writer: str = "writer") -> None:
        self.store = Store("output.dir", output.required_dir(), output.storage_options, writer)
        self.url, self._holds, self._overwrite = self.store.url, holds, output.overwrite
        if holds == TABLE:
            self._refuse_foreign_table_files()
        else:
            self._find_replaceable(names)
            with self._tidied():
                self.store.require_folder(STAGED)

    def write(self, files: Iterable[tuple[str, Content]]) -> None:
        """Write all files aside, then put them in place of the old ones."""
        store, aside = self.store, {}
        with signals.graceful_stop(), self._tidied():
            try:
                for name, content in files:
                    aside[name] = f"{STAGED}/{store.writer}.{os.getpid()}.{name}"
                    with store.writing(aside[name]) as file:
                        file.write(content) if isinstance(content, bytes) else content(file)
                old, record = self._find_replaceable(list(aside)), store.read_json(FILE_LIST) or {}
                holds, listed = record.get("holds", self._holds), {*record.get("files", ()), *aside}
                # Listed before they are moved, so that output.overwrite can still clear up after a crash.
                store.write_json(FILE_LIST, {"holds": holds, "files": sorted(listed)})
                for name in old:
                    store.remove(name)
                for name, staged in aside.items():
                    with store.explain_errors("write", name):
                        store.fs.mv(store.path(staged), store.path(name))
                store.write_json(FILE_LIST, {"holds": holds, "files": sorted(listed - old | aside.keys())})
            finally:
                for staged in aside.values():
                    store.remove(staged)

    def _find_replaceable(self, names: Sequence[str]) -> set[str]:
        """Return the old files that new ones of these names replace, or refuse the folder."""
        store = self.store
        if (store.info("") or {}).get("type") == "file" or (store.local and os.path.isfile(store.root)):
            raise WordtableError(f"output.dir={self.url} is a file. Name a folder.")
        present, record = set(store.list("")) - {RECORDS}, store.read_json(FILE_LIST) or {}
        if self._holds == RESULTS:
            if not self._overwrite and (there := sorted(present.intersection(names))):
                raise WordtableError(
                    f"{self.url}/{there[0]} exists. Choose another output.dir, or set output.overwrite=true."
                )
            return present.intersection(names)
        holds = TABLE if self._has_table() else record.get("holds", self._holds)
        if holds != self._holds:
            raise WordtableError(f"output.dir={self.url} holds {holds}, not {self._holds}. Name another folder.")
        if not self._overwrite and (present - {DATA} or store.list(DATA)):
            raise WordtableError(
                f"output.dir={self.url} exists and is not empty.\n"
                "Name another folder, or set output.overwrite=true to replace the files that wordtable wrote there."
            )
        own = present.intersection(record.get("files", ()))
        for name in sorted(present.intersection(names) - own):
            raise self._in_the_way(name)
        return own

    def _refuse_foreign_table_files(self) -> None:
        card = self.store.read(CARD)
        if card is not None and CARD_MARK.encode() not in card:
            raise self._in_the_way(CARD)
        shards = [] if self._has_table() else [name for name in self.store.list(DATA) if name.endswith(".parquet")]
        if shards and not self._has_table():  # asked again, because another worker may have begun meanwhile
            raise self._in_the_way(f"{DATA}/{shards[0]}")

    def _has_table(self) -> bool:
        return self.store.exists(JOB) or self.store.exists(MANIFEST)

    def _in_the_way(self, name: str) -> WordtableError:
        return WordtableError(
            f"output.dir={self.url} has a {name} that wordtable did not write, and so will neither replace nor mix "
            "with its own files.\nMove it away, or name another folder."
        )

    @contextlib.contextmanager
    def _tidied(self) -> Iterator[None]:
        """Leave no empty folder behind that the block made."""
        folders = [STAGED, RECORDS] if self.store.exists("") else [STAGED, RECORDS, ""]
        try:
            yield
        finally:
            for folder in folders if self.store.local else ():
                with contextlib.suppress(OSError):
                    os.rmdir(self.store.path(folder))
