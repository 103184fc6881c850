"""A table as files for gensim, TensorBoard's projector or NumPy."""

from ..job import signals
from ..settings.schema import Settings
from ..table.exports import FORMATS
from ..table.reader import open_table
from ..table.results import results_folder


def run(settings: Settings) -> None:
    table = open_table(settings.table.required_path(), storage_options=settings.table.storage_options)
    files = FORMATS[settings.export.format]
    with signals.tidying(), results_folder(settings.output, list(files)) as store:
        for name, write in files.items():
            with store.writing(name) as file:
                write(table, file)
    print(f"{len(table):,} vectors of {table.dim} dimensions:", *(f"{store.url}/{name}" for name in files), sep="\n")
