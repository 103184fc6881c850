"""What an existing table says about how its corpus is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..sources import Reading


@dataclass(frozen=True)
class ExistingTable:
    splits: Mapping[str, str] = field(default_factory=dict)  # of each of its files, by name
    readings: Mapping[tuple[str, str], Reading] = field(default_factory=dict)  # by name and hashed stamp
    has_splits: bool = False
    is_legacy: bool = False  # release 0.3 or an earlier one began it, so its files are read as they were then
