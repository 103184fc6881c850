"""What an existing table says about how its corpus is read."""

from collections.abc import Mapping
from dataclasses import dataclass, field

from ..sources import Reading


@dataclass(frozen=True)
class ExistingTable:
    """The splits and readings that a table has stored. The defaults describe a table that does not exist yet.

    A table that release 0.3 or an earlier one created `is_legacy`, and its corpus is still read by the rules of that
    release. Those rules do not read .md files, exclude equal texts, join wrapped lines, merge rolling captions, or take
    splits from shard names. They also refuse fewer doubtful text files, JSON layouts and file names.
    """

    splits: Mapping[str, str] = field(default_factory=dict)  # the split of each of its files, by name
    readings: Mapping[tuple[str, str], Reading] = field(default_factory=dict)  # by name and hashed stamp
    has_splits: bool = False
    is_legacy: bool = False
