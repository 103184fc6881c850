"""Keys that a run would not read. One typed on the command line is refused; one from a shared config is left out."""

import logging
from collections.abc import Collection, Iterator

from ..errors import WordtableError
from .declare import changed_keys, declared_keys, get_value, is_key_among, reset_keys
from .schema import Settings
from .stages import STAGES, reads_key

log = logging.getLogger(__name__)

_KEYS = [key for key, _ in declared_keys(Settings)]


def _select_keys(names: str) -> list[str]:
    """List the keys among these keys and sections."""
    return [key for key in _KEYS if is_key_among(key, names)]


# These say where and how a run works, or what it tolerates. No result depends on them.
OPERATIONAL_KEYS = frozenset(
    _select_keys(
        "worker ray log corpus.storage_options corpus.max_bad_records corpus.max_bad_files words.max_unknown "
        "model.backend model.batch_tokens model.device model.device_map model.trust_remote_code output.overwrite "
        "output.max_drop output.shard_bytes output.storage_options table.storage_options"
    )
) - {"worker.plan_only", "worker.dry_run"}

_SAID_BY_NOTHING = ("output.vectors", "window.words_before", "window.words_after")  # false and 0 ask for something
_REPORTING_STAGES = ("status", "verify")  # they take the whole command line of the job that they report on
_CORPUS_SOURCES = ("corpus.path", "corpus.dataset")
_FIXED_BY_A_TABLE = _select_keys(
    "from_table corpus words model window pooling output.update output.drop output.shard_bytes output.extra_vectors"
)
_KEYS_OF_TASK = {
    "alignment": _select_keys("evaluate.links evaluate.first_index align.threshold"),
    "similarity": _select_keys("table"),
    "probe": _select_keys("evaluate.tag evaluate.max_words evaluate.seed"),
}


def drop_unread_keys(settings: Settings, typed: Collection[str]) -> Settings:
    """Refuse a `typed` key that the run would not obey, and reset the other keys that it does not read."""
    unread = dict(_find_unread(settings, typed))
    idle = {
        key: reason for key, reason in find_idle_keys(settings) if reads_key(settings.stage, key) and key not in unread
    }
    changed = changed_keys(settings)
    refusals = [
        reason for key, reason in (unread | idle).items() if key in typed and _could_change_result(settings, key)
    ]
    if refusals and settings.stage not in _REPORTING_STAGES:
        raise WordtableError(refusals[0])
    if unused := [key for key in changed if key in unread or key in idle]:
        log.info("Not read by this run of stage=%s: %s.", settings.stage, ", ".join(unused))
    return reset_keys(settings, unread)


def _could_change_result(settings: Settings, key: str) -> bool:
    """Tell whether obeying the key could give another result than leaving it out."""
    if key == "model.layers" and settings.static:  # not even the default layer is read
        return True
    if key == "pooling" and settings.pooling == "mean":  # which is what an unset one gives for words
        return False
    is_off = get_value(settings, key) in (False, "") and key not in _SAID_BY_NOTHING
    return key not in OPERATIONAL_KEYS and key in changed_keys(settings) and not is_off


def _find_unread(settings: Settings, typed: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the keys that the run must not see, each with its refusal."""
    stage = settings.stage
    for key in _KEYS:
        if not reads_key(stage, key):
            readers = [name for name in STAGES if reads_key(name, key)]
            stages = ", ".join(readers)
            yield key, f"stage={stage} does not read {key}.\nLeave it out, or choose a stage that reads it: {stages}."
    if stage == "types" and settings.table.path:
        yield from _choose_corpus_or_table(settings, typed)
    elif stage == "types":
        yield "table.column", "table.column chooses among the columns of table.path, which is not set."
        yield "table.split", "table.split chooses among the splits of table.path. For a corpus, set corpus.split."
    if stage == "export" and settings.export.format != "hub":
        for key in _select_keys("card"):
            yield key, f"Only export.format=hub writes a card. Leave {key} out."
    task = settings.evaluate.task
    if stage == "evaluate" and task:
        unread = [key for other, keys in _KEYS_OF_TASK.items() if other != task for key in keys]
        if task == "similarity" and settings.table.path:
            for key in _select_keys("corpus words.rule model window"):
                yield key, f"{key} does not go with table.path, whose vectors are scored as they are. Leave one out."
        elif task == "probe":
            unread += [*_CORPUS_SOURCES, "words.rule"]
        elif task == "alignment" or not _has_corpus(settings):
            unread += _select_keys("corpus words.rule")
        for key in unread:
            yield key, f"evaluate.task={task} does not read {key} here. Its data is evaluate.path.\nLeave {key} out."


def _choose_corpus_or_table(settings: Settings, typed: Collection[str]) -> Iterator[tuple[str, str]]:
    """Yield the keys of the source that stage=types does not use. A table that was typed beats a config's corpus."""
    if _has_corpus(settings) and "table.path" not in typed:
        for key in ("table.path", "table.split", "table.column"):
            yield key, f"{key} does not go with a corpus. Leave one out."
        return
    for key in _FIXED_BY_A_TABLE:
        yield key, f"{key} does not go with table.path, whose rows and vectors are taken as they are. Leave one out."


def find_idle_keys(settings: Settings) -> Iterator[tuple[str, str]]:
    """Yield the keys that have no effect beside the others, each with its refusal. A table still records them."""
    if settings.static:
        combine = " model.combine" if len(settings.model.list_layers(1)) > 1 else ""
        for key in _select_keys(f"model.layers model.prefix model.prompts model.bos window{combine}"):
            reason = f"A static run pools the model's input embeddings without running it, so it does not read {key}."
            yield key, f"{reason}\nSet model.static=false to run the model, or leave {key} out."
    if settings.documents.unit != "chunk":
        yield "documents.chunk_size", "documents.chunk_size is for documents.unit=chunk. Set that too."
    if settings.stage == "align" and settings.align.method != "softmax":
        yield "align.threshold", "align.threshold is for align.method=softmax. Set that too."
    if settings.stage == "neighbors" and settings.neighbors.text is None:
        yield "model.prefix", "model.prefix goes before neighbors.text, which is not set."
    if not settings.senses.by:
        yield "senses.bins", "senses.bins divides the values of senses.by. Set that too."
    if not settings.compare.intervals:
        yield "compare.seed", "compare.seed decides the draws of compare.intervals=true. Set that too."
    if settings.stage == "compare" and "jsd" not in settings.compare.scores:
        yield "senses.distance", "senses.distance is for the score jsd. Add that to compare.scores."
    words = settings.words
    if not words.max_per_word:
        yield "words.seed", "words.seed decides the sample of words.max_per_word. Set that too, or leave the seed out."
    if not (words.only or words.pattern is not None or words.max_per_word):
        reason = "words.ignore_case applies to words.only, words.pattern and words.max_per_word, and none is set."
        yield "words.ignore_case", f"{reason}\nLeave it out. In stage=types, types.lowercase=true ignores the case."


def _has_corpus(settings: Settings) -> bool:
    return any(get_value(settings, key) for key in _CORPUS_SOURCES)
