"""Which columns of a table hold its vectors. A table may have any number of them.

A column that is kept from the corpus may also be a fixed-size list of floats, so the type alone does not tell. The
default column is known by its name, and any other by a mark in its field's metadata.
"""

import re
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

VECTORS = "embedding"  # the default column
LOGITS = "logits"  # the column of output.predictions that has the type of vectors, but holds none
_MARK = b"wordtable.vectors"
_LAYER_COLUMN = re.compile(rf"{VECTORS}_([0-9]+)(?:_([a-z]+))?")


@dataclass(frozen=True)
class VectorColumn:
    name: str
    dtype: str
    dim: int

    @property
    def scale(self) -> str | None:
        """Name the column of factors that restore int8 vectors. Floats have none."""
        if self.dtype != "int8":
            return None
        return "scale" if self.name == VECTORS else f"{self.name}_scale"

    @property
    def layer_and_pooling(self) -> tuple[int, str] | None:
        """Read the name of a column of output.extra_vectors. The pooling is empty where it is the table's own."""
        match = _LAYER_COLUMN.fullmatch(self.name)
        return (int(match[1]), match[2] or "") if match else None

    @property
    def field(self) -> pa.Field:
        kind = pa.list_(pa.from_numpy_dtype(np.dtype(self.dtype)), self.dim)
        return pa.field(self.name, kind, metadata=None if self.name == VECTORS else {_MARK: b"true"})

    @property
    def fields(self) -> list[pa.Field]:
        """List the column's own field, and its scale's if it has one."""
        return [self.field, pa.field(self.scale, pa.float32())] if self.scale else [self.field]

    @property
    def stored_names(self) -> list[str]:
        """Name the columns that it takes to restore the vectors."""
        return [field.name for field in self.fields]

    @property
    def row_bytes(self) -> int:
        """Count the bytes of one vector, without its scale."""
        return self.dim * np.dtype(self.dtype).itemsize


def is_vector_name(name: str) -> bool:
    """Tell whether a stage gives this name to a column of vectors, as opposed to their scale."""
    return name == VECTORS or (bool(_LAYER_COLUMN.fullmatch(name)) and not name.endswith("_scale"))


def list_vector_columns(schema: pa.Schema) -> list[VectorColumn]:
    """List the vector columns of a schema, in its order."""
    return [
        VectorColumn(field.name, np.dtype(field.type.value_type.to_pandas_dtype()).name, field.type.list_size)
        for field in schema
        if pa.types.is_fixed_size_list(field.type) and (field.name == VECTORS or _MARK in (field.metadata or {}))
    ]


def find_dim(schema: pa.Schema) -> int:
    """Return a table's `dim`: that of its first vector column, or 0 if it has none."""
    columns = list_vector_columns(schema)
    return columns[0].dim if columns else 0
