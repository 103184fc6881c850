"""A folder, local or remote, in which a file appears whole or not at all.

A worker can be paused between any check and the action that follows it. So a guarded action has three steps: it is
staged, its guard is called, and it is committed through what was staged. Whoever makes a guard false then calls
`revoke_staged`, after which a late commit has nothing to go through and fails.
"""

import contextlib
import errno
import json
import os
import posixpath
import shutil
import uuid
from collections.abc import Callable, Iterator, Sequence
from typing import IO, Any

from ..errors import TemporaryError, WordtableError, cause
from ..settings.secrets import redact
from . import s3
from .locations import RECORDS, is_local, locate

STAGED = f"{RECORDS}/tmp"

Guard = Callable[[], None]  # raises Revoked if the action is no longer wanted

_NO_LINKS = (errno.EPERM, errno.ENOTSUP, errno.EOPNOTSUPP, errno.ENOSYS, errno.EINVAL)
_TRIES = 5
_REMOVED_AT_ONCE = 200  # files for each call of the guard
# What a mistake in the code raises. A block that writes holds the caller's code too, which is not the storage's fault.
_BUGS = (AssertionError, AttributeError, LookupError, NameError, TypeError)


class Revoked(Exception):
    """An action was called off, because another worker has moved the folder on. Look at it again."""


