"""The rows that a run would remove from a table and not make again."""

from dataclasses import dataclass, field

from ...runtime.logs import list_some, pluralize


@dataclass(frozen=True)
class Losses:
    by_file: dict[str, int] = field(default_factory=dict)
    total: int = 0  # in the table
    unit: str = "row"  # what is counted. For a table of means it is the words that went into them
    asked: list[str] = field(default_factory=list)  # the files that output.drop names

    def __bool__(self) -> bool:
        return any(self.by_file.values())

    @property
    def unasked_share(self) -> float:
        return sum(count for name, count in self.by_file.items() if name not in self.asked) / max(self.total, 1)

    def describe(self) -> str:
        """Say how many are lost, and from which files, the greatest loss first."""
        counts = sorted(self.by_file.items(), key=lambda item: (-item[1], item[0]))
        files = list_some([f"{name} ({count:,})" for name, count in counts if count], 50)
        return f"{sum(self.by_file.values()):,} of the table's {pluralize(self.total, self.unit)}, from {files}"
