"""What a table is made from, and whether a run asks for the same."""

import json
from itertools import zip_longest
from typing import Any

from xxhash import xxh3_128_hexdigest

from ..errors import WordtableError
from ..locations import locate, stamp
from ..model.files import ModelFiles
from ..settings.declare import declared_keys
from ..settings.schema import Settings
from ..settings.secrets import recorded
from ..table.shards import FORMAT_VERSION
from .peers import Peers

_ALL_STAGES = ("stage", "model.", "pooling", "window.", "output.dtype", "output.shard_bytes")
_SECTIONS = {
    "extract": ("corpus.", "words.", "output.context_chars"),
    "types": ("corpus.", "words.", "types."),
    "vocab": ("vocab.",),
}
# These name files, which are compared by content instead, or have no bearing on the rows.
_FREE = {
    *("corpus.path", "corpus.data_files", "corpus.max_bad_records", "words.only", "vocab.words"),
    *("model.name", "model.revision", "model.batch_tokens", "model.device", "model.trust_remote_code"),
}


def table_settings(settings: Settings) -> dict[str, Any]:
    """The keys that this stage reads, by dotted name, without credentials."""
    values = recorded(settings)
    values["model"]["static"] = settings.static
    found = {}
    for key, _ in declared_keys(Settings):
        section, _, name = key.partition(".")
        if key.startswith(_ALL_STAGES + _SECTIONS[settings.stage]) and name != "storage_options":
            found[key] = values[section][name] if name else values[section]
    return found


def describe_model(files: ModelFiles, peers: Peers) -> dict[str, Any]:
    stamps = [stamp(*locate("model.name", str(path))) for path in files.shaping()]
    digests = peers.once("model", "hash the model's files", stamps, files.digests)
    return {"name": files.name, "revision": files.revision, "files": digests}


def describe_job(settings: Settings, inputs: list[dict[str, str]], model: dict[str, Any]) -> dict[str, Any]:
    values = table_settings(settings)
    shaping = [{key: values[key] for key in values.keys() - _FREE}, [one["digest"] for one in inputs], model["files"]]
    return {
        "format_version": FORMAT_VERSION,
        "stage": settings.stage,
        "fingerprint": xxh3_128_hexdigest(json.dumps(shaping, sort_keys=True).encode()),
        "settings": values,
        "model": model,
        "inputs": inputs,
    }


def other_settings(stored: dict[str, Any], settings: Settings) -> list[str]:
    if stored["stage"] != settings.stage:
        return [f"stage was {stored['stage']} and is now {settings.stage}"]
    # A key that an earlier release did not have counts as its default.
    before = table_settings(Settings(stage=settings.stage)) | stored["settings"]
    return [
        f"{key} was {json.dumps(before[key], ensure_ascii=False)} and is now {json.dumps(now, ensure_ascii=False)}"
        for key, now in table_settings(settings).items()
        if key not in _FREE and before[key] != now
    ]


def other_inputs(stored: dict[str, Any], inputs: list[dict[str, str]]) -> list[str]:
    before = stored["inputs"]
    if all(a and b and (a["key"], a["digest"]) == (b["key"], b["digest"]) for a, b in zip_longest(before, inputs)):
        return []
    old, new = ({f"{one['name']} ({one['key']})": one["digest"] for one in side} for side in (before, inputs))
    found = [f"the content of {name} has changed" for name in old if name in new and old[name] != new[name]]
    found += [f"{name} is new" for name in new if name not in old]
    found += [f"{name} is gone" for name in old if name not in new]
    return found or ["the files of corpus.path are in another order, or have other contents"]


def other_model(stored: dict[str, Any], model: dict[str, Any]) -> list[str]:
    before = stored["model"]
    changed = sorted({name for name, _ in before["files"].items() ^ model["files"].items()})
    if not changed:
        return []
    if before["name"] != model["name"]:
        return [f"model.name was {before['name']} and is now {model['name']}"]
    pin = f" (model.revision={before['revision']} gives the earlier ones)" if before["revision"] else ""
    return [f"the weights or other files of model.name={model['name']} have changed: {', '.join(changed)}{pin}"]


def refusal(url: str, differences: list[str]) -> WordtableError:
    listed = differences[:6] + [f"and {len(differences) - 6} more"] * (len(differences) > 6)
    return WordtableError(
        f"output.dir={url} holds a table that was made otherwise: {'; '.join(listed)}.\n"
        "Go back to what it was made with, choose another output.dir, or replace it with output.overwrite=true."
    )
