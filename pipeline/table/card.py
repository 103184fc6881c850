"""What a finished table says of itself: its data set card, and the closing summary of a run."""

import json
import re
from collections import Counter

from xxhash import xxh3_128_hexdigest

from ..runtime.logs import one_line, pluralize
from ..storage.ownership import CARD_MARK
from .records import Manifest

_NOTE = f"{CARD_MARK}, which renews its own lines when the table changes, and keeps what you add. -->"
_BLOCK = r"^(`{3,})(?:json)?\r?\n(?=%s)(?s:.*?)\n\1(?=\r?$)"
# The parts of a card that describe the table. Any other text is its owner's.
_PARTS = {
    "identity": r"description: table [0-9a-f]{32}",
    "files": r'(?<=path:)(?: data/train-\S+| \["data/train-[^\r\n]*\]|(?:\r?\n *- data/train-\S+)+)',
    "note": rf"{CARD_MARK}[^\r\n]*?-->",
    "row": r"^A row for each [^\r\n]*",
    "counts": _BLOCK % r"(?:documents|words) {2,}\d",
    "columns": _BLOCK % r"(?:[^\r\n]+\r?\n)*?embedding: fixed_size_list",
    "made": _BLOCK % r'\{\s+"model": \{',
}
_MOST_NAMED = 1000  # `datasets` looks each name up by itself
_NUMBER = re.compile(r"\d+(?=-of-)")
_CONFIG_LINE = re.compile(r"^( *)- config_name: default(\r?\n)", re.MULTILINE)


def renew_card(card: bytes | None, manifest: Manifest, names_files: bool) -> bytes:
    """Make a table's card, or bring the parts of an existing one that describe the table up to date.

    It `names_files` where data/ may for a while hold others than the manifest's.
    """
    parts = _write_parts(manifest.hide_paths(), names_files)
    if card is None:
        return _write_card(parts).encode(errors="backslashreplace")
    text = card.decode(errors="surrogateescape")
    if not re.search(_PARTS["identity"], text):
        text = _CONFIG_LINE.sub(rf"\g<0>\1  {parts['identity']}\2", text, count=1)
    line_end = "\r\n" if "\r\n" in text else "\n"
    for name, pattern in _PARTS.items():
        if found := re.search(pattern, text, re.MULTILINE):
            part = parts[name].encode(errors="backslashreplace").decode().replace("\n", line_end)
            text = text[: found.start()] + part + text[found.end() :]
    return text.encode(errors="surrogateescape")


def _write_parts(manifest: Manifest, names_files: bool) -> dict[str, str]:
    settings = {key: value for key, value in manifest.settings.items() if value not in (None, [])}
    made = {"model": {"name": manifest.model.name, "revision": manifest.model.revision}, "settings": settings}
    columns = "\n".join(f"{one_line(name)}: {one_line(kind)}" for name, kind in manifest.columns.items())
    return {
        "identity": _identify_table(manifest),
        "files": f" {json.dumps(_list_files(manifest))}" if names_files else " data/train-*.parquet",
        "note": _NOTE,
        "row": f"A row for {one_line(manifest.row)}.",
        "counts": _fence(_describe_counts(manifest)),
        "columns": _fence(columns),
        "made": _fence(json.dumps(made, indent=2, ensure_ascii=False), "json"),
    }


def _list_files(manifest: Manifest) -> list[str]:
    """List the shards by name. In a long list, a job's shards are one pattern if all of them are in the table."""
    names = [shard.name for shard in manifest.shards]
    if len(names) > _MOST_NAMED:
        patterns = [_NUMBER.sub(lambda number: "?" * len(number[0]), name) for name in names]
        counts = Counter(patterns)
        is_whole = {one: one.endswith(f"-of-{count:0{one.count('?')}}.parquet") for one, count in counts.items()}
        names = list(dict.fromkeys(one if is_whole[one] else name for name, one in zip(names, patterns, strict=True)))
    return [f"data/{name}" for name in names]


def _write_card(parts: dict[str, str]) -> str:
    return f"""---
tags: [wordtable, word-embeddings]
configs:
  - config_name: default
    {parts["identity"]}
    data_files:
      - split: train
        path:{parts["files"]}
---

{parts["note"]}

# Word vectors

{parts["row"]}

{parts["counts"]}

## Columns

{parts["columns"]}

## Loading

With `TABLE` standing for this folder:

```python
datasets.load_dataset("TABLE", split="train")
wordtable.open_table("TABLE").vectors()

files = ["TABLE/data/" + shard["name"] for shard in json.load(open("TABLE/_manifest.json"))["shards"]]
pandas.read_parquet(files)
duckdb.read_parquet(files)
```

## How it was made

`_manifest.json` has the checksums, the inputs' digests and the library versions.

{parts["made"]}
"""


def make_summary(manifest: Manifest, url: str, speed: str) -> str:
    quoted = json.dumps(url, ensure_ascii=False)
    load = f'datasets.load_dataset({quoted}, split="train")'
    if "://" in url or not manifest.rows:
        load = f"wordtable.open_table({quoted})"
    return f"{_describe_counts(manifest)}\nspeed      {speed}\ntable      {one_line(url)}\nload it    {one_line(load)}"


def _identify_table(manifest: Manifest) -> str:
    """Return the card's line that tells this table from any other in the cache of `datasets`."""
    names = ([one.name for one in manifest.inputs], [shard.name for shard in manifest.shards])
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
