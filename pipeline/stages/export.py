"""A table as files for gensim, TensorBoard's projector, NumPy or the hub."""

import shlex
from functools import partial

from ..errors import Suggestion, WordtableError
from ..runtime.logs import pluralize, say
from ..settings.schema import Settings
from ..settings.secrets import redact
from ..storage.output_folder import RESULTS, OutputFolder
from ..table.exports import BY_WORD, FORMATS
from ..table.hub_folder import export_for_hub
from ..table.labels import count_unknown
from ..table.reader import open_input, record_of, require_vectors
from ..vector_columns import VECTORS


def run(settings: Settings) -> None:
    table = open_input(settings.table, class_numbers=settings.export.format == "hub")
    if settings.export.format == "hub":
        if settings.table.split or settings.table.column != VECTORS:
            raise WordtableError(
                "export.format=hub copies the whole table, with all its splits and columns.\n"
                "Leave table.split and table.column out."
            )
        store = export_for_hub(table, settings.output, settings.card, redact(settings.table.required_path()))
        upload = f"hf upload USER/NAME {shlex.quote(store.url)} --repo-type dataset"
        say(f"{pluralize(len(table), 'row')}, ready to upload:", upload)
        return
    files = FORMATS[settings.export.format]
    has_links = record_of(table).unit == "pair"
    if settings.export.format == "pharaoh" and not has_links:
        raise WordtableError(
            "export.format=pharaoh writes links, and this table has none. Name a table that stage=align made."
        )
    has_vectors = settings.export.format not in ("tsv", "pharaoh")
    if has_vectors:
        links = Suggestion("To write a line of links for each sentence pair", {"export.format": "pharaoh"})
        rows = Suggestion("To write the rows as tab-separated values", {"export.format": "tsv"})
        require_vectors(table, [links, rows] if has_links else [rows])
    left_out = count_unknown(table) if settings.export.format in BY_WORD else 0
    if left_out and left_out == len(table):
        raise WordtableError(
            "Every row has the status unknown: the model's tokenizer cannot spell these words.\n"
            "Make the table with a model.name that can.",
            suggestions=[Suggestion("To write the vectors as they are", {"export.format": "npy"})],
        )
    folder = OutputFolder(settings.output, RESULTS, list(files))
    folder.write((name, partial(write, table)) for name, write in files.items())
    say(
        f"{len(table) - left_out:,} vectors of {table.dim} dimensions:"
        if has_vectors
        else f"{pluralize(len(table), 'row')}:"
    )
    say(*(f"{folder.url}/{name}" for name in files))
    if left_out:
        say(f"Left out {pluralize(left_out, 'row')} with the status unknown. export.format=npy keeps every row.")
