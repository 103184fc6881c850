"""Running a stage, for the command and for `wordtable.run`."""

import gc
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any

from .errors import UNFINISHED, WordtableError
from .runtime import logs
from .settings.declare import changed_keys, set_keys
from .settings.schema import KEYS, Settings
from .settings.secrets import find_secrets, find_typed_secrets
from .settings.stages import STAGES
from .settings.unread import drop_unread_keys

log = logging.getLogger(__name__)

_GROUPS = ("model", "experiment")  # Hydra's config groups. In a mapping, a string under one names a config file


@dataclass(frozen=True)
class Result:
    """What a stage has made."""

    path: str | None  # output.dir
    manifest: dict[str, Any] | None  # of the finished table there, if it holds one
    output: str  # what the command would have printed
    status: int  # 0, or 75 where stage=status or stage=verify finds the table unfinished


def run(config: Mapping[str, Any] | Iterable[str]) -> Result:
    """Run any stage, from a mapping of keys or a list of the command's arguments. A failure raises WordtableError.

    >>> run({"corpus.path": "news.jsonl", "output.dir": "out/news"}).manifest["rows"]

    It may be called many times and on any thread. It prints nothing, and logs to the logger `wordtable`.
    """
    try:
        settings, typed = _read_config(config)
        status, output = _run_quietly(settings, typed)
        if status not in (0, UNFINISHED):
            raise WordtableError(output.strip())
        return Result(settings.output.dir, _read_manifest(settings), output, status)
    except (WordtableError, OSError) as error:
        if not isinstance(error, WordtableError):
            raise WordtableError(logs.safe(str(error))) from None
        if logs.safe(str(error)) == str(error):
            raise
        # A suggestion that contains a credential is kept only as redacted text.
        kept = [one for one in error.suggestions if logs.safe(str(one)) == str(one)]
        lines = [error.describe(), *(str(one) for one in error.suggestions if one not in kept)]
        raise WordtableError(logs.safe("\n".join(lines)), suggestions=kept) from None


def run_stage(settings: Settings, typed: Collection[str] = ()) -> int:
    """Run a stage. `typed` are the keys given on the command line, which it must obey or refuse."""
    logs.hide(find_secrets(settings))
    log.info("Starting stage=%s, which %s.", settings.stage, STAGES[settings.stage].help)
    if settings.from_table:
        from .job.plan.recipe import apply_recipe

        settings = apply_recipe(settings, typed)
    settings = drop_unread_keys(_apply_stage_defaults(settings, typed), typed)
    stage = import_module(f".stages.{settings.stage}", __package__)
    return stage.run(settings) or 0


def _apply_stage_defaults(settings: Settings, typed: Collection[str]) -> Settings:
    stated = {*typed, *changed_keys(settings)}
    if {"model", "+model"} & stated:  # a file of conf/model names its model, whichever that is
        stated.add("model.name")
    return set_keys(settings, {key: value for key, value in STAGES[settings.stage].defaults if key not in stated})


def _run_quietly(settings: Settings, typed: Collection[str]) -> tuple[int, str]:
    """Run a stage, and return its status and printed output. Then free its model, and restore torch's thread count."""
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
    try:
        with logs.collect_output() as output:
            return run_stage(settings, typed), output.getvalue()
    finally:
        if threads and threads != sys.modules["torch"].get_num_threads():
            sys.modules["torch"].set_num_threads(threads)
        gc.collect()


def _read_config(config: Mapping[str, Any] | Iterable[str]) -> tuple[Settings, set[str]]:
    """Return the settings, and the keys that were given."""
    if isinstance(config, str) or not isinstance(config, Iterable):
        raise WordtableError('run takes a mapping or a list, as in run(["corpus.path=news.jsonl", "output.dir=out"]).')
    if not isinstance(config, Mapping):
        return _compose(list(map(str, config)))
    values = dict(_flatten(config))
    groups = [key for key in values if key.lstrip("+") in _GROUPS and isinstance(values[key], str)]
    arguments = [f"+{key.lstrip('+')}={values.pop(key)}" for key in groups]
    settings, typed = _compose(arguments) if arguments else (Settings(), set())
    return set_keys(settings, values), typed | values.keys()


def _flatten(config: Mapping[str, Any], prefix: str = "") -> Iterator[tuple[str, Any]]:
    """Yield the dotted keys of a mapping, which may be nested."""
    for name, value in config.items():
        key = f"{prefix}{name}"
        if isinstance(value, Mapping) and key not in KEYS:
            yield from _flatten(value, f"{key}.")
        elif not key.startswith("vars."):  # vars only serve interpolation, and a mapping is not interpolated
            yield key, _make_plain(value)


def _make_plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {name: _make_plain(item) for name, item in value.items()}
    if isinstance(value, Iterable) and not isinstance(value, str | bytes):
        return list(map(_make_plain, value))
    return os.fspath(value) if isinstance(value, os.PathLike) else value


def _compose(arguments: list[str]) -> tuple[Settings, set[str]]:
    """Have Hydra compose a config in another process, since it keeps its state in singletons."""
    logs.hide(find_typed_secrets(arguments))
    command = [sys.executable, "-m", "wordtable.cli.compose"]
    done = subprocess.run(command, input=pickle.dumps(arguments), capture_output=True, check=False)
    if done.returncode or not done.stdout.startswith(pickle.PROTO):
        message = (done.stderr or done.stdout).decode(errors="replace")
        raise WordtableError(message.removeprefix("error: ").strip())
    composed: tuple[Settings, set[str]] = pickle.loads(done.stdout)
    return composed


def _read_manifest(settings: Settings) -> dict[str, Any] | None:
    from .storage.ownership import MANIFEST
    from .storage.store import Store
    from .table.manifest import read_record

    output = settings.output
    return read_record(Store("output.dir", output.dir, output.storage_options), MANIFEST) if output.dir else None
