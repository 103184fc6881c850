"""The driver's pool of actors: starting them as the cluster has room, sending them work, and replacing dead ones."""

import contextlib
import logging
import time
from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field
from queue import Empty, SimpleQueue
from typing import Any

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from ....errors import WordtableError, cause
from ....runtime import signals
from .actor import Actor, Reply, WorkBatch, check_node
from .cluster import Reservation, list_nodes
from .environment import WorkerEnvironment
from .queue import MOST_DEATHS, WorkQueue

log = logging.getLogger(__name__)

_POLL_SECONDS = 1.0
_LOG_SECONDS = 30.0
_MOST_WAITING = 256  # actors for which there is no room yet. As nodes join, further ones take their place
# Losing a node can kill many waiting actors at once. So failed starts end the job only if they go on for this long.
_FAILING_SECONDS = 60.0
# This variable makes Ray hide the GPUs from a worker that reserves none. An actor with its own runtime environment also
# never gets a process in which the caller's tasks have run, and have perhaps imported huggingface_hub.
_RUNTIME_ENV = {"env_vars": {"RAY_ACCEL_ENV_VAR_OVERRIDE_ON_ZERO": "1"}}


@dataclass(eq=False)
class _Worker:
    handle: Any
    is_ready: bool = False
    turn: int = 0
    batch: WorkBatch | None = None  # the batch that was last sent to this worker
    running: set[int] = field(default_factory=set)


