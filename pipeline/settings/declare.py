"""How a key is declared, and how plain values become checked, frozen sections."""

import difflib
import types
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, fields, is_dataclass, replace
from operator import attrgetter
from typing import Any, ClassVar, Literal, Union, dataclass_transform, get_args, get_origin

from ..errors import WordtableError
from .stages import STAGES

_TYPE_NAMES = {
    str: "text",
    int: "a whole number",
    float: "a number",
    bool: "true or false",
    dict: "a mapping such as {key:value}",
}


@dataclass(frozen=True)
class Requirement:
    """A condition on another key, without which a key has no effect. It applies in the stages that read that key."""

    key: str
    is_met: Callable[[Any], object]  # takes the `Settings`
    refusal: str  # `{key}` stands for the key that has no effect


@dataclass(frozen=True)
class Key:
    """The declaration of one config key. `setting` takes these fields as keyword arguments."""

    name: str  # dotted
    type: Any
    default: Any
    help: str
    least: int | None = None
    most: int | None = None

    # How its value is parsed.
    is_location: bool = False  # a path or URL, which is recorded without credentials and without its parent folders
    is_interpolated: bool = False  # `${...}` on the command line is filled in, as it is in every location
    is_nullable: bool = True  # if False, `null` and `''` on the command line are read as text

    # What depends on it.
    is_recorded: bool = True  # a table's JSON has it
    recorded_as: Callable[[Any], Any] | None = None  # maps `Settings` that give the same rows to the same value
    shapes_rows: bool = True  # a rerun is refused if it changes the recorded value
    in_recipe: bool = False  # from_table takes it from the table
    is_operational: bool = False  # no result depends on it, so it is never refused as unread
    falsy_matters: bool = False  # false or 0 asks for something, and is refused as unread like any other value

    # Who reads it. By default that is every stage that reads its section, and every format.
    only_in: Collection[str] = ()  # stages
    also_in: Collection[str] = ()
    not_in: Collection[str] = ()
    needs: Sequence[Requirement] = ()
    needs_corpus: bool = False  # stage=types reads it only when it embeds a corpus, and not with table.path
    formats: Collection[str] = ()  # the only formats that obey it
    harmless_in: Collection[str] = ()  # other formats, whose rows it could not change, so that it is not refused

    @property
    def section(self) -> str:
        return get_group(self.name)

    @property
    def types(self) -> tuple[Any, ...]:
        """Return the types that the key accepts: the members of its union type, or else its one type."""
        return get_args(self.type) if get_origin(self.type) in (Union, types.UnionType) else (self.type,)

    def is_read_by(self, stage: str) -> bool:
        sections = STAGES[stage].sections
        if sections is None:
            return True
        if self.only_in:
            return stage in self.only_in
        return stage not in self.not_in and (self.section in sections or stage in self.also_in)

    def describe_values(self) -> str:
        text = ", or ".join(_describe_type(kind) for kind in self.types if kind is not type(None))
        if self.least is not None:
            text += f" from {self.least:,}"
            if self.most is not None:
                text += f" to {self.most:,}"
        return text

    def check(self, value: Any) -> Any:
        """Return a value as the declared type, or refuse it."""
        if value is None and type(None) in self.types:
            return None
        for kind in self.types:
            converted = _convert(kind, value)
            if converted is None:
                continue
            if (self.least is None or converted >= self.least) and (self.most is None or converted <= self.most):
                return converted
        raise WordtableError(f"{self.name} cannot be {value!r}: it takes {self.describe_values()}.")


def setting(default: Any, help: str, **facts: Any) -> Any:
    """Declare a key as a field of a section. `facts` are further fields of `Key`."""
    return field(default=default, metadata={"help": help, **facts})


def location(default: Any, help: str, **facts: Any) -> Any:
    """Declare a key that names a file or folder. A rerun checks that the content is unchanged, but not the path."""
    return setting(default, help, is_location=True, shapes_rows=False, **facts)


def operational_setting(default: Any, help: str, **facts: Any) -> Any:
    """Declare a key on which no result depends. The manifest stores its value, but later runs may use another."""
    return setting(default, help, is_operational=True, shapes_rows=False, in_recipe=False, **facts)


def run_setting(default: Any, help: str, **facts: Any) -> Any:
    """Declare a key on which no result depends, and which the manifest does not store."""
    return operational_setting(default, help, is_recorded=False, **facts)


