"""Reads a whole table and compares each shard with its footer and the manifest. It changes nothing."""

from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from tqdm import tqdm

from ..errors import UNFINISHED, WordtableError
from ..job.finish.merge_sums import TOTALS
from ..job.protocol.heartbeats import Heartbeats, make_worker_name
from ..job.protocol.sums_folder import open_folder
from ..job.state import Phase, Snapshot, read_snapshot
from ..runtime.logs import one_line, pluralize, say
from ..settings.schema import Settings
from ..storage.ownership import DATA, JOB, MANIFEST, PARTIAL, SUMS, find_shard_split
from ..storage.store import Store
from ..table.manifest import describe_columns, read_run, refuse_no_table
from ..table.reader import read_projection
from ..table.records import Footer, JobRecord, Manifest, ShardEntry, Tally
from ..table.shards import BadShard, open_shard

_UPDATING = (Phase.EMBEDDING, Phase.FINISHING)  # where there is a manifest


def run(settings: Settings) -> int:
    store = Store(*settings.locate_table(), make_worker_name())
    heartbeats = Heartbeats(store, settings.worker.patience)
    while True:
        snapshot = read_snapshot(store, heartbeats)
        if snapshot.manifest:
            # Shards that are not the manifest's come and go while an update is published.
            is_publishing = snapshot.phase is Phase.UNTIDY and any(heartbeats.find_alive())
            status, lines = _verify_table(store, snapshot.manifest, is_publishing or snapshot.phase in _UPDATING)
        elif snapshot.job:
            status, lines = _verify_unfinished(store, snapshot.job, snapshot)
        else:
            raise refuse_no_table(store)
        if status != 1 or read_run(store, MANIFEST) == snapshot.runs.manifest:  # else an update came between
            say("\n".join(map(one_line, lines)))
            return status


def _verify_table(store: Store, manifest: Manifest, is_updating: bool) -> tuple[int, list[str]]:
    can_update = open_folder(store, manifest).can_update(manifest)
    if not (store.exists(JOB) or can_update):  # a copy without its hidden folder is whole
        manifest = replace(manifest, sums=[], totals=[])
    parts = manifest.parts
    present = store.list(DATA)
    waiting = set(store.list(PARTIAL)) - set(present)
    shards = {f"{PARTIAL if shard.name in waiting else DATA}/{shard.name}": shard for shard in manifest.shards}
    sums = {f"{SUMS}/{entry.name}": entry for entry in (*manifest.sums, *manifest.totals)}
    footers, problems = _check_files(store, shards | sums, manifest)
    repairs = list(dict.fromkeys(_describe_repair(manifest, path) for path in problems))
    if not problems:
        rows = sum(footers[name].rows for name in shards)
        statuses = Tally.add_up(footers[name] for name in (sums.keys() & parts if manifest.merged else shards))
        if rows != manifest.rows or (parts and statuses.status_counts != manifest.status_counts):
            problems[MANIFEST] = "its counts are not those of the shards"
    for name in present:
        is_of_update = is_updating and find_shard_split(name)
        if f"{DATA}/{name}" not in shards and name[0] not in "._" and not is_of_update:
            problems[f"{DATA}/{name}"] = "it is not part of the table, and readers would pick it up"
    try:
        read_projection(store, manifest)
    except WordtableError as error:
        return 1, [*_list_problems(problems), str(error)]
    if problems:
        return 1, [*_list_problems(problems), _advise(store), *repairs]
    size = f"{pluralize(len(manifest.shards), 'shard')}, {pluralize(manifest.rows, 'row')}"
    lines = [f"{store.url} is sound: {size}; checksums, counts and schema agree."]
    if is_updating or not all(name.startswith(DATA) for name in shards):
        return UNFINISHED, [*lines, "An update of it is unfinished."]
    return 0, lines


def _verify_unfinished(store: Store, job: JobRecord, snapshot: Snapshot) -> tuple[int, list[str]]:
    _, problems = _check_files(store, dict.fromkeys(snapshot.done), job)
    # Workers fold sums away, so a file that is missing by now is no fault.
    if problems := {name: problem for name, problem in problems.items() if store.exists(name)}:
        return 1, [*_list_problems(problems), _advise(store), "That redoes just those."]
    shards = f"{snapshot.shards_done:,} of {pluralize(job.planned_shards, 'shard')}"
    return UNFINISHED, [f"{store.url} is unfinished; what it has is sound: {shards}."]


def _describe_repair(manifest: Manifest, path: str) -> str:
    """Say what it costs to have one of the table's files made again."""
    if manifest.merged and not manifest.keeps_sums:
        return "That embeds the whole corpus again: the sums are not kept."
    if manifest.merged and (path.startswith(TOTALS) or not path.startswith(SUMS)):
        return "That merges the sums again."
    if not (manifest.merged or manifest.generation):
        return "That redoes just those."
    return "That command embeds the affected input files again. If one is gone, it says how to drop its rows."


def _list_problems(problems: Mapping[str, str]) -> list[str]:
    return [f"{name}: {problem}" for name, problem in problems.items()]


def _advise(store: Store) -> str:
    return f"Remove any file named above from {store.url}, and run the command that made the table."


def _check_files(
    store: Store, listed: Mapping[str, ShardEntry | None], job: JobRecord
) -> tuple[dict[str, Footer], dict[str, str]]:
    """Return the footer of each sound file, and what is wrong with each other."""
    with ThreadPoolExecutor(4) as pool:
        checks = pool.map(lambda name: _check_file(store, name, listed[name], job), listed)
        results = dict(zip(listed, tqdm(checks, "Verifying", len(listed), leave=False, disable=None), strict=True))
    footers = {name: result for name, result in results.items() if isinstance(result, Footer)}
    return footers, {name: result for name, result in results.items() if isinstance(result, str)}


def _check_file(store: Store, name: str, entry: ShardEntry | None, job: JobRecord) -> Footer | str:
    """Return the file's footer, or what is wrong with it."""
    try:
        with open_shard(store, name) as shard:
            footer = shard.footer
            columns = describe_columns(shard.schema)
            shard.check_all()
        if not job.generation and footer.fingerprint != job.fingerprint:
            return "it belongs to another table"
    except FileNotFoundError:
        return "it is missing"
    except BadShard as problem:
        return str(problem)
    if entry and entry.checksum and entry.checksum != footer.checksum:
        return "its checksum is wrong"
    if entry and entry.checksum and footer.rows != entry.rows:
        return f"it has {footer.rows:,} rows, and the manifest says {entry.rows:,}"
    if isinstance(job, Manifest) and name.startswith(DATA) and columns != job.columns:
        return "its columns are not the manifest's"
    return footer
