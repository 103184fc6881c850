"""A job from its first look at the folder to its result: read the folder, decide on a step, take it, and again.

The folder alone says what is left to do, so a worker can be killed or overtaken at any point.
"""

import contextlib
import json
import logging
import time
import uuid
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from importlib.util import find_spec

from ..corpus.listing.hub_files import is_on_hub
from ..errors import TemporaryError, TryLater, WordtableError, cause
from ..runtime import signals
from ..runtime.logs import pluralize
from ..runtime.roles import find_role, warn_if_left_alone
from ..settings.declare import changed_keys
from ..settings.schema import Settings
from ..storage.output_folder import TABLE, OutputFolder
from ..storage.ownership import DATA, MANIFEST
from ..storage.store import STAGED, Revoked, Store
from ..table.records import Manifest
from ..table.summary import make_summary
from .actions import Actions
from .decide import Request, decide
from .findings import Findings
from .kinds.table_job import TableChange, TableJob
from .launch.executor import FolderExecutor
from .protocol.heartbeats import Heartbeats, make_worker_name
from .protocol.reporting import log_to_folder, note_new_attempt, record_last_error
from .protocol.tasks import Executor
from .refusals import TableRefused
from .state import Snapshot, read_snapshot
from .steps import Conclude, Done, Estimate, Look, Refuse, Tidy

log = logging.getLogger(__name__)

_MOST_STEPS = 200  # a run that nothing disturbs takes under twenty
_PROBE_PAUSES = (0, 0.1, 0.5)  # seconds before each attempt to write
_NOTHING_TO_DO = {"rows": 0, "bytes": 0, "seconds": 0, "peak_memory_bytes": 0, "device": None, "shards": 0}


@dataclass(frozen=True)
class Result:
    manifest: Manifest | None  # worker.plan_only makes no table
    summary: str


def make_table(
    settings: Settings, open_job: Callable[[Executor], TableJob | TableChange], request: Request | None = None
) -> Result:
    """Make, finish or update the table in output.dir, together with any other workers."""
    began = time.time()
    store = OutputFolder(settings.output, TABLE, writer=make_worker_name()).store
    rank = find_role(settings.worker).rank
    request = request or Request.of(settings)
    with record_last_error(store, rank):
        heartbeats = Heartbeats(_choose_cache(store), settings.worker.patience)
        snapshot = read_snapshot(store, heartbeats)
        findings = Findings.starting_from(snapshot)
        first_step = decide(snapshot, request, findings)
        if isinstance(first_step, Refuse):  # before the corpus is listed, which may fail for the same wrong key
            raise TableRefused(first_step, store.url)
        executor = _open_executor(settings, store, heartbeats)
        with contextlib.ExitStack() as stack:
            if is_on_hub(settings.corpus):  # workers share its listing, so they have to be present for that
                stack.enter_context(heartbeats.present())
            stack.callback(executor.close)
            actions = Actions(settings, open_job(executor), executor, heartbeats, began)
            with _take_part(store, heartbeats, rank), contextlib.closing(executor):
                return _follow_steps(actions, request, snapshot, findings)


def _open_executor(settings: Settings, store: Store, heartbeats: Heartbeats) -> Executor:
    worker = settings.worker
    if not settings.ray.address:
        if keys := changed_keys(settings.ray):
            log.info("Not read without ray.address: %s.", ", ".join(keys))
        return FolderExecutor(settings, store, heartbeats)
    if worker.processes or worker.count:
        raise WordtableError("On Ray, ray.workers sets the number of workers. Leave worker.processes and its like out.")
    if not find_spec("ray"):
        raise WordtableError('ray.address needs Ray, which is not installed: pip install ".[ray]" in the clone.')
    from .launch.on_ray.executor import RayExecutor

    return RayExecutor(settings, store, heartbeats)


def _follow_steps(actions: Actions, request: Request, snapshot: Snapshot, findings: Findings) -> Result:
    store = actions.store
    setback = "other workers keep changing it"
    is_stale = False
    for _ in range(_MOST_STEPS):
        if is_stale or not snapshot.is_current(store):
            snapshot = read_snapshot(store, actions.heartbeats)
        step = decide(snapshot, request, findings)
        match step:
            case Refuse():
                raise TableRefused(step, store.url)
            case Estimate():
                return Result(None, actions.estimate(step, snapshot, findings))
            case Done():
                return _report(actions, request, snapshot, findings)
        if actions.heartbeats.store is not store and not isinstance(step, Look | Tidy | Conclude):
            raise _explain_unwritable(store)
        try:
            findings = findings.after(step, actions.take(step, snapshot, findings))
            is_stale = not isinstance(step, Look | Tidy | Conclude)
        except (Revoked, WordtableError) as error:
            # Once the folder has moved on, an error may come from files that another worker has cleared away.
            if isinstance(error, WordtableError) and snapshot.is_current(store):
                raise
            setback = cause(error.__cause__ or error)
            findings = findings.after_setback(step)
            is_stale = True
    raise TemporaryError(f"The work in {store.url} does not advance: {setback}.\nCheck the storage.")


@contextlib.contextmanager
def _take_part(store: Store, heartbeats: Heartbeats, rank: int) -> Iterator[None]:
    """Be one of the folder's workers inside this block: alive, with a log there, and tidy when stopped."""
    warn_if_left_alone()
    if heartbeats.store is store:
        store.require_folder(DATA)
        store.require_folder(STAGED)
    with signals.graceful_stop(), heartbeats.present(), log_to_folder(heartbeats.store, rank):
        heartbeats.remove_traces_of_dead()
        note_new_attempt(heartbeats.store)
        yield


def _choose_cache(store: Store) -> Store:
    """Return the folder itself, or memory if it holds a table and is read-only: that can still be found complete."""
    if store.exists(MANIFEST) and _find_write_error(store):
        return Store(store.key, f"memory://{uuid.uuid4().hex}", writer=store.writer)
    return store


def _find_write_error(store: Store) -> WordtableError | None:
    """Try a write, and return the error if it fails every time."""
    probe = f"{STAGED}/{store.writer}.probe"
    for pause in _PROBE_PAUSES:
        time.sleep(pause)
        try:
            store.write(probe, b"", durable=False)
            store.remove(probe)
            return None
        except WordtableError as error:
            last_error = error
    return last_error


def _explain_unwritable(store: Store) -> WordtableError:
    """Build the error for a run that has work to do in a folder which it has found to be read-only."""
    return _find_write_error(store) or TryLater(
        f"{store.key}={store.url} could not be written when this run began, and can be now. Run the command again."
    )


def _report(actions: Actions, request: Request, snapshot: Snapshot, findings: Findings) -> Result:
    manifest = snapshot.manifest
    assert manifest
    if actions.settings.worker.dry_run:
        return Result(None, json.dumps(_NOTHING_TO_DO))
    if request.plan_only:
        return Result(None, "The table is up to date." if request.update else "The table is already complete.")
    speed = actions.executor.describe_speed()
    if not speed and findings.has_worked:
        speed = "no shard was left for this worker" if request.rows else "no row had to be made"
    elif not speed:
        speed = f"the table was already {'up to date' if request.update else 'complete'}"
    log.info("Finished: %s in %s; %s.", pluralize(manifest.rows, "row"), actions.store.url, speed)
    if not manifest.rows:
        log.info("The table has no rows: the corpus has no words, or none that the settings ask for.")
    return Result(manifest, make_summary(manifest, actions.store.url, speed))
