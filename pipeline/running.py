"""Running a stage, for the command and for `wordtable.run`."""

import gc
import logging
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import UNFINISHED, WordtableError
from .runtime import logs
from .settings.declare import changed_keys, set_keys
from .settings.schema import KEYS, Settings
from .settings.secrets import find_secrets, find_typed_secrets
from .settings.stages import IN_PLACE_STAGES, STAGES
from .settings.unread import drop_unread_keys

if TYPE_CHECKING:
    import pyarrow as pa

log = logging.getLogger(__name__)

_GROUPS = ("model", "experiment")  # Hydra's config groups. In a mapping, a string under one names a config file


@dataclass(frozen=True)
class Result:
    """What a stage has made. `run` describes the attributes."""

    path: str | None
    manifest: dict[str, Any] | None
    output: str
    status: int
    table: "pa.Table | None" = None

    def __repr__(self) -> str:
        parts = [f"status {self.status}"]
        if self.path:
            parts.append(f"path {logs.safe(self.path)!r}")
        if self.manifest:
            parts.append(logs.pluralize(self.manifest["rows"], "row"))
        if self.table is not None:
            parts.append(f".table has {logs.pluralize(len(self.table), 'row')} ({', '.join(self.table.column_names)})")
        return f"<Result: {', '.join(parts)}>"


def run(config: Mapping[str, Any] | Iterable[str]) -> Result:
    """Run any stage, from a mapping of keys or a list of the command's arguments. A failure raises WordtableError.

    >>> run({"corpus.path": "news.jsonl", "output.dir": "out/news"}).manifest["rows"]
    >>> run(["stage=neighbors", "table.path=out/news", "neighbors.word=river"]).table

    It may be called many times and on any thread. It prints nothing, and logs to the logger `wordtable`.

    Returns:
        A result with these attributes:
        path: The folder that the stage wrote or checked, if any.
        manifest: The manifest of the finished table in that folder, as a dict, if there is one.
        table: The result of `neighbors`, `compare` or `senses` as a pyarrow.Table. None for other stages.
        output: The text that the command would have printed.
        status: 0, or 75 if `status` or `verify` finds the table unfinished.
    """
    try:
        settings, typed = _read_config(config)
        tables: list[pa.Table] = []
        status, output = _run_quietly(settings, typed, tables.append)
        if status not in (0, UNFINISHED):
            raise WordtableError(output.strip())
        path, manifest = _read_folder(settings)
        return Result(path, manifest, output, status, *tables)
    except (WordtableError, OSError) as error:
        if not isinstance(error, WordtableError):
            raise WordtableError(logs.safe(str(error))) from None
        if logs.safe(str(error)) == str(error):
            raise
        # A suggestion that contains a credential is kept only as redacted text.
        kept = [one for one in error.suggestions if logs.safe(str(one)) == str(one)]
        lines = [error.describe(), *(str(one) for one in error.suggestions if one not in kept)]
        raise WordtableError(logs.safe("\n".join(lines)), suggestions=kept) from None


def run_stage(settings: Settings, typed: Collection[str] = (), on_table: Callable[[Any], None] | None = None) -> int:
    """Run a stage, and return its exit status. It must obey or refuse `typed`, the keys given on the command line.

    A stage's `run` returns its exit status, nothing, or a function that gives its result as an Arrow table. That
    function is called only if there is an `on_table` to receive the table.
    """
    logs.hide(find_secrets(settings))
    log.info("Starting stage=%s, which %s.", settings.stage, STAGES[settings.stage].help)
    if settings.from_table:
        from .job.plan.recipe import apply_recipe

        settings = apply_recipe(settings, typed)
    settings = drop_unread_keys(_apply_stage_defaults(settings, typed), typed)
    stage = import_module(f".stages.{settings.stage}", __package__)
    outcome = stage.run(settings)
    if callable(outcome) and on_table:
        on_table(outcome())
    return outcome if isinstance(outcome, int) else 0


def _apply_stage_defaults(settings: Settings, typed: Collection[str]) -> Settings:
    stated = {*typed, *changed_keys(settings)}
    if {"model", "+model"} & stated:  # a file of conf/model names its model, whichever that is
        stated.add("model.name")
    return set_keys(settings, {key: value for key, value in STAGES[settings.stage].defaults if key not in stated})


def _run_quietly(settings: Settings, typed: Collection[str], on_table: Callable[[Any], None]) -> tuple[int, str]:
    """Run a stage, and return its status and printed output. Then free its model, and restore torch's thread count."""
    threads = sys.modules["torch"].get_num_threads() if "torch" in sys.modules else None
    try:
        with logs.collect_output() as output:
            return run_stage(settings, typed, on_table), output.getvalue()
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


def _read_folder(settings: Settings) -> tuple[str | None, dict[str, Any] | None]:
    """Return the URL of the stage's folder, and the manifest of the table in it."""
    from .storage.ownership import MANIFEST
    from .storage.store import Store
    from .table.manifest import read_record

    key, url, options = "output.dir", settings.output.dir, settings.output.storage_options
    if settings.stage in IN_PLACE_STAGES:
        key, url, options = settings.locate_table()
    return url, read_record(Store(key, url, options), MANIFEST) if url else None
