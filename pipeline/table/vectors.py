"""Vectors as an Arrow column and as a NumPy array."""

from collections.abc import Sequence

import numpy as np
import pyarrow as pa

from ..errors import WordtableError

VECTORS = "embedding"


def vector_column(vectors: np.ndarray) -> pa.Array:
    return pa.FixedSizeListArray.from_arrays(pa.array(vectors.reshape(-1)), vectors.shape[1])


def vector_type(dtype: str, dim: int) -> pa.DataType:
    return pa.list_(pa.from_numpy_dtype(np.dtype(dtype)), dim)


def vectors_of(table: pa.Table | pa.RecordBatch) -> np.ndarray:
    """Return the vectors as they are stored, [rows, dim]."""
    values = table[VECTORS]
    if isinstance(values, pa.ChunkedArray):
        values = values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()
    return values.flatten().to_numpy().reshape(-1, values.type.list_size)


def restore_vectors(table: pa.Table | pa.RecordBatch) -> np.ndarray:
    """Return the vectors, [rows, dim], with int8 ones scaled back to float32."""
    vectors = vectors_of(table)
    return vectors * np.asarray(table["scale"])[:, None] if vectors.dtype == np.int8 else vectors


def vectors(rows: pa.Table | pa.RecordBatch) -> np.ndarray:
    """Return the vectors of some rows as a NumPy array, [rows, dim]. int8 ones are restored to float32."""
    if not isinstance(rows, pa.Table | pa.RecordBatch) or VECTORS not in rows.schema.names:
        raise WordtableError(
            f"vectors takes rows with their {VECTORS} column, as embed and open_table(...).rows() give them."
        )
    if pa.types.is_int8(rows[VECTORS].type.value_type) and "scale" not in rows.schema.names:
        raise WordtableError("These vectors are int8, and the rows lack the scale column that restores them. Keep it.")
    return np.require(restore_vectors(rows), requirements="W")


def vector_fields(dtype: str, dim: int) -> Sequence[tuple[str, pa.DataType]]:
    fields = [(VECTORS, vector_type(dtype, dim))]
    return [*fields, ("scale", pa.float32())] if dtype == "int8" else fields
