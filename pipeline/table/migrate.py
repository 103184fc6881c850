"""Upgrading the records of earlier releases as they are read. No other module depends on a format's number.

The part that needs the corpus is `job/migrate.py`.
"""

import re
from typing import Any

UNPLACED = -1  # stands for a doc_index or a count that format 1 did not record
UNKNOWN_SIZE = -1  # the size of a file of totals, for which format 2 recorded only the name

_ROWS = {
    "extract": "each occurrence of a word in a corpus, in the corpus's order",
    "types": "each distinct word, with the mean of its vectors, the most frequent first",
    "vocab": "each word of a vocabulary, without context",
}
_MEASURES = {  # releases up to 0.4 stored these phrases
    "giving it its token types": "token_types",
    "keeping its adapter apart from the weights": "unmerged_adapter",
}
_PLACE = re.compile(r".*?:\d+(?=: )")


def upgrade_record(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a job record or a manifest."""
    if stored["format_version"] == 1:
        stored = _upgrade_format_1(stored)
    if stored["run"] == stored["fingerprint"]:  # the job began in format 1, whose shards have no entry counts
        stored = stored | {"counts_entries": False}
    if stored["format_version"] < 3:
        stored = _upgrade_format_2(stored)
    if stored["format_version"] < 4:
        uncounted = dict.fromkeys(["documents_changed", "documents_removed", "documents_embedded"])
        stored = stored | {"updates": [uncounted | update for update in stored.get("updates", ())]}
    return stored | {"model_measures": [_MEASURES.get(one, one) for one in stored.get("model_measures", ())]}


def is_sealed_format(stored: dict[str, Any]) -> bool:
    """Tell whether a record of this format must have a checksum."""
    return bool(stored["format_version"] >= 3)


def upgrade_footer(stored: dict[str, Any]) -> dict[str, Any]:
    """Upgrade a shard's footer."""
    if stored["format_version"] == 1:
        stored = stored | {"run": stored["fingerprint"], "has_plain_vectors": False}
    if stored["format_version"] < 3:
        stored = {"crc32_marks": []} | stored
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


def _upgrade_format_2(stored: dict[str, Any]) -> dict[str, Any]:
    # Reports of format 2 may quote a record or a path, which must not be copied into a new manifest.
    places = filter(None, map(_PLACE.match, stored.get("bad_record_reports", ())))
    upgraded = stored | {
        "bad_record_reports": [f"{place[0]}: it cannot be read." for place in places],
        "bad_files": ["a file" for _ in stored.get("bad_files", ())],
        "lost": [f"data/{name}" for name in stored.get("lost", ())],
    }
    if "totals" in stored:
        upgraded["totals"] = [
            {"name": name, "rows": 0, "bytes": UNKNOWN_SIZE, "checksum": ""} for name in stored["totals"]
        ]
    return upgraded
