"""What a finished table says of itself: its data set card, and the closing summary of a run."""

import json
import re
from typing import Any

from ..messages import counted

CARD = "README.md"
MARK = "<!-- Written by wordtable, which replaces this file when it replaces the table. -->"

_ROW = {
    "extract": "each word occurrence, in corpus order",
    "types": "each distinct word, most frequent first: the mean over its contexts",
    "vocab": "each word, without context",
}


def card(manifest: dict[str, Any]) -> str:
    settings = {key: value for key, value in manifest["settings"].items() if value not in (None, [])}
    made = {"model": {key: manifest["model"][key] for key in ("name", "revision")}, "settings": settings}
    columns = "\n".join(f"{name}: {kind}" for name, kind in manifest["columns"].items())
    return f"""---
tags: [wordtable, word-embeddings]
configs:
  - config_name: default
    data_files:
      - split: train
        path: data/train-*.parquet
---

{MARK}

# Word vectors

A row for {_ROW[manifest["stage"]]}.

{_fenced(_counts(manifest))}

## Columns

{_fenced(columns)}

## Loading

With `TABLE` standing for this folder:

```python
datasets.load_dataset("TABLE", split="train")
pandas.read_parquet("TABLE/data")
duckdb.sql("SELECT * FROM 'TABLE/data/*.parquet'")
wordtable.open_table("TABLE").vectors()
```

## How it was made

`_manifest.json` has the checksums, the inputs' digests and the library versions.

{_fenced(json.dumps(made, indent=2, ensure_ascii=False), "json")}
"""


def summary(manifest: dict[str, Any], url: str, speed: str) -> str:
    quoted = json.dumps(url, ensure_ascii=False)
    load = f'datasets.load_dataset({quoted}, split="train")'
    if "://" in url or not manifest["rows"]:
        load = f"wordtable.open_table({quoted})"
    return f"{_counts(manifest)}\nspeed      {speed}\ntable      {url}\nload it    {load}"


def _counts(manifest: dict[str, Any]) -> str:
    statuses = manifest["status_counts"]
    shards = len(manifest["shards"])
    skipped = f" ({counted(manifest['bad_records'], 'bad record')} skipped)" if manifest["bad_records"] else ""
    lines = [f"documents  {manifest['documents']:,}{skipped}"] if manifest["stage"] != "vocab" else []
    lines += [
        f"words      {sum(statuses.values()):,}",
        "status     " + ", ".join(f"{name} {count:,}" for name, count in reversed(statuses.items())),
        f"rows       {manifest['rows']:,} of {manifest['dim']} dimensions, in {counted(shards, 'shard')}",
        f"model      {manifest['model']['name']}: {manifest['backend']} backend, {manifest['precision']}, "
        f"on {manifest['device']}",
    ]
    return "\n".join(lines)


def _fenced(text: str, language: str = "") -> str:
    """Users' names stay text: the fence is longer than any run of backticks inside."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
