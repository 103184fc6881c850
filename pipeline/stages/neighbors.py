"""The rows of a table nearest to a word, to one usage of it, to a text or to one of its own rows."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa

from ..arrays import Flags
from ..corpus.documents import Document, Unreadable, check_unicode
from ..errors import WordtableError
from ..runtime.logs import pluralize
from ..settings.schema import NeighborsSettings, Settings
from ..table.contexts import Contexts
from ..table.filters import RowFilter
from ..table.labels import count_unknown, is_unknown, list_kept_columns, print_rows
from ..table.nearest import find_nearest, find_word_column, is_word, refuse_unknown_word, sum_word
from ..table.reader import Table, open_input, projection_of, record_of, require_vectors, require_words
from ..vector_columns import VECTORS

log = logging.getLogger(__name__)

_BRACKETED = re.compile(r"(?<!\\)\[([^\[\]]*[^\[\]\\])\]")


@dataclass(frozen=True)
class _Query:
    word: str  # or the text or row that stands in its place
    vector: np.ndarray
    own_row: RowFilter | None = None


def run(settings: Settings) -> Callable[[], pa.Table]:
    wanted = settings.neighbors
    if sum(one is not None for one in (wanted.word, wanted.text, wanted.row)) != 1:
        raise WordtableError(
            "Set either neighbors.word, as in neighbors.word=river, or 'neighbors.text=The [court] ruled', or "
            "neighbors.row=DOC_ID:WORD_INDEX."
        )
    table = open_input(settings.table, wanted.where or ())
    require_vectors(table)
    where = RowFilter(table, "neighbors.where", wanted.where or {})
    query = _make_query(settings, table)
    if not query.vector.any():
        raise WordtableError(
            f"The vector of {query.word!r} is zeros, because the tokenizer drops it. It has no neighbours."
        )

    def is_wanted(rows: pa.Table) -> Flags:
        matches = where.match(rows)
        if query.own_row:
            matches &= ~query.own_row.match(rows)
        if wanted.same_word or wanted.word is not None:
            matches &= is_word(table, rows, query.word) == wanted.same_word
        return matches

    shown, contexts = _choose_columns(table)
    columns = [*shown, *where.columns, *(contexts.columns if contexts else ())]
    rows, cosines = find_nearest(table, query.vector, wanted.k, columns, is_wanted)
    if wanted.same_word and not len(rows):
        sum_word(table, query.word)  # refuses a word that is absent or unknown
    if unknown := count_unknown(table):
        log.info("Left out %s with the status unknown.", pluralize(unknown, "row"))
    print_rows([[shown[0], "cosine", *shown[1:]]])
    for row, cosine in zip(rows.to_pylist(), cosines.tolist(), strict=True):
        row = _make_readable(row, contexts)
        print_rows([[row[shown[0]], f"{cosine:.4f}", *(row[name] for name in shown[1:])]])
    return lambda: rows.select(shown).add_column(1, "cosine", pa.array(cosines, pa.float64()))


def _choose_columns(table: Table) -> tuple[list[str], Contexts | None]:
    record = record_of(table)
    contexts = None
    places = []
    if record.unit == "text":
        places = ["start", "end", "text"]
    elif record.has_occurrences:
        contexts = Contexts(table)
        places = ["doc_id", "word_index", *({"context"} & {contexts.column})]
    shown = [find_word_column(table), *record.key_columns, *places, *list_kept_columns(table)]
    return [name for name in dict.fromkeys(shown) if name in table.schema.names], contexts


def _make_readable(row: dict[str, Any], contexts: Contexts | None) -> dict[str, Any]:
    """Mark the word in its context, and put texts on one line."""
    if contexts and contexts.column:
        before, word, after = contexts.cut(row)
        row[contexts.column] = " ".join(f"{before}[{word}]{after}".split())
    elif "part_index" in row and isinstance(row.get("text"), str):
        row["text"] = " ".join(row["text"].split())
    return row


def _make_query(settings: Settings, table: Table) -> _Query:
    wanted = settings.neighbors
    has_texts = record_of(table).unit == "text"
    if has_texts and (wanted.word is not None or wanted.same_word):
        raise WordtableError(
            "neighbors.word and neighbors.same_word need a table of words, and this one was made by stage=documents.\n"
            "Give the query as neighbors.text, or a stored one as neighbors.row."
        )
    if wanted.word is not None:
        return _Query(wanted.word, sum_word(table, wanted.word))
    if wanted.text is None:
        return _read_row(table, wanted, has_texts)
    try:
        check_unicode(wanted.text)
    except Unreadable as problem:
        raise WordtableError(f"neighbors.text cannot be read: {problem}.") from None
    return _embed_query(settings, table, Document(wanted.text) if has_texts else _parse_usage(wanted.text))


def _read_row(table: Table, wanted: NeighborsSettings, has_texts: bool) -> _Query:
    doc_id, _, index = (wanted.row or "").rpartition(":")
    if not (doc_id and index.isdecimal()):
        raise WordtableError("neighbors.row takes a doc_id, a colon and a word_index or part_index, as in a.txt:3:0.")
    if not has_texts:
        require_words(table, "neighbors.row")
    own_row = RowFilter(table, "neighbors.row", {"doc_id": doc_id, "part_index" if has_texts else "word_index": index})
    name = find_word_column(table)
    found = {}
    for rows, vectors in table.batches(columns=list({*own_row.columns, name, "doc_index", "status"})):
        for at in np.flatnonzero(own_row.match(rows)).tolist():
            if is_unknown(rows)[at]:
                raise refuse_unknown_word(rows[name][at].as_py())
            found[rows["doc_index"][at].as_py()] = _Query(rows[name][at].as_py(), vectors[at].astype(float), own_row)
    if len(found) != 1:
        problem = f"{len(found)} documents with that doc_id have one" if found else "the table has no such row"
        raise WordtableError(f"neighbors.row={wanted.row}: {problem}. Give the usage as neighbors.text.")
    return found.popitem()[1]


def _parse_usage(text: str) -> Document:
    matches = list(_BRACKETED.finditer(text))
    if len(matches) != 1 or not matches[0][1].strip():
        raise WordtableError(
            r"neighbors.text needs one word in brackets, as in 'The [court] ruled'. Write other brackets as \[ and \]."
        )
    parts = (text[: matches[0].start()], matches[0][1], text[matches[0].end() :])
    before, word, after = (re.sub(r"\\([\[\]])", r"\1", part) for part in parts)
    start = len(before) + len(word) - len(word.lstrip())
    return Document(before + word + after, id="neighbors.text", spans=[(start, start + len(word.strip()))])


def _embed_query(settings: Settings, table: Table, query: Document) -> _Query:
    """Read the query with the table's own model and settings. model.name may say where that model now is."""
    from ..checkpoint.files import find_checkpoint
    from ..checkpoint.prompts import choose_query_prefix
    from ..engine import build_engine
    from ..job.plan.recipe import adopt_model_settings, require_same_model
    from ..model.source import ModelSource
    from ..table.occurrences import make_status_column
    from ..words.selection import Selection

    record = record_of(table)
    has_texts = record.unit == "text"
    given = settings.model
    settings = adopt_model_settings(settings, record)
    model = replace(settings.model, precision="fp32")
    if given.name:
        model = replace(model, name=given.name, revision=given.revision)
    elif given.revision:
        model = replace(model, revision=given.revision)
    files = find_checkpoint(model, for_texts=has_texts)
    require_same_model(record, files)
    if given.prefix is not None:
        model = replace(model, prefix=given.prefix or None)
    elif has_texts:
        model = replace(model, prefix=choose_query_prefix(files, model))
    settings = replace(settings, model=model, stage="documents" if has_texts else "extract")
    engine = build_engine(ModelSource(files, settings, task="query"), settings)
    parts = replace(settings.documents, unit="document") if has_texts else None
    prepared = engine.make_preparer(Selection(settings.words, parts=parts)).prepare([query])
    word = prepared.rows.words[0].as_py()
    if make_status_column(prepared, range(1))[0].as_py() == "unknown":
        raise refuse_unknown_word(word)
    (chunk,) = engine.embed(prepared, projection=projection_of(table))
    return _Query(word, chunk.arrays()[VECTORS][0])
