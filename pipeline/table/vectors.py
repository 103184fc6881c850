"""Vectors as an Arrow column and as a NumPy array."""

import numpy as np
import pyarrow as pa

from ..errors import Suggestion, WordtableError
from ..projection import round_to_int8
from ..vector_columns import VECTORS, VectorColumn, list_vector_columns


def vector_column(vectors: np.ndarray) -> pa.Array:
    """Wrap [rows, dim] as an Arrow array, without a copy."""
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1])


def vector_fields(dtype: str, dim: int) -> list[pa.Field]:
    """List the fields of a table that has just the default vector column."""
    return VectorColumn(VECTORS, dtype, dim).fields


def vectors_of(table: pa.Table | pa.RecordBatch, name: str = VECTORS) -> np.ndarray:
    """Return a column's vectors as they are stored, [rows, dim]."""
    values = table[name]
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values.flatten().to_numpy().reshape(-1, values.type.list_size)


def restore_vectors(table: pa.Table | pa.RecordBatch, column: VectorColumn) -> np.ndarray:
    """Return a column's vectors, [rows, dim], with int8 ones scaled back to float32."""
    vectors = vectors_of(table, column.name)
    return vectors * np.asarray(table[column.scale])[:, None] if column.scale else vectors


def narrow_vectors(vectors: np.ndarray, column: VectorColumn) -> list[pa.Array]:
    """Return vectors in a column's type, followed by their scale if the column has one."""
    if column.scale:
        rounded, scale = round_to_int8(vectors)
        return [vector_column(rounded), pa.array(scale)]
    with np.errstate(over="ignore"):
        vectors = vectors.astype(column.dtype, copy=False)
    if not np.isfinite(vectors).all():
        wider = Suggestion("To remake the whole table", {"output.dtype": "float32", "output.overwrite": True})
        raise WordtableError("A vector is too large for float16.", suggestions=[wider])
    return [vector_column(vectors)]


def vectors(rows: pa.Table | pa.RecordBatch, column: str | None = None) -> np.ndarray:
    """Return the vectors of some rows as a NumPy array, [rows, dim]. int8 ones are restored to float32."""
    columns = list_vector_columns(rows.schema) if isinstance(rows, pa.Table | pa.RecordBatch) else []
    if not columns:
        raise WordtableError(
            f"vectors takes rows with their {VECTORS} column, as embed and open_table(...).rows() give them."
        )
    chosen = next((one for one in columns if column in (None, one.name)), None)
    if not chosen:
        raise WordtableError(
            f"The rows have no vectors in {column!r}. They have {', '.join(one.name for one in columns)}."
        )
    if chosen.scale and chosen.scale not in rows.schema.names:
        raise WordtableError(
            f"These vectors are int8, and the rows lack the {chosen.scale} column that restores them. Keep it."
        )
    return np.require(restore_vectors(rows, chosen), requirements="W")
