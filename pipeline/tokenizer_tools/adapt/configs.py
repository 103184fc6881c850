"""A model's configs, changed for another tokenizer."""

import os
from collections.abc import Callable
from typing import Any

_PRIVATE_KEYS = {"_name_or_path", "name_or_path", "token", "use_auth_token"}


def drop_private(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out a config's credentials, and where on someone's disk the model and its training files lay."""
    kept = {}
    for key, value in config.items():
        is_place = key.endswith(("path", "dir", "file")) and isinstance(value, str) and os.path.isabs(value)
        if key not in _PRIVATE_KEYS and not is_place:
            is_config = isinstance(value, dict) and key not in ("label2id", "prompts")  # their keys are the user's
            kept[key] = drop_private(value) if is_config else value
    return kept


def renumber_token_ids(config: dict[str, Any], renumber: Callable[[str, int], int | None]) -> dict[str, Any]:
    changes: dict[str, Any] = {}
    for key, value in config.items():
        if key.endswith("_token_id") and isinstance(value, int):
            changes[key] = renumber(key, value)
        elif key.endswith("_token_id") and isinstance(value, list):
            changes[key] = sorted({new for number in value if (new := renumber(key, number)) is not None}) or None
    return changes
