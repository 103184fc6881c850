"""What a table is made from, and whether a run asks for the same."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import zip_longest
from typing import Any

from xxhash import xxh3_128_hexdigest

from ...checkpoint.files import ModelFiles
from ...corpus.file_plan import EMPTY_DIGEST
from ...errors import WordtableError
from ...runtime.logs import one_line
from ...settings.declare import build
from ...settings.recorded import make_public, record_settings, shorten_location
from ...settings.schema import Settings
from ...settings.unread import find_idle_keys
from ...storage.locations import locate, stamp
from ...table.records import Input, JobRecord, ModelRecord
from ..launch.claims import Claims
from .inheriting import inherit_keys

# Format 1 hashed these keys whatever their values. Any other is hashed only where it does not have its default.
_ALWAYS_HASHED = [
    "stage",
    "pooling",
    "corpus.dataset",
    "corpus.subset",
    "corpus.split",
    "corpus.format",
    "corpus.unit",
    "corpus.encoding",
    "corpus.delimiter",
    "corpus.quoted",
    "corpus.skip_rows",
    "corpus.columns",
    "corpus.text_column",
    "corpus.id_column",
    "corpus.words_column",
    "corpus.spans_column",
    "corpus.keep_columns",
    "corpus.document_columns",
    "corpus.limit",
    "words.rule",
    "model.layers",
    "model.combine",
    "model.prefix",
    "model.static",
    "model.precision",
    "model.backend",
    "window.size",
    "window.overlap",
    "output.dtype",
    "output.shard_bytes",
    "output.context_chars",
    "types.min_count",
    "types.lowercase",
    "vocab.all_entries",
]


def adopt_model_settings(settings: Settings, record: JobRecord) -> Settings:
    """Take over the settings that decided a table's vectors. Those that say where the model runs stay as they are."""
    own = ("model.device", "model.device_map", "model.trust_remote_code", "model.batch_tokens")
    values: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, value in record.settings.items():
        if key not in own:
            values[key.partition(".")[0]][key.partition(".")[2]] = value
    values["model"]["revision"] = record.model.revision
    model = replace(settings.model, **values["model"])
    window = build(type(settings.window), values["window"])
    return replace(settings, model=model, window=window, pooling=record.settings["pooling"])


def describe_model(files: ModelFiles, claims: Claims) -> ModelRecord:
    stamps = {name: stamp(*locate("model.name", str(path))) for name, path in files.shaping().items()}
    digests = claims.compute_once("model", "hash the model's files", stamps, files.digests)
    return ModelRecord(name=shorten_location(files.name), revision=files.revision, files=digests)


def describe_list(key: str, url: str | None, entries: Sequence[str] | None) -> list[Input]:
    """Describe a word list as one of a job's inputs, if there is one."""
    if not url or not entries:
        return []
    return [Input(key=key, name=shorten_location(url), digest=xxh3_128_hexdigest("\n".join(entries).encode()))]


def compute_fingerprint(settings: Settings, inputs: Sequence[Input], model: ModelRecord) -> str:
    defaults = record_settings(Settings(stage=settings.stage), "shapes_rows")
    values = record_settings(settings, "shapes_rows")
    values = {key: value for key, value in values.items() if key in _ALWAYS_HASHED or value != defaults[key]}
    hashed = [values, [one.digest for one in _trim_empty(inputs)], model.files]
    return xxh3_128_hexdigest(json.dumps(hashed, sort_keys=True).encode())


def compare_settings(stored: JobRecord, settings: Settings) -> list[str]:
    if stored.stage != settings.stage:
        return [f"stage was {stored.stage} and is now {settings.stage}"]
    # A key that an earlier release did not have counts as its default.
    before = record_settings(Settings(stage=settings.stage)) | make_public(stored.settings)
    idle = dict(find_idle_keys(settings))
    return [
        f"{key} was {json.dumps(before[key], ensure_ascii=False)} and is now {json.dumps(now, ensure_ascii=False)}"
        for key, now in record_settings(inherit_keys(settings, stored), "shapes_rows").items()
        if before[key] != now and key not in idle
    ]


