"""A folder, local or remote, in which a file appears whole or not at all.

A worker can be paused between any check and the action that follows it. So a guarded action has three steps: it is
staged, its guard is called, and it is committed through what was staged. Whoever makes a guard false then calls
`revoke_staged`, after which a late commit has nothing to go through and fails.
"""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import IO, Any

from . import s3
from .files import STAGED, Files, Guard, Revoked
from .staged_files import StagedFiles
from .staged_uploads import StagedUploads, is_note

__all__ = ["STAGED", "Guard", "Revoked", "Store"]

_TRIES = 5
_REMOVED_AT_ONCE = 200  # files for each call of the guard
# Google's and Azure's servers refuse a second `pipe_file(mode="create")`. fsspec's own only looks before it writes.
_CAN_CREATE = {"gs", "abfs"}


class Store(Files):
    """Reads and writes the files of one folder. Their names are relative to it."""

    def __init__(self, key: str, url: str, options: dict[str, Any] | None = None, writer: str = "writer") -> None:
        super().__init__(key, url, options, writer)
        self._uploads = StagedUploads(self) if "s3" in self.fs.protocol else None
        self._staged = self._uploads or StagedFiles(self)

    def write(
        self, name: str, content: bytes, *, replace: bool = True, durable: bool = True, guard: Guard | None = None
    ) -> bool:
        """Write a small file. Return False if another was there and is not to be replaced."""
        for attempt in range(_TRIES):
            try:
                self._write_once(name, content, replace, durable, guard)
                break
            except FileExistsError:  # a write can take effect and its reply be lost; the retry then finds it there
                return self.read(name) == content
            except Revoked as revoked:
                if guard:
                    raise
                if attempt == _TRIES - 1:
                    raise self.explain("write", name, revoked.__cause__ or revoked) from None
        return True

    def write_json(self, name: str, value: Any, *, indent: int | None = None, **options: Any) -> bool:
        return self.write(name, json.dumps(value, indent=indent).encode() + b"\n", **options)

    def writing(
        self, name: str, *, replace: bool = True, durable: bool = True, guard: Guard | None = None
    ) -> AbstractContextManager[IO[bytes]]:
        """Open a file to write. Without `replace`, the first writer to finish wins and others get FileExistsError.

        What the block or the guard raises passes unchanged, and leaves no file.
        """
        return self._staged.writing(name, replace, durable, guard)

    def copy(self, source: str, name: str, guard: Guard) -> None:
        """Give a file a second name, as a hard link or a copy on the server, replacing any file of that name."""
        self._staged.copy(source, name, guard)

    def remove(self, name: str) -> None:
        """Remove a file or a local folder, if it is there. Removing a staged one calls its action off."""
        if self._uploads and is_note(name):
            self._uploads.abort_noted(name)
        super().remove(name)

    def remove_guarded(self, names: Sequence[str], guard: Guard) -> None:
        """Remove files in order. Locally they move into a staged folder; on S3 each must still have its ETag."""
        for first in range(0, len(names), _REMOVED_AT_ONCE):
            self._staged.remove_guarded(names[first : first + _REMOVED_AT_ONCE], guard)

    def clear(self, folder: str) -> None:
        for name in self.list(folder):
            self.remove(f"{folder}/{name}")

    def revoke_staged(self) -> None:
        """Call off every action that any worker has staged. On S3 that also frees the parts of killed uploads."""
        self.clear(STAGED)
        if self._uploads:
            self._uploads.free_parts()

    def _write_once(self, name: str, content: bytes, replace: bool, durable: bool, guard: Guard | None) -> None:
        if self._uploads and not guard:  # one request, where an upload in parts takes three
            with self.explain_errors("write", name):
                s3.put(self.fs, self.path(name), content, replace)
        elif not replace and not guard and _CAN_CREATE.intersection(self.fs.protocol):
            with self.explain_errors("write", name):
                self.fs.pipe_file(self.path(name), content, mode="create")
        else:
            with self.writing(name, replace=replace, durable=durable, guard=guard) as file:
                file.write(content)
