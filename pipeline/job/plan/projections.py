"""The projection of a table that is being made: fitted on a sample, or taken from another table."""

import logging
import posixpath
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from safetensors import SafetensorError

from ...errors import Suggestion, WordtableError
from ...projection import Moments, Projection
from ...settings.recorded import record_settings, shorten_location
from ...settings.schema import ModelSettings, Settings
from ...storage.ownership import PROJECTION
from ...storage.store import Store
from ...table.reader import Table, projection_of, record_of
from ...table.records import Input, JobRecord, Manifest
from ...vector_columns import VECTORS
from ..protocol.tasks import Executor, Workspace

log = logging.getLogger(__name__)

_KEY = "output.projection"
_FITTED_ROWS = 20_000  # the minimum sample size. A wide model gets a larger sample


# Takes a number of rows, and yields a seeded sample of about that size, as batches of vectors by column name.
DrawSample = Callable[[int, Workspace], Iterator[Mapping[str, np.ndarray]]]


def _fit_projection(draw_sample: DrawSample, width: int, dim: int, workspace: Workspace) -> bytes:
    log.info("Fitting the projection from %d to %d dimensions.", width, dim)
    moments = {VECTORS: Moments(width)}
    for columns in draw_sample(max(_FITTED_ROWS, 10 * width), workspace):
        for name, vectors in columns.items():
            if vectors.shape[1] < dim:
                raise WordtableError(f"output.dim={dim} is more than the dimensions of {name}. Lower it.")
            moments.setdefault(name, Moments(vectors.shape[1])).add(vectors)
        workspace.report_progress()
    fitted = {name: one.fit(dim) for name, one in moments.items()}
    return replace(fitted.pop(VECTORS), others=fitted).to_bytes()


class ProjectionChooser:
    """Chooses a table's projection, and refuses one that would discard most of the vectors' information."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._url = settings.output.projection or ""

    def list_inputs(self, stored: JobRecord | None = None) -> list[Input]:
        """Return output.projection as an `Input`. If it can no longer be read, use the stored job's record of it."""
        if not self._url:
            return []
        name = shorten_location(self._url)
        try:
            digest = self.borrow().describe()["digest"]
        except WordtableError:
            for one in stored.inputs if stored else ():
                if one.key == _KEY and shorten_location(one.name) == name:
                    return [one]
            raise
        return [Input(key=_KEY, name=name, digest=digest)]

    def borrow(self) -> Projection:
        """Read the projection that output.projection names, as a table or as the file itself."""
        projection = self._read_file() if self._names_file else projection_of(self._open_source_table())
        if not projection:
            raise WordtableError(f"{_KEY}={self._url} has no projection. Name a table made with output.dim.")
        asked = self._settings.output.dim
        _, dim = projection.components.shape
        if asked not in (None, dim):
            raise WordtableError(f"output.dim={asked} is not the {dim} of {_KEY}. Leave it out.")
        return projection

    def find_dim(self, width: int) -> int:
        """Return the stored dimensions for model vectors of this width. Refuse settings that do not fit that width."""
        dim = self._settings.output.dim
        if self._url:
            before, dim = self.borrow().components.shape
            if before != width:
                raise WordtableError(
                    f"{_KEY}={self._url} is for vectors of {before} dimensions, and these have {width}.\n"
                    "Use the model and the layers of that table."
                )
        elif dim and dim > width:
            raise WordtableError(f"output.dim={dim} is more than the {width} dimensions of the vectors. Lower it.")
        return dim or width

    def check_source_table(self, files: Mapping[str, str], config: Any, *, has_weights: bool = True) -> None:
        """Refuse the table in output.projection if it was fitted on another kind of vectors, or on too few rows.

        `files` are the digests of this job's model files, and `config` is that model's config, if it is loaded.
        """
        if not self._url or self._names_file:
            return
        table = record_of(self._open_source_table())
        self.borrow()
        if problem := compare_vectors(table, self._settings, files, config, has_weights):
            problem = f"was fitted on other vectors: {problem}"
        elif (rows := _count_fitted(table.projection)) < 2 * table.dim:
            problem = (
                f"was fitted on only {rows:,} distinct rows, "
                f"and its {table.dim} dimensions need at least {2 * table.dim:,}"
            )
        if problem:
            raise WordtableError(
                f"{_KEY}={self._url} {problem}. It would lose most of these vectors' variance.\n"
                "Fit one with output.dim.",
                suggestions=[Suggestion("To apply it all the same", {_KEY: posixpath.join(self._url, PROJECTION)})],
            )

    def check_sample(self, rows: int) -> None:
        """Raise an error if `rows` distinct rows are too few to fit output.dim on."""
        output = self._settings.output
        if not output.dim or self._url:
            return
        needed = 2 * output.dim if output.update else output.dim + 1
        if rows < needed:
            purpose = " for a table that will be updated" if output.update else ""
            raise WordtableError(
                f"output.dim={output.dim} needs {needed:,} distinct rows to be fitted on{purpose}, and there are "
                f"only {rows:,}.\nBegin with more text, lower output.dim, or take {_KEY} from a larger table."
            )

    def check_growth(self, projection: Mapping[str, Any] | None, dim: int) -> None:
        """Refuse an update if the table's own projection was fitted on too few rows to suit new text."""
        if projection and not self._url and (rows := _count_fitted(projection)) < 2 * dim:
            raise WordtableError(
                f"The table's projection was fitted on only {rows:,} distinct rows, and its {dim} dimensions need "
                f"at least {2 * dim:,}. New vectors would lose most of their variance.\n"
                "Make the table again from more text, in another output.dir."
            )

    def make_projection(self, executor: Executor, sample: DrawSample, width: int, key: str) -> Projection | None:
        """Read output.projection, or have one worker fit a projection. `key` identifies the sample in the cache."""
        dim = self.find_dim(width)
        if self._url:
            return self.borrow()
        if not self._settings.output.dim or self._settings.worker.plan_only:
            return None
        fitting = partial(_fit_projection, sample, width, dim)
        projection = Projection.from_bytes(executor.compute_once(fitting, "projection", key, "fit the projection"))
        self.check_sample(_count_fitted(projection.describe()))
        return projection

    @property
    def _names_file(self) -> bool:
        return self._url.endswith(".safetensors")

    def _open_source_table(self) -> Table:
        return Table(Store(_KEY, self._url, self._settings.output.storage_options))

    def _read_file(self) -> Projection:
        folder, name = posixpath.split(self._url)
        content = Store(_KEY, folder or ".", self._settings.output.storage_options).read(name)
        if content is None:
            raise WordtableError(f"{_KEY}={self._url} does not exist. Check the name.")
        try:
            return Projection.from_bytes(content)
        except (SafetensorError, KeyError, TypeError, ValueError):
            raise WordtableError(f"{_KEY}={self._url} is not a table's {PROJECTION}. Name one, or a table.") from None


