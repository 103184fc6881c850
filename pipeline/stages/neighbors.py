"""The rows of a table nearest to a word, or to one usage of it."""

import logging
import re
from dataclasses import replace

import numpy as np
import pyarrow as pa

from ..arrays import Flags
from ..corpus.documents import Document, Unreadable, check_unicode
from ..errors import WordtableError
from ..runtime.logs import pluralize
from ..settings.schema import ModelSettings, Settings
from ..table.labels import count_unknown, list_kept_columns, list_key_columns, print_rows
from ..table.nearest import find_nearest, find_word_column, is_word, refuse_unknown_word, sum_word
from ..table.reader import Table, open_input, projection_of, record_of
from ..vector_columns import VECTORS

log = logging.getLogger(__name__)

_BRACKETED = re.compile(r"(?<!\\)\[([^\[\]]*[^\[\]\\])\]")


def run(settings: Settings) -> None:
    wanted = settings.neighbors
    if (wanted.word is None) == (wanted.text is None):
        raise WordtableError(
            "Set either neighbors.word, as in neighbors.word=river, or 'neighbors.text=The [court] ruled'."
        )
    table = open_input(settings.table)
    if wanted.text is not None:
        word, query = _embed_usage(settings, table, _parse_usage(wanted.text))
    else:
        word = wanted.word or ""
        query = sum_word(table, word)
    if not query.any():
        raise WordtableError(f"The vector of {word!r} is zeros, because the tokenizer drops it. It has no neighbours.")

    def is_wanted(rows: pa.Table) -> Flags:
        is_same = is_word(table, rows, word)
        return is_same if wanted.same_word else ~is_same | (wanted.text is not None)

    places = []
    if record_of(table).has_occurrences:
        places = [name for name in ("doc_id", "word_index", "context") if name in table.schema.names]
    shown = [find_word_column(table), *list_key_columns(table), *places, *list_kept_columns(table)]
    columns = list(dict.fromkeys(shown))
    rows, cosines = find_nearest(table, query, wanted.k, columns, is_wanted)
    if wanted.same_word and not len(rows):
        sum_word(table, word)  # refuses a word that is absent or unknown
    if unknown := count_unknown(table):
        log.info("Left out %s with the status unknown.", pluralize(unknown, "row"))
    for row, cosine in zip(rows.to_pylist(), cosines.tolist(), strict=True):
        if row.get("context") and "context" in places:
            row["context"] = " ".join(str(row["context"]).split())
        cells = [row[name] for name in columns]
        print_rows([[cells[0], f"{cosine:.4f}", *cells[1:]]])


def _parse_usage(text: str) -> Document:
    matches = list(_BRACKETED.finditer(text))
    if len(matches) != 1 or not matches[0][1].strip():
        raise WordtableError(
            r"neighbors.text needs one word in brackets, as in 'The [court] ruled'. Write other brackets as \[ and \]."
        )
    parts = (text[: matches[0].start()], matches[0][1], text[matches[0].end() :])
    before, word, after = (re.sub(r"\\([\[\]])", r"\1", part) for part in parts)
    try:
        check_unicode(text)
    except Unreadable as problem:
        raise WordtableError(f"neighbors.text cannot be read: {problem}.") from None
    start = len(before) + len(word) - len(word.lstrip())
    return Document(before + word + after, id="neighbors.text", spans=[(start, start + len(word.strip()))])


def _embed_usage(settings: Settings, table: Table, usage: Document) -> tuple[str, np.ndarray]:
    """Read the usage with the table's own model and settings. model.name may say where that model now is."""
    from ..checkpoint.files import find_checkpoint
    from ..engine import build_engine
    from ..job.plan.recipe import adopt_model_settings, require_same_model
    from ..table.occurrences import make_status_column
    from ..words.selection import Selection

    record = record_of(table)
    given = settings.model
    settings = adopt_model_settings(settings, record)
    model = replace(settings.model, precision="fp32")
    if given.name != ModelSettings.name:
        model = replace(model, name=given.name, revision=given.revision)
    elif given.revision:
        model = replace(model, revision=given.revision)
    settings = replace(settings, model=model)
    files = find_checkpoint(model)
    require_same_model(record, files)
    engine = build_engine(files, settings)
    prepared = engine.make_preparer(Selection(settings.words)).prepare([usage])
    if make_status_column(prepared, range(1))[0].as_py() == "unknown":
        raise refuse_unknown_word(prepared.rows.words[0].as_py())
    (chunk,) = engine.embed(prepared, projection=projection_of(table))
    return prepared.rows.words[0].as_py(), chunk.arrays()[VECTORS][0]
