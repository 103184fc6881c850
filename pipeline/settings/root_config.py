"""Laying a team's own root config over the packaged one."""

from typing import Any


def merge_defaults_lists(packaged: list[Any], own: list[Any]) -> list[Any]:
    """Complete a root config's defaults list with what it lacks of the packaged one.

    Unless the file places the model group itself, that comes after the file's values, so that `model=gpt2` beats them.
    """
    named = {_name_group(entry) for entry in own}
    entries = [entry for entry in own if not _is_override(entry) and entry != "settings"]
    if "_self_" not in entries:
        entries.append("_self_")
    if "model" not in map(_name_group, entries):
        follows_values = entries[0] == "_self_" and "model" not in named
        entries.insert(int(follows_values), {"model": None})
    overrides = [entry for entry in packaged if _is_override(entry) and _name_group(entry) not in named]
    return ["settings", *entries, *overrides, *filter(_is_override, own)]


def _is_override(entry: Any) -> bool:
    return isinstance(entry, dict) and any(key.startswith("override ") for key in entry)


def _name_group(entry: Any) -> str:
    """Return the group or file that an entry names, as `model` for `override /model: bert`."""
    name = next(iter(entry), "") if isinstance(entry, dict) else entry
    return str(name).rpartition(" ")[2].lstrip("/")
