"""The files of a folder, local or remote: fresh reads, plain removals, and the wording of the storage's failures."""

import contextlib
import errno
import json
import os
import posixpath
import shutil
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, Any, NoReturn

from ..errors import TemporaryError, WordtableError, cause
from ..settings.secrets import redact
from . import disk, s3
from .explained_file import explain_file
from .locations import RECORDS, is_local, locate

STAGED = f"{RECORDS}/tmp"

_LONGEST_COPY = 300.0  # seconds to wait for a copy that a server makes in the background

Guard = Callable[[], None]  # raises Revoked if the action is no longer wanted


class Revoked(Exception):
    """An action was cancelled, because another worker has changed the folder's state. Read the state again."""


class Files:
    """The operations of a `Store` that need no staging. Names are relative to the folder."""

    def __init__(self, key: str, url: str, options: dict[str, Any] | None, writer: str) -> None:
        self.fs, root = locate(key, url, options)
        self.key = key  # the setting that names the folder
        self.root = root.rstrip("/")
        self.url = redact(url)
        self.local = is_local(self.fs)
        self.writer = writer  # starts the names of its staged files, so that others can tell whose they are

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def exists(self, name: str) -> bool:
        return self.info(name) is not None

    def info(self, name: str) -> dict[str, Any] | None:
        with self._ignoring_absence(name):
            return dict(self.fs.info(self.path(name)))
        return None

    def list(self, folder: str) -> list[str]:
        """List the names in a folder, in order. A folder that does not exist has none."""
        paths: Sequence[str] = []
        with self._ignoring_absence(folder):
            paths = os.listdir(self.path(folder)) if self.local else self.fs.ls(self.path(folder), detail=False)
        return sorted(posixpath.basename(path) for path in paths if not path.endswith("/"))

    def list_sizes(self, folder: str) -> dict[str, int]:
        """List the files of a folder with their sizes, in order. One that goes meanwhile is left out."""
        sizes: dict[str, int] = {}
        with self._ignoring_absence(folder):
            if self.local:
                sizes = disk.scan_sizes(self.path(folder))
            else:
                entries = self.fs.ls(self.path(folder), detail=True)
                sizes = {posixpath.basename(one["name"]): one["size"] for one in entries if one["type"] == "file"}
        return {name: sizes[name] for name in sorted(sizes) if name}  # a folder's own marker has no name

    def read(self, name: str, most: int | None = None) -> bytes | None:
        """Read a file, or its first `most` bytes. Return None if it does not exist."""
        with self._ignoring_absence(name):
            return bytes(self.fs.cat_file(self.path(name), start=0 if most else None, end=most))
        return None

    def read_json(self, name: str) -> Any:
        content = self.read(name)
        if content is None:
            return None
        try:
            return json.loads(content)
        except ValueError:
            raise WordtableError(
                f"{self.url}/{name} is damaged. Remove it, and run the command that made it."
            ) from None

    def open(self, name: str) -> IO[bytes]:
        self.refresh(name)
        if self.local:
            return open(self.path(name), "rb")
        return self.fs.open(self.path(name), "rb", cache_type="none")

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        """Open a file. A missing one raises FileNotFoundError, and any other failure of the storage WordtableError.

        What the block's own code raises passes unchanged.
        """
        fail = partial(self._fail_to_read, name)
        try:
            file = self.open(name)
        except Exception as error:
            fail(error)
        with file:
            yield explain_file(file, fail)

    def remove(self, name: str) -> None:
        """Remove a file or a local folder, if it is there."""
        with self.explain_errors("remove", name), contextlib.suppress(FileNotFoundError):
            self.refresh(name)
            if self.local and os.path.isdir(self.path(name)):  # renamed first, so that nothing more can move into it
                aside = self.path(self.make_staged_name())
                os.rename(self.path(name), aside)
                shutil.rmtree(aside, ignore_errors=True)
            else:
                self.fs.rm_file(self.path(name))

    def copy_file(self, source: str, name: str) -> None:
        """Copy a file, and return only once the copy is whole. The storage's errors pass unchanged."""
        self.fs.cp_file(self.path(source), self.path(name))
        if self._copies_in_background:
            self._wait_for_copy(source, name)

    def move_file(self, source: str, name: str) -> None:
        """Rename a file, replacing any file of that name. The storage's errors pass unchanged."""
        if self.local:
            os.replace(self.path(source), self.path(name))
        elif self._copies_in_background:  # its `mv` removes the source at once, which makes a pending copy fail
            self.copy_file(source, name)
            self.remove(source)
        else:
            self.fs.mv(self.path(source), self.path(name))

    @property
    def _copies_in_background(self) -> bool:
        return "abfs" in self.fs.protocol

    def _wait_for_copy(self, source: str, name: str) -> None:
        """Wait for Azure to finish a copy. Until then the new blob is empty, and adlfs shows no other sign of it."""

        def read_size(name: str) -> int:
            self.refresh(name)
            return self.fs.size(self.path(name))

        deadline = time.monotonic() + _LONGEST_COPY
        pause = 0.02
        try:
            while not read_size(name) and read_size(source):
                if time.monotonic() > deadline:
                    raise TimeoutError(f"the server has not finished a copy within {_LONGEST_COPY:.0f} seconds")
                time.sleep(pause)
                pause = min(2 * pause, 2.0)
        except BaseException:
            with contextlib.suppress(Exception):  # the first error is the one to tell
                if not read_size(name):  # an empty file must not pass for a finished one
                    self.remove(name)
            raise

    def require_folder(self, folder: str) -> None:
        """Fail now if a later write into this folder would."""
        if self.local:
            with self.explain_errors("write", folder):
                self.make_folder(self.path(folder))
                if not os.access(self.path(folder), os.W_OK | os.X_OK):
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def make_folder(self, path: str) -> None:
        try:
            self.fs.makedirs(path, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            while path and not os.path.lexists(path):
                path = posixpath.dirname(path)
            raise NotADirectoryError(errno.ENOTDIR, f"{path} is not a folder") from None

    def make_staged_name(self) -> str:
        return f"{STAGED}/{self.writer}.{uuid.uuid4().hex[:8]}"

    def refresh(self, name: str) -> None:
        """Forget what is cached about a name, since other workers write here."""
        if self.local:
            disk.refresh_lookup(self.path(name))
        else:
            self.fs.invalidate_cache()  # gcsfs and its like cache listings

    @contextlib.contextmanager
    def explain_errors(self, verb: str, name: str, failures: type[Exception] = Exception) -> Iterator[None]:
        """Turn the block's `failures`, except for FileExistsError, into a TemporaryError with advice.

        A remote file system may raise any type, so by default the block must hold calls of it and nothing else.
        """
        try:
            yield
        except FileExistsError:
            raise
        except failures as error:
            raise self.explain(verb, name, error) from error

    def explain(self, verb: str, name: str, error: BaseException) -> TemporaryError:
        """Build the error message for a storage failure, with advice."""
        code = s3.find_error_code(error)
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "The disk or quota is full. Finished shards are safe: make room, and rerun the command."
        elif self.local:
            advice = f"Check that {self.key} is a folder that you may use. Then run the same command again to resume."
        elif isinstance(error, s3.UploadLost) or (code and not isinstance(error, PermissionError | FileNotFoundError)):
            advice = "That is the server's answer. Finished shards are safe, and a rerun resumes from them."
        else:
            advice = "Check the address, the bucket and your credentials. Then run the same command again to resume."
        reason = (getattr(error, "strerror", None) or cause(error)).rstrip(".")
        if code and code not in reason:
            reason = f"{reason} ({code})"
        return TemporaryError(f"Cannot {verb} {name} in {self.key}={self.url}: {reason}.\n{advice}")

    @contextlib.contextmanager
    def _ignoring_absence(self, name: str) -> Iterator[None]:
        """Read afresh from the storage, and leave the block without an error if the file is not there."""
        with self.explain_errors("read", name), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            self.refresh(name)
            yield

    def _fail_to_read(self, name: str, error: Exception) -> NoReturn:
        if isinstance(error, FileNotFoundError):
            raise error
        if getattr(error, "errno", None) == errno.ESTALE:  # on NFS, another machine has removed the open file
            raise FileNotFoundError(self.path(name)) from error
        raise self.explain("read", name, error) from error
