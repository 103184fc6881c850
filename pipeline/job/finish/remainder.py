"""What an update leaves of the table before it."""

import posixpath
from collections.abc import Callable
from dataclasses import dataclass, field

from ...table.records import Manifest, ShardEntry, Tally
from ...table.shards import open_shard
from ..protocol.folder import JobFolder, reading_base


@dataclass(frozen=True)
class Remainder:
    base: Manifest | None = None
    parts: dict[str, ShardEntry] = field(default_factory=dict)  # as they were, by path, less those that are lost
    rewritten: dict[str, str] = field(default_factory=dict)  # for each part that changes, its new file

    def list_files(self) -> list[str]:
        """List the files that hold the remaining rows, in order."""
        return list(dict.fromkeys(self.rewritten.get(path, path) for path in self.parts))

    def describe(self, folder: JobFolder, report_progress: Callable[[], None]) -> tuple[list[ShardEntry], Tally]:
        """Return the parts that remain, and what went into them."""
        if not self.base:
            return [], Tally()
        new = list(dict.fromkeys(self.rewritten.values()))
        footers = dict(zip(new, folder.read_footers(new, report_progress), strict=True))
        entries = self.parts | {path: ShardEntry.of(posixpath.basename(path), footers[path]) for path in new}
        files = self.list_files()
        remaining = [entries[path] for path in files if entries[path].rows or path not in footers]
        if not remaining and not folder.job.planned_shards:  # a table without rows still has its schema
            remaining = [entries[path] for path in files[:1]]
        if not folder.job.dropped:
            counts = {entry: count["kept"] for entry, count in (self.base.entries or {}).items()}
            return remaining, Tally.from_json(vars(self.base) | {"entry_counts": counts})
        for path in (path for path in files if path not in footers):
            report_progress()
            with reading_base(folder.store, self.base.run, path), open_shard(folder.store, path, entries[path]) as part:
                footers[path] = part.footer
        return remaining, Tally.add_up(footers[path] for path in files)
