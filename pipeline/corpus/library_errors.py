"""Telling a library's failure to read from a fault in our own code.

Every file system, decompressor and parser has errors of its own, of any type. So each call of one is marked, and
nothing else is caught: corpus.max_bad_files must never skip a file because of a typo of ours.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import TypeVar

from ..errors import WordtableError

T = TypeVar("T")


class LibraryError(Exception):
    """A library could not read a file or list a folder."""

    def __init__(self, error: Exception) -> None:
        super().__init__(error)
        self.error = error


@contextmanager
def library_call() -> Iterator[None]:
    """Turn what the block raises into a LibraryError. The block should hold calls of a library and nothing else."""
    try:
        yield
    except (LibraryError, WordtableError, MemoryError):
        raise
    except Exception as error:
        raise LibraryError(error) from None


def iterate_library(items: Iterable[T]) -> Iterator[T]:
    """Yield a library's items, and turn what it raises into a LibraryError. The consumer's errors stay as they are."""
    with library_call():
        yield from items
