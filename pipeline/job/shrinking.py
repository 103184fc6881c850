"""The projection of a table that is being made: fitted on a sample, or taken from another table."""

import logging
from collections.abc import Callable, Iterable

import numpy as np

from ..errors import WordtableError
from ..projection import Moments, Projection
from ..settings.schema import Settings
from ..settings.secrets import redact
from ..table.reader import open_table, projection_of, record_of
from ..table.records import Input, JobRecord, ModelRecord
from .claims import Claims
from .identity import record_settings

log = logging.getLogger(__name__)

_FITTED_ROWS = 20_000  # at least; more for a wide model
_SHAPING_KEYS = ("model.layers", "model.combine", "model.static", "pooling")


class Shrinker:
    def __init__(self, settings: Settings) -> None:
        self._settings, self._url = settings, settings.output.projection

    def list_inputs(self, stored: JobRecord | None = None) -> list[Input]:
        """Describe a borrowed projection as an input. A job that has its own copy no longer needs the lender."""
        if not self._url:
            return []
        try:
            digest = self.borrow()[0].describe()["digest"]
        except WordtableError:
            if (
                own := [one for one in stored.inputs if (one.key, one.name) == ("output.projection", redact(self._url))]
                if stored
                else []
            ):
                return own
            raise
        return [Input(key="output.projection", name=redact(self._url), digest=digest)]

    def borrow(self) -> tuple[Projection, JobRecord]:
        """Read the projection of the table that output.projection names."""
        output = self._settings.output
        try:
            table = open_table(self._url or "", storage_options=output.storage_options)
        except WordtableError as error:
            raise WordtableError(str(error).replace("table.path", "output.projection")) from None
        if not (projection := projection_of(table)):
            raise WordtableError(f"output.projection={self._url} has no projection. Name a table made with output.dim.")
        if output.dim not in (None, table.dim):
            raise WordtableError(f"output.dim={output.dim} is not the {table.dim} of output.projection. Leave it out.")
        return projection, record_of(table)

    def find_dim(self, width: int) -> int:
        """Return the dimensions that vectors of this width come to, or refuse the settings."""
        dim = self._settings.output.dim
        if self._url:
            before, dim = self.borrow()[0].components.shape
            if before != width:
                raise WordtableError(
                    f"output.projection={self._url} is for vectors of {before} dimensions, and these have {width}.\n"
                    "Use the model and the layers of that table."
                )
        elif dim and dim > width:
            raise WordtableError(f"output.dim={dim} is more than the {width} dimensions of the vectors. Lower it.")
        return dim or width

    def make_projection(
        self, width: int, model: ModelRecord, claims: Claims, key: str, draw: Callable[[int], Iterable[np.ndarray]]
    ) -> Projection | None:
        """Borrow the projection, or have one worker fit it on the vectors that `draw` gives for a number of rows."""
        dim = self.find_dim(width)
        if self._url:
            projection, lender = self.borrow()
            ours = record_settings(self._settings)
            other = [key for key in _SHAPING_KEYS if lender.settings.get(key) != ours.get(key)]
            if other := other if lender.model.files == model.files else ["model.name"]:
                log.warning(
                    "output.projection was fitted with another %s, so the two tables do not share a space.", other[0]
                )
            return projection
        if not self._settings.output.dim:
            return None

        def fit() -> bytes:
            log.info("Fitting the projection from %d to %d dimensions.", width, dim)
            moments = Moments(width)
            for vectors in draw(max(_FITTED_ROWS, 10 * width)):
                moments.add(vectors)
                claims.heartbeat()
            if moments.rows <= dim:
                log.warning(
                    "output.dim=%d is fitted on only %d rows, so some components are arbitrary.", dim, moments.rows
                )
            return moments.fit(dim).to_bytes()

        return Projection.from_bytes(claims.compute_bytes_once("projection", "fit the projection", key, fit))
