"""What a finished table says of itself: its data set card, and the closing summary of a run."""

import json
import re

from xxhash import xxh3_128_hexdigest

from ..runtime.logs import one_line, pluralize
from ..storage.ownership import CARD_MARK
from .records import Manifest


def make_card(manifest: Manifest) -> bytes:
    settings = {key: value for key, value in manifest.settings.items() if value not in (None, [])}
    made = {"model": {"name": manifest.model.name, "revision": manifest.model.revision}, "settings": settings}
    columns = "\n".join(f"{one_line(name)}: {one_line(kind)}" for name, kind in manifest.columns.items())
    return f"""---
tags: [wordtable, word-embeddings]
configs:
  - config_name: default
    {identify_table(manifest)}
    data_files:
      - split: train
        path: data/train-*.parquet
---

{CARD_MARK}

# Word vectors

A row for {manifest.row}.

{_fence(_describe_counts(manifest))}

## Columns

{_fence(columns)}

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

{_fence(json.dumps(made, indent=2, ensure_ascii=False), "json")}
""".encode(errors="backslashreplace")


def make_summary(manifest: Manifest, url: str, speed: str) -> str:
    quoted = json.dumps(url, ensure_ascii=False)
    load = f'datasets.load_dataset({quoted}, split="train")'
    if "://" in url or not manifest.rows:
        load = f"wordtable.open_table({quoted})"
    return f"{_describe_counts(manifest)}\nspeed      {speed}\ntable      {one_line(url)}\nload it    {one_line(load)}"


def identify_table(manifest: Manifest) -> str:
    """Return the card's line that tells this table from any other in the cache of `datasets`."""
    names = [one.name for one in manifest.inputs], [shard.name for shard in manifest.shards]
    made = manifest.backend, manifest.precision, manifest.device, manifest.versions, manifest.projection
    return "description: table " + xxh3_128_hexdigest(ascii((manifest.fingerprint, names, made)).encode())


def _describe_counts(manifest: Manifest) -> str:
    statuses = manifest.status_counts
    skipped = [
        pluralize(count, noun)
        for noun, count in (("bad record", manifest.bad_records), ("bad file", len(manifest.bad_files)))
        if count
    ]
    lines = []
    if any(one.is_corpus for one in manifest.inputs):
        lines.append(f"documents  {manifest.documents:,}" + (f" ({' and '.join(skipped)} skipped)" if skipped else ""))
    lines += [
        f"words      {sum(statuses.values()):,}",
        "status     " + ", ".join(f"{name} {count:,}" for name, count in reversed(statuses.items())),
        f"rows       {manifest.rows:,} of {manifest.dim} dimensions, in {pluralize(len(manifest.shards), 'shard')}",
        f"model      {one_line(manifest.model.name)}: {manifest.backend} backend, "
        f"{manifest.precision}, on {manifest.device}",
    ]
    if projection := manifest.projection:
        lines.append(
            f"projection from {projection['from_dim']} dimensions, keeping {projection['variance_kept']:.1%} of the "
            f"variance of the {projection['fitted_rows']:,} rows that it was fitted on"
        )
    return "\n".join(lines)


def _fence(text: str, language: str = "") -> str:
    """Put text into a code block whose fence is longer than any run of backticks inside, so that it stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
