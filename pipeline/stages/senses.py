"""Clusters the usages of each word of a table into senses."""

import mmap
import tempfile
from collections.abc import Callable
from functools import partial
from typing import IO

import pyarrow as pa
import pyarrow.parquet as pq

from ..comparison.groups import Groups
from ..comparison.sense_page import make_sense_page
from ..comparison.sense_report import SenseReport
from ..comparison.senses import find_senses, is_punctuation, require_scipy
from ..errors import WordtableError
from ..runtime.logs import list_some, pluralize, say
from ..settings.schema import Settings
from ..storage.output_folder import RESULTS, OutputFolder
from ..table.reader import open_input, require_columns, require_words

_ROWS = "senses.parquet"
_PAGE = "senses.html"


def run(settings: Settings) -> Callable[[], pa.Table]:
    wanted = settings.senses
    require_scipy("stage=senses")
    table = open_input(settings.table, [wanted.key, wanted.by])
    require_words(table, "stage=senses")
    require_columns(table, "senses.key", [wanted.key])
    if "sense" in (wanted.key, wanted.by):
        raise WordtableError(
            "The result has its own column named sense, so the input column needs another name. Make the table with "
            "'corpus.keep_columns=[sense as gold]'."
        )
    groups = Groups(table, "senses", wanted.by, wanted.bins) if wanted.by else None
    folder = OutputFolder(settings.output, RESULTS, [_ROWS, _PAGE])
    senses = find_senses(table, wanted)
    report = SenseReport(table, wanted.key, groups, senses)

    def write_page(file: IO[bytes]) -> None:
        file.write(make_sense_page(table, wanted, senses, report.list_senses()))

    folder.write([(_ROWS, report.write_rows), (_PAGE, write_page)])
    found = report.list_senses()
    several = sum(len(own) > 1 for own in found.values())
    say(f"Found several senses for {several:,} of {pluralize(len(found), 'key')}. The results are in:")
    say(f"{folder.url}/{_ROWS}", f"{folder.url}/{_PAGE}")
    if topical := [str(key) for key in found if key in senses.follows_documents]:
        say(
            f"The clusters of {pluralize(len(topical), 'key')} reflect document topics rather than senses: "
            f"{list_some(topical)}."
        )
    if marks := sum(map(is_punctuation, found)):
        say(f"Punctuation is not clustered, so the sense is 0 for {pluralize(marks, 'key')}.")
    if left_out := len(table) - sum(sense.count for own in found.values() for sense in own):
        say(f"The sense is null in {pluralize(left_out, 'row')} with the status unknown, no vector or no {wanted.key}.")
    return partial(_map_rows, folder)


def _map_rows(folder: OutputFolder) -> pa.Table:
    """Read senses.parquet into a memory-mapped temporary file, since it has as many rows as the whole table."""
    with folder.store.reading(_ROWS) as stored, tempfile.TemporaryFile() as file:
        rows = pq.ParquetFile(stored)
        with pa.ipc.new_stream(file, rows.schema_arrow) as stream:
            for batch in rows.iter_batches():
                stream.write(batch)
        file.flush()
        return pa.ipc.open_stream(pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))).read_all()
