"""A table's folder, local or remote, where a file appears whole or not at all."""

import contextlib
import errno
import json
import os
import posixpath
import time
import uuid
from collections.abc import Iterator
from typing import IO, Any

from ..errors import WordtableError, cause
from ..locations import RECORDS, is_local, locate
from ..settings.secrets import redact

UNFINISHED_FILES = f"{RECORDS}/tmp"


class Store:
    """Names are relative to the folder."""

    def __init__(self, key: str, url: str, options: dict[str, Any] | None = None, writer: str = "writer") -> None:
        self.fs, root = locate(key, url, options)
        self.key, self.root, self.url = key, root.rstrip("/"), redact(url)
        self.local, self._s3 = is_local(self.fs), "s3" in self.fs.protocol
        self.writer = writer  # starts the names of its unfinished files, so that others can tell whose they are

    def path(self, name: str) -> str:
        return f"{self.root}/{name}"

    def exists(self, name: str) -> bool:
        return self.info(name) is not None

    def info(self, name: str) -> dict[str, Any] | None:
        with self.worded("read", name), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return dict(self.fs.info(self.path(name)))
        return None

    def list(self, folder: str) -> list[str]:
        with self.worded("read", folder), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            paths = os.listdir(self.path(folder)) if self.local else self.fs.ls(self.path(folder), detail=False)
            return sorted(posixpath.basename(path) for path in paths if not path.endswith("/"))
        return []

    def read(self, name: str) -> bytes | None:
        with self.worded("read", name), contextlib.suppress(FileNotFoundError, NotADirectoryError):
            return bytes(self.fs.cat_file(self.path(name)))
        return None

    def read_json(self, name: str) -> Any:
        content = self.read(name)
        try:
            return None if content is None else json.loads(content)
        except ValueError:
            raise WordtableError(
                f"{self.url}/{name} is damaged. Remove it, and run the command that made it."
            ) from None

    def open(self, name: str) -> IO[bytes]:
        return open(self.path(name), "rb") if self.local else self.fs.open(self.path(name), "rb", cache_type="none")

    @contextlib.contextmanager
    def reading(self, name: str) -> Iterator[IO[bytes]]:
        """A missing file raises FileNotFoundError, and any other failure of the storage a WordtableError."""
        with self.worded("read", name, passing=FileNotFoundError), self.open(name) as file:
            yield file

    def write(self, name: str, content: bytes, *, replace: bool = True, durable: bool = True) -> bool:
        """False if the file was there and is not to be replaced."""
        try:
            if self._s3:  # one request, where an upload in parts takes three
                with self.worded("write", name), self._losing(name, replace):
                    self.fs.pipe_file(self.path(name), content, mode="overwrite" if replace else "create")
                return True
            for last in (False, True):
                try:
                    with self.writing(name, replace=replace, durable=durable) as file:
                        file.write(content)
                    break
                except WordtableError as error:  # a worker that took us for dead may have removed our unfinished file
                    if last or not isinstance(error.__cause__, FileNotFoundError):
                        raise
        except FileExistsError:
            return False
        return True

    def write_json(self, name: str, value: Any, *, replace: bool = True, indent: int | None = 1) -> bool:
        return self.write(name, json.dumps(value, indent=indent).encode() + b"\n", replace=replace)

    def remove(self, name: str) -> None:
        with self.worded("remove", name), contextlib.suppress(FileNotFoundError):
            self.fs.rm_file(self.path(name))

    def clear(self, folder: str) -> None:
        for name in self.list(folder):
            self.remove(f"{folder}/{name}")

    @contextlib.contextmanager
    def writing(self, name: str, *, replace: bool = True, durable: bool = True) -> Iterator[IO[bytes]]:
        """Without `replace`, the first writer to finish wins and the others get FileExistsError."""
        with self.worded("write", name, OSError if self.local else Exception):
            if self._s3:
                yield from self._upload(name, replace)
            else:
                yield from self._write_and_move(name, replace, durable)

    def require_folder(self, folder: str) -> None:
        """Fails now where a later write into this folder would."""
        if self.local:
            with self.worded("write", folder):
                self._make_folder(self.path(folder))
                if not os.access(self.path(folder), os.W_OK | os.X_OK):
                    raise PermissionError(errno.EACCES, os.strerror(errno.EACCES))

    def abandon_uploads(self) -> None:
        """A killed upload leaves parts on S3 that no listing shows, and that are paid for."""
        if not self._s3:
            return
        bucket, _, prefix = self.path("").partition("/")
        with contextlib.suppress(OSError):  # not every account may list them
            listing = self.fs.call_s3("list_multipart_uploads", Bucket=bucket, Prefix=prefix)
            for upload in listing.get("Uploads", []):
                if upload["Key"].startswith((f"{prefix}data/train-", prefix + RECORDS)):
                    with contextlib.suppress(FileNotFoundError):  # another worker was quicker
                        ids = {"Key": upload["Key"], "UploadId": upload["UploadId"]}
                        self.fs.call_s3("abort_multipart_upload", Bucket=bucket, **ids)

    @contextlib.contextmanager
    def _losing(self, name: str, replace: bool) -> Iterator[None]:
        """S3 servers differ in how they tell a writer that another came first."""
        try:
            yield
        except OSError as error:
            if not replace and (error.errno == errno.EBUSY or self.exists(name)) and self._appears(name):
                raise FileExistsError(name) from None
            raise

    def _appears(self, name: str) -> bool:
        for pause in (0, 0.2, 1):  # a conflict may be reported before the winner's file shows
            time.sleep(pause)
            if self.exists(name):
                return True
        return False

    def _make_folder(self, path: str) -> None:
        try:
            self.fs.makedirs(path, exist_ok=True)
        except (FileExistsError, NotADirectoryError):
            while path and not os.path.lexists(path):
                path = posixpath.dirname(path)
            raise NotADirectoryError(errno.ENOTDIR, f"{path} is not a folder") from None

    def _upload(self, name: str, replace: bool) -> Iterator[IO[bytes]]:
        file = self.fs.open(self.path(name), "wb" if replace else "xb", autocommit=False)
        try:
            yield file
            file.close()
            with self._losing(name, replace):
                file.commit()
        except BaseException:
            with contextlib.suppress(Exception):
                file.discard()
            file.closed = True  # or collecting it would try to upload the rest
            raise

    def _write_and_move(self, name: str, replace: bool, durable: bool) -> Iterator[IO[bytes]]:
        target, hidden = self.path(name), self.path(f"{UNFINISHED_FILES}/{self.writer}.{uuid.uuid4().hex[:8]}")
        for path in (hidden, target):
            self._make_folder(posixpath.dirname(path))
        try:
            with open(hidden, "wb") if self.local else self.fs.open(hidden, "wb") as file:
                yield file
                if self.local and durable:
                    file.flush()
                    os.fsync(file.fileno())
            self._move(hidden, target, replace)
            if self.local and durable:
                _sync_folder(posixpath.dirname(target))
        finally:
            with contextlib.suppress(OSError):
                self.fs.rm_file(hidden)

    def _move(self, hidden: str, target: str, replace: bool) -> None:
        if self.local and not replace:
            try:
                os.link(hidden, target)  # unlike a rename it never replaces, and it is atomic on NFS too
                return
            except OSError as error:
                if error.errno not in (errno.EPERM, errno.ENOTSUP, errno.ENOSYS):  # a file system without links
                    raise
        if not replace and self.fs.exists(target):
            raise FileExistsError(target)
        (os.replace if self.local else self.fs.mv)(hidden, target)

    @contextlib.contextmanager
    def worded(
        self, verb: str, name: str, failures: type[Exception] = Exception, passing: type[Exception] = FileExistsError
    ) -> Iterator[None]:
        try:
            yield
        except (WordtableError, passing):
            raise
        except failures as error:
            if getattr(error, "errno", None) in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
                advice = "The disk or quota is full. Finished shards are safe: make room, and the same command goes on."
            else:
                what = f"that {self.key} is a folder that you may use"
                what = what if self.local else "the address, the bucket and your credentials"
                advice = f"Check {what}. The same command then goes on."
            reason = (getattr(error, "strerror", None) or cause(error)).rstrip(".")
            raise WordtableError(f"Cannot {verb} {name} in {self.key}={self.url}: {reason}.\n{advice}") from error


def _sync_folder(folder: str) -> None:
    with contextlib.suppress(OSError):  # some file systems cannot
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)
