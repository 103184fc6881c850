"""How a run differs from the job that a folder holds: in its settings, its inputs or its model."""

import json
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum, auto
from itertools import zip_longest

from ...corpus.plan.files import EMPTY_DIGEST
from ...runtime.logs import one_line
from ...settings.recorded import make_public, record_settings, shorten_location
from ...settings.schema import Settings
from ...settings.unread import find_idle_keys
from ...table.records import Input, JobRecord, ModelRecord
from .identity import trim_empty_files
from .inheriting import inherit_keys


class Kind(Enum):
    CORPUS = auto()  # a file is new, gone or changed, which an update can handle
    RENAMED = auto()  # a file only has another name, which need not stop a rerun
    OTHER = auto()


@dataclass(frozen=True)
class Difference:
    text: str  # a clause for the error message
    kind: Kind = Kind.OTHER


def compare_settings(stored: JobRecord, settings: Settings) -> list[Difference]:
    """List the keys that shape the rows and have another value than in the stored job."""
    if stored.stage != settings.stage:
        return [Difference(f"stage was {stored.stage} and is now {settings.stage}")]
    # A key that the record lacks counts as its default.
    before = record_settings(Settings(stage=settings.stage)) | make_public(stored.settings)
    idle = dict(find_idle_keys(settings))
    return [
        describe_change(key, before[key], now)
        for key, now in record_settings(inherit_keys(settings, stored), "shapes_rows").items()
        if before[key] != now and key not in idle
    ]


def describe_change(key: str, before: object, now: object) -> Difference:
    return Difference(f"{key} was {_show(before)} and is now {_show(now)}")


def compare_inputs(stored: JobRecord, inputs: Sequence[Input]) -> list[Difference]:
    """List how the inputs differ. They are paired by their order, or in a table that was updated, by their names."""
    if stored.generation:
        return _compare_by_name(stored.inputs, inputs)
    pairs = list(zip_longest(trim_empty_files(stored.inputs), trim_empty_files(inputs)))
    if all(old and new and (old.key, old.digest, old.split) == (new.key, new.digest, new.split) for old, new in pairs):
        return _compare_names(pairs)
    reordered = Difference("the files of corpus.path are in another order, or have other contents", Kind.CORPUS)
    return _compare_by_name(stored.inputs, inputs) or [reordered]


def compare_model(stored: JobRecord, model: ModelRecord) -> list[Difference]:
    """Compare the digests of the model's files."""
    before = stored.model
    changed = sorted({name for name, _ in before.files.items() ^ model.files.items()})
    if not changed:
        return []
    if shorten_location(before.name) != shorten_location(model.name):
        return [Difference(f"model.name was {before.name} and is now {model.name}")]
    pin = f" (model.revision={before.revision} gives the earlier ones)" if before.revision else ""
    text = f"the weights or other files of model.name={model.name} have changed: {', '.join(changed)}{pin}"
    return [Difference(text)]


def _compare_by_name(before: Sequence[Input], now: Sequence[Input]) -> list[Difference]:
    old = _index_by_name(before)
    new = _index_by_name(now)
    changed = [new[name] for name in old if name in new and old[name].digest != new[name].digest]
    moved = [new[name] for name in old if name in new and old[name].split != new[name].split]
    return [
        *(_describe(one, f"{{}} is now in the split {one.split}") for one in moved),
        *(_describe(one, "the content of {} has changed") for one in changed),
        *(_describe(one, "{} is new") for name, one in new.items() if name not in old),
        *(_describe(one, "{} is gone") for name, one in old.items() if name not in new),
    ]


def _compare_names(pairs: Sequence[tuple[Input, Input]]) -> list[Difference]:
    """List the renamed corpus files. A rename is harmless unless the old name, kept in doc_id, now has other text."""
    digests = {new.name: new.digest for _, new in pairs if new.is_corpus}
    differences = []
    for old, new in pairs:
        if not old.is_corpus or old.name == new.name:
            continue
        text = one_line(f"{old.name} is now named {new.name}")
        if digests.get(old.name, old.digest) == old.digest:
            differences.append(Difference(text, Kind.RENAMED))
        else:
            differences.append(Difference(f"{text}, and another file now has its name"))
    return differences


def _index_by_name(inputs: Sequence[Input]) -> Mapping[tuple[str, str], Input]:
    """Index the non-empty inputs by key and name. Inputs outside the corpus are indexed by their key alone."""
    return {(one.key, one.name if one.is_corpus else ""): one for one in inputs if one.digest != EMPTY_DIGEST}


def _describe(one: Input, template: str) -> Difference:
    return Difference(
        template.format(f"{one_line(one.name)} ({one.key})"), Kind.CORPUS if one.is_corpus else Kind.OTHER
    )


def _show(value: object) -> str:
    return json.dumps(value, ensure_ascii=False)
