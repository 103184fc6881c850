"""Reads a tokenizer's JSON files, more strictly than a model's configs: a repeated entry would lose an id."""

import json
from collections import Counter
from pathlib import Path
from typing import Any

from ...errors import WordtableError, cause


def read_json(path: Path) -> dict[str, Any]:
    """Read a file that holds one JSON object."""

    def refuse_repeats(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        found = dict(pairs)
        if len(found) < len(pairs):
            [(repeated, _)] = Counter(key for key, _ in pairs).most_common(1)
            raise WordtableError(f"{path} repeats the entry {repeated!r}. Each may occur only once: remove one.")
        return found

    try:
        value = json.loads(path.read_text("utf-8-sig"), object_pairs_hook=refuse_repeats)
    except ValueError as error:
        raise WordtableError(
            f"{path} is broken: it is not valid JSON ({cause(error)}).\nIt may be cut off. Fetch or save it again."
        ) from None
    if not isinstance(value, dict):
        raise WordtableError(f"{path} is broken: it is not a JSON object. Fetch or save it again.")
    return value
