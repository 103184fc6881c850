"""How a setting is declared, and how plain values become checked, frozen sections."""

import difflib
import types
from collections.abc import Collection, Iterator, Mapping
from dataclasses import Field, dataclass, field, fields, is_dataclass, replace
from operator import attrgetter
from typing import Any, ClassVar, Literal, Union, get_args, get_origin

from ..errors import WordtableError

_KINDS = {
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


def run_setting(default: Any, meaning: str, *, least: int | None = None) -> Any:
    """Declare a key that says how a run goes and nothing about its table."""
    return setting(default, meaning, least=least, shapes_rows=False, recorded=False)


@dataclass(frozen=True)
class Section:
    """Checks each field against its annotation and range, whether Hydra or a Python caller gave the value."""

    group: ClassVar[str] = ""

    def __post_init__(self) -> None:
        for declared in fields(self):
            if not is_dataclass(declared.type):
                value = _check(_key(self, declared.name), getattr(self, declared.name), declared)
                object.__setattr__(self, declared.name, value)


def declared_keys(section: Any) -> Iterator[tuple[str, Field[Any]]]:
    """Yield each dotted key below a section, with its declaration."""
    for declared in fields(section):
        if is_dataclass(declared.type):
            yield from declared_keys(declared.type)
        else:
            yield _key(section, declared.name), declared


def value_of(section: Any, key: str) -> Any:
    return attrgetter(key.removeprefix(f"{section.group}."))(section)


def changed_keys(section: Any) -> list[str]:
    """List the dotted keys that do not have their default."""
    return [key for key, declared in declared_keys(section) if value_of(section, key) != declared.default]


def reset_keys(section: Any, keys: Collection[str]) -> Any:
    """Return the section with these dotted keys at their defaults."""
    changes = {}
    for declared in fields(section):
        if is_dataclass(declared.type):
            changes[declared.name] = reset_keys(getattr(section, declared.name), keys)
        elif _key(section, declared.name) in keys:
            changes[declared.name] = declared.default
    return replace(section, **changes)


def build(section: Any, values: Any) -> Any:
    """Build a checked section from nested mappings, as Hydra composes them."""
    if not isinstance(values, Mapping):
        example = next(declared_keys(section))[0]
        raise WordtableError(
            f"{section.group} is a group of keys and cannot be {values!r}. Set one, such as {example}."
        )
    kinds = {declared.name: declared.type for declared in fields(section)}
    for name in values.keys() - kinds.keys():
        raise unknown_key(_key(section, name), section)
    return section(**{name: build(kinds[name], v) if is_dataclass(kinds[name]) else v for name, v in values.items()})


def unknown_key(key: str, section: Any) -> WordtableError:
    known = [name for name, _ in declared_keys(section)]
    close = [name for name in known if name.endswith("." + key)] or difflib.get_close_matches(key, known, n=3)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return WordtableError(f"There is no key {key}.{guess}\n`wordtable --help all` lists every key.")


def alternatives(kind: Any) -> tuple[Any, ...]:
    return get_args(kind) if get_origin(kind) in (Union, types.UnionType) else (kind,)


def describe(declared: Field[Any]) -> str:
    """Describe in words the values that a key takes."""
    least, most = declared.metadata["least"], declared.metadata["most"]
    limits = "" if least is None else f" from {least:,}" + ("" if most is None else f" to {most:,}")
    return " or ".join(_describe(kind) for kind in alternatives(declared.type) if kind is not type(None)) + limits


def _describe(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return ("one of " if len(get_args(kind)) > 1 else "") + ", ".join(get_args(kind))
    if get_origin(kind) is tuple:
        return "a list, each item " + _describe(get_args(kind)[0])
    return _KINDS[get_origin(kind) or kind]


def _key(section: Any, name: str) -> str:
    return f"{section.group}.{name}" if section.group else name


def _check(key: str, value: Any, declared: Field[Any]) -> Any:
    kinds = alternatives(declared.type)
    if value is None and type(None) in kinds:
        return None
    least, most = declared.metadata["least"], declared.metadata["most"]
    for kind in kinds:
        taken = _as(kind, value)
        if taken is not None and (least is None or taken >= least) and (most is None or taken <= most):
            return taken
    raise WordtableError(f"{key} cannot be {value!r}: it takes {describe(declared)}.")


def _as(kind: Any, value: Any) -> Any:
    """Convert the value to that type, or return None if it is not one."""
    if get_origin(kind) is Literal:
        return value if value in get_args(kind) else None
    if get_origin(kind) is tuple:
        items = value if isinstance(value, list | tuple | range) else [value]
        taken = tuple(_as(get_args(kind)[0], item) for item in items)
        return None if None in taken else taken
    if isinstance(value, bool) and kind is not bool:
        return None
    if kind is int and (hasattr(value, "__index__") or (isinstance(value, float) and value.is_integer())):
        return int(value)
    if kind is float and isinstance(value, int):
        return float(value)
    if kind is str and isinstance(value, int):  # a sweep over folders named 1, 2 and 3
        return str(value)
    return value if isinstance(value, get_origin(kind) or kind) else None
