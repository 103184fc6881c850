"""The model of a job: its files, the keys that are resolved from them, and its engine. Each is loaded when needed."""

import contextlib
import logging
from typing import TYPE_CHECKING, Any

from ...checkpoint.files import ModelFiles, find_checkpoint
from ...errors import WordtableError
from ...settings.recorded import record_settings, shorten_location
from ...settings.schema import Settings
from ...table.records import JobRecord, ModelRecord
from ..launch.team import Team
from ..plan.differences import Difference, compare_model
from ..plan.identity import describe_model
from ..plan.inheriting import describe_inherited, inherit_keys

if TYPE_CHECKING:
    from ...engine import Engine
    from ...model.source import ModelSource

log = logging.getLogger(__name__)


class JobModel:
    """Each method takes the stored job that the model is to serve, or None for a new table."""

    def __init__(self, settings: Settings, team: Team) -> None:
        self._settings, self._team = settings, team
        self._files: dict[str | None, ModelFiles] = {}  # by revision
        self._fresh: Settings | None = None  # as resolved for a new table
        self._engine: tuple[Any, Engine] | None = None  # with what decides its rows

    def find_files(self, stored: JobRecord | None) -> ModelFiles:
        """Find the model's files, and fetch them if need be. worker.plan_only leaves the weights on the hub."""
        model = (inherit_keys(self._settings, stored) if stored else self._settings).model
        if model.revision not in self._files:
            files = find_checkpoint(model, weights=not self._settings.worker.plan_only)
            self._files[model.revision] = self._files[files.revision] = files
        return self._files[model.revision]

    def resolve_settings(self, stored: JobRecord | None) -> Settings:
        """Fill in the unset keys: from the stored job if there is one, else from the checkpoint."""
        if stored:
            return inherit_keys(self._settings, stored)
        if not self._fresh:
            from ...checkpoint.defaults import resolve_model_keys

            self._fresh = resolve_model_keys(self._settings, self.find_files(None))
        return self._fresh

    def open_source(self, stored: JobRecord | None) -> "ModelSource":
        """Load the config and the tokenizer."""
        settings, files = self.resolve_settings(stored), self.find_files(stored)
        from ...checkpoint.defaults import require_stated_trust, resolve_model_keys
        from ...model.source import ModelSource

        require_stated_trust(files, settings.model)
        if stored:
            with contextlib.suppress(WordtableError):  # what a new table is refused does not stop this one
                _log_inherited(settings, resolve_model_keys(self._settings, files))
        return ModelSource(files, settings)

    def load_engine(self, stored: JobRecord | None) -> "Engine":
        """Load the weights, unless the engine at hand gives the same rows."""
        settings, files = self.resolve_settings(stored), self.find_files(stored)
        kind = (files.folder, record_settings(settings, "shapes_rows"))
        if not self._engine or self._engine[0] != kind:
            self._engine = None
            from ...engine import Engine
            from ...model.device import choose_device
            from .shard_embedder import share_cores

            device = choose_device(settings.model.device, self._team.role.local_rank)
            share_cores(settings.worker, self._team.claims)
            self._engine = kind, Engine(self.open_source(stored), settings, device)
        return self._engine[1]

    def describe(self, stored: JobRecord | None) -> ModelRecord:
        return describe_model(self.find_files(stored), self._team.claims)

    def compare(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        """List how the model differs from the stored job's. For a table that needs no work, it is not fetched."""
        if has_work and not self._settings.worker.plan_only:
            return compare_model(stored, self.describe(stored))
        model, files = inherit_keys(self._settings, stored).model, None
        with contextlib.suppress(WordtableError):
            files = find_checkpoint(model, download=False)
        if files and not (files.revision and stored.model.files.keys() - files.shaping().keys()):
            return compare_model(stored, describe_model(files, self._team.claims))
        # The hub's cache may hold only some of a model's files. Then its name has to do.
        is_same_name = shorten_location(model.name) == shorten_location(stored.model.name)
        if is_same_name and model.revision in (stored.settings["model.revision"], stored.model.revision):
            return []
        return compare_model(stored, describe_model(find_checkpoint(model), self._team.claims))


def _log_inherited(inherited: Settings, fresh: Settings) -> None:
    for difference in describe_inherited(inherited, fresh):
        log.info("The table keeps its own kind of rows: %s. To remake it, state that key and overwrite.", difference)
