"""Which worker this process is, by what its launcher says.

A rank only says where in the plan to begin. A wrong one costs time, never a shard.
"""

import logging
import os
from collections.abc import Mapping
from dataclasses import dataclass, replace

from ..settings.schema import WorkerSettings

log = logging.getLogger(__name__)

# The rank, the number of ranks, and both on this machine: of Open MPI, of MPICH and Intel MPI, and of MVAPICH.
_MPI_VARIABLES = (
    ("OMPI_COMM_WORLD_RANK", "OMPI_COMM_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_RANK", "OMPI_COMM_WORLD_LOCAL_SIZE"),
    ("PMI_RANK", "PMI_SIZE", "MPI_LOCALRANKID", "MPI_LOCALNRANKS"),
    ("MV2_COMM_WORLD_RANK", "MV2_COMM_WORLD_SIZE", "MV2_COMM_WORLD_LOCAL_RANK", "MV2_COMM_WORLD_LOCAL_SIZE"),
)


@dataclass(frozen=True)
class Role:
    rank: int = 0
    count: int = 1
    local_rank: int = 0  # picks the GPU
    alone: bool = True  # no launcher has put other workers on this machine

    def within(self, outer: "Role") -> "Role":
        return replace(self, rank=outer.rank * self.count + self.rank, count=outer.count * self.count)

    def share(self, shards: int) -> range:
        """Return this worker's stretch of the plan. It is contiguous, so that a stream is read only once."""
        return range(-(-shards * self.rank // self.count), -(-shards * (self.rank + 1) // self.count))


def find_role(worker: WorkerSettings, env: Mapping[str, str] = os.environ) -> Role:
    def number(name: str, default: int) -> int:
        return int(env[name]) if env.get(name, "").isdigit() else default

    if worker.rank is not None and worker.count is not None:
        return Role(worker.rank, worker.count, number("LOCAL_RANK", worker.rank), worker.count == 1)
    # A batch script that does not call srun is one process, however many tasks were booked.
    single = "SLURM_GTIDS" in env or "SLURM_PROCID" not in env  # so is a command in salloc's shell
    count = max(number("SLURM_STEP_NUM_TASKS", 1 if single else number("SLURM_NTASKS", 1)), 1)
    alone = count <= number("SLURM_STEP_NUM_NODES", 1) and "ACCELERATE_MIXED_PRECISION" not in env
    role = Role(number("SLURM_PROCID", 0) % count, count, number("SLURM_LOCALID", 0), alone)
    # A launcher inside a Slurm task knows better, and so does one inside that.
    for rank, size, local_rank, local_size in _MPI_VARIABLES:
        if rank in env and local_rank in env:
            count = max(number(size, 1), 1)
            role = Role(number(rank, 0) % count, count, number(local_rank, 0), number(local_size, 2) == 1)
    if "RANK" in env and "WORLD_SIZE" in env:  # accelerate and torchrun, or Kubeflow, which gives a pod one rank
        count = max(number("WORLD_SIZE", 1), 1)
        alone = role.alone and "LOCAL_RANK" not in env
        role = Role(number("RANK", 0) % count, count, number("LOCAL_RANK", role.local_rank), alone)
    if "SLURM_ARRAY_TASK_ID" not in env or "SUBMITIT_EXECUTOR" in env:  # submitit's array is a sweep, a table each
        return role
    first = number("SLURM_ARRAY_TASK_MIN", 0)
    step = max(number("SLURM_ARRAY_TASK_STEP", 1), 1)
    tasks = max(number("SLURM_ARRAY_TASK_COUNT", (number("SLURM_ARRAY_TASK_MAX", first) - first) // step + 1), 1)
    return role.within(Role((number("SLURM_ARRAY_TASK_ID", first) - first) // step % tasks, tasks))


def warn_if_left_alone(env: Mapping[str, str] = os.environ) -> None:
    """Warn if accelerate was asked for several processes and started one. It sets MASTER_ADDR all the same."""
    if {"ACCELERATE_USE_CPU", "MASTER_ADDR"} <= env.keys() and "RANK" not in env:
        log.warning(
            "accelerate launch gave this process no rank, so it has probably started only one. "
            "Add --multi_gpu, which also works on CPU, or use worker.processes=N."
        )
