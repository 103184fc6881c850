"""Parsing a list that was written into a cell as JSON, by Python or by NumPy."""

import ast
import json
import re
import warnings
from typing import Any

from ..documents import Unreadable

_TOKEN = re.compile(
    r"""\s*(?:
        (?P<value>'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[-+]?\d+\.?\d*(?:e[-+]?\d+)?|True|False|None)
      | (?P<nan>nan) | (?P<elided>\.\.\.) | (?P<type>,\s*dtype=[^)]*)
      | (?P<call>array|np\.\w+)?(?P<opening>[\[({]) | (?P<closing>[\])}]) | (?P<mark>[,:])
    )""",
    re.VERBOSE,
)


def parse_list(cell: str) -> list[Any] | None:
    """Parse text such as `["a", "b"]` or `['a' 'b']` from a CSV cell into a list. Return None for any other text."""
    if not cell.lstrip().startswith("["):
        return None
    try:
        return json.loads(cell)
    except (ValueError, RecursionError):
        pass
    source = _rewrite_as_python(cell.strip())
    if source is None:
        return None
    try:
        with warnings.catch_warnings(action="ignore"):
            value = ast.literal_eval(source)
    except (ValueError, TypeError, SyntaxError, RecursionError, MemoryError):
        return None
    return value if isinstance(value, list) else None


def _rewrite_as_python(cell: str) -> str | None:
    """Rewrite a list that NumPy printed as a Python literal. Return None if the text is in neither syntax.

    Without the added commas, Python would read ['a' 'b'] as the one word ab.
    """
    parts = []
    at = 0
    after_value = False
    while at < len(cell):
        token = _TOKEN.match(cell, at)
        if not token:
            return None
        at = token.end()
        kind = token.lastgroup or ""
        if kind == "elided":
            if not after_value:
                return None
            raise Unreadable("NumPy abbreviated a list with ...", f", {cell[:40]!r}. Save it with to_json instead")
        if after_value and kind in ("value", "nan", "opening"):
            parts.append(",")
        parts.append({"nan": "None", "type": ""}.get(kind, token[kind]))
        after_value = kind not in ("opening", "mark")
    return "".join(parts)


def as_list(value: Any, column: str) -> list[Any]:
    """Return a value that is a list, or a list written in a cell. An empty cell is an empty list."""
    if value is None or value == "":
        return []
    found = parse_list(value) if isinstance(value, str) else value
    if not isinstance(found, list | tuple):
        raise Unreadable(f"{column!r} is not a list in JSON or Python syntax", f": {repr(value)[:60]}")
    return list(found)
