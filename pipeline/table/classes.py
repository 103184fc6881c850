"""The numbers in a class column: their names, and which of them are in use."""

from collections.abc import Iterable, Mapping
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc


def make_named_type(kind: pa.DataType) -> pa.DataType:
    """Return the type that a class column has once its numbers are names."""
    return pa.list_(make_named_type(kind.value_type)) if pa.types.is_list(kind) else pa.string()


def name_classes(numbers: pa.Array, names: pa.Array) -> pa.Array:
    """Replace each class number by its name, also inside lists. A number that is no class, such as -1, becomes null."""
    if pa.types.is_list(numbers.type):
        offsets = pa.array(numbers.offsets.to_numpy())  # Arrow refuses a mask beside offsets that are a slice
        return pa.ListArray.from_arrays(offsets, name_classes(numbers.values, names), mask=numbers.is_null())
    is_class = pc.and_(pc.greater_equal(numbers, 0), pc.less(numbers, len(names)))
    return names.take(pc.if_else(is_class, numbers, None))


def make_frame(rows: pa.Table, classes: Mapping[str, list[str]]) -> Any:
    """Convert rows to a pandas.DataFrame, with a category for each class column, and names in a list of classes."""
    from pandas import CategoricalDtype

    categories = {}
    for place, name in enumerate(rows.column_names):
        if name in classes:
            named = name_classes(rows.column(place).combine_chunks(), pa.array(classes[name], pa.string()))
            rows = rows.set_column(place, name, named)
            if not pa.types.is_list(named.type):
                categories[name] = CategoricalDtype(list(dict.fromkeys(classes[name])))
    return rows.to_pandas(integer_object_nulls=True).astype(categories)  # as floats, large ids would be rounded


def find_used_numbers(portions: Iterable[pa.ChunkedArray]) -> set[int]:
    """Collect the distinct numbers in the portions of a class column, also inside lists."""
    used: set[int] = set()
    for numbers in portions:
        while pa.types.is_list(numbers.type):
            numbers = pc.list_flatten(numbers)
        used.update(pc.unique(numbers).drop_null().to_pylist())
    return used
