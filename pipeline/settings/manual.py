"""Formats the declarations of the stages and keys for `wordtable --help` and for docs/reference/keys.md."""

import textwrap
from collections.abc import Iterable, Iterator
from itertools import groupby
from operator import attrgetter
from typing import Literal, get_args, get_origin

from .declare import Key
from .schema import KEYS, Settings, list_stage_keys
from .stages import STAGES

_WIDTH = 110
_FOOTER = """
Quote a value that has brackets or spaces, as in 'model.layers=[4,8]'. Add -m to run a sweep over values such as
pooling=mean,max. Hydra's other flags work too; --hydra-help lists them.
The exit status is 0 when the work is done, 75 when running the command again will resume it, and 1 after an error."""


def format_help(every_key: bool) -> str:
    """Return the text of `wordtable --help`."""
    main_keys = [KEYS[name] for name in STAGES["extract"].main_keys.split()]
    lines = [
        "wordtable turns a corpus into Parquet tables of word vectors from any transformer.",
        "",
        f"  wordtable {STAGES['extract'].example}",
        "",
        "Stages (stage=extract is the default, and `wordtable stage=NAME --help` describes one):",
        *(f"  {name:<19}{stage.help}" for name, stage in STAGES.items()),
        "",
        "Keys:" if every_key else "Main keys of stage=extract (`wordtable --help all` lists every key):",
        *_format_keys(KEYS.values() if every_key else main_keys),
    ]
    return "\n".join([*lines, _FOOTER])


def format_stage_help(name: str) -> str:
    """Return the text of `wordtable stage=NAME --help`. An unknown name is refused."""
    stage = STAGES[Settings(stage=name).stage]
    main_keys = [KEYS[key] for key in stage.main_keys.split()]
    other_keys = [key for key in list_stage_keys(name) if key not in main_keys and key.name != "stage"]
    lines = [f"stage={name} {stage.help}.", "", "Example:", f"  wordtable stage={name} {stage.example}", ""]
    lines += ["Main keys:", *_format_keys(main_keys, name), "", "Other keys:", *_format_keys(other_keys, name)]
    return "\n".join([*lines, _FOOTER])


def _format_keys(keys: Iterable[Key], stage: str = "extract") -> Iterator[str]:
    """Yield each key's name and description, with the default that it has in this stage."""
    for key in keys:
        text = f"{key.help}."
        if any(map(_has_choices, key.types)):
            text += f" Takes {key.describe_values()}."
        if default := dict(STAGES[stage].defaults).get(key.name, _format_default(key)):
            text += f" Default: {default}"
        yield textwrap.fill(
            text, _WIDTH, initial_indent=f"  {key.name:<27} ", subsequent_indent=" " * 30, break_on_hyphens=False
        )


def _has_choices(kind: object) -> bool:
    return get_origin(kind) is Literal or any(map(_has_choices, get_args(kind)))


def format_key_reference() -> str:
    """Return the Markdown that lists each stage's keys, followed by a table for each section of keys."""
    lines = ["## Keys by stage"]
    for name, stage in STAGES.items():
        lines += ["", f"### `{name}`", "", f"This stage {stage.help}.", "", "```sh"]
        lines += [f"wordtable stage={name} {stage.example}", "```", "", f"Keys: {', '.join(_list_sections(name))}."]
    lines += ["", "## Keys by section"]
    for section, keys in groupby(KEYS.values(), attrgetter("section")):
        lines += ["", f"### The section `{section}`", "", "| key | default | meaning | takes |", "|---|---|---|---|"]
        for key in keys:
            default = _format_default(key)
            lines.append(f"| `{key.name}` | {default and f'`{default}`'} | {key.help}. | {key.describe_values()} |")
    return "\n".join(lines) + "\n"


def _list_sections(stage: str) -> Iterator[str]:
    """Describe the keys that a stage reads: for each section, by its exceptions if that is shorter."""
    for section, keys in groupby(KEYS.values(), attrgetter("section")):
        names = {key.name: key.is_read_by(stage) for key in keys}
        read = [f"[`{name}`](#the-section-{section})" for name in names if names[name]]
        unread = [f"`{name}`" for name in names if not names[name]]
        if len(read) > len(unread) + 1:
            yield f"[`{section}.*`](#the-section-{section})" + (f" (except {', '.join(unread)})" if unread else "")
        elif section != "stage":
            yield from read


def _format_default(key: Key) -> str:
    """Write a default as it is typed on the command line. An unset one is empty."""
    value = key.default
    if value is None:
        return ""
    if isinstance(value, tuple):
        return "[" + ",".join(map(str, value)) + "]"
    return str(value).lower() if isinstance(value, bool) else str(value)
