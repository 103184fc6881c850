"""worker.dry_run: estimating the size, time and memory of a job by embedding the beginnings of a few shards."""

import contextlib
import sys
import time
from collections.abc import Sequence
from typing import Any

import psutil
import torch

from ...engine import Engine
from ...pieces.preparer import Prepared
from ...table.shards import write_shard
from ..protocol.tasks import Workspace
from .estimates import estimate_shards
from .models import load_engine
from .shard_embedder import EmbedShards

_SHARDS_TIMED = 3
_SECONDS_EACH = 3.0


class _TimeIsUp(BaseException):
    """Interrupts the timing of a shard, so that its file is never committed."""


def rehearse(tasks: EmbedShards, numbers: Sequence[int], workspace: Workspace) -> dict[str, Any]:
    """Return the report of worker.dry_run for the shards `numbers`, assuming a single worker like this one."""
    shards = tasks.shards
    engine = load_engine(workspace, tasks.settings)
    preparer = engine.make_preparer(shards.selection)
    estimate = estimate_shards(shards, numbers, preparer, tasks.builder)
    rows = 0
    seconds = 0.0
    for number in numbers[:: -(-len(numbers) // _SHARDS_TIMED) or 1]:
        began = time.perf_counter()
        prepared = shards.prepare(preparer, shards.read(number))
        preparing = time.perf_counter() - began
        seconds += _overlap(engine, workspace, preparing, _time_shard(tasks, workspace, engine, prepared))
        rows += len(prepared.rows)
    report = {
        "rows": round(estimate.rows),
        "bytes": round(estimate.bytes),
        "seconds": round(seconds * estimate.rows / max(rows, 1), 1),
        "peak_memory_bytes": _read_peak_memory(),
        "device": str(engine.device),
        "precision": engine.precision,
        "shards": len(numbers),
    }
    if engine.device.type == "cuda":
        report["peak_device_memory_bytes"] = torch.cuda.max_memory_reserved(engine.device)
    return report


def _time_shard(tasks: EmbedShards, workspace: Workspace, engine: Engine, prepared: Prepared) -> float:
    """Time the embedding and writing of a shard. For a slow shard, extrapolate from its first seconds."""
    marks: list[tuple[float, float]] = []  # the time and the share of the rows, after each batch

    def advance(share: float) -> None:
        workspace.report_progress()
        marks.append((time.perf_counter(), share))
        if marks[-1][0] - marks[0][0] > _SECONDS_EACH and marks[0][1] < share < 1:
            raise _TimeIsUp

    name = workspace.cache.make_staged_name()
    began = time.perf_counter()
    with contextlib.suppress(_TimeIsUp):
        chunks = engine.embed(prepared, tasks.builder.dtype, tasks.projection, advance=advance)
        write_shard(workspace.cache, name, tasks.builder.schema, tasks.builder.make_tables(prepared, chunks), dict)
        seconds = time.perf_counter() - began
        workspace.cache.remove(name)
        return seconds
    (start, first_share), (end, share) = marks[0], marks[-1]  # the first batch warms the device up
    return (end - start) / (share - first_share)


def _overlap(engine: Engine, workspace: Workspace, preparing: float, making: float) -> float:
    """Estimate a shard's wall time, given that spare cores prepare text while the model runs."""
    cores = workspace.count_cores()
    if engine.device.type == "cpu":
        return making + preparing / cores
    return max(making, preparing / max(cores // 2, 1))


def _read_peak_memory() -> int:
    if sys.platform == "win32":
        return psutil.Process().memory_info().peak_wset
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