class Store:
    """Reads and writes the files of one folder. Their names are relative to it."""

    def __init__(self, key: str, url: str, options: dict[str, Any] | None = None, writer: str = "writer") -> None:
        self.fs, root = locate(key, url, options)
        self.key = key  # the setting that names the folder
        self.root = root.rstrip("/")
        self.url = redact(url)
        self.local = is_local(self.fs)
        self._s3 = "s3" in self.fs.protocol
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
                sizes = _scan_sizes(self.path(folder))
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
        if self.local:
            return open(self.path(name), "rb")
        return self.fs.open(self.path(name), "rb", cache_type="none")

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        """Open a file. A missing one raises FileNotFoundError, and any other failure of the storage WordtableError."""
        with self.explain_errors("read", name, OSError, passing=(FileNotFoundError,)):
            self.fs.invalidate_cache()
            with self.open(name) as file:
                yield file

    def write(
        self, name: str, content: bytes, *, replace: bool = True, durable: bool = True, guard: Guard | None = None
    ) -> bool:
        """Write a small file. Return False if another was there and is not to be replaced."""
        for attempt in range(_TRIES):
            try:
                if self._s3 and not guard:  # one request, where an upload in parts takes three
                    with self.explain_errors("write", name):
                        s3.put(self.fs, self.path(name), content, replace)
                else:
                    with self.writing(name, replace=replace, durable=durable, guard=guard) as file:
                        file.write(content)
                break
            except FileExistsError:  # a write can take effect and its reply be lost; the retry then finds it there
                return self.read(name) == content
            except Revoked as revoked:
                if guard:
                    raise
                if attempt == _TRIES - 1:
                    raise self._explain("write", name, revoked.__cause__ or revoked) from None
        return True

    def write_json(self, name: str, value: Any, *, indent: int | None = None, **options: Any) -> bool:
        return self.write(name, json.dumps(value, indent=indent).encode() + b"\n", **options)

    @contextlib.contextmanager
    def writing(
        self, name: str, *, replace: bool = True, durable: bool = True, guard: Guard | None = None
    ) -> Iterator[IO[bytes]]:
        """Open a file to write. Without `replace`, the first writer to finish wins and others get FileExistsError."""
        with self._committing(name):
            if self._s3:
                with s3.uploading(self.fs, self.path(name), replace, guard) as upload:
                    yield upload
                return
            with self._staging() as staged:
                open_file: Callable[[str, str], Any] = open if self.local else self.fs.open
                with open_file(staged, "wb") as file:
                    yield file
                    if self.local and durable:
                        file.flush()
                        os.fsync(file.fileno())
                self._commit(staged, name, replace, guard)
            if self.local and durable:
                _sync_folder(posixpath.dirname(self.path(name)))

    def copy(self, source: str, name: str, guard: Guard) -> None:
        """Give a file a second name, as a hard link or a copy on the server, replacing any file of that name."""
        with self._committing(name):
            if self._s3:
                s3.copy(self.fs, self.path(source), self.path(name), guard)
                return
            with self._staging() as staged:
                is_linked = False
                if self.local:
                    is_linked = _try_hard_link(self.path(source), staged)
                if not is_linked:
                    self.fs.cp_file(self.path(source), staged)
                self._commit(staged, name, replace=True, guard=guard)

    def remove(self, name: str) -> None:
        """Remove a file or a local folder, if it is there."""
        with self.explain_errors("remove", name), contextlib.suppress(FileNotFoundError):
            if self.local and os.path.isdir(self.path(name)):  # renamed first, so that nothing more can move into it
                aside = self.path(self._make_staged_name())
                os.rename(self.path(name), aside)
                shutil.rmtree(aside, ignore_errors=True)
            else:
                self.fs.rm_file(self.path(name))

    def remove_guarded(self, names: Sequence[str], guard: Guard) -> None:
        """Remove files in order. Locally they move into a staged folder; on S3 each must still have its ETag."""
        for first in range(0, len(names), _REMOVED_AT_ONCE):
            batch = names[first : first + _REMOVED_AT_ONCE]
            with self._committing(batch[0], "remove"):
                if self._s3:
                    s3.remove(self.fs, [self.path(name) for name in batch], guard)
                elif self.local:
                    self._move_aside(batch, guard)
                else:
                    guard()
                    for name in batch:
                        self.remove(name)

    def clear(self, folder: str) -> None:
        for name in self.list(folder):
            self.remove(f"{folder}/{name}")

    def revoke_staged(self) -> None:
        """Call off every action that any worker has staged. On S3 that also frees the parts of killed uploads."""
        if self._s3:
            s3.abort_uploads(self.fs, self.root)
        self.clear(STAGED)

    def require_folder(self, folder: str) -> None:
        """Fail now if a later write into this folder would."""
        if self.local:
            with self.explain_errors("write", folder):
                self._make_folder(self.path(folder))
                if not os.access(self.path(folder), os.W_OK | os.X_OK):
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    @contextlib.contextmanager
    def explain_errors(
        self,
        verb: str,
        name: str,
        failures: type[Exception] = Exception,
        passing: tuple[type[Exception], ...] = (FileExistsError,),
    ) -> Iterator[None]:
        """Turn the block's `failures` into a WordtableError with advice, except for those that are `passing`.

        A remote file system may raise any type, so by default the block should hold calls of it and nothing else.
        """
        try:
            yield
        except (WordtableError, Revoked):
            raise
        except passing:
            raise
        except failures as error:
            raise self._explain(verb, name, error) from error

    def _explain(self, verb: str, name: str, error: BaseException) -> TemporaryError:
        if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            advice = "The disk or quota is full. Finished shards are safe: make room, and the same command goes on."
        elif self.local:
            advice = f"Check that {self.key} is a folder that you may use. The same command then goes on."
        else:
            advice = "Check the address, the bucket and your credentials. The same command then goes on."
        reason = (getattr(error, "strerror", None) or cause(error)).rstrip(".")
        return TemporaryError(f"Cannot {verb} {name} in {self.key}={self.url}: {reason}.\n{advice}")

    @contextlib.contextmanager
    def _ignoring_absence(self, name: str) -> Iterator[None]:
        """Read afresh from the storage, and leave the block without an error if the file is not there."""
        with self.explain_errors("read", name), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            self.fs.invalidate_cache()  # other workers write here, and gcsfs and its like cache listings
            yield

    @contextlib.contextmanager
    def _committing(self, name: str, verb: str = "write") -> Iterator[None]:
        """Explain the storage's failures, and raise Revoked if what the block staged is gone."""
        with self.explain_errors(verb, name, OSError if self.local else Exception, passing=(FileExistsError, *_BUGS)):
            try:
                yield
            except OSError as error:
                if not isinstance(error, FileNotFoundError) and error.errno != errno.ESTALE:
                    raise
                raise Revoked(name) from error

    def _make_staged_name(self) -> str:
        return f"{STAGED}/{self.writer}.{uuid.uuid4().hex[:8]}"

    @contextlib.contextmanager
    def _staging(self) -> Iterator[str]:
        """Give the block a new path in the folder of staged files, and remove what it leaves there."""
        name = self._make_staged_name()
        self._make_folder(self.path(STAGED))
        try:
            yield self.path(name)
        finally:
            with contextlib.suppress(WordtableError):
                self.remove(name)

    def _commit(self, staged: str, name: str, replace: bool, guard: Guard | None) -> None:
        """Call the guard, and then give a staged file its name."""
        target = self.path(name)
        if guard:
            guard()
        self._make_folder(posixpath.dirname(target))
        if self.local and not replace:
            is_linked = _try_hard_link(staged, target)
            if is_linked:
                return
        if not replace and self.exists(name):
            raise FileExistsError(target)
        if self.local:
            os.replace(staged, target)
        else:
            self.fs.mv(staged, target)

    def _move_aside(self, names: Sequence[str], guard: Guard) -> None:
        """Remove local files by moving them into a staged folder, which fails once that folder has been revoked."""
        with self._staging() as folder:
            with contextlib.suppress(FileExistsError):  # the reply to the first try was lost
                os.mkdir(folder)
            guard()
            for number, name in enumerate(names):
                try:
                    os.rename(self.path(name), f"{folder}/{number}")
                except FileNotFoundError:
                    if not os.path.isdir(folder):
                        raise

    def _make_folder(self, path: str) -> None:
        try:
            self.fs.makedirs(path, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            while path and not os.path.lexists(path):
                path = posixpath.dirname(path)
            raise NotADirectoryError(errno.ENOTDIR, f"{path} is not a folder") from None


def _scan_sizes(folder: str) -> dict[str, int]:
    sizes = {}
    with os.scandir(folder) as entries:
        for entry in entries:
            with contextlib.suppress(FileNotFoundError):
                if entry.is_file():
                    sizes[entry.name] = entry.stat().st_size
    return sizes


def _try_hard_link(source: str, target: str) -> bool:
    """Make a hard link, which never replaces a file and is atomic on NFS too. Return False where there are none."""
    try:
        os.link(source, target)
    except OSError as error:
        if error.errno in _NO_LINKS:
            return False
        if not (error.errno == errno.EEXIST and os.path.samefile(source, target)):  # NFS lost its first reply
            raise
    return True


def _sync_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
