"""Distinguishing a library's read errors from bugs in our own code.

File systems, decompressors and parsers raise exceptions of many types. We therefore wrap each call into one of them,
and catch nothing else, so that corpus.max_bad_files never skips a file because of a bug in wordtable.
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
    """Convert exceptions in the block to LibraryError. The block should contain only library calls."""
    try:
        yield
    except (LibraryError, WordtableError, MemoryError):
        raise
    except Exception as error:
        raise LibraryError(error) from None


def iterate_library(items: Iterable[T]) -> Iterator[T]:
    """Yield a library's items and convert its exceptions to LibraryError. The consumer's exceptions are unchanged."""
    with library_call():
        yield from items
