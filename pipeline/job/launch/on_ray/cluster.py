"""Connecting to a Ray cluster, and working out what a worker reserves there."""

import contextlib
import logging
import math
import os
import signal
import threading
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import ray

from ....errors import TryLater, WordtableError, cause
from ....settings.schema import RaySettings

_MOST_CORES = 8  # per worker without a GPU. Beyond this, a second worker is faster than more cores
# The second variable keeps Ray on the loopback address.
_LOCAL_ENVIRONMENT = {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}

Resources = Mapping[str, float]


@dataclass(frozen=True)
class Reservation:
    """The CPUs and GPUs that each worker reserves."""

    cpus: float
    gpus: float

    def count_room(self, node: Resources) -> int:
        """Count the workers that fit on a node."""
        wanted = {"CPU": self.cpus, "GPU": self.gpus}
        return min(math.floor(node.get(name, 0) / amount + 1e-9) for name, amount in wanted.items() if amount)


@contextlib.contextmanager
def connect(address: str) -> Iterator[None]:
    """Connect to Ray for the duration of this block. An existing connection is used and left open."""
    _refuse_client(address)
    if ray.is_initialized():
        yield
        return
    options: dict[str, Any] = {"log_to_driver": False, "logging_level": logging.ERROR}
    if address == "local":
        options |= {"include_dashboard": False, "_node_ip_address": "127.0.0.1"}
    with _restoring_sigterm(), _setting_environment(_LOCAL_ENVIRONMENT if address == "local" else {}):
        try:
            ray.init(address, **options)
        except ConnectionError as error:
            raise TryLater(
                f"ray.address={address} leads to no running cluster: {cause(error)}.\n"
                "Start one with `ray start --head`, or set ray.address=local to start one for this run."
            ) from None
    try:
        yield
    finally:
        ray.shutdown()


def _refuse_client(address: str) -> None:
    """Refuse Ray Client, through which a driver cannot ask which nodes an autoscaler may start."""
    if not ray.is_initialized() and address == "auto":
        address = os.environ.get("RAY_ADDRESS") or address  # as `ray.init` does
    if "://" in address or ray.util.client.ray.is_connected():
        raise WordtableError(
            "wordtable cannot use Ray Client, or any URL in ray.address or RAY_ADDRESS.\n"
            "Run the command on a node of the cluster with ray.address=auto, for example through `ray job submit`."
        )


def list_nodes() -> dict[str, Resources]:
    """List the live nodes, by their ids."""
    return {node["NodeID"]: node["Resources"] for node in ray.nodes() if node["Alive"]}


def choose_reservation(wanted: RaySettings, needs_gpu: bool) -> Reservation:
    """Choose values for ray.gpus and ray.cpus if unset. Refuse them if they fit no current or autoscaled node."""
    nodes = list(list_nodes().values())
    kinds = [*nodes, *_list_autoscaled_nodes()]
    gpus = wanted.gpus
    if gpus is None:
        gpus = float(needs_gpu and any(node.get("GPU") for node in kinds))
    reservation = Reservation(wanted.cpus or _share_cores(kinds, nodes, gpus, wanted.workers), gpus)
    if not any(map(reservation.count_room, kinds)):
        sizes = sorted({f"{node.get('CPU', 0):g} CPU and {node.get('GPU', 0):g} GPU" for node in kinds})
        raise WordtableError(
            f"No node of the Ray cluster can fit a worker with ray.cpus={reservation.cpus:g} and ray.gpus={gpus:g}. "
            f"Its nodes have {'; '.join(sizes)}.\nLower these keys, or add such a node."
        )
    return reservation


def _share_cores(kinds: Sequence[Resources], nodes: Sequence[Resources], gpus: float, workers: int | None) -> int:
    """Choose a worker's cores: a node's cores divided among its GPUs, or else an equal part of the smallest node."""
    if gpus:
        shares = [node.get("CPU", 0) // (node["GPU"] // gpus) for node in kinds if node.get("GPU", 0) >= gpus]
        return max(int(min(shares, default=1)), 1)
    smallest = min((node["CPU"] for node in kinds if node.get("CPU")), default=1)
    cores = smallest // math.ceil(smallest / _MOST_CORES)
    if workers:
        cores = min(smallest, sum(node.get("CPU", 0) for node in nodes) // workers)
    return max(int(cores), 1)


def _list_autoscaled_nodes() -> list[Resources]:
    """List the kinds of node that an autoscaler may start. Ray has no public function for that."""
    from ray._private.state import state

    config = getattr(state, "get_cluster_config", lambda: None)()
    return [dict(group.resources) for group in getattr(config, "node_group_configs", ()) if group.max_count]


@contextlib.contextmanager
def _restoring_sigterm() -> Iterator[None]:
    """Restore our SIGTERM handler after the block. Ray installs one that exits with a different status."""
    handler = signal.getsignal(signal.SIGTERM)
    try:
        yield
    finally:
        if handler is not None and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGTERM, handler)


@contextlib.contextmanager
def _setting_environment(values: Mapping[str, str]) -> Iterator[None]:
    before = {name: os.environ[name] for name in values if name in os.environ}
    os.environ.update(values)
    try:
        yield
    finally:
        for name in values:
            del os.environ[name]
        os.environ.update(before)
