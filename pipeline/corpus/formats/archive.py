"""An archive that could not be listed. The files of a sound one are read in their own formats."""

from collections.abc import Iterator

from ..columns.wanted import Columns
from ..documents import BadFile, Record
from ..library_errors import library_call
from ..listing.archives import open_archive
from .input_file import InputFile


def read_damaged(file: InputFile, columns: Columns) -> Iterator[Record]:
    with library_call():
        open_archive(file.source)
    raise BadFile(f"{file.name} could not be listed when the run began", "Run the command again.")
