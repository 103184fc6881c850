"""The keys that a rerun or an update takes from its table, so that all rows are made with the same settings."""

import json
from dataclasses import replace

from ...settings.recorded import record_settings, shorten_location
from ...settings.schema import Settings
from ...table.records import JobRecord

_CASE = "do_lower_case"
_RESOLVED_KEYS = ("model.bos", "model.prefix", "model.tokenizer_options")


def inherit_keys(settings: Settings, stored: JobRecord) -> Settings:
    """Fill in unset keys from the table, where their default depends on the model, the corpus or the release."""
    model = settings.model
    recorded = stored.settings
    if model.revision is None and shorten_location(model.name) == shorten_location(stored.model.name):
        model = replace(model, revision=stored.model.revision)
    if model.rules is None:
        model = replace(model, rules=recorded.get("model.rules", 1))
    if model.prompts is None or model.is_legacy:  # a preset may have gained prompts since the table was made
        model = replace(model, prompts=recorded.get("model.prompts"))
    if settings.unit == "text" and settings.pooling is None:
        settings = replace(settings, pooling=recorded.get("pooling"))
    if model.bos is None:
        model = replace(model, bos=bool(recorded.get("model.bos")))
    if model.prefix is None:
        model = replace(model, prefix=recorded.get("model.prefix") or "")
    options = model.tokenizer_options or {}
    recorded_options = recorded.get("model.tokenizer_options") or {}
    if _CASE not in options and _CASE in recorded_options:
        model = replace(model, tokenizer_options=options | {_CASE: recorded_options[_CASE]})
    corpus = replace(settings.corpus, unit=settings.corpus.unit or recorded.get("corpus.unit"))
    if corpus.splits is None and recorded.get("corpus.splits") is False:
        corpus = replace(corpus, splits=False)
    return replace(settings, model=model, corpus=corpus)


def describe_inherited(inherited: Settings, fresh: Settings) -> list[str]:
    """List the inherited keys for which a new table would get another value."""
    ours = record_settings(inherited)
    theirs = record_settings(fresh)
    # In a table of words without a BOS, both values of model.rules give the same rows for almost any checkpoint.
    rules = ["model.rules"] if inherited.unit == "text" or inherited.model.bos else []
    return [
        f"{key}={json.dumps(ours[key], ensure_ascii=False)}, where a new table would have "
        f"{json.dumps(theirs[key], ensure_ascii=False)}"
        for key in (*_RESOLVED_KEYS, *rules)
        if ours[key] != theirs[key]
    ]
