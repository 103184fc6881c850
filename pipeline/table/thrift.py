"""Thrift's compact protocol, in which Parquet writes its page headers and its footer.

A struct is a dict from field id to (type, value), and a list is (the items' type, the items). `Field` reads and
writes them by name.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import IO, Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, _, STRUCT = range(1, 13)

Struct = dict[int, tuple[int, Any]]


@dataclass(frozen=True)
class Field:
    """A field of a struct, as a .thrift file declares it."""

    id: int
    kind: int
    item_kind: int | None = None  # of a list

    def get(self, struct: Struct) -> Any:
        _, value = struct[self.id]
        if self.item_kind is None:
            return value
        _, items = value
        return items

    def set(self, struct: Struct, value: Any) -> None:
        struct[self.id] = (self.kind, value if self.item_kind is None else (self.item_kind, value))


def make_struct(values: Mapping[Field, Any]) -> Struct:
    struct: Struct = {}
    for field, value in values.items():
        field.set(struct, value)
    return struct


def encode_varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def encode(value: Any, kind: int = STRUCT) -> bytes:
    if kind in (I16, I32, I64):
        return encode_varint(value << 1 ^ value >> 63)
    if kind == BINARY:
        return encode_varint(len(value)) + value
    if kind in (LIST, SET):
        inner, items = value
        head = (
            bytes([len(items) << 4 | inner]) if len(items) < 15 else bytes([0xF0 | inner]) + encode_varint(len(items))
        )
        return head + b"".join(encode(item, inner) for item in items)
    if kind != STRUCT:
        return bytes(value)
    parts = []
    last = 0
    for field, (inner, item) in sorted(value.items()):
        if field - last < 16:
            parts.append(bytes([field - last << 4 | inner]))
        else:
            parts.append(bytes([inner]) + encode(field, I16))
        parts.append(encode(item, inner))
        last = field
    return b"".join(parts) + b"\0"


def decode(file: IO[bytes], kind: int = STRUCT) -> Any:
    if kind in (I16, I32, I64):
        number = _read_varint(file)
        return number >> 1 ^ -(number & 1)
    if kind == BINARY:
        return file.read(_read_varint(file))
    if kind in (LIST, SET):
        count, inner = divmod(file.read(1)[0], 16)
        if count == 15:
            count = _read_varint(file)
        return inner, [decode(file, inner) for _ in range(count)]
    if kind != STRUCT:
        return file.read(8 if kind == DOUBLE else 1)
    fields = {}
    field = 0
    while head := file.read(1)[0]:
        step, inner = divmod(head, 16)
        if step:
            field += step
        else:
            field = decode(file, I16)
        if inner in (TRUE, FALSE):  # such a field has no value beside its type
            fields[field] = (inner, b"")
        else:
            fields[field] = (inner, decode(file, inner))
    return fields


def _read_varint(file: IO[bytes]) -> int:
    number = 0
    shift = 0
    while True:
        byte = file.read(1)[0]
        number |= (byte & 0x7F) << shift
        if not byte & 0x80:
            return number
        shift += 7
