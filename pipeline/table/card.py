"""A table's data set card. wordtable renews the parts that describe the table, and keeps what its owner has added."""

import json
import logging
import re
from collections import Counter
from copy import deepcopy
from functools import lru_cache
from typing import Any

import pyarrow as pa
import yaml
from xxhash import xxh3_128_hexdigest

from ..errors import cause
from ..runtime.logs import one_line
from ..settings.schema import CardSettings
from ..storage.ownership import CARD, CARD_MARK
from .records import Manifest
from .summary import describe_counts, list_loadable_splits

log = logging.getLogger(__name__)

_NOTE = f"{CARD_MARK}, which renews its own lines when the table changes, and keeps what you add. -->"
_BLOCK = r"^(`{3,})(?:json|python)?\n(?=%s)(?s:.*?)\n\1$"
# The parts of a card's text that describe the table.
_PARTS = {
    "note": rf"{CARD_MARK}[^\n]*?-->",
    "row": r"^A row for each [^\n]*",
    "counts": _BLOCK % r"(?:documents|words) {2,}\d",
    "columns": _BLOCK % r"(?:[^\n]+\n)*?(?:embedding: fixed_size_list|(?:doc_index|count|n_pieces): int)",
    "loading": _BLOCK % r'datasets\.load_dataset\("TABLE"',
    "made": _BLOCK % r'\{\s+"model": \{',
}
_HEADER = re.compile(r"\A\ufeff?---\n(?P<yaml>.*?\n)---\n", re.DOTALL)
_OWN_TEXT = re.compile(r"<!-- card\.text -->\n.*\n<!-- end of card\.text -->\n\n", re.DOTALL)
_TITLE = re.compile(r"^# .*\n\n", re.MULTILINE)
_MOST_NAMED = 1000  # `datasets` looks each name up by itself
_NUMBER = re.compile(r"\d+(?=-of-)")
# A header may list 100,000 classes. PyYAML's wheels come with libyaml, which is several times faster at that.
_LOADER = getattr(yaml, "CSafeLoader", yaml.SafeLoader)
_DUMPER = getattr(yaml, "CSafeDumper", yaml.SafeDumper)

_TITLES = {  # the title and the tag, by the table's unit
    "word": ("Word vectors", "word-embeddings"),
    "text": ("Text vectors", "embeddings"),
    "pair": ("Word alignments", "word-alignment"),
}

_NEW_CARD = """---
tags: [wordtable, {tag}]
---

{note}

# {title}

{row}

{counts}

## Columns

{columns}

## Loading

With `TABLE` standing for this folder:

{loading}

## How it was made

`_manifest.json` has the checksums, the inputs' digests and the library versions.

{made}
"""


def renew_card(card: bytes | None, manifest: Manifest, names_files: bool, own: CardSettings | None = None) -> bytes:
    """Make a table's card, or bring an existing one up to date. The keys that `own` leaves unset change nothing.

    It `names_files` where data/ may for a while hold others than the manifest's.
    """
    own = own or CardSettings()
    manifest = manifest.hide_paths()
    parts = {name: part.encode(errors="backslashreplace").decode() for name, part in _write_parts(manifest).items()}
    title, tag = _TITLES[manifest.unit]
    text = _NEW_CARD.format(**parts, title=title, tag=tag) if card is None else card.decode(errors="surrogateescape")
    line_end = "\r\n" if "\r\n" in text else "\n"
    text = text.replace("\r\n", "\n")
    header = _HEADER.match(text)
    body = _renew_text(text[header.end() :] if header else text, parts, own.text)
    metadata = _renew_header(header["yaml"] if header else "", manifest, names_files, own)
    return f"---\n{metadata}---\n{body}".replace("\n", line_end).encode(errors="surrogateescape")


def describe_features(schema: pa.Schema, classes: dict[str, list[str]]) -> list[Any] | None:
    """Describe the columns as a card does, if some are classes.

    The names stand in the card and not in the shards, so that an update can add a class without writing those again.
    """
    if classes.keys().isdisjoint(schema.names):
        return None
    import datasets
    from datasets.info import DatasetInfosDict
    from huggingface_hub import DatasetCardData

    def make_feature(kind: pa.DataType, names: list[str]) -> Any:
        is_list = pa.types.is_list(kind)
        return datasets.List(make_feature(kind.value_type, names)) if is_list else datasets.ClassLabel(names=names)

    features = datasets.Features.from_arrow_schema(schema)
    features.update({one.name: make_feature(one.type, classes[one.name]) for one in schema if one.name in classes})
    described = DatasetCardData()
    DatasetInfosDict(default=datasets.DatasetInfo(features=features)).to_dataset_card_data(described)
    return list(described["dataset_info"]["features"])


def _renew_text(text: str, parts: dict[str, str], own_text: str | None) -> str:
    found = _OWN_TEXT.search(text)
    before, block, after = text.partition(found[0]) if found else (text, "", "")
    pieces = [before, after]
    for name, pattern in _PARTS.items():
        for number, piece in enumerate(pieces):
            if part := re.search(pattern, piece, re.MULTILINE):
                pieces[number] = piece[: part.start()] + parts[name] + piece[part.end() :]
                break
    if own_text is not None:
        own_text = own_text.replace("\r\n", "\n").strip()
        block = own_text and f"<!-- card.text -->\n{own_text}\n<!-- end of card.text -->\n\n"
    if not found and (title := _TITLE.search(pieces[0])):
        pieces = [pieces[0][: title.end()], pieces[0][title.end() :]]
    return block.join(pieces)


