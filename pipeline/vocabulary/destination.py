"""A folder of results that appears whole or not at all, and never replaces a file that wordtable did not write."""

import contextlib
import json
from collections.abc import Iterable

from ..errors import WordtableError
from ..job import signals
from ..locations import RECORDS, locate
from ..settings.schema import OutputSettings
from ..settings.secrets import redact

_LIST = ".wordtable-files.json"
_PARTIAL = ".wordtable-partial"


class Destination:
    """Made before the work starts, so that a folder in the way costs no time."""

    def __init__(self, output: OutputSettings, holds: str) -> None:
        self.url, self._holds, self._overwrite = redact(output.required_dir()), holds, output.overwrite
        self.fs, self.path = locate("output.dir", output.required_dir(), output.storage_options)
        self._replaceable()

    def write(self, files: Iterable[tuple[str, bytes]]) -> None:
        fs, partial = self.fs, f"{self.path}/{_PARTIAL}"
        is_new = not fs.exists(self.path)
        with signals.tidying():
            try:
                fs.makedirs(partial, exist_ok=True)
                names = []
                for name, content in files:
                    fs.pipe_file(f"{partial}/{name}", content)
                    names.append(name)
                old = self._replaceable()
                if theirs := sorted(self._present().intersection(names) - old):
                    raise WordtableError(
                        f"output.dir={self.url} has a {theirs[0]} that wordtable did not write, and so will not "
                        "replace.\nMove it away, or name another folder."
                    )
                # Listed before they are moved, so that output.overwrite can still clear up after a crash.
                self._list(old.union(names))
                for name in old:
                    fs.rm_file(f"{self.path}/{name}")
                for name in names:
                    fs.mv(f"{partial}/{name}", f"{self.path}/{name}")
                self._list(names)
            finally:
                with contextlib.suppress(OSError):
                    fs.rm(partial, recursive=True)
                    if is_new and not self._present():
                        fs.rmdir(self.path)

    def _present(self) -> set[str]:
        listed = self.fs.ls(self.path, detail=False) if self.fs.exists(self.path) else []
        return {path.rstrip("/").rpartition("/")[2] for path in listed} - {_PARTIAL}

    def _replaceable(self) -> set[str]:
        if self.fs.isfile(self.path):
            raise WordtableError(f"output.dir={self.url} is a file. Name a folder.")
        present = self._present()
        record = json.loads(self.fs.cat_file(f"{self.path}/{_LIST}")) if _LIST in present else {}
        holds = "a table" if RECORDS in present else record.get("holds", self._holds)
        if holds != self._holds:
            raise WordtableError(f"output.dir={self.url} holds {holds}, not {self._holds}. Name another folder.")
        if present and not self._overwrite:
            raise WordtableError(
                f"output.dir={self.url} exists and is not empty.\n"
                "Name another folder, or set output.overwrite=true to replace the files that wordtable wrote there."
            )
        return present.intersection(record.get("files", ()))

    def _list(self, names: Iterable[str]) -> None:
        self.fs.pipe_file(f"{self.path}/{_LIST}", json.dumps({"holds": self._holds, "files": sorted(names)}).encode())
