"""Staged actions on S3. What is staged is an upload in parts, or the ETags of the objects that are to go."""

import contextlib
import json
import logging
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, NoReturn

from ..errors import TemporaryError, cause
from . import s3
from .explained_file import explain_file
from .files import STAGED, Files, Guard, Revoked

log = logging.getLogger(__name__)

_NOTE = ".upload"  # ends the name of a staged file that stands for an upload
# One revocation takes one upload from each of a worker's threads. So many in a row are a failure of the server.
_MOST_LOST = 16
_MOST_LOST_OF_ONE_NAME = 3


def is_note(name: str) -> bool:
    return name.startswith(STAGED) and name.endswith(_NOTE)


class StagedUploads:
    def __init__(self, files: Files) -> None:
        self._files = files
        self._lost: list[str] = []  # the names whose uploads were lost since one was last completed
        self._has_warned_of_parts = False

    @contextlib.contextmanager
    def writing(self, name: str, replace: bool, durable: bool, guard: Guard | None) -> Iterator[IO[bytes]]:
        """Open an upload. A completed one is always durable."""
        with self._changing(name):
            file = s3.open_upload(self._files.fs, self._files.path(name), replace)
        try:
            yield explain_file(file, partial(self._fail, name))
            with self._changing(name):
                upload = s3.send_last_part(file)
            self._commit(upload, file.commit, name, replace, guard)
        except BaseException:
            s3.discard(file)
            raise

    def copy(self, source: str, name: str, guard: Guard) -> None:
        with self._changing(name):
            upload, commit = s3.copy(self._files.fs, self._files.path(source), self._files.path(name))
        with s3.aborting_on_failure(self._files.fs, upload):
            self._commit(upload, commit, name, replace=True, guard=guard)

    def remove_guarded(self, names: Sequence[str], guard: Guard) -> None:
        """Remove the objects that were there before the guard was called, and none that has replaced one since."""
        with self._files.explain_errors("remove", names[0]):
            tags = s3.read_tags(self._files.fs, [self._files.path(name) for name in names])
        guard()
        with self._files.explain_errors("remove", names[0]):
            s3.remove(self._files.fs, tags)

    def abort_noted(self, note: str) -> None:
        """Abort the upload that a staged note stands for."""
        noted = self._files.read_json(note)
        if not noted:
            return
        try:
            s3.abort(self._files.fs, s3.Upload(self._files.path(noted["name"]), noted["id"]))
        except Exception as error:
            if not s3.is_not_allowed(error):
                raise self._files.explain("abort the upload of", noted["name"], error) from error
            folder = f"{self._files.key}={self._files.url}"
            raise TemporaryError(
                f"Cannot abort another worker's upload of {noted['name']} in {folder}: {cause(error)}.\n"
                "That worker could still complete it. Allow the account s3:AbortMultipartUpload, or stop all workers "
                f"and remove {self._files.url}/{note}. Then run the same command again to resume."
            ) from error

    def free_parts(self) -> None:
        """Abort the uploads that have no note. None of them has passed its guard, so this only saves space."""
        try:
            for upload in s3.list_uploads(self._files.fs, self._files.root):
                s3.abort(self._files.fs, upload)
        except Exception as error:
            if not s3.is_not_allowed(error):
                raise self._files.explain("abort", "unfinished uploads", error) from error
            if not self._has_warned_of_parts:
                self._has_warned_of_parts = True
                log.warning(
                    "The parts of a killed worker's uploads stay in %s: %s. The table is not affected. To free them, "
                    "allow the account s3:ListBucketMultipartUploads and s3:AbortMultipartUpload.",
                    self._files.url,
                    cause(error),
                )

    def _commit(
        self, upload: s3.Upload, commit: Callable[[], None], name: str, replace: bool, guard: Guard | None
    ) -> None:
        """Call the guard, and then complete an upload. A staged note lets others abort it without listing uploads."""
        note = self._files.make_staged_name() + _NOTE
        try:
            if guard:
                content = json.dumps({"name": name, "id": upload.id}).encode()
                with self._files.explain_errors("write", name):
                    s3.put(self._files.fs, self._files.path(note), content, replace=True)
                guard()
            with self._changing(name):
                s3.complete(self._files.fs, upload, commit, replace)
            self._lost.clear()
        finally:
            if guard:
                with contextlib.suppress(Exception):  # whoever tidies up next removes it
                    self._files.fs.rm_file(self._files.path(note))

    @contextlib.contextmanager
    def _changing(self, name: str) -> Iterator[None]:
        """Enclose the requests of an upload, and nothing else: neither a guard nor a caller's code."""
        try:
            yield
        except Exception as error:
            self._fail(name, error)

    def _fail(self, name: str, error: Exception) -> NoReturn:
        """Raise Revoked if the upload is gone, FileExistsError for a lost race, and else explain the failure."""
        if isinstance(error, FileExistsError):
            raise error
        if isinstance(error, FileNotFoundError | s3.UploadLost):
            self._lost.append(name)
            if len(self._lost) < _MOST_LOST and self._lost.count(name) < _MOST_LOST_OF_ONE_NAME:
                raise Revoked(name) from error
        raise self._files.explain("write", name, error) from error
