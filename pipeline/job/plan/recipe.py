"""Reusing the settings of an existing table, so that new vectors are comparable with its own."""

from collections.abc import Collection
from dataclasses import replace
from typing import Any

from ...checkpoint.files import ModelFiles
from ...errors import WordtableError
from ...settings.declare import changed_keys, set_keys
from ...settings.schema import KEYS, Settings, reads_key
from ...storage.store import Store
from ...table.reader import Table, record_of
from ...table.records import JobRecord, Manifest, ModelRecord
from .differences import compare_model


def list_recipe_keys(record: JobRecord) -> dict[str, Any]:
    """Return the keys that decided a table's vectors, with explicit values in place of the model's defaults."""
    keys = {name: value for name, value in record.settings.items() if name in KEYS and KEYS[name].in_recipe}
    keys |= {"model.revision": record.model.revision, "model.prefix": keys.get("model.prefix") or ""}
    return {"model.rules": 1, "model.prompts": None} | keys  # for a table that is older than these keys


def apply_recipe(settings: Settings, typed: Collection[str]) -> Settings:
    """Apply the settings of from_table, except for keys that are typed in the command or differ from their defaults."""
    if not (settings.from_table and reads_key(settings.stage, "from_table")) or settings.table.path:
        return settings
    record = open_recipe(settings)
    stated = {*typed, *changed_keys(settings)}
    keys = list_recipe_keys(record)
    if (record.unit == "text") != (settings.unit == "text"):
        raise WordtableError(
            f"from_table is a table of stage={record.first_stage}, whose vectors stage={settings.stage} cannot give."
        )
    if "model.name" in stated:  # the user names a copy of the model, to which the table's revision does not apply
        del keys["model.revision"]
    if record.projection and "output.dim" not in stated:
        keys["output.projection"] = settings.from_table
    return set_keys(settings, {key: value for key, value in keys.items() if key not in stated})


def adopt_model_settings(settings: Settings, record: JobRecord) -> Settings:
    """Replace this run's model settings by those of a table."""
    keys = list_recipe_keys(record)
    adopted = set_keys(
        settings, {key: value for key, value in keys.items() if key not in ("words.rule", "output.extra_vectors")}
    )
    return replace(adopted, model=replace(adopted.model, prefix=adopted.model.prefix or None))


def open_recipe(settings: Settings) -> Manifest:
    assert settings.from_table
    return record_of(Table(Store("from_table", settings.from_table, settings.output.storage_options)))


def require_same_model(record: JobRecord, model: ModelRecord | ModelFiles, *, has_weights: bool = True) -> None:
    """Refuse a model whose files differ from those that made a table. Without weights, compare its other files."""
    if isinstance(model, ModelFiles):
        model = ModelRecord(name=model.name, revision=model.revision, files=model.digests())
    if not has_weights:
        model = replace(model, files=record.model.files | model.files)
    if differences := compare_model(record, model):
        raise WordtableError(
            f"This is not the model that made the table: {differences[0].text}.\n"
            "Set model.name to a copy of the one that made it."
        )
