"""A table as files for gensim, TensorBoard's projector or NumPy."""

from functools import partial

from ..settings.schema import Settings
from ..storage.output_folder import RESULTS, OutputFolder
from ..table.exports import FORMATS
from ..table.reader import open_table


def run(settings: Settings) -> None:
    table = open_table(settings.table.required_path(), storage_options=settings.table.storage_options)
    files = FORMATS[settings.export.format]
    folder = OutputFolder(settings.output, RESULTS, list(files))
    folder.write((name, partial(write, table)) for name, write in files.items())
    print(f"{len(table):,} vectors of {table.dim} dimensions:", *(f"{folder.url}/{name}" for name in files), sep="\n")
