"""The declarations as text: `wordtable --help` and the page of keys in the docs."""

import textwrap
from dataclasses import Field
from typing import Any, Literal, get_args, get_origin

from .declare import alternatives, declared_keys, describe
from .schema import Settings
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
        *(f"  {name:<19}{stage.meaning}" for name, stage in STAGES.items()),
        "",
        "Keys:" if every_key else "Common keys (`wordtable --help all` lists the rest):",
    ]
    for key, declared in declared_keys(Settings):
        if every_key or key in _COMMON_KEYS.split():
            lines.append(_format_help_entry(key, declared))
    lines += [
        "",
        "Hydra's flags work too: -m for a sweep, --config-dir DIR, --cfg job, --hydra-help.",
        "Exit status: 0 done; 75 stopped or unfinished, and the same command goes on; anything else failed.",
    ]
    return "\n".join(lines)


def _format_help_entry(key: str, declared: Field[Any]) -> str:
    text = declared.metadata["meaning"]
    kind = alternatives(declared.type)[0]
    if get_origin(kind) is Literal and len(get_args(kind)) > 1:
        text += f" ({describe(declared)})"
    if default := _format_default(declared):
        text += f". Default: {default}"
    return textwrap.fill(text, 110, initial_indent=f"  {key:<26}", subsequent_indent=" " * 28)


def keys_table() -> str:
    """Return the Markdown table of every key."""
    rows = ["| key | default | meaning | takes |", "|---|---|---|---|"]
    for key, declared in declared_keys(Settings):
        default = _format_default(declared)
        shown = f"`{default}`" if default else ""
        rows.append(f"| `{key}` | {shown} | {declared.metadata['meaning']} | {describe(declared)} |")
    return "\n".join(rows) + "\n"


def _format_default(declared: Field[Any]) -> str:
    """Write a default as it is typed on the command line. An unset one is empty."""
    value = declared.default
    if value is None:
        return ""
    if isinstance(value, tuple):
        return "[" + ",".join(map(str, value)) + "]"
    return str(value).lower() if isinstance(value, bool) else str(value)
