"""A job from its first check to its summary."""

import logging
import time
from typing import Any

from ..errors import WordtableError
from ..messages import counted
from ..model.files import find_model
from ..table.card import summary
from ..table.manifest import read_job, read_manifest
from ..table.shards import DATA
from ..table.store import Store
from . import signals
from .folder import PARTIAL, Folder, finished_manifest, refuse_foreign_files, settle, taken_over
from .identity import describe_job, describe_model, other_inputs, other_model, other_settings, refusal
from .launch import Role, find_role, more_workers, warn_if_left_alone
from .peers import Peers, worker_name
from .progress import log_file, size_text
from .recipe import Recipe

log = logging.getLogger(__name__)


def make_table(recipe: Recipe) -> None:
    settings, role = recipe.settings, find_role(recipe.settings.worker)
    store = Store("output.dir", settings.output.required_dir(), settings.output.storage_options, worker_name())
    refuse_foreign_files(store)
    stored = read_job(store)
    differences = other_settings(stored, settings) if stored else []
    if differences and not settings.output.overwrite:
        raise refusal(store.url, differences)
    store.require_folder(DATA)
    warn_if_left_alone()
    peers = Peers(store, settings.worker.patience)
    with peers.present(), log_file(store, role.rank):
        if not differences and (manifest := finished_manifest(store)) and _is_current(manifest, recipe, store, peers):
            speed = "the table was already complete"
        else:
            speed = _work(recipe, store, peers, role)
            manifest = read_manifest(store)
        if not manifest:
            raise taken_over(store)
        store.clear(PARTIAL)
        peers.tidy(finished=True)
        log.info("Finished: %s in %s; %s.", counted(manifest["rows"], "row"), store.url, speed)
        if not manifest["rows"]:
            log.warning("The table has no rows: the corpus has no words, or none that the settings ask for.")
    print(summary(manifest, store.url, speed))


def _is_current(manifest: dict[str, Any], recipe: Recipe, store: Store, peers: Peers) -> bool:
    """Whether a finished table is the one asked for. The model is neither loaded nor fetched for this."""
    model, before = recipe.settings.model, manifest["model"]
    differences = other_inputs(manifest, recipe.feed.inputs(peers, bar=True))
    try:
        files = find_model(model.name, model.revision, trust_remote_code=model.trust_remote_code, download=False)
    except WordtableError:
        files = None
    # The hub's cache may hold only some of a model's files, such as its tokenizer.
    if files and (not files.revision or before["files"].keys() <= {path.name for path in files.shaping()}):
        differences += other_model(manifest, describe_model(files, peers))
    else:  # it is not on this machine, so its name has to do
        revisions = (manifest["settings"]["model.revision"], before["revision"])
        if model.name != before["name"] or model.revision not in revisions:
            return False
    if differences and not recipe.settings.output.overwrite:
        raise refusal(store.url, differences)
    return not differences


def _work(recipe: Recipe, store: Store, peers: Peers, role: Role) -> str:
    """Gives this worker's speed, in words."""
    settings, feed, model = recipe.settings, recipe.feed, recipe.settings.model
    files = find_model(model.name, model.revision, trust_remote_code=model.trust_remote_code)
    from ..engine import Engine
    from ..model.device import choose_device, gpu_count
    from .worker import Worker

    # The model is loaded before anything is recorded, so that a wrong setting leaves nothing to overwrite.
    device = choose_device(model.device, role.local_rank)
    engine = Engine(files, settings)
    runner = engine.runner
    with signals.tidying():
        wanted = describe_job(settings, feed.inputs(peers, role.local_rank == 0), describe_model(files, peers))
        feed.start(engine)
        window = runner.shape and {"pieces": runner.shape.capacity, "overlap": runner.shape.overlap}
        job = settle(
            store, peers, settings, wanted | feed.counts | {"window": window, "planned_shards": len(feed.sizes)}
        )
        feed.adopt_names(job["inputs"])
        folder = Folder(store, job)
        peers.tidy(finished=False)
        left = len(folder.missing())
        text = size_text(sum(feed.sizes))
        log.info("%s of text in %s, %s still to do.", text, counted(folder.total, "shard"), f"{left:,}")
        one_each = gpu_count(device) if role.alone and model.device in (None, "cuda") else 1
        with more_workers(settings, role, min(settings.worker.processes or one_each, max(left, 1))) as role:
            runner.start(device, lambda name, trial: bool(peers.once(name, f"try {name}", job["fingerprint"], trial)))
            log.info(
                "Worker %d of %d runs %s on %s: %s backend, %s.",
                *(role.rank, role.count, model.name, device, runner.backend, runner.precision),
            )
            worker, began = Worker(recipe, engine, folder, peers, role), time.monotonic()
            worker.run()
            seconds = time.monotonic() - began
    if not worker.shards:
        return "no shard was left for this worker"
    whose = "" if role.count == 1 else f" by worker {role.rank} of {role.count}"
    return f"{worker.words / seconds:,.0f} words a second{whose} ({counted(worker.shards, 'shard')} in {seconds:.1f} s)"
