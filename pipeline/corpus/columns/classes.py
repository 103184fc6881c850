"""Kept columns that are stored as a ClassLabel: the rows have integers, and the table's metadata has their names."""

import base64
import json
import re
import zlib
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from ...errors import WordtableError

MOST_CLASSES = 100_000
NO_LABEL = -1  # as in a ClassLabel of `datasets`


def read_declared_classes(schema: pa.Schema, column: str, path: str) -> list[str] | None:
    """Read the names that `datasets` has stored for a column, or for the field at a dotted path inside it."""
    stored = json.loads((schema.metadata or {}).get(b"huggingface", b"{}"))
    feature = stored.get("info", {}).get("features") or {}
    for name in [column, *filter(None, path.split("."))]:
        feature = _unwrap_lists(feature.get(name, {}))
    return feature.get("names") if feature.get("_type") == "ClassLabel" else None


def _unwrap_lists(feature: Any) -> Any:
    if isinstance(feature, list):
        return _unwrap_lists(feature[0])
    return _unwrap_lists(feature["feature"]) if feature.get("_type") in ("List", "LargeList", "Sequence") else feature


def list_labels(value: Any) -> Iterator[Any]:
    """Yield the labels in a value or a nested list, skipping nulls and empty strings."""
    if isinstance(value, list):
        for item in value:
            yield from list_labels(item)
    elif value not in (None, ""):
        yield value


def map_labels(value: Any, change: Callable[[Any], Any]) -> Any:
    if isinstance(value, list):
        return [map_labels(item, change) for item in value]
    return None if value in (None, "") else change(value)


def check_labels(name: str, labels: set[Any]) -> None:
    if len(labels) > MOST_CLASSES:
        raise WordtableError(
            f"{name!r} has over {MOST_CLASSES:,} distinct values, which is the limit for classes.\n"
            "Take it out of corpus.class_columns."
        )


def make_numbered_type(name: str, kind: pa.DataType) -> pa.DataType:
    """Return the type that a column has once its labels are numbers."""
    if pa.types.is_list(kind):
        return pa.list_(make_numbered_type(name, kind.value_type))
    if not (kind in (pa.null(), pa.string(), pa.bool_()) or pa.types.is_integer(kind)):
        raise WordtableError(
            f"{name!r} holds {kind}, and a class is text, a whole number, or true or false.\n"
            "Take it out of corpus.class_columns."
        )
    return pa.int64()


def extend_classes(known: Sequence[str], declared: Sequence[str], labels: Iterable[str] = ()) -> list[str]:
    """Add new classes after the known ones: declared ones in their order, and then the other labels, sorted."""
    return list(dict.fromkeys([*known, *declared, *sorted(labels, key=_order_label)]))


def _order_label(label: str) -> tuple[float, str]:
    """Sort whole numbers as numbers, even where a CSV gives them as text, and before any other label."""
    return int(label) if re.fullmatch(r"-?[0-9]{1,18}", label) else float("inf"), label


def choose_renaming(declared: Sequence[str] | None, is_unlabelled: bool) -> Callable[[Any], Any]:
    """Return a function that maps a file's labels to class names."""
    if declared is None:
        return lambda label: NO_LABEL if is_unlabelled and str(label) == str(NO_LABEL) else str(label)
    names: Mapping[Any, str] = dict(enumerate(declared))
    return lambda number: names.get(number, number)  # NO_LABEL stays


def name_removed_class(number: int) -> str:
    """Return the placeholder name that reserves the number of a class that was removed from the table."""
    return f"<removed {number}>"


def blank_classes(classes: Sequence[str], kept: Collection[int]) -> list[str]:
    """Replace the name of each class whose number is not in `kept` with a placeholder, so that no number changes."""
    return [name if number in kept else name_removed_class(number) for number, name in enumerate(classes)]


def pack_numbers(numbers: Collection[int]) -> str:
    """Encode a set of class numbers as a compressed bitmap, which stays short even for many classes."""
    is_held = np.zeros(max(numbers, default=-1) + 1, bool)
    is_held[list(numbers)] = True
    return base64.b64encode(zlib.compress(np.packbits(is_held).tobytes())).decode()


def unpack_numbers(packed: str) -> list[int]:
    bits = np.unpackbits(np.frombuffer(zlib.decompress(base64.b64decode(packed)), np.uint8))
    return list(np.flatnonzero(bits).tolist())
