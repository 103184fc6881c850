"""Every kind of readout, and those that a run's settings ask for."""

from ..settings.schema import Settings
from .interface import Readout
from .pooling import Pooling
from .surprisal import Surprisal

KINDS: list[type[Readout]] = [Pooling, Surprisal]  # in the order of their columns


def list_readouts(settings: Settings) -> tuple[Readout, ...]:
    return tuple(readout for kind in KINDS for readout in kind.from_settings(settings))