def compare_inputs(stored: JobRecord, inputs: Sequence[Input]) -> list[str]:
    """List how the inputs differ by content. In a table that was updated they go by name, and not by order."""
    pairs = zip_longest(_trim_empty(stored.inputs), _trim_empty(inputs))
    if not stored.generation and all(a and b and (a.key, a.digest) == (b.key, b.digest) for a, b in pairs):
        return []
    old, new = _index_by_name(stored.inputs), _index_by_name(inputs)
    found = [
        f"the content of {_describe(new[at])} has changed"
        for at in old
        if at in new and old[at].digest != new[at].digest
    ]
    found += [f"{_describe(one)} is new" for at, one in new.items() if at not in old]
    found += [f"{_describe(one)} is gone" for at, one in old.items() if at not in new]
    return found or (
        [] if stored.generation else ["the files of corpus.path are in another order, or have other contents"]
    )


def find_renamed(stored: JobRecord, inputs: Sequence[Input]) -> list[str]:
    """List the corpus's files that have another name than in the table, where the contents are the same."""
    return [one_line(f"{old.name} is now named {new.name}") for old, new in _pair_renamed(stored, inputs)]


def find_reused_names(stored: JobRecord, inputs: Sequence[Input]) -> list[str]:
    """List the renamed files whose old name, which doc_id keeps, now belongs to other text."""
    digests = {one.name: one.digest for one in inputs if one.is_corpus}
    return [
        one_line(f"{old.name} is now named {new.name}, and its name has passed to another file")
        for old, new in _pair_renamed(stored, inputs)
        if digests.get(old.name, old.digest) != old.digest
    ]


def _pair_renamed(stored: JobRecord, inputs: Sequence[Input]) -> list[tuple[Input, Input]]:
    pairs = () if stored.generation else zip(_trim_empty(stored.inputs), _trim_empty(inputs), strict=True)
    return [(old, new) for old, new in pairs if old.is_corpus and old.name != new.name]


def compare_model(stored: JobRecord, model: ModelRecord) -> list[str]:
    before = stored.model
    changed = sorted({name for name, _ in before.files.items() ^ model.files.items()})
    if not changed:
        return []
    if shorten_location(before.name) != shorten_location(model.name):
        return [f"model.name was {before.name} and is now {model.name}"]
    pin = f" (model.revision={before.revision} gives the earlier ones)" if before.revision else ""
    return [f"the weights or other files of model.name={model.name} have changed: {', '.join(changed)}{pin}"]


def refuse_other_table(url: str, differences: Sequence[str], may_update: bool = False) -> WordtableError:
    more = f"; and {len(differences) - 6} more" if len(differences) > 6 else ""
    update = " output.update=append adds new files, and sync also follows changes." if may_update else ""
    return WordtableError(
        f"output.dir={url} holds a table that was made otherwise: {'; '.join(differences[:6])}{more}.\n"
        "Go back to what it was made with, choose another output.dir, "
        f"or replace it with output.overwrite=true.{update}"
    )


def _index_by_name(inputs: Sequence[Input]) -> Mapping[tuple[str, str], Input]:
    """Key the inputs that have content. A key that names a single file is compared by that file's content alone."""
    return {(one.key, one.name if one.is_corpus else ""): one for one in inputs if one.digest != EMPTY_DIGEST}


def _describe(one: Input) -> str:
    return f"{one_line(one.name)} ({one.key})"


def _trim_empty(inputs: Sequence[Input]) -> list[Input]:
    """Leave out the empty files at the corpus's end, which format 1 did not record."""
    files = [one for one in inputs if one.is_corpus]
    while files and files[-1].digest == EMPTY_DIGEST:
        files.pop()
    return [*files, *(one for one in inputs if not one.is_corpus)]
