"""The rows nearest to a word by cosine, in two passes over the shards."""

import difflib

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import WordtableError
from .reader import Table


def nearest(table: Table, word: str, k: int, columns: list[str]) -> pa.Table:
    """The `k` nearest rows of other words, with a `cosine` column. A word with many rows stands for their mean."""
    query = _vector(table, word)
    best = table.schema.empty_table().select(columns).append_column("cosine", pa.array([], pa.float32()))
    for rows, vectors in table.batches(columns=columns):
        vectors = vectors.astype(np.float32, copy=False)
        lengths = np.sqrt(np.einsum("ij,ij->i", vectors, vectors))
        others = np.flatnonzero((lengths > 0) & pc.not_equal(rows["word"], word).to_numpy())
        cosine = (vectors @ query)[others] / lengths[others]
        top = np.argsort(-cosine, kind="stable")[:k]
        found = rows.take(others[top]).append_column("cosine", pa.array(cosine[top]))
        best = pa.concat_tables([best, found]).sort_by([("cosine", "descending")])[:k]
    return best


def _vector(table: Table, word: str) -> np.ndarray:
    total, seen = np.zeros(table.dim), False
    for rows, vectors in table.batches(columns=["word"]):
        mine = pc.equal(rows["word"], word).to_numpy()
        total += vectors[mine].sum(axis=0, dtype=np.float64)
        seen |= mine.any()
    if not seen:
        close = ", ".join(map(repr, _spellings(table, word))) or "none is close"
        raise WordtableError(f"The table has no word {word!r} (neighbors.word). Closest spellings: {close}.")
    if not total.any():
        raise WordtableError(f"The vector of {word!r} is zeros, because the tokenizer drops it. It has no neighbours.")
    return (total / np.linalg.norm(total)).astype(np.float32)


def _spellings(table: Table, word: str) -> list[str]:
    close: list[str] = []
    for rows in table.row_groups(["word"]):
        words = {*close, *pc.unique(rows["word"]).to_pylist()}
        other_case = sorted(other for other in words if other.casefold() == word.casefold())
        close = list(dict.fromkeys(other_case + difflib.get_close_matches(word, words, 5, 0.5)))[:5]
    return close
