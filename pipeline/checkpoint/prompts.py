"""The prompts that a checkpoint puts before words, documents and queries."""

from ..errors import WordtableError
from ..settings.schema import ModelSettings
from .files import ModelFiles
from .layout import LIBRARY_CONFIG
from .library_settings import Task

_PROMPT_NAMES = {"document": ("document", "passage", "corpus"), "query": ("query",)}


def read_prompt(files: ModelFiles | None, model: ModelSettings, task: Task | None) -> str | None:
    """Return the prompt for a task, or else the default prompt. Those of model.prompts replace the checkpoint's."""
    config = files.read_json(LIBRARY_CONFIG) if files else {}
    own = config.get("prompts") or {}
    default_name = config.get("default_prompt_name")
    if files and default_name and default_name not in {*own, *_PROMPT_NAMES}:
        raise WordtableError(
            f"{files.name} has default_prompt_name={default_name} in its {LIBRARY_CONFIG}, and no prompt of that name."
        )
    given = model.prompts or {}
    if task and not model.is_legacy:
        if task in given:
            return given[task] or None
        if named := [own[name] for name in _PROMPT_NAMES[task] if own.get(name)]:
            return named[0]
    return given.get("default", own.get(default_name)) or None


def choose_query_prefix(files: ModelFiles | None, model: ModelSettings) -> str | None:
    """Return the prompt for the queries to documents that were read with these settings.

    If there is no prompt just for queries, they get the documents' prefix, unless that is just for documents.
    """
    if model.is_legacy:
        return model.prefix
    own = (files.read_json(LIBRARY_CONFIG).get("prompts") if files else None) or {}
    has_query_prompt = "query" in (model.prompts or {}) or own.get("query")
    if has_query_prompt or (model.prefix or None) == read_prompt(files, model, "document"):
        return read_prompt(files, model, "query")
    return model.prefix
