"""Merging a user's root config with the packaged one."""

from typing import Any


def merge_defaults_lists(packaged: list[Any], own: list[Any]) -> list[Any]:
    """Add the missing entries of the packaged defaults list to a user's.

    Unless the user's list places the model group, the group follows the file's values, so `model=gpt2` overrides them.
    """
    named = {_get_entry_name(entry) for entry in own}
    entries = [entry for entry in own if not _is_override(entry) and entry != "settings"]
    if "_self_" not in entries:
        entries.append("_self_")
    if "model" not in map(_get_entry_name, entries):
        follows_values = entries[0] == "_self_" and "model" not in named
        entries.insert(1 if follows_values else 0, {"model": None})
    overrides = [entry for entry in packaged if _is_override(entry) and _get_entry_name(entry) not in named]
    return ["settings", *entries, *overrides, *filter(_is_override, own)]


def _is_override(entry: Any) -> bool:
    return isinstance(entry, dict) and any(key.startswith("override ") for key in entry)


def _get_entry_name(entry: Any) -> str:
    """Return the group or file that an entry names, as `model` for `override /model: bert`."""
    name = next(iter(entry), "") if isinstance(entry, dict) else entry
    _keyword, _, path = str(name).rpartition(" ")
    return path.lstrip("/")
