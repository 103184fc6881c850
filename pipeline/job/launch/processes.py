"""The additional worker processes that a command starts on its own machine."""

import contextlib
import os
import pickle
import subprocess
import sys
from collections.abc import Iterator
from dataclasses import replace

from ...runtime.roles import Role
from ...settings.schema import Settings

_SECONDS_TO_END = 10


def count_processes(settings: Settings, role: Role, *, uses_model: bool) -> int:
    """Return how many workers this command runs: worker.processes, or else one for each GPU that it may use."""
    if settings.worker.processes:
        return settings.worker.processes
    may_use_every_gpu = role.alone and not settings.model.device_map and settings.model.device in (None, "cuda")
    if settings.worker.makes_no_rows or not (uses_model and may_use_every_gpu):
        return 1
    import torch

    return max(torch.cuda.device_count(), 1)


@contextlib.contextmanager
def start_workers(settings: Settings, role: Role, processes: int) -> Iterator[Role]:
    """Start child workers, and yield this process's role as the first worker. The children exit when it does."""
    children = []
    try:
        for local in range(1, processes):
            theirs = Role(local, processes).within(role)
            worker = replace(settings.worker, rank=theirs.rank, count=theirs.count, processes=1)
            child = subprocess.Popen(
                [sys.executable, "-m", "wordtable.child"],
                stdin=subprocess.PIPE,  # carries the settings, which may hold credentials. EOF ends the child
                stdout=subprocess.DEVNULL,
                env=os.environ | {"LOCAL_RANK": str(role.local_rank + local)},
            )
            children.append(child)
            assert child.stdin
            pickle.dump(replace(settings, worker=worker), child.stdin)
            child.stdin.flush()
        yield Role(0, processes, role.local_rank).within(role)
    finally:
        for child in children:
            assert child.stdin
            with contextlib.suppress(OSError):
                child.stdin.close()
        for child in children:
            try:
                child.wait(_SECONDS_TO_END)
            except subprocess.TimeoutExpired:  # the child hangs, perhaps in a GPU driver. Others made its shards
                child.kill()