def given(key: str, value: str | None = None) -> Requirement:
    """Return the `Requirement` that `key` is set or true. With `value`, the key must equal or contain that value."""

    def is_met(settings: Any) -> object:
        found = get_value(settings, key)
        return found if value is None else value in (found if isinstance(found, tuple) else [found])

    needed = key if value is None else f"{key}={value}"
    return Requirement(
        key, is_met, f"This run does not read {{key}} without {needed}. Set {needed} too, or leave out {{key}}."
    )


@dataclass_transform(frozen_default=True)
@dataclass(frozen=True)
class Section:
    """A frozen dataclass of keys. It checks their types and ranges, whether Hydra or a Python caller gave the values.

    A subclass gives its name as `group`. Its other class arguments are fields of `Key` that hold for all its keys.
    """

    group: ClassVar[str]
    declared: ClassVar[dict[str, Key]]  # by dotted name, including the keys of the sections inside it

    def __init_subclass__(cls, group: str = "", **shared_facts: Any) -> None:
        dataclass(frozen=True)(cls)
        cls.group = group
        cls.declared = {}
        for one in fields(cls):
            if isinstance(one.type, type) and issubclass(one.type, Section):
                cls.declared |= one.type.declared
            else:
                name = _make_key(cls, one.name)
                cls.declared[name] = Key(name, one.type, one.default, **shared_facts | dict(one.metadata))

    def __post_init__(self) -> None:
        for one in fields(self):
            value = getattr(self, one.name)
            if one.metadata and value is not one.default:
                object.__setattr__(self, one.name, self.declared[_make_key(self, one.name)].check(value))


def get_value(section: Any, key: str) -> Any:
    """Return the value of a dotted key."""
    return attrgetter(key.removeprefix(f"{section.group}."))(section)


def get_group(key: str) -> str:
    """Return the section of a dotted key, such as `model` for model.name."""
    group, _, _ = key.partition(".")
    return group


def changed_keys(section: Any) -> list[str]:
    """List the dotted keys that do not have their default."""
    return [name for name, key in section.declared.items() if get_value(section, name) != key.default]


def set_keys(settings: Any, values: Mapping[str, Any]) -> Any:
    """Return the `Settings` with these dotted keys changed."""
    changes: dict[str, Any] = {}
    by_section: dict[str, dict[str, Any]] = {}
    for key, value in values.items():
        if key not in settings.declared:
            raise explain_unknown_key(key, settings.declared)
        group, _, name = key.rpartition(".")
        (by_section.setdefault(group, {}) if group else changes)[name] = value
    changes |= {group: replace(getattr(settings, group), **own) for group, own in by_section.items()}
    return replace(settings, **changes)


def build(section: Any, values: Any) -> Any:
    """Build a checked section from nested mappings, as Hydra composes them."""
    if not isinstance(values, Mapping):
        example = next(iter(section.declared))
        raise WordtableError(
            f"{section.group} is a group of keys and cannot be {values!r}. Set one, such as {example}."
        )
    kinds = {declared.name: declared.type for declared in fields(section)}
    if unknown := [name for name in values if name not in kinds]:
        raise explain_unknown_key(_make_key(section, unknown[0]), section.declared)
    built = {name: build(kinds[name], value) if is_dataclass(kinds[name]) else value for name, value in values.items()}
    return section(**built)


def list_texts(value: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield each string in nested values, with its dotted key."""
    if isinstance(value, str):
        yield key, value
    elif isinstance(value, dict):
        for name, item in value.items():
            yield from list_texts(item, f"{key}.{name}" if key else name)
    elif isinstance(value, list | tuple):
        for item in value:
            yield from list_texts(item, key)


def explain_unknown_key(key: str, known: Collection[str]) -> WordtableError:
    close = [name for name in known if name.endswith(f".{key}")] or difflib.get_close_matches(key, known)
    guess = f" Did you mean {' or '.join(close)}?" if close else ""
    return WordtableError(f"There is no key {key}.{guess}\n`wordtable --help all` lists every key.")


def _describe_type(kind: Any) -> str:
    if get_origin(kind) is Literal:
        return ("one of " if len(get_args(kind)) > 1 else "") + ", ".join(get_args(kind))
    if get_origin(kind) is tuple:
        return "a list, each item " + _describe_type(get_args(kind)[0])
    return _TYPE_NAMES[get_origin(kind) or kind]


def _make_key(section: Any, name: str) -> str:
    return f"{section.group}.{name}" if section.group else name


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
