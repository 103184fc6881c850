"""Refusing a sweep whose jobs would write over each other."""

import os
from collections.abc import Iterable

from ..errors import WordtableError
from .declare import declared_keys, get_value
from .schema import Settings
from .secrets import redact
from .unread import OPERATIONAL_KEYS

_READ_ONLY = ("status", "verify", "neighbors")
_LOOSE_RESULTS = ("compare", "evaluate", "export")  # their files may share a folder with anything else


def require_separate_folders(jobs: Iterable[Settings]) -> None:
    """Refuse two jobs that would write different results to the same files."""
    writers: dict[tuple[str, str, str], Settings] = {}
    for job in jobs:
        if job.stage in _READ_ONLY or not job.output.dir:
            continue
        first = writers.setdefault(_identify_destination(job), job)
        if keys := _list_differences(first, job):
            raise WordtableError(
                f"Jobs of this sweep that differ in {', '.join(keys)} share output.dir={redact(job.output.dir)}.\n"
                "Give each a folder of its own, as in 'output.dir=out/${hydra:job.num}' or 'output.dir=out/${pooling}'."
            )


def _identify_destination(job: Settings) -> tuple[str, str, str]:
    """Return what two jobs share if they write the same files: the folder, and the kind of loose results."""
    folder = job.output.required_dir().removeprefix("file://")
    folder = folder.rstrip("/") if "://" in folder else os.path.realpath(os.path.expanduser(folder))
    stage = job.stage if job.stage in _LOOSE_RESULTS else ""
    export_format = job.export.format if job.stage == "export" else ""
    return folder, stage, export_format


def _list_differences(first: Settings, second: Settings) -> list[str]:
    ignored = {*OPERATIONAL_KEYS, "output.dir", "worker.plan_only"}
    if first.output.update == second.output.update == "append":  # each adds its files to the one table
        ignored.add("corpus.path")
    keys = [key for key, _ in declared_keys(Settings) if key not in ignored]
    return [key for key in keys if get_value(first, key) != get_value(second, key)]
