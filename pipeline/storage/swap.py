"""Replacing all the files of a local folder in one step, where Linux and the file system can exchange two folders."""

import contextlib
import ctypes
import errno
import os
import shutil
from collections.abc import Iterator, Mapping

from .disk import sync_folder
from .store import Guard, Revoked, Store

_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def can_swap(store: Store, folder: str) -> bool:
    """Tell whether `swap_folder` works here, by trying it. It does not on NFS, or where the folder is a link."""
    path = store.path(folder)
    if not store.local or os.name != "posix" or os.path.islink(path) or os.path.ismount(path):
        return False
    try:
        with os.scandir(path) as entries:
            if any(entry.is_dir(follow_symlinks=False) for entry in entries):
                return False
        with _stage_folder(store) as one, _stage_folder(store) as other:
            with open(f"{one}/file", "xb"):
                os.link(f"{one}/file", f"{other}/file")
            _exchange(one, other)
            return os.stat(one).st_dev == os.stat(path).st_dev
    except OSError:
        return False


def swap_folder(store: Store, folder: str, files: Mapping[str, str], guard: Guard) -> None:
    """Make a folder hold just these files, each a hard link to the one that its name is mapped to.

    The new folder is staged, so the swap is guarded as any write is.
    """
    with store.explain_errors("write", folder, OSError):
        try:
            with _stage_folder(store) as staged:
                shutil.copystat(store.path(folder), staged)
                for name, source in files.items():
                    os.link(store.path(source), f"{staged}/{name}", follow_symlinks=False)
                sync_folder(staged)
                guard()
                _exchange(staged, store.path(folder))
                sync_folder(store.root)
        except (FileNotFoundError, FileExistsError) as error:  # the staged folder, or a file for it, is not as it was
            raise Revoked(folder) from error


@contextlib.contextmanager
def _stage_folder(store: Store) -> Iterator[str]:
    name = store.make_staged_name()
    os.makedirs(store.path(name))
    try:
        yield store.path(name)
    finally:
        store.remove(name)


def _exchange(one: str, other: str) -> None:
    rename = getattr(ctypes.CDLL(None, use_errno=True), "renameat2", None)
    if not rename:
        raise OSError(errno.ENOSYS, "this system cannot exchange two folders")
    if rename(_AT_FDCWD, os.fsencode(one), _AT_FDCWD, os.fsencode(other), _RENAME_EXCHANGE):
        raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()), one)
