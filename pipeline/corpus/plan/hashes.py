"""The hashes by which an update recognises a document in another version of the corpus. They are part of the format."""

from xxhash import xxh3_64_intdigest

from ..columns.classes import choose_renaming, map_labels
from ..columns.wanted import Columns
from ..documents import BadRecord, Document, Record

# The record's id; everything that the model reads; the kept values; and 0, or 1 + the number of an item in its record.
HASH_NAMES = ("id_hash", "text_hash", "values_hash", "item")
BAD_RECORD = 0  # the id_hash of a record that cannot be read
HAS_OWN_ID = 1  # this bit of id_hash is set if the record states its id, and clear if the id is its line number
# No UTF-8 text has this byte. A seed would not do: with seeds 0 and 1, XXH3 gives "d16" and "d17" the same hash.
_MARK = b"\xff"


def hash_record(record: Record, file_name: str, columns: Columns) -> tuple[int, int, int, int]:
    """Return a value for each of HASH_NAMES. None of them depends on the name of the file."""
    if isinstance(record, BadRecord):
        return BAD_RECORD, xxh3_64_intdigest(ascii([record.problem, record.raw_line]).encode()), 0, 0
    own_id = strip_line_id(record, file_name)
    if own_id != record.id:
        id_hash = hash_line(record.line)
    else:
        id_hash = hash_id(own_id.rpartition("#")[0] if record.item else own_id, bool(record.item))
    text_hash = xxh3_64_intdigest(_MARK * record.is_wrapped + record.text.encode())
    kept = record.kept
    if columns.classes:  # two files may give one class different numbers
        declared = (columns.classes.get(name) for name in columns.kept)
        pairs = zip(kept, declared, strict=True)
        kept = tuple(map_labels(value, choose_renaming(names, False)) if names else value for value, names in pairs)
    if record.spans is not None or columns.shaping:
        read = [record.spans, record.words, *(kept[number] for number in columns.shaping)]
        text_hash = xxh3_64_intdigest(ascii(read).encode(), seed=text_hash)
    stored = kept[: len(columns.settings.keep_columns)]
    return id_hash, text_hash, xxh3_64_intdigest(ascii(stored).encode()) if stored else 0, record.item


def hash_id(record_id: str, has_items: bool) -> int:
    """Hash the id that a record states. All items of a record, such as the messages of a chat, share this hash."""
    return xxh3_64_intdigest(_MARK * has_items + record_id.encode()) | HAS_OWN_ID


def hash_line(line: int) -> int:
    return xxh3_64_intdigest(b"", seed=line) & ~HAS_OWN_ID


def strip_line_id(document: Document, file_name: str) -> str:
    """Remove `FILE:LINE` from a generated id, which leaves nothing or `#N`. Return any other id unchanged."""
    document_id = document.id or ""
    rest = document_id.removeprefix(f"{file_name}:{document.line}")
    return rest if rest[:1] in ("", "#") else document_id
