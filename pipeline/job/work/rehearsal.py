"""A dry run: what some shards will come to, and what they cost, from making the beginnings of a few."""

import contextlib
import resource
import sys
import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import torch

from ...engine import Engine
from ...pieces.preparer import Prepared
from ...projection import Projection
from ...settings.schema import Settings
from ...table.shards import write_shard
from ..protocol.tasks import Workspace
from .estimates import estimate_shards
from .models import load_engine
from .shards import ShardOutput, Shards

_SHARDS_TIMED = 3
_SECONDS_EACH = 3.0


class _TimeIsUp(BaseException):
    """Ends the timing of a shard, and leaves no file of it."""


@dataclass(frozen=True)
class Rehearse:
    """Gives the report of worker.dry_run, for one worker like this one."""

    settings: Settings
    shards: Shards
    numbers: Sequence[int]  # of the shards that are still to be made
    output: ShardOutput
    projection: Projection | None

    def compute(self, workspace: Workspace) -> dict[str, Any]:
        engine = load_engine(workspace, self.settings)
        preparer = engine.make_preparer(self.shards.selection)
        estimate = estimate_shards(self.shards, self.numbers, preparer, self.output)
        rows = 0
        seconds = 0.0
        for number in self.numbers[:: -(-len(self.numbers) // _SHARDS_TIMED) or 1]:
            began = time.perf_counter()
            prepared = self.shards.prepare(preparer, self.shards.read(number))
            preparing = time.perf_counter() - began
            seconds += _overlap(engine, workspace, preparing, self._time_shard(workspace, engine, prepared))
            rows += len(prepared.rows)
        report = {
            "rows": round(estimate.rows),
            "bytes": round(estimate.bytes),
            "seconds": round(seconds * estimate.rows / max(rows, 1), 1),
            "peak_memory_bytes": _read_peak_memory(),
            "device": str(engine.device),
            "precision": engine.precision,
            "shards": len(self.numbers),
        }
        if engine.device.type == "cuda":
            report["peak_device_memory_bytes"] = torch.cuda.max_memory_reserved(engine.device)
        return report

    def _time_shard(self, workspace: Workspace, engine: Engine, prepared: Prepared) -> float:
        """Time the embedding and writing of a shard, or of its beginning if that takes long enough to tell."""
        marks: list[tuple[float, float]] = []  # the time and the share of the rows, after each batch

        def advance(share: float) -> None:
            workspace.report_progress()
            marks.append((time.perf_counter(), share))
            if marks[-1][0] - marks[0][0] > _SECONDS_EACH and marks[0][1] < share < 1:
                raise _TimeIsUp

        name = workspace.cache.make_staged_name()
        began = time.perf_counter()
        with contextlib.suppress(_TimeIsUp):
            chunks = engine.embed(prepared, self.output.dtype, self.projection, advance=advance)
            write_shard(workspace.cache, name, self.output.schema, self.output.make_tables(prepared, chunks), dict)
            seconds = time.perf_counter() - began
            workspace.cache.remove(name)
            return seconds
        (start, first_share), (end, share) = marks[0], marks[-1]  # the first batch warms the device up
        return (end - start) / (share - first_share)


def _overlap(engine: Engine, workspace: Workspace, preparing: float, making: float) -> float:
    """Combine a shard's times as a run overlaps them: its other cores prepare while the model works."""
    cores = workspace.count_cores()
    if engine.device.type == "cpu":
        return making + preparing / cores
    return max(making, preparing / max(cores // 2, 1))


def _read_peak_memory() -> int:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * (1 if sys.platform == "darwin" else 1024)
