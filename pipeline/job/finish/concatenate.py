"""A table whose shards are the planned ones, in their order."""

from collections.abc import Iterator, Mapping
from typing import Any

from ...settings.splits import TRAIN
from ...storage.ownership import DATA
from ...table.manifest import find_lost_shards
from ...table.records import Manifest, ShardEntry
from ...table.shards import shard_name
from ..protocol.folder import JobFolder
from ..protocol.tasks import Executor, Task
from .assembly import REDOES_FILES, Assembled, ShardFormat
from .remainder import Remainder


class Concatenate:
    """An `Assembly`."""

    parts_folder = DATA
    last_phase = "finishing"

    def __init__(self, folder: JobFolder) -> None:
        self.folder = folder
        self.shard_folder = folder.staging
        self.write_options: dict[str, Any] = {}

    def name_shard(self, number: int) -> str:
        job = self.folder.job
        for split, count in (job.planned_splits or {TRAIN: job.planned_shards}).items():
            if number < count:
                return f"{self.shard_folder}/{shard_name(number, count, job.generation, split)}"
            number -= count
        raise IndexError(number)

    def list_done(self) -> dict[str, range]:
        present = self.folder.list_files(self.shard_folder)
        return {name: range(number, number + 1) for number, name in enumerate(self._name_all()) if name in present}

    def is_done(self, number: int) -> bool:
        return self.folder.store.exists(self.name_shard(number))

    def list_follow_ups(self, number: int, shards: ShardFormat) -> Iterator[Task]:
        return iter(())

    def assemble(self, executor: Executor, shards: ShardFormat, remainder: Remainder) -> Assembled:
        names = self._name_all()
        return Assembled(shards.schema, shards=names, tallied=names)

    def list_parts(self, manifest: Manifest) -> dict[str, ShardEntry]:
        return {f"{DATA}/{shard.name}": shard for shard in manifest.shards}

    def list_lost(self, manifest: Manifest, sizes: Mapping[str, int]) -> list[str]:
        return find_lost_shards(self.folder.store, manifest, sizes)

    def can_update(self, manifest: Manifest | None) -> bool:
        """Tell whether each file's rows depend on that file alone."""
        settings = self.folder.job.settings
        return not (settings.get("corpus.limit") or settings.get("words.max_per_word"))

    def describe_repair(self, path: str) -> str:
        return REDOES_FILES if self.folder.job.generation else "That redoes just those."

    def _name_all(self) -> list[str]:
        return [self.name_shard(number) for number in range(self.folder.job.planned_shards)]
