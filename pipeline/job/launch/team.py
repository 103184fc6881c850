"""This process as one of a table's workers: its folder, its role, and the further workers that it may start."""

import contextlib
import logging

from ...runtime.roles import find_role
from ...settings.schema import Settings
from ...storage.ownership import JOB, MANIFEST, RUNS
from ...storage.store import Store
from ...table.manifest import read_run
from ...table.records import Manifest
from ..protocol.heartbeats import Heartbeats
from .claims import Claims
from .processes import start_workers

log = logging.getLogger(__name__)


class Team:
    def __init__(self, settings: Settings, store: Store, scratch: Store) -> None:
        """`scratch` holds claims and plans. It is the table's own folder, unless that cannot be written."""
        self.store, self.role, self._settings = store, find_role(settings.worker), settings
        self.claims = Claims(Heartbeats(scratch, settings.worker.patience), self.role.rank / self.role.count)
        self.shows_bar = self.role.local_rank == 0
        self._state = self._read_state()
        self._children: contextlib.ExitStack | None = None

    def recruit(self, tasks: int | None = None) -> None:
        """Start this command's other processes, once, and no more than there are tasks."""
        if self._children is None and (processes := min(self._count_processes(), tasks or 1 << 30)) > 1:
            self._children = contextlib.ExitStack()
            self.role = self._children.enter_context(start_workers(self._settings, self.role, processes))

    def close(self) -> None:
        if self._children:
            self._children.close()

    def has_folder_moved_on(self) -> bool:
        """Tell whether a job has been recorded or finished since this worker started."""
        return self._read_state() != self._state

    def has_joined_other_listing(self, manifest: Manifest) -> bool:
        """Tell whether the table is the result of a job that another worker recorded while this one ran."""
        recorded = self.store.read(f"{RUNS}/{manifest.run}.json", 200) or b""
        return manifest.run != self._state[1] and self.claims.name.encode() not in recorded

    def _read_state(self) -> tuple[str | None, str | None]:
        return read_run(self.store, JOB), read_run(self.store, MANIFEST)

    def _count_processes(self) -> int:
        model, worker = self._settings.model, self._settings.worker
        if (
            worker.processes
            or worker.plan_only
            or not self.role.alone
            or model.device_map
            or model.device not in (None, "cuda")
        ):
            return worker.processes or 1
        import torch

        return max(torch.cuda.device_count(), 1)
