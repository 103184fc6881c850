"""How a setting is declared, and how plain values become checked, frozen sections."""

import difflib
import types
from collections.abc import Collection, Mapping
from dataclasses import Field, dataclass, field, fields, is_dataclass, replace
from functools import cache
from operator import attrgetter
from typing import Any, ClassVar, Literal, Union, get_args, get_origin

from ..errors import WordtableError

_TYPE_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a mapping such as {key:value}",
}


def setting(
    default: Any,
    meaning: str,
    *,
    least: int | None = None,
    most: int | None = None,
    shapes_rows: bool = True,
    recorded: bool = True,
) -> Any:
    """Declare a key.

    A rerun is refused if it changes a key that `shapes_rows`. A key that names a file says False, because the
    file is compared by its content instead. A `recorded` key is written to the manifest.
    """
    facts = {"meaning": meaning, "least": least, "most": most, "shapes_rows": shapes_rows, "recorded": recorded}
    return field(default=default, metadata=facts)


def run_setting(default: Any, meaning: str, *, least: int | None = None, most: int | None = None) -> Any:
    """Declare a key that says how a run goes and nothing about its table."""
    return setting(default, meaning, least=least, most=most, shapes_rows=False, recorded=False)


@dataclass(frozen=True)
class Section:
    """Checks each field against its annotation and range, whether Hydra or a Python caller gave the value."""

    group: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for declared in fields(self):
            if declared.metadata and getattr(self, declared.name) is not declared.default:
                value = _check_value(_make_key(self, declared.name), getattr(self, declared.name), declared)
                object.__setattr__(self, declared.name, value)


def declared_keys(section: Any) -> list[tuple[str, Field[Any]]]:
    """List each dotted key below a section, or below its class, with its declaration."""
    return _list_keys(section if isinstance(section, type) else type(section))


@cache
def _list_keys(section: Any) -> list[tuple[str, Field[Any]]]:
    keys = []
    for declared in fields(section):
        keys += (
            _list_keys(declared.type)
            if is_dataclass(declared.type)
            else [(_make_key(section, declared.name), declared)]
        )
    return keys


def get_value(section: Any, key: str) -> Any:
    """Return the value of a dotted key."""
    return attrgetter(key.removeprefix(f"{section.group}."))(section)


def get_group(key: str) -> str:
    """Return the first part of a dotted key."""
    group, _, _ = key.partition(".")
    return group


def is_key_among(key: str, names: str) -> bool:
    """Tell whether a key or its group is among some names with spaces between."""
    return not {key, get_group(key)}.isdisjoint(names.split())


def changed_keys(section: Any) -> list[str]:
    """List the dotted keys that do not have their default."""
    return [key for key, declared in declared_keys(section) if get_value(section, key) != declared.default]


def reset_keys(section: Any, keys: Collection[str]) -> Any:
    """Return the section with these dotted keys at their defaults."""
    return set_keys(section, {key: declared.default for key, declared in declared_keys(section) if key in keys})


def set_keys(section: Any, values: Mapping[str, Any]) -> Any:
    """Return the section with these dotted keys changed."""
    known = dict(declared_keys(section))
    for key in values.keys() - known.keys():
        raise explain_unknown_key(key, section)
    changes = {}
    for declared in fields(section):
        if is_dataclass(declared.type):
            own = {key: value for key, value in values.items() if get_group(key) == declared.name}
            changes[declared.name] = set_keys(getattr(section, declared.name), own)
        elif (key := _make_key(section, declared.name)) in values:
            changes[declared.name] = values[key]
    return replace(section, **changes)


def build(section: Any, values: Any) -> Any:
    """Build a checked section from nested mappings, as Hydra composes them."""
    if not isinstance(values, Mapping):
        example, _ = declared_keys(section)[0]
        raise WordtableError(
            f"{section.group} is a group of keys and cannot be {values!r}. Set one, such as {example}."
        )
    kinds = {declared.name: declared.type for declared in fields(section)}
    unknown = [name for name in values if name not in kinds]
    if unknown:
        raise explain_unknown_key(_make_key(section, unknown[0]), section)
    built = {name: build(kinds[name], value) if is_dataclass(kinds[name]) else value for name, value in values.items()}
    return section(**built)


def explain_unknown_key(key: str, section: Any) -> WordtableError:
    known = [name for name, _ in declared_keys(section)]
    close = [name for name in known if name.endswith("." + key)] or difflib.get_close_matches(key, known, n=3)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return WordtableError(f"There is no key {key}.{guess}\n`wordtable --help all` lists every key.")


def alternatives(kind: Any) -> tuple[Any, ...]:
    """Return the members of a union type, or else the type alone."""
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def describe(declared: Field[Any]) -> str:
    """Describe in words the values that a key takes."""
    least, most = declared.metadata["least"], declared.metadata["most"]
    text = " or ".join(_describe_type(kind) for kind in alternatives(declared.type) if kind is not type(None))
    if least is not None:
        text += f" from {least:,}"
        if most is not None:
            text += f" to {most:,}"
    return text


def _describe_type(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return ("one of " if len(get_args(kind)) > 1 else "") + ", ".join(get_args(kind))
    if get_origin(kind) is tuple:
        return "a list, each item " + _describe_type(get_args(kind)[0])
    return _TYPE_NAMES[get_origin(kind) or kind]


def _make_key(section: Any, name: str) -> str:
    return f"{section.group}.{name}" if section.group else name


def _check_value(key: str, value: Any, declared: Field[Any]) -> Any:
    """Return a value as its declared type, or refuse it."""
    kinds = alternatives(declared.type)
    if value is None and type(None) in kinds:
        return None
    least, most = declared.metadata["least"], declared.metadata["most"]
    for kind in kinds:
        converted = _convert(kind, value)
        if converted is not None and (least is None or converted >= least) and (most is None or converted <= most):
            return converted
    raise WordtableError(f"{key} cannot be {value!r}: it takes {describe(declared)}.")


def _convert(kind: Any, value: Any) -> Any:
    """Convert the value to that type, or return None if it is not one."""
    if get_origin(kind) is Literal:
        return value if value in get_args(kind) else None
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple | range) else [value]
        converted = tuple(_convert(get_args(kind)[0], item) for item in items)
        return None if None in converted else converted
    if isinstance(value, bool) and kind is not bool:
        return None
    if kind is int and (hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())):
        return int(value)
    if kind is float and isinstance(value, int):
        return float(value)
    if kind is str and isinstance(value, int):  # a sweep over folders named 1, 2 and 3
        return str(value)
    return value if isinstance(value, get_origin(kind) or kind) else None
