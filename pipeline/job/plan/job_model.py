"""The model of a job: resolving its unset keys, and comparing its files with those of a stored job."""

import contextlib
import json
import logging
import os
from functools import partial
from pathlib import Path

from ...checkpoint.files import ModelFiles, find_checkpoint
from ...errors import WordtableError
from ...settings.recorded import shorten_location
from ...settings.schema import Settings
from ...storage.hub import Hub
from ...table.records import JobRecord, ModelRecord
from ..protocol.publishing import MODEL_DIGESTS
from ..protocol.tasks import Executor, find_cached_result
from ..work.models import ModelFacts, check_model, find_files, hash_model, open_hub, open_model, stamp_model
from .differences import Difference, compare_model
from .inheriting import describe_inherited, inherit_keys

log = logging.getLogger(__name__)


class JobModel:
    """Finds and checks a job's model. In each method, `stored` is the stored job, or None for a new table."""

    def __init__(self, settings: Settings, executor: Executor) -> None:
        self._settings = settings
        self._executor = executor
        self._resolved: dict[Path, Settings] = {}  # by the folder of the checkpoint
        self._asked: set[str | None] = set()  # the revisions that have been fetched

    def resolve_settings(self, stored: JobRecord | None) -> Settings:
        """Fill in the unset keys: from the stored job if there is one, else from the checkpoint."""
        return inherit_keys(self._settings, stored) if stored else self._resolve_from(self._find_files(None))

    def check(self, resolved: Settings) -> ModelFacts:
        """Load and check the model. With worker.plan_only, check only its config, and estimate its width."""
        if not resolved.worker.plan_only:
            return self._executor.compute(partial(check_model, resolved))
        model = open_model(self._executor.workspace, resolved)
        model.check_settings(resolved)
        return ModelFacts(model.guess_width(resolved))

    def log_inherited(self, stored: JobRecord) -> None:
        """Log each key for which the stored job keeps a value that a new table would not get."""
        try:
            fresh = self._resolve_from(self._find_files(stored))
        except WordtableError:  # a setting that is refused for new tables must not stop an existing one
            return
        for difference in describe_inherited(self.resolve_settings(stored), fresh):
            log.info(
                "The table keeps the setting that it was made with: %s. To change it, set that key and "
                "output.overwrite=true.",
                difference,
            )

    def describe(self, stored: JobRecord | None) -> ModelRecord:
        files = self._find_files(stored)
        settings = inherit_keys(self._settings, stored) if stored else self._settings
        stamps = self._executor.compute(partial(stamp_model, settings))
        digests = self._executor.compute_once(
            partial(hash_model, settings), MODEL_DIGESTS, stamps, "hash the model's files"
        )
        return _make_record(files, digests)

    def compare(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        """List how the model differs from the stored job's. For a table that needs no work, it is not fetched."""
        if has_work and not self._settings.worker.plan_only:
            return compare_model(stored, self.describe(stored))
        model = self.resolve_settings(stored).model
        find = partial(find_checkpoint, model, for_texts=stored.unit == "text")
        files = None
        with contextlib.suppress(WordtableError):
            files = find(hub=self._open_hub(stored, download=False))
        if files and not (files.revision and stored.model.files.keys() - files.shaping().keys()):
            return compare_model(stored, self._describe_here(files))
        # The hub's cache may hold only some of the model's files. In that case, compare the name and revision.
        is_same_name = shorten_location(model.name) == shorten_location(stored.model.name)
        if is_same_name and model.revision in (stored.settings["model.revision"], stored.model.revision):
            return []
        return compare_model(stored, self._describe_here(find(hub=self._open_hub(stored))))

    def _resolve_from(self, files: ModelFiles) -> Settings:
        from ...checkpoint.defaults import resolve_model_keys

        if files.folder not in self._resolved:
            self._resolved[files.folder] = resolve_model_keys(self._settings, files)
        return self._resolved[files.folder]

    def _find_files(self, stored: JobRecord | None) -> ModelFiles:
        """Find the model's files. One worker queries the hub first, and the others reuse its results."""
        settings = inherit_keys(self._settings, stored) if stored else self._settings
        model = settings.model
        if model.revision not in self._asked and not os.path.isdir(os.path.expanduser(model.name)):
            self._open_hub(stored)
            key = [model.name, model.revision, settings.worker.plan_only]
            self._executor.compute_once(partial(stamp_model, settings), "fetched", key, "fetch the model")
            self._asked.add(model.revision)
        return find_files(self._executor.workspace, settings)

    def _open_hub(self, stored: JobRecord | None, download: bool = True) -> Hub:
        """Open the hub, with any repositories that the model depends on pinned to the stored job's commits."""
        hub = open_hub(self._executor.workspace)
        hub.download = download
        for label, commit in stored.model.other_commits.items() if stored else ():
            hub.pin("model", label, commit)
        return hub

    def _describe_here(self, files: ModelFiles) -> ModelRecord:
        entry = find_cached_result(self._executor.workspace, MODEL_DIGESTS, files.stamps())
        while (digests := entry.read()) is None:
            entry.write(files.digests())
        return _make_record(files, digests)


def _make_record(files: ModelFiles, digests: bytes) -> ModelRecord:
    name = shorten_location(files.name)
    commits = dict(files.other_commits)
    return ModelRecord(name=name, revision=files.revision, files=json.loads(digests), other_commits=commits)