def _count_fitted(projection: Mapping[str, Any] | None) -> int:
    """Count the distinct rows that a projection was fitted on. Older records only have the count of all rows."""
    return projection.get("distinct_rows", projection["fitted_rows"]) if projection else 0


def compare_vectors(
    table: Manifest, settings: Settings, files: Mapping[str, str], config: Any, has_weights: bool = True
) -> str | None:
    """Describe how a table's vectors differ from those that these settings give, or return None if they agree."""
    from ...checkpoint.config import is_causal

    depth = getattr(config.get_text_config(), "num_hidden_layers", None) if config else None
    is_same_model = files == table.model.files if has_weights else files.items() <= table.model.files.items()
    if not (files and is_same_model):
        return f"those of model.name={table.model.name}, with the files that it had then"
    theirs = record_settings(Settings(stage=table.first_stage)) | table.settings
    ours = record_settings(settings)
    if (table.unit == "text") != (settings.unit == "text"):
        return f"those of stage={table.first_stage}"
    keys = ["model.static", "pooling"]
    if settings.unit == "text":
        keys.append("documents.in_context")
        if config and is_causal(config):  # the versions of model.rules pool a causal model differently
            keys.append("model.rules")
    layers = _normalize_layers(ours["model.layers"], depth)
    if not settings.static and layers != _normalize_layers(theirs["model.layers"], depth):
        return f"those of model.layers={theirs['model.layers']}"
    if not settings.static and len(layers) > 1:
        keys.append("model.combine")
    return next((f"those of {key}={theirs[key]}" for key in keys if theirs[key] != ours[key]), None)


def _normalize_layers(layers: Any, depth: int | None) -> Any:
    if depth is None:
        return layers
    return [layer % (depth + 1) for layer in ModelSettings(layers=layers).list_layers(depth)]
