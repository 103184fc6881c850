"""The declarations as text: `wordtable --help` and the page of keys in the docs."""

import textwrap
from dataclasses import Field
from typing import Any

from .declare import declared_keys, describe
from .schema import Settings
from .stages import STAGES

_COMMON = (
    "corpus.path corpus.format corpus.unit corpus.text_column corpus.keep_columns corpus.limit words.rule words.only "
    "model.name model.layers model.static model.precision pooling output.dir output.dtype output.context_chars "
    "output.update output.overwrite"
)


def help_text(every_key: bool) -> str:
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
        if every_key or key in _COMMON.split():
            takes = describe(declared)
            text = declared.metadata["meaning"] + (f" ({takes})" if takes.startswith("one of") else "")
            text += f". Default: {_default(declared)}" if _default(declared) else ""
            lines.append(textwrap.fill(text, 110, initial_indent=f"  {key:<26}", subsequent_indent=" " * 28))
    lines += [
        "",
        "Hydra's flags work too: -m for a sweep, --config-dir DIR, --cfg job, --hydra-help.",
        "Exit status: 0 done; 75 stopped or unfinished, and the same command goes on; anything else failed.",
    ]
    return "\n".join(lines)


def keys_table() -> str:
    rows = [
        f"| `{key}` | {f'`{_default(declared)}`' if _default(declared) else ''} | {declared.metadata['meaning']} "
        f"| {describe(declared)} |"
        for key, declared in declared_keys(Settings)
    ]
    return "\n".join(["| key | default | meaning | takes |", "|---|---|---|---|", *rows]) + "\n"


def _default(declared: Field[Any]) -> str:
    value = declared.default
    if isinstance(value, tuple):
        return "[" + ",".join(map(str, value)) + "]"
    return "" if value is None else str(value).lower() if isinstance(value, bool) else str(value)
