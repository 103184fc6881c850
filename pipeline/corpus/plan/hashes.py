"""The hashes by which an update recognises a record in another version of its file. They are part of the format."""

from xxhash import xxh3_64_intdigest

from ..documents import BadRecord, Document, Record

HASH_NAMES = ("id_hash", "text_hash")
BAD_RECORD = 0  # the id_hash of a record that cannot be read
HAS_OWN_ID = 1  # this bit of id_hash is set if the record states its id, and clear if the id is its line number


def hash_record(record: Record, file_name: str) -> tuple[int, ...]:
    """Return a value for each of HASH_NAMES. None of them depends on the name of the file."""
    if isinstance(record, BadRecord):
        return BAD_RECORD, xxh3_64_intdigest(ascii([record.problem, record.raw_line]).encode())
    own_id = strip_line_id(record, file_name)
    if own_id == record.id:
        id_hash = xxh3_64_intdigest(own_id.encode()) | HAS_OWN_ID
    else:
        id_hash = xxh3_64_intdigest(own_id.encode(), seed=record.line) & ~HAS_OWN_ID
    return id_hash, xxh3_64_intdigest(record.text.encode())


def strip_line_id(document: Document, file_name: str) -> str:
    """Remove `FILE:LINE` from a generated id, which leaves nothing or `#N`. Return any other id unchanged."""
    document_id = document.id or ""
    rest = document_id.removeprefix(f"{file_name}:{document.line}")
    return rest if rest[:1] in ("", "#") else document_id
