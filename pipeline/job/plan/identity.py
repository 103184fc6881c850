"""What a table is made from: its model, its inputs and the fingerprint of all that shapes its rows."""

import json
from collections.abc import Sequence

from xxhash import xxh3_128_hexdigest

from ...corpus.plan.files import EMPTY_DIGEST
from ...settings.recorded import record_settings, shorten_location
from ...settings.schema import Settings
from ...settings.splits import TRAIN
from ...table.records import Input, ModelRecord


def describe_list(key: str, url: str | None, entries: Sequence[str] | None) -> list[Input]:
    """Describe a word list as one of a job's inputs, if there is one."""
    if not url or not entries:
        return []
    return [Input(key=key, name=shorten_location(url), digest=xxh3_128_hexdigest("\n".join(entries).encode()))]


def compute_fingerprint(
    settings: Settings, inputs: Sequence[Input], model: ModelRecord, dropped_ids: str | None = None
) -> str:
    """Hash all that shapes the rows. A key at its default is left out, so that a new key changes no fingerprint."""
    defaults = record_settings(Settings(stage=settings.stage), "shapes_rows")
    values = record_settings(settings, "shapes_rows")
    values = {key: value for key, value in values.items() if value != defaults[key]}
    hashed: list[object] = [values, [one.digest for one in trim_empty_files(inputs)], model.files]
    if any(one.split != TRAIN for one in inputs):
        hashed.append([one.split for one in trim_empty_files(inputs)])
    if any(one.absent for one in inputs):
        hashed.append([dropped_ids, [one.absent for one in inputs]])
    return xxh3_128_hexdigest(json.dumps(hashed, sort_keys=True).encode())


def trim_empty_files(inputs: Sequence[Input]) -> list[Input]:
    """Drop the empty files at the end of the corpus. They change no row, and not every job record lists them."""
    files = [one for one in inputs if one.is_corpus]
    while files and files[-1].digest == EMPTY_DIGEST:
        files.pop()
    return [*files, *(one for one in inputs if not one.is_corpus)]
