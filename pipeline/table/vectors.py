"""Vectors as an Arrow column and as a NumPy array."""

from typing import Any

import numpy as np
import pyarrow as pa

from ..errors import Suggestion, WordtableError
from ..projection import round_to_int8
from ..vector_columns import VECTORS, VectorColumn, is_vector_name, list_vector_columns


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


def vectors(rows: Any, column: str | None = None) -> np.ndarray:
    """Return the vectors of some rows as a NumPy array of [rows, dim]. int8 vectors are restored to float32.

    Args:
        rows: A pyarrow.Table or RecordBatch, such as the result of `embed`, or a pandas or Polars DataFrame.
        column: The column of vectors. By default it is the first one, which is usually `embedding`.
    """
    if hasattr(rows, "columns") and not isinstance(rows, pa.Table | pa.RecordBatch):
        return _read_frame(rows, column)
    columns = list_vector_columns(rows.schema) if isinstance(rows, pa.Table | pa.RecordBatch) else []
    if not columns:
        raise WordtableError(
            f"vectors takes an Arrow table or a data frame that has the {VECTORS} column, such as the result of "
            "embed, table.rows() or table.to_pandas()."
        )
    chosen = next((one for one in columns if column in (None, one.name)), None)
    if not chosen:
        raise WordtableError(
            f"The rows have no vectors in {column!r}. They have {', '.join(one.name for one in columns)}."
        )
    _require_scale(chosen.scale, rows.schema.names)
    return np.require(restore_vectors(rows, chosen), requirements="W")


def _read_frame(frame: Any, column: str | None) -> np.ndarray:
    """Read the vectors of a pandas or Polars frame. A frame has no field metadata, so the column's name decides."""
    names = list(frame.columns)
    name = column or next((one for one in names if is_vector_name(str(one))), VECTORS)
    if name not in names:
        raise WordtableError(f"The frame has no column {name!r}. It has {', '.join(map(str, names))}.")
    values = frame[name].to_numpy()
    try:
        matrix = np.array(values if values.ndim == 2 else list(values) or np.empty((0, 0), np.float32))
    except ValueError:  # the rows differ in length
        matrix = np.array(None)
    if matrix.ndim != 2 or matrix.dtype.kind not in "fi" or not np.isfinite(matrix).all():
        raise WordtableError(f"The column {name!r} does not have a vector in every row. Drop the rows without one.")
    if matrix.dtype.kind == "f":
        return matrix
    scale = VectorColumn(name, "int8", matrix.shape[1]).scale
    _require_scale(scale, names)
    return matrix.astype(np.float32) * frame[scale].to_numpy().astype(np.float32)[:, None]


def _require_scale(scale: str | None, names: list[str]) -> None:
    if scale and scale not in names:
        raise WordtableError(
            f"These vectors are int8, and the rows lack the {scale} column that restores them. Select that column too."
        )
