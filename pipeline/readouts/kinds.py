"""Every kind of readout, and those that a run's settings ask for."""

from ..settings.schema import Settings
from ..vector_columns import VectorColumn
from .interface import Readout
from .pooling import Pooling
from .scores import Surprisal

KINDS: list[type[Readout]] = [Pooling, Surprisal]  # in the order of their columns


def list_readouts(settings: Settings) -> tuple[Readout, ...]:
    return tuple(readout for kind in KINDS for readout in kind.from_settings(settings))


def plan_vector_columns(settings: Settings, dim: int) -> list[VectorColumn]:
    """List the vector columns that a run with these settings makes."""
    names = [name for readout in list_readouts(settings) for name in readout.vector_names]
    return [VectorColumn(name, settings.output.dtype, dim) for name in names]
