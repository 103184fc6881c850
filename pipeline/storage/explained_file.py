"""A file wrapper that translates storage errors, and leaves the errors of the surrounding code unchanged."""

import io
from collections.abc import Callable
from typing import IO, Any, NoReturn, cast


class _ExplainedFile(io.BufferedIOBase):
    def __init__(self, file: IO[bytes], fail: Callable[[Exception], NoReturn]) -> None:
        self._file = file
        self._fail = fail

    def readable(self) -> bool:
        return self._file.readable()

    def writable(self) -> bool:
        return self._file.writable()

    def seekable(self) -> bool:
        return self._file.seekable()

    def fileno(self) -> int:
        return self._file.fileno()

    def tell(self) -> int:
        return self._file.tell()

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        return self._file.seek(offset, whence)

    def read(self, size: int | None = -1) -> bytes:
        try:
            return self._file.read(-1 if size is None else size)
        except Exception as error:
            self._fail(error)

    def readinto(self, buffer: Any) -> int:
        try:
            return cast(io.BufferedIOBase, self._file).readinto(buffer)
        except Exception as error:
            self._fail(error)

    def write(self, data: Any) -> int:
        memoryview(data).release()  # anything but bytes is the caller's mistake
        try:
            return self._file.write(data)
        except Exception as error:
            self._fail(error)


def explain_file(file: IO[bytes], fail: Callable[[Exception], NoReturn]) -> IO[bytes]:
    """Wrap a file, so that `fail` gets whatever a read or a write raises. Closing the wrapper leaves the file open."""
    return cast(IO[bytes], _ExplainedFile(file, fail))
