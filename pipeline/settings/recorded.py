"""The settings as a table records them: by dotted key, without credentials, and without this machine's paths."""

import re
from collections.abc import Mapping
from typing import Any

from xxhash import xxh32_hexdigest

from .declare import declared_keys, get_value
from .schema import Settings
from .secrets import LOCATION_KEYS, TOKENIZER_OPTIONS, redact, strip_value
from .stages import reads_key

_ABSOLUTE = re.compile(r"(file:|local:)?[/~]|[A-Za-z]:[\\/]")
_SHAPING_KEYS = {key for key, declared in declared_keys(Settings) if declared.metadata["shapes_rows"]}


def record_settings(settings: Settings, only: str = "recorded") -> dict[str, Any]:
    """Return the keys that the stage reads and whose declaration has the flag `only`."""
    values = {
        key: get_value(settings, key)
        for key, declared in declared_keys(Settings)
        if declared.metadata[only] and reads_key(settings.stage, key)
    }
    # Values that give the same rows are recorded alike.
    same_rows: dict[str, Any] = {
        "model.static": settings.static,
        "model.bos": bool(settings.model.bos),
        "model.rules": settings.model.rules or 1,  # a table that does not record the key has 1
        "pooling": settings.pooling or (None if settings.stage == "documents" else "mean"),
        "corpus.quoted": settings.corpus.quoted is not False,
        "corpus.span_unit": settings.corpus.span_unit or "character",
    }
    if settings.output.list_scores() == ["surprisal"]:
        same_rows |= {"output.surprisal": True, "output.scores": ()}
    return make_public({key: same_rows.get(key, value) for key, value in values.items()})


def make_public(values: Mapping[str, Any]) -> dict[str, Any]:
    """Remove credentials and shorten paths. Doing that twice changes nothing, so it suits any recorded settings."""
    public = {key: _shorten_value(key, strip_value(key, value)) for key, value in values.items()}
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


def _shorten_value(key: str, value: Any) -> Any:
    if isinstance(value, list):
        return [_shorten_value(key, item) for item in value]
    if key == TOKENIZER_OPTIONS and value:
        return {name: _shorten_option(name, option) for name, option in value.items()}
    if key in LOCATION_KEYS and isinstance(value, dict):
        return {name: _shorten_value(key, item) for name, item in value.items()}
    if key in LOCATION_KEYS and isinstance(value, str):
        return shorten_location(value, distinct=key in _SHAPING_KEYS)
    return value


def _shorten_option(name: str, value: Any) -> Any:
    is_path = isinstance(value, str) and name.endswith(("_file", "_dir", "_path"))
    return shorten_location(value, distinct=True) if is_path else value
