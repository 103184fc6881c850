"""A model's configs, changed for another tokenizer."""

import os
from typing import Any

from ...checkpoint.files import ModelFiles
from ...checkpoint.layout import LIBRARY_CONFIG
from ..bundle import Bundle
from ..save.folder import encode_json
from .row_sources import find_by_role

_PRIVATE_KEYS = {"_name_or_path", "name_or_path", "token", "use_auth_token"}


def make_config_files(
    files: ModelFiles, changes: dict[str, Any], old: Bundle, new: Bundle, only_adds: bool
) -> dict[str, bytes]:
    """Copy a model's configs, with `changes` in that of its text model, and its code where that is trusted."""
    config = _drop_private(files.read_json("config.json"))
    config.pop("tokenizer_class", None)
    config.get("text_config", config).update(changes)
    made = {"config.json": encode_json(config)}
    if (files.folder / "generation_config.json").is_file():
        generation = _drop_private(files.read_json("generation_config.json"))
        if not only_adds:
            generation |= renumber_token_ids(generation, old, new)
        made["generation_config.json"] = encode_json(generation)
    library = files.read_json(LIBRARY_CONFIG)  # for its default prompt
    if library:
        made[LIBRARY_CONFIG] = encode_json(_drop_private(library))
    if files.trust_remote_code:
        made |= {path.name: path.read_bytes() for path in sorted(files.folder.glob("*.py"))}
    return made


def _drop_private(config: dict[str, Any]) -> dict[str, Any]:
    """Leave out a config's credentials, and where on someone's disk the model and its training files lay."""
    kept = {}
    for key, value in config.items():
        is_place = key.endswith(("path", "dir", "file")) and isinstance(value, str) and os.path.isabs(value)
        if key not in _PRIVATE_KEYS and not is_place:
            is_config = isinstance(value, dict) and key not in ("label2id", "prompts")  # their keys are the user's
            kept[key] = _drop_private(value) if is_config else value
    return kept


def renumber_token_ids(config: dict[str, Any], old: Bundle, new: Bundle) -> dict[str, Any]:
    """Give each key such as `pad_token_id` its value in the new vocabulary, or None if that has no such token."""
    ids = new.tokenizer.get_vocab()

    def renumber(key: str, number: int) -> int | None:
        entry = old.tokenizer.id_to_token(number) if number >= 0 else None
        roles = [key.removesuffix("_id"), *(role for role, name in old.roles.items() if name == entry)]
        by_role = [find_by_role(new, role) for role in roles]
        return next((ids[name] for name in [*by_role, entry] if name in ids), None)

    changes: dict[str, Any] = {}
    for key, value in config.items():
        if key.endswith("_token_id") and isinstance(value, int):
            changes[key] = renumber(key, value)
        elif key.endswith("_token_id") and isinstance(value, list):
            renumbered = [renumber(key, number) for number in value]
            changes[key] = sorted({number for number in renumbered if number is not None}) or None
    return changes
