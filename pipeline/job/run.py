"""`make_table`, which a stage calls to make, finish or update a table."""

import contextlib
import logging
import time
import uuid
from collections.abc import Iterator
from importlib.util import find_spec
from typing import Any

from ..corpus.listing.hub_files import is_on_hub
from ..errors import WordtableError
from ..runtime import signals
from ..runtime.roles import find_role, warn_if_left_alone
from ..settings.declare import changed_keys
from ..settings.schema import Settings
from ..storage.output_folder import TABLE, OutputFolder
from ..storage.ownership import DATA, MANIFEST
from ..storage.store import STAGED, Store
from ..table.records import COMPACT
from .decide import Attempt, check_request
from .kinds.compaction import CompactedTable, CompactionJob
from .kinds.corpus import CorpusJob, CorpusTable
from .kinds.derived import DerivedJob, DerivedTable
from .kinds.word_list import WordListJob, WordListTable
from .launch.executor import FolderExecutor
from .loop import Loop
from .protocol.folder import find_write_error
from .protocol.heartbeats import Heartbeats, make_worker_name
from .protocol.reporting import log_to_folder, note_new_attempt, record_last_error
from .protocol.tasks import Executor
from .state import read_snapshot

log = logging.getLogger(__name__)

TableKind = CorpusTable | WordListTable | DerivedTable | CompactedTable
_JOBS: dict[type, Any] = {
    CorpusTable: CorpusJob,
    WordListTable: WordListJob,
    DerivedTable: DerivedJob,
    CompactedTable: CompactionJob,
}


def make_table(settings: Settings, kind: TableKind) -> str:
    """Make, finish or update the table in output.dir, together with any other workers. Return a report on it."""
    began = time.time()
    store = OutputFolder(settings.output, TABLE, writer=make_worker_name()).store
    rank = find_role(settings.worker).rank
    with record_last_error(store, rank), contextlib.ExitStack() as stack:
        heartbeats = Heartbeats(_choose_cache(store), settings.worker.patience)
        snapshot = read_snapshot(store, heartbeats)
        run = snapshot.job.run if snapshot.job else None
        update = COMPACT if isinstance(kind, CompactedTable) else settings.output.update
        attempt = Attempt(settings, store.url, update, run, run, snapshot.runs.manifest)
        check_request(snapshot, attempt)  # check first, since a wrong key may also make listing the corpus fail
        executor = _open_executor(settings, store, heartbeats)
        if is_on_hub(settings.corpus):  # workers share the hub listing through claims, which need a heartbeat
            stack.enter_context(heartbeats.present())
        stack.callback(executor.close)
        job = _JOBS[type(kind)](settings, executor, kind)
        with _join_as_worker(store, heartbeats, rank), contextlib.closing(executor):
            return Loop(attempt, job, executor, snapshot, began).run()


def _open_executor(settings: Settings, store: Store, heartbeats: Heartbeats) -> Executor:
    worker = settings.worker
    if not settings.ray.address:
        if keys := changed_keys(settings.ray):
            log.info("Not read without ray.address: %s.", ", ".join(keys))
        return FolderExecutor(settings, store, heartbeats)
    if worker.processes or worker.count:
        raise WordtableError(
            "On Ray, ray.workers sets the number of workers. Leave out worker.processes, worker.rank and worker.count."
        )
    if not find_spec("ray"):
        raise WordtableError('ray.address needs Ray, which is not installed: pip install ".[ray]" in the clone.')
    from .launch.on_ray.executor import RayExecutor

    return RayExecutor(settings, store, heartbeats)


@contextlib.contextmanager
def _join_as_worker(store: Store, heartbeats: Heartbeats, rank: int) -> Iterator[None]:
    """Register as a worker for this block: write a heartbeat and a log file, and handle stop signals."""
    warn_if_left_alone()
    if heartbeats.store is store:
        store.require_folder(DATA)
        store.require_folder(STAGED)
    with signals.graceful_stop(), heartbeats.present(), log_to_folder(heartbeats.store, rank):
        heartbeats.remove_traces_of_dead()
        note_new_attempt(heartbeats.store)
        yield


def _choose_cache(store: Store) -> Store:
    """Return the store for cached results: the table's folder, or memory if that holds a table and is read-only."""
    if store.exists(MANIFEST) and find_write_error(store):
        return Store(store.key, f"memory://{uuid.uuid4().hex}", writer=store.writer)
    return store