@lru_cache(maxsize=1)  # a run looks at its card several times
def _parse_header(header: str) -> Any:
    return yaml.load(header, _LOADER) or {}


def _renew_header(header: str, manifest: Manifest, names_files: bool, own: CardSettings) -> str:
    """Renew the YAML at a card's top. If it says the right things already, it keeps its comments and layout."""
    try:
        before = _parse_header(header)
        metadata = before | {"configs": deepcopy(before.get("configs", []))}  # only these change in place
        _describe_table(metadata, manifest, names_files)
    except (yaml.YAMLError, UnicodeError, AttributeError, TypeError) as error:  # the last two for odd values
        log.warning(
            "The metadata of %s cannot be read or updated: %s. Remove the file for a new one.", CARD, cause(error)
        )
        return header
    if own.license is not None:
        metadata["license"] = own.license
    if own.language is not None:
        metadata["language"] = list(own.language)
    metadata = {name: value for name, value in metadata.items() if value not in ("", [], {})}
    if metadata == before:
        return header
    return yaml.dump(metadata, Dumper=_DUMPER, sort_keys=False, allow_unicode=True, width=120)


def _describe_table(metadata: dict[str, Any], manifest: Manifest, names_files: bool) -> None:
    """Put the table's files and columns into a card's metadata. A split that its owner has added stays."""
    configs = metadata["configs"]
    if not any(config.get("config_name") == "default" for config in configs):
        configs.insert(0, {"config_name": "default"})
    config = next(config for config in configs if config.get("config_name") == "default")
    config["description"] = _identify_table(manifest)
    others = [one for one in config.get("data_files", ()) if one.get("split") not in manifest.list_known_splits()]
    config["data_files"] = [
        {"split": split, "path": _list_files(manifest, split) if names_files else f"data/{split}-*.parquet"}
        for split in list_loadable_splits(manifest)
    ] + others
    if manifest.features:
        metadata["dataset_info"] = {"features": manifest.features}
    elif manifest.replaced_splits:  # those columns were another table's
        metadata.pop("dataset_info", None)


def _write_parts(manifest: Manifest) -> dict[str, str]:
    settings = {key: value for key, value in manifest.settings.items() if value not in (None, [])}
    made = {"model": {"name": manifest.model.name, "revision": manifest.model.revision}, "settings": settings}
    columns = "\n".join(f"{one_line(name)}: {one_line(kind)}" for name, kind in manifest.columns.items())
    return {
        "note": _NOTE,
        "row": f"A row for {one_line(manifest.row)}.",
        "counts": _fence(describe_counts(manifest)),
        "columns": _fence(columns),
        "loading": _fence(_describe_loading(manifest), "python"),
        "made": _fence(json.dumps(made, indent=2, ensure_ascii=False), "json"),
    }


def _describe_loading(manifest: Manifest) -> str:
    splits = list_loadable_splits(manifest)
    chosen = f', split="{splits[0]}"' if manifest.has_splits else ""
    lines = [f'datasets.load_dataset("TABLE", split="{split}")' for split in splits]
    lines.append(f'wordtable.open_table("TABLE"{chosen}).{"vectors" if manifest.dim else "rows"}()')
    if manifest.dim and manifest.settings.get("output.dtype") == "int8":
        lines += [
            "",
            "# The vectors are int8. open_table restores them; with any other reader, multiply each by its scale.",
            f'rows = datasets.load_dataset("TABLE", split="{splits[0]}").with_format("numpy")[:100]',
            'vectors = rows["embedding"] * rows["scale"][:, None]',
        ]
    lines += [
        "",
        'files = ["TABLE/data/" + shard["name"] for shard in json.load(open("TABLE/_manifest.json"))["shards"]]',
        "pandas.read_parquet(files)",
        "duckdb.read_parquet(files)",
    ]
    return "\n".join(lines)


def _list_files(manifest: Manifest, split: str) -> list[str]:
    """List a split's shards by name. In a long list, a job's shards are one pattern if all are in the table."""
    names = [shard.name for shard in manifest.shards if shard.split == split]
    if len(names) > _MOST_NAMED:
        patterns = [_NUMBER.sub(lambda number: "?" * len(number[0]), name) for name in names]
        counts = Counter(patterns)
        is_whole = {one: one.endswith(f"-of-{count:0{one.count('?')}}.parquet") for one, count in counts.items()}
        names = list(dict.fromkeys(one if is_whole[one] else name for name, one in zip(names, patterns, strict=True)))
    return [f"data/{name}" for name in names]


def _identify_table(manifest: Manifest) -> str:
    """Return the description that tells this table from any other in the cache of `datasets`."""
    names = ([one.name for one in manifest.inputs], [shard.name for shard in manifest.shards])
    made = manifest.backend, manifest.precision, manifest.device, manifest.versions, manifest.projection
    return "table " + xxh3_128_hexdigest(ascii((manifest.fingerprint, names, made)).encode())


def _fence(text: str, language: str = "") -> str:
    """Put text into a code block whose fence is longer than any run of backticks inside, so that it stays text."""
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", text))])
    return f"{fence}{language}\n{text}\n{fence}"
