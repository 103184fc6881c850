import pytest

from wordtable.runtime.roles import Role, find_role, warn_if_left_alone
from wordtable.settings.schema import WorkerSettings


def role(worker=None, **env):
    return find_role(worker or WorkerSettings(), {name: str(value) for name, value in env.items()})


def array(task, first, last, step=1):
    values = {"ID": task, "MIN": first, "MAX": last, "STEP": step, "COUNT": (last - first) // step + 1}
    return {f"SLURM_ARRAY_TASK_{name}": value for name, value in values.items()}


def test_a_plain_command_is_the_only_worker_and_may_use_every_gpu():
    assert role() == Role(0, 1, 0, alone=True)


def test_torchrun_and_accelerate():
    assert role(RANK=11, WORLD_SIZE=16, LOCAL_RANK=3) == Role(11, 16, 3, alone=False)


def test_the_launcher_inside_a_slurm_task_knows_best():
    slurm = {"SLURM_PROCID": 1, "SLURM_NTASKS": 2, "SLURM_STEP_NUM_TASKS": 2}
    assert role(RANK=11, WORLD_SIZE=16, LOCAL_RANK=3, **slurm) == Role(11, 16, 3, alone=False)


@pytest.mark.parametrize(
    "names",
    [
        "OMPI_COMM_WORLD_RANK OMPI_COMM_WORLD_SIZE OMPI_COMM_WORLD_LOCAL_RANK OMPI_COMM_WORLD_LOCAL_SIZE",
        "PMI_RANK PMI_SIZE MPI_LOCALRANKID MPI_LOCALNRANKS",
    ],
)
def test_an_mpi_rank_uses_every_gpu_only_if_it_is_alone_on_its_node(names):
    assert role(**dict(zip(names.split(), (11, 16, 3, 8), strict=True))) == Role(11, 16, 3, alone=False)
    assert role(**dict(zip(names.split(), (1, 2, 0, 1), strict=True))) == Role(1, 2, 0, alone=True)


def test_a_kubeflow_pod_uses_all_its_gpus():
    assert role(RANK=1, WORLD_SIZE=4) == Role(1, 4, 0, alone=True)


def test_settings_come_before_any_variable():
    found = role(WorkerSettings(rank=2, count=5), RANK=0, WORLD_SIZE=2, **array(3, 0, 7))
    assert (found.rank, found.count) == (2, 5)


def test_slurm_tasks():
    step = {"SLURM_STEP_NUM_TASKS": 8, "SLURM_NTASKS": 8, "SLURM_PROCID": 5, "SLURM_GTIDS": "4,5,6,7"}
    assert role(**step, SLURM_STEP_NUM_NODES=2, SLURM_LOCALID=1) == Role(5, 8, 1, alone=False)
    assert role(**step, SLURM_STEP_NUM_NODES=8, SLURM_LOCALID=0) == Role(5, 8, 0, alone=True)


@pytest.mark.parametrize("place", [{"SLURM_PROCID": 0, "SLURM_GTIDS": 0}, {}], ids=["sbatch", "salloc"])
def test_booked_tasks_are_not_workers_without_srun(place):
    assert role(SLURM_NTASKS=8, **place) == Role(0, 1, 0, alone=True)


@pytest.mark.parametrize(("first", "last", "step"), [(0, 3, 1), (1, 4, 1), (10, 40, 10)])
def test_an_array_gives_each_rank_once(first, last, step):
    found = [role(**array(task, first, last, step)) for task in range(first, last + 1, step)]
    assert found == [Role(rank, 4, 0, alone=True) for rank in range(4)]


def test_launchers_inside_an_array():
    found = [role(RANK=rank, WORLD_SIZE=2, **array(task, 1, 3)) for task in (1, 2, 3) for rank in (0, 1)]
    assert [(one.rank, one.count) for one in found] == [(rank, 6) for rank in range(6)]


def test_each_job_of_a_submitit_array_makes_a_table_of_its_own():
    assert role(SUBMITIT_EXECUTOR="slurm", **array(2, 0, 3)) == Role()


@pytest.mark.parametrize(("shards", "count"), [(12, 5), (3, 8), (100_000, 100)])
def test_shares_cover_the_plan_evenly(shards, count):
    shares = [Role(rank, count).share(shards) for rank in range(count)]
    assert [number for share in shares for number in share] == list(range(shards))
    assert max(map(len, shares)) - min(map(len, shares)) <= 1


def test_a_warning_where_accelerate_started_one_process_instead_of_several(logged):
    asked = {"ACCELERATE_USE_CPU": "False", "MASTER_ADDR": "127.0.0.1"}
    warn_if_left_alone(asked | {"RANK": "0"})
    warn_if_left_alone({"ACCELERATE_USE_CPU": "False"})
    assert not logged.text
    warn_if_left_alone(asked)
    assert "--multi_gpu" in logged.text
