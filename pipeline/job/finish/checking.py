"""Checking the files of an update, before they enter the table in place of sound ones."""

import posixpath
from collections.abc import Sequence
from dataclasses import dataclass

from ...storage.store import Revoked
from ...table.records import JobRecord
from ...table.shards import BadShard, open_shard
from ..protocol.folder import JobFolder
from ..protocol.tasks import CACHED_RESULTS, Executor, Workspace, hash_key


@dataclass(frozen=True)
class CheckFile:
    """Reads all of one file of a job. If it is damaged, it is removed, and so made again."""

    output: str
    job: JobRecord
    path: str

    def run(self, workspace: Workspace) -> None:
        try:
            with open_shard(workspace.store, self.path) as shard:
                shard.check_all()
        except FileNotFoundError:
            raise Revoked(self.path) from None
        except BadShard as problem:
            JobFolder(workspace.store, self.job).discard(self.path, problem)
            raise Revoked(f"{posixpath.basename(self.path)} has to be done again") from None
        workspace.cache.write(self.output, b"", durable=False)


def check_files(executor: Executor, job: JobRecord, paths: Sequence[str]) -> None:
    tasks = [CheckFile(f"{CACHED_RESULTS}/checked-{hash_key([job.run, path])}", job, path) for path in paths]
    executor.run(tasks, "check a shard")
