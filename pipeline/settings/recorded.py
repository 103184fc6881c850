"""The settings as a manifest stores them: by dotted key, without credentials, and without this machine's paths."""

import re
from collections.abc import Mapping
from functools import partial
from typing import Any, Literal

from xxhash import xxh32_hexdigest

from .declare import get_value
from .schema import KEYS, Settings, list_stage_keys
from .secrets import TOKENIZER_OPTIONS, redact, strip_value

_ABSOLUTE = re.compile(r"(file:|local:)?[/~]|[A-Za-z]:[\\/]")


def record_settings(settings: Settings, only: Literal["shapes_rows"] | None = None) -> dict[str, Any]:
    """Return the stage's settings for storing in a table. `only` can limit them to those that affect the rows."""
    keys = [key for key in list_stage_keys(settings.stage) if key.is_recorded and (key.shapes_rows or not only)]
    return make_public(
        {key.name: key.recorded_as(settings) if key.recorded_as else get_value(settings, key.name) for key in keys}
    )


def make_public(values: Mapping[str, Any]) -> dict[str, Any]:
    """Remove credentials and shorten paths. This is idempotent, so it also suits settings that a table has recorded."""
    public = {}
    for name, value in values.items():
        is_compared = name in KEYS and KEYS[name].is_recorded and KEYS[name].shapes_rows
        public[name] = strip_value(name, value, partial(shorten_location, distinct=is_compared))
    if options := public.get(TOKENIZER_OPTIONS):
        public[TOKENIZER_OPTIONS] = {name: _shorten_option(name, option) for name, option in options.items()}
    if public.get("model.prefix") == "":
        public["model.prefix"] = None
    return public


def shorten_location(location: str, *, distinct: bool = False) -> str:
    """Reduce an absolute path to `.../NAME`, and remove a URL's credentials.

    With `distinct`, a hash of the whole path follows, so that two paths of one name still differ.
    """
    shortened = []
    for part in redact(location).split("::"):  # fsspec chains an archive and its place in this way
        if _ABSOLUTE.match(part):
            name = re.split(r"[\\/]", part.rstrip("/\\"))[-1]
            part = f".../{name}#{xxh32_hexdigest(ascii(part).encode())}" if distinct else f".../{name}"
        shortened.append(part)
    return "::".join(shortened)


def _shorten_option(name: str, value: Any) -> Any:
    is_path = isinstance(value, str) and name.endswith(("_file", "_dir", "_path"))
    return shorten_location(value, distinct=True) if is_path else value
