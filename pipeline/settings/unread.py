"""Keys that the stage would ignore. They are refused on the command line, and reset if they come from a config file."""

import logging
from collections.abc import Collection, Iterator

from ..errors import WordtableError
from .declare import Key, changed_keys, get_value, set_keys
from .schema import KEYS, Settings, list_stage_keys, reads_key
from .stages import IN_PLACE_STAGES, STAGES

log = logging.getLogger(__name__)

_REPORTING_STAGES = ("status", "verify")  # they take the whole command line of the job that they report on


def drop_unread_keys(settings: Settings, typed: Collection[str]) -> Settings:
    """Reset the keys that the stage would ignore. Refuse those in `typed`, the keys given on the command line."""
    unread = dict(_find_unread(settings, typed))
    unused = unread | {name: refusal for name, refusal in find_idle_keys(settings) if name not in unread}
    for name, refusal in unused.items():
        if name in typed and _could_change_result(settings, KEYS[name]) and settings.stage not in _REPORTING_STAGES:
            raise WordtableError(refusal)
    if names := [name for name in changed_keys(settings) if name in unused]:
        log.info("Not read by this run of stage=%s: %s.", settings.stage, ", ".join(names))
    if settings.stage in IN_PLACE_STAGES and settings.output.dir and settings.table.path:
        log.info("Both output.dir and table.path are set, so stage=%s uses output.dir.", settings.stage)
    return set_keys(settings, {name: KEYS[name].default for name in unread})


def find_idle_keys(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield each key that has no effect because a `Requirement` is not met, with its error message."""
    for key in list_stage_keys(settings.stage):
        for need in key.needs:
            if reads_key(settings.stage, need.key) and not need.is_met(settings):
                yield key.name, need.refusal.format(key=key.name)


def _could_change_result(settings: Settings, key: Key) -> bool:
    """Tell whether obeying the key could give another result than leaving it out."""
    value = get_value(settings, key.name)
    if key.name == "model.layers" and settings.static:  # not even the default layer is read
        return True
    if (key.name, value) in (("pooling", "mean"), ("output.dtype", "float32")):  # the defaults for a corpus's words
        return False
    is_off = value in (False, "") and not key.falsy_matters
    return not key.is_operational and value != key.default and not is_off


def _find_unread(settings: Settings, typed: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield each key of another stage, or of an input that this run does not use, with its error message."""
    stage = settings.stage
    for name, key in KEYS.items():
        if not key.is_read_by(stage):
            stages = ", ".join(filter(key.is_read_by, STAGES))
            yield name, f"stage={stage} does not read {name}.\nLeave it out, or choose a stage that reads it: {stages}."
    if stage == "types":
        yield from _find_unread_by_types(settings, typed)
    if stage == "evaluate" and settings.evaluate.task:
        yield from _find_unread_by_task(settings)


def _find_unread_by_types(settings: Settings, typed: Collection[str]) -> Iterator[tuple[str, str]]:
    """For stage=types, yield the keys of the unused input, corpus or table. The command line overrides a config."""
    if not settings.table.path:
        yield "table.column", "table.column chooses among the columns of table.path, which is not set."
        yield "table.split", "table.split chooses among the splits of table.path. For a corpus, set corpus.split."
    elif _has_corpus(settings) and "table.path" not in typed:
        for name in ("table.path", "table.split", "table.column"):
            yield name, f"{name} cannot be combined with a corpus. Leave one out."
    else:
        reason = "cannot be combined with table.path, whose rows and vectors are taken as they are. Leave one out."
        yield from ((name, f"{name} {reason}") for name, key in KEYS.items() if key.needs_corpus)


def _find_unread_by_task(settings: Settings) -> Iterator[tuple[str, str]]:
    """For stage=evaluate, yield the table and corpus keys that evaluate.task does not use, with error messages."""
    task = settings.evaluate.task
    unread = [] if task == "similarity" else _select_keys("table")
    if task == "similarity" and settings.table.path:
        for name in _select_keys("corpus", "words.rule", "model", "window"):
            yield (
                name,
                f"{name} cannot be combined with table.path, whose vectors are scored as they are. Leave one out.",
            )
    elif task == "probe":
        unread += ["corpus.path", "corpus.dataset", "words.rule"]
    elif task == "alignment" or not _has_corpus(settings):
        unread += _select_keys("corpus", "words.rule")
    for name in unread:
        yield name, f"evaluate.task={task} does not read {name} here. Its data is evaluate.path.\nLeave {name} out."


def _select_keys(*names: str) -> list[str]:
    """List the keys that have one of these names, or are in a section that does."""
    return [name for name, key in KEYS.items() if name in names or key.section in names]


def _has_corpus(settings: Settings) -> bool:
    return bool(settings.corpus.path or settings.corpus.dataset)
