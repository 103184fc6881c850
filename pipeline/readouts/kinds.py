"""Every kind of readout, and those that a run's settings ask for."""

from collections.abc import Sequence

from ..settings.schema import OutputSettings, Settings
from ..vector_columns import VectorColumn
from .interface import Layers, Readout
from .links import Links
from .pooling import Pooling
from .predictions import TextPredictions, WordPredictions
from .scores import CausalScores, MaskedScores
from .texts import TextVectors

# In their columns' order.
KINDS: list[type[Readout]] = [Pooling, TextVectors, CausalScores, MaskedScores, WordPredictions, TextPredictions, Links]


def list_readouts(settings: Settings, layers: Layers | None = None) -> tuple[Readout, ...]:
    """Without the model's `layers`, those of output.extra_vectors are left out."""
    return tuple(readout for kind in KINDS for readout in kind.from_settings(settings, layers))


def plan_vector_columns(output: OutputSettings, readouts: Sequence[Readout], dim: int) -> list[VectorColumn]:
    """List the vector columns that some readouts make. `dim` is that of the default one."""
    is_projected = output.dim or output.projection
    return [
        VectorColumn(name, output.stored_dtype, dim if is_projected else readout.own_width or dim)
        for readout in readouts
        for name in readout.vector_names
    ]
