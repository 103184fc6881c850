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
_FITTED_ROWS = 20_000  # at least; more for a wide model


# Takes a number of rows, and yields the vectors of a seeded sample of about that size, by column and in portions.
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
    """Decides which projection a table gets, and refuses one that would lose most of what its vectors hold."""

    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self._url = settings.output.projection or ""

    def list_inputs(self, stored: JobRecord | None = None) -> list[Input]:
        """Describe a borrowed projection as an input. A job that has its own copy no longer needs the lender."""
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
        projection = self._read_file() if self._names_file else projection_of(self._open_lender())
        if not projection:
            raise WordtableError(f"{_KEY}={self._url} has no projection. Name a table made with output.dim.")
        asked = self._settings.output.dim
        _, dim = projection.components.shape
        if asked not in (None, dim):
            raise WordtableError(f"output.dim={asked} is not the {dim} of {_KEY}. Leave it out.")
        return projection

    def find_dim(self, width: int) -> int:
        """Return the dimensions that vectors of this width come to, or refuse the settings."""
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

    def check_lender(self, files: Mapping[str, str], config: Any, *, has_weights: bool = True) -> None:
        """Refuse a table whose projection was fitted on other vectors than ours, or on too few.

        `files` are the digests of our model's files, and `config` is its config if that is at hand.
        """
        if not self._url or self._names_file:
            return
        lender = record_of(self._open_lender())
        self.borrow()
        if problem := compare_vectors(lender, self._settings, files, config, has_weights):
            problem = f"was fitted on other vectors: {problem}"
        elif (rows := _count_fitted(lender.projection)) < 2 * lender.dim:
            problem = f"was fitted on only {rows:,} distinct rows, and its {lender.dim} dimensions need twice as many"
        if problem:
            raise WordtableError(
                f"{_KEY}={self._url} {problem}. It would lose most of what these vectors hold.\n"
                "Fit one with output.dim.",
                suggestions=[Suggestion("To apply it all the same", {_KEY: posixpath.join(self._url, PROJECTION)})],
            )

    def check_sample(self, rows: int) -> None:
        """Refuse to fit output.dim on so few distinct rows."""
        output = self._settings.output
        if not output.dim or self._url:
            return
        needed = 2 * output.dim if output.update else output.dim + 1
        if rows < needed:
            purpose = " for a table that is to grow" if output.update else ""
            raise WordtableError(
                f"output.dim={output.dim} needs {needed:,} distinct rows to be fitted on{purpose}, and there are "
                f"only {rows:,}.\nBegin with more text, lower output.dim, or take {_KEY} from a larger table."
            )

    def check_growth(self, projection: Mapping[str, Any] | None, dim: int) -> None:
        """Refuse to put new rows through a table's own projection if it was fitted on too few."""
        if projection and not self._url and (rows := _count_fitted(projection)) < 2 * dim:
            raise WordtableError(
                f"The table's projection was fitted on only {rows:,} distinct rows, and its {dim} dimensions need "
                "twice as many. New rows would lose most of what they hold.\n"
                "Make the table anew from more text, in another output.dir."
            )

    def make_projection(self, executor: Executor, sample: DrawSample, width: int, key: str) -> Projection | None:
        """Borrow the projection, or have one worker fit it on the sample. `key` tells the sample from any other."""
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

    def _open_lender(self) -> Table:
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
    """Count the distinct rows that a projection was fitted on. Where it does not say, all its rows count."""
    return projection.get("distinct_rows", projection["fitted_rows"]) if projection else 0


def compare_vectors(
    lender: Manifest, settings: Settings, files: Mapping[str, str], config: Any, has_weights: bool = True
) -> str | None:
    """Say how the vectors of a table differ in kind from those that these settings give."""
    from ...checkpoint.config import is_causal

    depth = getattr(config.get_text_config(), "num_hidden_layers", None) if config else None
    is_same_model = files == lender.model.files if has_weights else files.items() <= lender.model.files.items()
    if not (files and is_same_model):
        return f"those of model.name={lender.model.name}, with the files that it had then"
    theirs = record_settings(Settings(stage=lender.stage)) | lender.settings
    ours = record_settings(settings)
    if (lender.unit == "text") != (settings.unit == "text"):
        return f"those of stage={lender.stage}"
    keys = ["model.static", "pooling"]
    if settings.unit == "text":
        keys.append("documents.in_context")
        if config and is_causal(config):  # the rules differ in how they pool such a model
            keys.append("model.rules")
    layers = _count_from_start(ours["model.layers"], depth)
    if not settings.static and layers != _count_from_start(theirs["model.layers"], depth):
        return f"those of model.layers={theirs['model.layers']}"
    if not settings.static and len(layers) > 1:
        keys.append("model.combine")
    return next((f"those of {key}={theirs[key]}" for key in keys if theirs[key] != ours[key]), None)


def _count_from_start(layers: Any, depth: int | None) -> Any:
    if depth is None:
        return layers
    return [layer % (depth + 1) for layer in ModelSettings(layers=layers).list_layers(depth)]
