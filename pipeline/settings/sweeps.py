"""Refusing a Hydra sweep whose jobs would overwrite each other, or would fit a separate PCA for each split."""

import os
from collections.abc import Iterable, Sequence
from itertools import combinations

from ..errors import WordtableError
from .declare import get_value
from .schema import KEYS, Settings
from .secrets import redact
from .splits import recognize_split
from .stages import STAGES

_SPLIT_KEYS = {"corpus.split", "corpus.path", "corpus.data_files"}


def require_separate_folders(jobs: Iterable[Settings]) -> None:
    """Refuse two jobs that would write different results to the same files."""
    writers: dict[tuple[str, str, str], Settings] = {}
    for job in jobs:
        if not (STAGES[job.stage].writes and job.output.dir):
            continue
        first = writers.setdefault(_identify_destination(job), job)
        if keys := _list_differences(first, job):
            raise WordtableError(
                f"Jobs of this sweep that differ in {', '.join(keys)} share output.dir={redact(job.output.dir)}.\n"
                "Give each a folder of its own, as in 'output.dir=out/${hydra:job.num}' or 'output.dir=out/${pooling}'."
            )


def require_one_projection(jobs: Sequence[Settings]) -> None:
    """Refuse jobs that differ only in their split, and would each fit a projection of their own."""
    fitting = [job for job in jobs if job.output.dim and not job.output.projection]
    for first, second in combinations(fitting, 2):
        splits = {_find_split(first), _find_split(second)} - {None}
        if (
            len(splits) == 2
            and first.output.dir != second.output.dir
            and _SPLIT_KEYS.issuperset(_list_differences(first, second))
        ):
            way = "corpus.split=all" if first.corpus.split else "corpus.splits, as in {train:a.conll,test:b.conll}"
            raise WordtableError(
                "Each job of this sweep would fit output.dim on its own split, so a model that is trained on one "
                f"could not read the others.\nMake all splits in one job, with {way}."
            )


def _find_split(job: Settings) -> str | None:
    if job.corpus.split:
        return job.corpus.split
    for path in job.corpus.data_files or job.corpus.path or ():
        *_, folder, name = f"/{path}".rstrip("/").split("/")
        return recognize_split(name) or recognize_split(folder)
    return None


def _identify_destination(job: Settings) -> tuple[str, str, str]:
    """Return a value that is equal for jobs that write the same files: the folder, and for loose files their kind."""
    folder = job.output.required_dir().removeprefix("file://")
    folder = folder.rstrip("/") if "://" in folder else os.path.realpath(os.path.expanduser(folder))
    stage = job.stage if STAGES[job.stage].writes == "files" else ""
    export_format = job.export.format if job.stage == "export" else ""
    return folder, stage, export_format


def _list_differences(first: Settings, second: Settings) -> list[str]:
    ignored = {"output.dir", "worker.plan_only", "worker.dry_run"}
    if first.output.update == second.output.update == "append":  # each adds its files to the one table
        ignored.add("corpus.path")
    keys = [name for name, key in KEYS.items() if not key.is_operational and name not in ignored]
    return [key for key in keys if get_value(first, key) != get_value(second, key)]
