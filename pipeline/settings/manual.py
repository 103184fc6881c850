"""Formats the declarations of the config keys for `wordtable --help` and for docs/keys.md."""

import textwrap
from typing import Literal, get_args, get_origin

from .declare import Key
from .schema import KEYS
from .stages import STAGES

_COMMON_KEYS = (
    "corpus.path corpus.format corpus.unit corpus.text_column corpus.keep_columns corpus.limit words.rule words.only "
    "model.name model.layers model.static model.precision pooling output.dir output.dtype output.context_chars "
    "output.update output.overwrite"
)


def help_text(every_key: bool) -> str:
    """Return the text of `wordtable --help`."""
    lines = [
        "wordtable turns a corpus into Parquet tables of word vectors from any transformer.",
        "",
        "  wordtable corpus.path=news.jsonl output.dir=out/news",
        "  wordtable stage=vocab model.name=google-bert/bert-base-cased output.dir=out/vocab",
        "",
        "Stages (stage=extract is the default):",
        *(f"  {name:<19}{stage.help}" for name, stage in STAGES.items()),
        "",
        "Keys:" if every_key else "Common keys (`wordtable --help all` lists the rest):",
        *(_format_help_entry(key) for key in KEYS.values() if every_key or key.name in _COMMON_KEYS.split()),
        "",
        "Hydra's flags work too: -m for a sweep, --config-dir DIR, --cfg job, --hydra-help.",
        "Exit status: 0 done; 75 stopped or unfinished, and the same command goes on; anything else failed.",
    ]
    return "\n".join(lines)


def _format_help_entry(key: Key) -> str:
    text = key.help
    kind = key.types[0]
    if get_origin(kind) is Literal and len(get_args(kind)) > 1:
        text += f" ({key.describe_values()})"
    if default := _format_default(key):
        text += f". Default: {default}"
    return textwrap.fill(text, 110, initial_indent=f"  {key.name:<26}", subsequent_indent=" " * 28)


def keys_table() -> str:
    """Return the Markdown table of every key."""
    rows = ["| key | default | meaning | takes |", "|---|---|---|---|"]
    for key in KEYS.values():
        default = _format_default(key)
        shown = f"`{default}`" if default else ""
        rows.append(f"| `{key.name}` | {shown} | {key.help} | {key.describe_values()} |")
    return "\n".join(rows) + "\n"


def _format_default(key: Key) -> str:
    """Write a default as it is typed on the command line. An unset one is empty."""
    value = key.default
    if value is None:
        return ""
    if isinstance(value, tuple):
        return "[" + ",".join(map(str, value)) + "]"
    return str(value).lower() if isinstance(value, bool) else str(value)
