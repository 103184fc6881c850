"""Staged actions on a file system, and on any fsspec storage but S3. What is staged is a hidden file or folder."""

import contextlib
import errno
import os
import posixpath
import random
import time
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import IO, Any, NoReturn

from xxhash import xxh3_64_hexdigest

from ..errors import WordtableError
from . import disk
from .explained_file import explain_file
from .files import STAGED, Files, Guard, Revoked

_LONGEST_TURN = 5.0  # seconds after which a writer that is about to create a file counts as paused or dead


class StagedFiles:
    def __init__(self, files: Files) -> None:
        self._files = files

    @contextlib.contextmanager
    def writing(self, name: str, replace: bool, durable: bool, guard: Guard | None) -> Iterator[IO[bytes]]:
        create: Callable[[str], Any] = (
            disk.create_file if self._files.local else partial(self._files.fs.open, mode="wb")
        )
        with self._staging(name) as staged:
            with self._changing(name):
                file = create(self._files.path(staged))
            try:
                yield explain_file(file, partial(self._fail, "write", name))
                with self._changing(name):
                    if self._files.local and durable:
                        file.flush()
                        os.fsync(file.fileno())
                    file.close()
            except BaseException:
                with contextlib.suppress(Exception):  # the first error is the one to tell
                    file.close()
                raise
            self._commit(staged, name, replace, guard)
        if self._files.local and durable:
            disk.sync_folder(posixpath.dirname(self._files.path(name)))

    def copy(self, source: str, name: str, guard: Guard) -> None:
        with self._staging(name) as staged:
            with self._changing(name):
                self._files.refresh(source)
                is_linked = False
                if self._files.local:
                    is_linked = disk.try_hard_link(self._files.path(source), self._files.path(staged))
                if not is_linked:
                    self._files.copy_file(source, staged)
            self._commit(staged, name, replace=True, guard=guard)

    def remove_guarded(self, names: Sequence[str], guard: Guard) -> None:
        if self._files.local:
            self._move_aside(names, guard)
            return
        guard()
        for name in names:
            self._files.remove(name)

    @contextlib.contextmanager
    def _staging(self, name: str, verb: str = "write") -> Iterator[str]:
        """Give the block a new name in the folder of staged files, and remove what it leaves there."""
        staged = self._files.make_staged_name()
        with self._files.explain_errors(verb, name):
            self._files.make_folder(self._files.path(STAGED))
        try:
            yield staged
        finally:
            with contextlib.suppress(WordtableError):
                self._files.remove(staged)

    def _commit(self, staged: str, name: str, replace: bool, guard: Guard | None) -> None:
        """Call the guard, and then give a staged file its name."""
        if guard:
            guard()
        with self._changing(name):
            self._files.make_folder(posixpath.dirname(self._files.path(name)))
            if self._files.local and not replace:
                is_linked = disk.try_hard_link(self._files.path(staged), self._files.path(name))
                if is_linked:
                    return
        turn = contextlib.nullcontext() if replace else self._creating_alone(staged, name)
        with turn, self._changing(name):
            self._files.move_file(staged, name)

    @contextlib.contextmanager
    def _creating_alone(self, staged: str, name: str) -> Iterator[None]:
        """Exclusive creation on storage without hard links: enter the block alone, or raise FileExistsError.

        Each writer creates a marker for the name and then lists all markers, so of two writers at least one sees the
        other. A writer that sees another backs off and retries. If the other's marker stays too long, its staged file
        is removed, so that it can no longer commit.
        """
        ending = f".for-{xxh3_64_hexdigest(name.encode())}"
        mark = staged + ending
        first_seen: dict[str, float] = {}
        try:
            while True:
                with self._changing(name):
                    self._files.fs.pipe_file(self._files.path(mark), b"")
                rivals = {f"{STAGED}/{one}" for one in self._files.list(STAGED) if one.endswith(ending)} - {mark}
                if self._files.exists(name):
                    raise FileExistsError(self._files.path(name))
                if not rivals:
                    break
                self._files.remove(mark)
                first_seen = {rival: first_seen.get(rival, time.monotonic()) for rival in rivals}
                for rival, since in first_seen.items():
                    if time.monotonic() - since > _LONGEST_TURN:
                        self._files.remove(rival.removesuffix(ending))
                        self._files.remove(rival)
                time.sleep(random.uniform(0, 0.1 * len(rivals)))
            yield
        finally:
            with contextlib.suppress(WordtableError):
                self._files.remove(mark)

    def _move_aside(self, names: Sequence[str], guard: Guard) -> None:
        """Remove local files by moving them into a staged folder, which fails once that folder has been revoked."""
        with self._staging(names[0], "remove") as staged:
            folder = self._files.path(staged)
            with self._changing(names[0], "remove"), contextlib.suppress(FileExistsError):  # a reply was lost
                os.mkdir(folder)
            guard()
            for number, name in enumerate(names):
                with self._changing(name, "remove"):
                    self._files.refresh(name)
                    try:
                        os.rename(self._files.path(name), f"{folder}/{number}")
                    except FileNotFoundError:
                        self._files.refresh(staged)
                        if not os.path.isdir(folder):
                            raise

    @contextlib.contextmanager
    def _changing(self, name: str, verb: str = "write") -> Iterator[None]:
        """Enclose the storage's calls for a staged action, and nothing else: neither a guard nor a caller's code."""
        try:
            yield
        except Exception as error:
            self._fail(verb, name, error)

    def _fail(self, verb: str, name: str, error: Exception) -> NoReturn:
        """Raise Revoked if what was staged is gone, FileExistsError for a lost race, and else explain the failure."""
        if isinstance(error, FileExistsError):
            raise error
        if isinstance(error, FileNotFoundError) or getattr(error, "errno", None) == errno.ESTALE:
            raise Revoked(name) from error
        raise self._files.explain(verb, name, error) from error
