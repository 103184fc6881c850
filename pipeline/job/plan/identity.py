"""What a table is made from: its model, its inputs and the fingerprint of all that shapes its rows."""

import json
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from xxhash import xxh3_128_hexdigest

from ...corpus.file_plan import EMPTY_DIGEST
from ...settings.recorded import record_settings, shorten_location
from ...settings.schema import Settings, WindowSettings
from ...table.records import Input, JobRecord, ModelRecord

_OWN_KEYS = ("model.device", "model.device_map", "model.trust_remote_code", "model.batch_tokens")


def adopt_model_settings(settings: Settings, record: JobRecord) -> Settings:
    """Take over the settings that decided a table's vectors. Those that say where the model runs stay as they are."""

    def read_group(group: str) -> dict[str, Any]:
        keys = [key for key in record.settings if key.startswith(f"{group}.") and key not in _OWN_KEYS]
        return {key.partition(".")[2]: record.settings[key] for key in keys}

    model = replace(replace(settings.model, **read_group("model")), revision=record.model.revision)
    window = WindowSettings(**read_group("window"))
    return replace(settings, model=model, window=window, pooling=record.settings["pooling"])


def describe_list(key: str, url: str | None, entries: Sequence[str] | None) -> list[Input]:
    """Describe a word list as one of a job's inputs, if there is one."""
    if not url or not entries:
        return []
    return [Input(key=key, name=shorten_location(url), digest=xxh3_128_hexdigest("\n".join(entries).encode()))]


def compute_fingerprint(settings: Settings, inputs: Sequence[Input], model: ModelRecord) -> str:
    """Hash all that shapes the rows. A key at its default is left out, so that a new key changes no fingerprint."""
    defaults = record_settings(Settings(stage=settings.stage), "shapes_rows")
    values = record_settings(settings, "shapes_rows")
    values = {key: value for key, value in values.items() if value != defaults[key]}
    hashed = [values, [one.digest for one in trim_empty_files(inputs)], model.files]
    return xxh3_128_hexdigest(json.dumps(hashed, sort_keys=True).encode())


def trim_empty_files(inputs: Sequence[Input]) -> list[Input]:
    """Leave out the empty files at the corpus's end, which change no row and which not every record lists."""
    files = [one for one in inputs if one.is_corpus]
    while files and files[-1].digest == EMPTY_DIGEST:
        files.pop()
    return [*files, *(one for one in inputs if not one.is_corpus)]
