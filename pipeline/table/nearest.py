"""The rows nearest to a vector by cosine, in one pass over the shards."""

import difflib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Flags
from ..errors import WordtableError
from .labels import is_unknown, list_status_column
from .reader import Table, record_of


def find_word_column(table: Table) -> str:
    """Name the column in which a word is looked up: `word`, or else the first key."""
    keys = record_of(table).key_columns
    return "word" if "word" in keys else keys[0]


def is_word(table: Table, rows: pa.Table, word: str) -> Flags:
    """Tell which rows are of this word."""
    return pc.equal(rows[find_word_column(table)].cast(pa.string()), word).fill_null(False).to_numpy()


def find_nearest(
    table: Table, query: np.ndarray, k: int, columns: list[str], is_wanted: Callable[[pa.Table], Flags]
) -> tuple[pa.Table, np.ndarray]:
    """Return the `k` nearest of the wanted rows, and their cosines. No row has the status unknown."""
    columns = list(dict.fromkeys([*columns, *list_status_column(table)]))
    query = (query / np.linalg.norm(query)).astype(np.float32)
    best = table.schema.empty_table().select(columns)
    cosines = np.zeros(0, np.float32)
    for rows, vectors in table.batches(columns=columns):
        vectors = vectors.astype(np.float32, copy=False)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        wanted = np.flatnonzero((lengths > 0) & ~is_unknown(rows) & is_wanted(rows))
        found = (vectors @ query)[wanted] / lengths[wanted]
        top = np.argsort(-found, kind="stable")[:k]
        best = pa.concat_tables([best, rows.take(wanted[top])])
        cosines = np.concatenate([cosines, found[top]])
        order = np.argsort(-cosines, kind="stable")[:k]
        best = best.take(order)
        cosines = cosines[order]
    return best, cosines


def sum_word(table: Table, word: str) -> np.ndarray:
    """Add up the vectors of a word's rows, which gives the direction of their mean."""
    total = np.zeros(table.dim)
    found = 0
    known = 0
    for rows, vectors in table.batches(columns=list({find_word_column(table), *list_status_column(table)})):
        matches = is_word(table, rows, word)
        usable = matches & ~is_unknown(rows)
        total += vectors[usable].sum(axis=0, dtype=np.float64)
        found += int(matches.sum())
        known += int(usable.sum())
    if not found:
        raise refuse_absent_word(table, word)
    if not known:
        raise refuse_unknown_word(word)
    return total


def refuse_unknown_word(word: str) -> WordtableError:
    return WordtableError(
        f"The model's tokenizer cannot spell {word!r} (its status is unknown), so its vector says little about it, "
        "and it has no neighbours.\nMake the table with a model.name that can spell it."
    )


def refuse_absent_word(table: Table, word: str) -> WordtableError:
    """Build the error for a word that the table lacks, with the closest spellings that it has."""
    close: list[str] = []
    for rows in table.row_groups([find_word_column(table)]):
        words = {*close, *pc.unique(rows.column(0).cast(pa.string()).drop_null()).to_pylist()}
        other_case = sorted(other for other in words if other.casefold() == word.casefold())
        close = list(dict.fromkeys(other_case + difflib.get_close_matches(word, words, 5, 0.5)))[:5]
    return WordtableError(
        f"The table has no word {word!r}. Closest spellings: {', '.join(map(repr, close)) or 'none is close'}.\n"
        "stage=vocab with vocab.words=FILE makes a table of any words, and 'neighbors.text=a [word]' looks one up."
    )
