"""Fills a page's template. Every value is escaped, so users' text stays text."""

import base64
import hashlib
import re
import unicodedata
from collections import Counter
from typing import Any

from jinja2 import Environment, PackageLoader, StrictUndefined

from ..runtime.logs import one_line


def render_page(template: str, **values: Any) -> bytes:
    """Render a file of `templates/`, which extends `base.html`."""
    environment = Environment(
        loader=PackageLoader(__name__.rpartition(".")[0]),
        autoescape=True,
        undefined=StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        keep_trailing_newline=True,
    )
    environment.filters.update(
        thousands="{:,}".format,
        one_line=lambda value: one_line(str(value)),
        flatten=_flatten,
        direction=_find_direction,
        sha256=_hash_script,
    )
    return environment.get_template(template).render(values).encode()


def _flatten(value: Any) -> str:
    """Turn each run of whitespace into a space, and escape other control characters."""
    return one_line(re.sub(r"\s+", " ", str(value)))


def _find_direction(text: str) -> str:
    """Return the direction of most of the letters. `dir="auto"` would go by the first letter, which may be foreign."""
    classes = Counter(map(unicodedata.bidirectional, text))
    return "rtl" if classes["R"] + classes["AL"] > classes["L"] else "ltr"


def _hash_script(script: str) -> str:
    """Compute the digest by which a content security policy allows one inline script."""
    return base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
