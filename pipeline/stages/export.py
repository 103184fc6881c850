"""A table as files for gensim, TensorBoard's projector or NumPy."""

from functools import partial

from ..errors import WordtableError
from ..runtime.logs import pluralize
from ..settings.schema import Settings
from ..storage.output_folder import RESULTS, OutputFolder
from ..table.exports import BY_WORD, FORMATS
from ..table.labels import count_unknown
from ..table.reader import open_table


def run(settings: Settings) -> None:
    table = open_table(settings.table.required_path(), storage_options=settings.table.storage_options)
    files = FORMATS[settings.export.format]
    left_out = count_unknown(table) if settings.export.format in BY_WORD else 0
    if left_out and left_out == len(table):
        raise WordtableError(
            "Every row has the status unknown: the model's tokenizer cannot spell these words.\n"
            "Make the table with a model.name that can. export.format=npy writes the rows as they are."
        )
    folder = OutputFolder(settings.output, RESULTS, list(files))
    folder.write((name, partial(write, table)) for name, write in files.items())
    print(f"{len(table) - left_out:,} vectors of {table.dim} dimensions:")
    print(*(f"{folder.url}/{name}" for name in files), sep="\n")
    if left_out:
        print(f"Left out {pluralize(left_out, 'row')} with the status unknown. export.format=npy keeps every row.")
