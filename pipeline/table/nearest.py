"""The rows nearest to a vector by cosine, in one pass over the shards."""

import difflib
from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..arrays import Flags
from ..errors import WordtableError
from .labels import list_key_columns
from .reader import Table


def find_word_column(table: Table) -> str:
    keys = list_key_columns(table)
    return "word" if "word" in keys else keys[0]


def is_word(table: Table, rows: pa.Table, word: str) -> Flags:
    return pc.equal(rows[find_word_column(table)].cast(pa.string()), word).fill_null(False).to_numpy()


def find_nearest(
    table: Table, query: np.ndarray, k: int, columns: list[str], is_wanted: Callable[[pa.Table], Flags]
) -> tuple[pa.Table, np.ndarray]:
    """Return the `k` nearest of the wanted rows, and their cosines."""
    query = (query / np.linalg.norm(query)).astype(np.float32)
    best, cosines = table.schema.empty_table().select(columns), np.zeros(0, np.float32)
    for rows, vectors in table.batches(columns=columns):
        vectors = vectors.astype(np.float32, copy=False)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        wanted = np.flatnonzero((lengths > 0) & is_wanted(rows))
        found = (vectors @ query)[wanted] / lengths[wanted]
        top = np.argsort(-found, kind="stable")[:k]
        best, cosines = pa.concat_tables([best, rows.take(wanted[top])]), np.concatenate([cosines, found[top]])
        order = np.argsort(-cosines, kind="stable")[:k]
        best, cosines = best.take(order), cosines[order]
    return best, cosines


def sum_word(table: Table, word: str) -> np.ndarray:
    """Add up the vectors of a word's rows, which gives the direction of their mean."""
    total, seen = np.zeros(table.dim), False
    for rows, vectors in table.batches(columns=[find_word_column(table)]):
        mine = is_word(table, rows, word)
        total += vectors[mine].sum(axis=0, dtype=np.float64)
        seen |= bool(mine.any())
    if not seen:
        raise refuse_absent_word(table, word)
    return total


def refuse_absent_word(table: Table, word: str) -> WordtableError:
    close: list[str] = []
    for rows in table.row_groups([find_word_column(table)]):
        words = {*close, *pc.unique(rows.column(0).cast(pa.string()).drop_null()).to_pylist()}
        other_case = sorted(other for other in words if other.casefold() == word.casefold())
        close = list(dict.fromkeys(other_case + difflib.get_close_matches(word, words, 5, 0.5)))[:5]
    return WordtableError(
        f"The table has no word {word!r}. Closest spellings: {', '.join(map(repr, close)) or 'none is close'}.\n"
        "stage=vocab with vocab.words=FILE makes a table of any words, and 'neighbors.text=a [word]' looks one up."
    )
