"""What `stage=types` groups by, and how sums become its rows."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ..errors import WordtableError
from ..settings.schema import Settings
from ..table.vectors import narrow_vectors, vector_column, vectors_of
from ..vector_columns import VectorColumn
from .sums import make_sums_schema, name_keys


@dataclass(frozen=True)
class Grouping:
    """The keys of a table of means, and the schemas of its sums and of its rows."""

    keys: Mapping[str, pa.DataType]  # the columns of types.by
    vector_columns: Sequence[VectorColumn]
    settings: Settings
    has_phrases: bool  # a word may hold any run of whitespace, which counts as one space
    with_status: bool

    def __post_init__(self) -> None:
        for name, kind in self.keys.items():
            if pa.types.is_nested(kind):
                raise WordtableError(f"types.by names {name!r}, which is {kind} and not one value for each word.")
        if self.settings.types.lowercase and not self._lowercased_key:
            raise WordtableError("types.lowercase needs a column of text in types.by.")

    @property
    def _lowercased_key(self) -> str | None:
        """Name the column that types.lowercase applies to."""
        if "word" in self.keys:
            return "word"
        return next((name for name, kind in self.keys.items() if kind == pa.string()), None)

    @property
    def _has_status(self) -> bool:
        return self.with_status and "status" not in self.keys

    @property
    def schema(self) -> pa.Schema:
        vectors = [field for column in self.vector_columns for field in column.fields]
        status = [("status", pa.string())] if self._has_status else []
        return pa.schema([*self.keys.items(), ("count", pa.int64()), *vectors, *status])

    @property
    def order(self) -> list[tuple[str, str]]:
        return [("count", "descending"), *((name, "ascending") for name in self.keys)]

    def sums_schema(self, dtype: str = "float32", finer: Sequence[tuple[str, pa.DataType]] = ()) -> pa.Schema:
        counts = ["count", "pooled", "unknown"] if self._has_status else ["count", "pooled"]
        vectors = [replace(column, dtype=dtype) for column in self.vector_columns]
        return make_sums_schema(list(self.keys.values()), counts, vectors, finer)

    def make_keys(self, column: Callable[[str], pa.Array | pa.ChunkedArray]) -> dict[str, pa.Array]:
        """Normalise the keys' columns, and give them their names in a table of sums."""
        keys = {}
        for name, key in zip(self.keys, name_keys(len(self.keys)), strict=True):
            keys[key] = column(name)
            if name == "word" and self.has_phrases:
                keys[key] = _respell(keys[key], lambda word: " ".join(word.split()))
            if name == self._lowercased_key and self.settings.types.lowercase:
                keys[key] = _respell(keys[key], str.lower)
        return keys

    def make_occurrences(
        self, column: Callable[[str], pa.Array | pa.ChunkedArray], vectors: Mapping[str, np.ndarray]
    ) -> pa.Table:
        """Turn rows into sums of one occurrence each. `column` gives any of their columns by name."""
        pooled = np.minimum(column("n_pieces").to_numpy(), 1).astype(np.int64)
        counts = {"count": np.ones_like(pooled), "pooled": pooled}
        if self._has_status:
            counts["unknown"] = pc.equal(column("status"), "unknown").cast(pa.int64())
        sums = {one.name: vector_column(vectors[one.name]) for one in self.vector_columns}
        return pa.table({**self.make_keys(column), **counts, **sums})

    def make_means(self, sums: pa.Table) -> pa.Table:
        """Turn complete sums into the table's rows, in its order."""
        sums = sums.filter(sums["count"].to_numpy() >= self.settings.types.min_count)
        pooled = sums["pooled"].to_numpy()[:, None]
        columns = [*(sums[key] for key in name_keys(len(self.keys))), sums["count"]]
        for column in self.vector_columns:
            means = vectors_of(sums, column.name) / np.maximum(pooled, 1) * (pooled > 0)
            columns += narrow_vectors(means, column)
        if self._has_status:
            columns.append(_find_status(sums))
        return pa.table(columns, schema=self.schema).sort_by(self.order)


def _find_status(sums: pa.Table) -> pa.Array:
    """Mark the means that say nothing of their word: no occurrence had pieces, or every one that had was unknown."""
    pooled = sums["pooled"].to_numpy()
    unknown = sums["unknown"].to_numpy()
    return pa.array(["no_pieces", "unknown", "ok"]).take(np.select([pooled == 0, unknown == pooled], [0, 1], 2))


def _respell(column: pa.Array | pa.ChunkedArray, change: Callable[[str], str]) -> pa.Array:
    coded = (column.combine_chunks() if isinstance(column, pa.ChunkedArray) else column).dictionary_encode()
    return pa.array([word and change(word) for word in coded.dictionary.to_pylist()], pa.string()).take(coded.indices)
