"""What earlier releases stored, brought into today's form as it is read. No other module asks for a format's number.

The part that needs the corpus is `job/migrate.py`.
"""

import re
from typing import Any

UNPLACED = -1  # in a range of doc_index: format 1 did not record it

_ROWS = {
    "extract": "each occurrence of a word in a corpus, in the corpus's order",
    "types": "each distinct word, with the mean of its vectors, the most frequent first",
    "vocab": "each word of a vocabulary, without context",
}
_PLACE = re.compile(r".*?:\d+(?=: )")


def upgrade_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a job record or a manifest."""
    if stored["format_version"] == 1:
        stored = _upgrade_format_1(stored)
    if stored["run"] == stored["fingerprint"]:  # it began in format 1, whose shards do not count the entries
        stored = stored | {"counts_entries": False}
    if not stored.get("reports_are_public"):
        stored = _reduce_reports(stored)
    return stored


def upgrade_footer(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a shard's own record."""
    if stored["format_version"] == 1:
        return stored | {"run": stored["fingerprint"], "has_plain_vectors": False}
    return stored


def _upgrade_format_1(stored: dict[str, Any]) -> dict[str, Any]:
    records = stored["documents"] + stored["bad_records"]
    inputs = [
        one | {"ranges": [[UNPLACED, UNPLACED]]} if one["key"].startswith("corpus.") else one
        for one in stored["inputs"]
    ]
    return stored | {
        "run": stored["fingerprint"],
        "row": _ROWS[stored["stage"]],
        "merged": stored["stage"] == "types",
        "inputs": inputs,
        "next_doc_index": records,
        "unplaced": [0, records],
    }


def _reduce_reports(stored: dict[str, Any]) -> dict[str, Any]:
    """Keep only the places from reports that may quote a record or a path, so that no new manifest repeats those."""
    places = filter(None, map(_PLACE.match, stored.get("bad_record_reports", ())))
    return stored | {
        "bad_record_reports": [f"{place[0]}: it cannot be read." for place in places],
        "bad_files": ["a file" for _ in stored.get("bad_files", ())],
    }
