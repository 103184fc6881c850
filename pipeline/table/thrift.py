"""Thrift's compact protocol, in which Parquet writes its page headers and its footer.

A struct is a dict from field id to (type, value), and a list is (the items' type, the items).
"""

from typing import IO, Any

TRUE, FALSE, BYTE, I16, I32, I64, DOUBLE, BINARY, LIST, SET, _, STRUCT = range(1, 13)

Struct = dict[int, tuple[int, Any]]


def varint(number: int) -> bytes:
    out = bytearray()
    while number > 0x7F:
        out.append(number & 0x7F | 0x80)
        number >>= 7
    return bytes([*out, number])


def encode(value: Any, kind: int = STRUCT) -> bytes:
    if kind in (I16, I32, I64):
        return varint(value << 1 ^ value >> 63)
    if kind == BINARY:
        return varint(len(value)) + value
    if kind in (LIST, SET):
        inner, items = value
        head = bytes([len(items) << 4 | inner]) if len(items) < 15 else bytes([0xF0 | inner]) + varint(len(items))
        return head + b"".join(encode(item, inner) for item in items)
    if kind != STRUCT:
        return bytes(value)
    parts, last = [], 0
    for field, (inner, item) in sorted(value.items()):
        parts.append(bytes([field - last << 4 | inner]) if field - last < 16 else bytes([inner]) + encode(field, I16))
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
        return inner, [decode(file, inner) for _ in range(_read_varint(file) if count == 15 else count)]
    if kind != STRUCT:
        return file.read(8 if kind == DOUBLE else 1)
    fields, field = {}, 0
    while head := file.read(1)[0]:
        step, inner = divmod(head, 16)
        field = field + step if step else decode(file, I16)
        fields[field] = (inner, b"" if inner in (TRUE, FALSE) else decode(file, inner))  # a field's type is its truth
    return fields


def _read_varint(file: IO[bytes]) -> int:
    number = shift = 0
    while (byte := file.read(1)[0]) & 0x80:
        number, shift = number | (byte & 0x7F) << shift, shift + 7
    return number | byte << shift