class Pool:
    def __init__(
        self, environment: WorkerEnvironment, reservation: Reservation, most: int | None, beat: Callable[[], None]
    ) -> None:
        self._environment = environment
        self._reservation = reservation
        self._most = most
        self._beat = beat
        # Shards in flight per worker: one in the model, one being written, and one in preparation. With a GPU, one more
        # is in preparation for every two cores.
        self.depth = 3 + (int(reservation.cpus) // 2 if reservation.gpus else 0)
        options = {"num_cpus": reservation.cpus, "num_gpus": reservation.gpus, "max_concurrency": self.depth + 1}
        self._actor_class: Any = ray.remote(Actor).options(runtime_env=_RUNTIME_ENV, **options)
        self._workers: dict[_Worker, None] = {}  # in the order of their start
        self._events: SimpleQueue[tuple[_Worker, int | None, Future[Any]]] = SimpleQueue()
        self._checked_nodes: set[str] = set()
        self._failed_starts: list[float] = []  # their times, since a worker last started
        self._room = 0  # for how many workers the live nodes have room

    def run(
        self, batch: WorkBatch, numbers: Sequence[int], name: Callable[[int], str], depth: int
    ) -> Generator[Reply, None, None]:
        """Yield the reply for each item in order of completion. Each worker has up to `depth` items in flight."""
        queue = WorkQueue(numbers)
        shared = ray.put(batch)
        next_poll = 0.0
        next_line = time.monotonic() + _LOG_SECONDS
        try:
            while queue.unfinished:
                signals.check()
                self._beat()
                if time.monotonic() >= next_poll:
                    self._grow(queue.unfinished)
                    for worker in self._workers:
                        self._feed(worker, queue, batch, shared, 1)
                    next_poll = time.monotonic() + _POLL_SECONDS
                    if next_poll > next_line and not any(worker.is_ready for worker in self._workers):
                        log.info("Waiting for Ray to find room for a worker.")
                        next_line += _LOG_SECONDS
                try:
                    worker, number, future = self._events.get(timeout=0.2)
                except Empty:
                    continue
                if worker not in self._workers:
                    continue
                if error := future.exception():
                    self._remove_dead_actor(worker, error, queue, name)
                    next_poll = 0
                    continue
                if not worker.is_ready:
                    worker.is_ready = True
                    self._failed_starts.clear()
                if number is not None:
                    worker.running.remove(number)
                    queue.finish()
                    yield future.result()
                self._feed(worker, queue, batch, shared, depth)
        finally:
            for worker in [worker for worker in self._workers if worker.running]:  # after an error, or a stop
                self._kill_actor(worker)

    def close(self) -> None:
        for worker in list(self._workers):
            self._kill_actor(worker)

    def _grow(self, items: int) -> None:
        """Have as many actors as there is work for. Those without room wait, which makes an autoscaler add nodes."""
        rooms = {node: self._reservation.count_room(resources) for node, resources in list_nodes().items()}
        self._check_nodes([node for node, room in rooms.items() if room and node not in self._checked_nodes])
        self._room = sum(rooms.values())
        wanted = min(self._most or items, items, self._room + _MOST_WAITING)
        for worker in list(self._workers)[max(wanted, self._room) :]:
            if not worker.is_ready:  # a node that was started for it would find no work
                self._kill_actor(worker)
        for _ in range(wanted - len(self._workers)):
            worker = _Worker(self._actor_class.remote(self._environment, max(int(self._reservation.cpus), 1)))
            self._workers[worker] = None
            self._watch_call(worker, None, worker.handle.greet.remote())

    def _check_nodes(self, nodes: Sequence[str]) -> None:
        """Raise an error if any of these nodes cannot work on the job."""
        check: Any = ray.remote(num_cpus=0, max_retries=0, max_calls=1, runtime_env=_RUNTIME_ENV)(check_node)
        strategies = [NodeAffinitySchedulingStrategy(node, soft=False) for node in nodes]
        waiting = [check.options(scheduling_strategy=one).remote(self._environment) for one in strategies]
        while waiting:
            self._beat()
            answered, waiting = ray.wait(waiting, timeout=1)
            try:
                problem = ray.get(answered[0]) if answered else None
            except RayTaskError as error:  # the node could not even unpickle the check
                raise WordtableError(
                    f"A Ray node lacks wordtable {self._environment.release}: {cause(error.cause)}.\n"
                    "Install the same version on every node."
                ) from None
            except RayError:  # the node is gone
                continue
            if problem:
                raise problem
        self._checked_nodes.update(nodes)

    def _feed(self, worker: _Worker, queue: WorkQueue, batch: WorkBatch, shared: Any, depth: int) -> None:
        while worker.is_ready and len(worker.running) < depth and not any(map(queue.is_suspect, worker.running)):
            number = queue.take(worker, is_idle=not worker.running)
            if number is None:
                return
            reply = worker.handle.work.remote(worker.turn, None if worker.batch is batch else shared, number)
            worker.turn += 1
            worker.batch = batch
            worker.running.add(number)
            self._watch_call(worker, number, reply)

    def _watch_call(self, worker: _Worker, number: int | None, reply: Any) -> None:
        """Queue an event when a call ends. `ray.wait` is avoided, since its cost grows with the calls in flight."""
        reply.future().add_done_callback(lambda future: self._events.put((worker, number, future)))

    def _remove_dead_actor(
        self, worker: _Worker, error: BaseException, queue: WorkQueue, name: Callable[[int], str]
    ) -> None:
        """Requeue a dead actor's items. Raise an error if one item has killed too many actors."""
        self._kill_actor(worker)
        if isinstance(error, RayTaskError):  # the actor is alive, but could not unpickle its work
            raise WordtableError(f"A worker on Ray cannot load its task: {cause(error.cause)}.\nCheck its packages.")
        if not worker.is_ready:
            self._count_failed_start(error)
        killer = queue.give_back(worker, sorted(worker.running))
        if killer is not None:
            raise WordtableError(
                f"{MOST_DEATHS} workers have died in {name(killer)}, perhaps for lack of memory.\n"
                "Give each more room with a higher ray.cpus, or lower model.batch_tokens or output.shard_bytes."
            )
        if worker.running:
            log.warning("A worker was lost. Its unfinished work will be redone.")

    def _count_failed_start(self, error: BaseException) -> None:
        """Raise an error if actors have kept dying at their start, with no successful start in between."""
        self._failed_starts.append(time.monotonic())
        are_many = len(self._failed_starts) > MOST_DEATHS + min(len(self._workers), self._room)
        if are_many and self._failed_starts[-1] - self._failed_starts[0] > _FAILING_SECONDS:
            raise WordtableError(f"Ray cannot start a worker: {cause(error)}.\nSee the logs of its nodes.")

    def _kill_actor(self, worker: _Worker) -> None:
        del self._workers[worker]
        with contextlib.suppress(RayError):
            ray.kill(worker.handle)
