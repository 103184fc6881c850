"""Reads a whole table and compares each shard with its footer and the manifest. It changes nothing."""

from concurrent.futures import ThreadPoolExecutor

from tqdm import tqdm

from ..errors import UNFINISHED, WordtableError
from ..job.finish.finisher import open_assembly
from ..runtime.logs import one_line, pluralize, say
from ..settings.schema import Settings
from ..storage.ownership import DATA, MANIFEST, SHARD_NAME, SUMS
from ..storage.store import Store
from ..table.manifest import describe_columns, read_manifest, read_run, require_job
from ..table.reader import read_projection
from ..table.records import Footer, JobRecord, Manifest, ShardEntry, Tally
from ..table.shards import BadShard, compute_checksum, open_shard

_MISSING = "it is missing"


def run(settings: Settings) -> int:
    store = Store("output.dir", settings.output.required_dir(), settings.output.storage_options)
    while True:
        manifest, job = read_manifest(store), require_job(store)
        status, lines = _verify_table(store, manifest, job) if manifest else _verify_unfinished(store, job)
        if status != 1 or read_run(store, MANIFEST) == (manifest and manifest.run):  # else an update came between
            say("\n".join(map(one_line, lines)))
            return status


def _verify_table(store: Store, manifest: Manifest, job: JobRecord) -> tuple[int, list[str]]:
    listed: dict[str, ShardEntry | None] = {f"{DATA}/{shard.name}": shard for shard in manifest.shards}
    listed |= {f"{SUMS}/{shard.name}": shard for shard in manifest.sums}
    listed |= dict.fromkeys(f"{SUMS}/{name}" for name in manifest.totals)
    footers, problems = _check_files(store, listed, manifest)
    strays = [name for name in store.list(DATA) if f"{DATA}/{name}" not in listed and name[0] not in "._"]
    is_updating = job.run != manifest.run or bool(manifest.generation and any(map(SHARD_NAME.fullmatch, strays)))
    strays = [name for name in strays if not (is_updating and SHARD_NAME.fullmatch(name))]
    problems += [f"{DATA}/{name}: it is not part of the table, and readers would pick it up" for name in strays]
    if not problems and not _counts_agree(manifest, footers[: len(manifest.shards)]):
        problems = [f"{MANIFEST}: its counts are not those of the shards"]
    try:
        read_projection(store, manifest)
    except WordtableError as error:
        return 1, [*problems, str(error)]
    if problems:
        cost = "That redoes the files that had rows in them." if manifest.generation else "That redoes just those."
        if any(problem.startswith(SUMS) for problem in problems):
            cost = (
                f"Without a file of {SUMS}, an update needs output.overwrite=true, and embeds the whole corpus again."
            )
        elif manifest.merged:
            cost = (
                "That merges the sums again."
                if manifest.keeps_sums
                else "That embeds the whole corpus again: the sums are not kept."
            )
        return 1, [*problems, _advise(store), cost]
    size = f"{pluralize(len(manifest.shards), 'shard')}, {pluralize(manifest.rows, 'row')}"
    lines = [f"{store.url} is sound: {size}; checksums, counts and schema agree."]
    return (UNFINISHED, [*lines, "An update of it is unfinished."]) if is_updating else (0, lines)


def _verify_unfinished(store: Store, job: JobRecord) -> tuple[int, list[str]]:
    done = open_assembly(store, job).list_done()
    problems = _check_files(store, dict.fromkeys(done), job)[1]
    if problems := [problem for problem in problems if not problem.endswith(_MISSING)]:  # workers fold sums away
        return 1, [*problems, _advise(store), "That redoes just those."]
    shards = f"{sum(map(len, done.values())):,} of {pluralize(job.planned_shards, 'shard')}"
    return UNFINISHED, [f"{store.url} is unfinished; what it has is sound: {shards}."]


def _advise(store: Store) -> str:
    return f"Remove any file named above from {store.url}, and run the command that made the table."


def _check_files(store: Store, listed: dict[str, ShardEntry | None], job: JobRecord) -> tuple[list[Footer], list[str]]:
    with ThreadPoolExecutor(4) as pool:
        checks = pool.map(lambda name: _check_file(store, name, listed[name], job), listed)
        results = dict(zip(listed, tqdm(checks, "Verifying", len(listed), leave=False, disable=None), strict=True))
    problems = [f"{name}: {result}" for name, result in results.items() if isinstance(result, str)]
    return [result for result in results.values() if isinstance(result, Footer)], problems


def _check_file(store: Store, name: str, entry: ShardEntry | None, job: JobRecord) -> Footer | str:
    """Return the file's footer, or what is wrong with it."""
    try:
        with open_shard(store, name) as shard:
            footer, columns = shard.footer, describe_columns(shard.schema)
        if not job.generation and footer.fingerprint != job.fingerprint:
            return "it belongs to another table"
        if {compute_checksum(store, name), (entry or footer).checksum} != {footer.checksum}:
            return "its checksum is wrong"
    except FileNotFoundError:
        return _MISSING
    except BadShard as problem:
        return str(problem)
    if entry and footer.rows != entry.rows:
        return f"it has {footer.rows:,} rows, and the manifest says {entry.rows:,}"
    if isinstance(job, Manifest) and name.startswith(DATA) and columns != job.columns:
        return "its columns are not the manifest's"
    return footer


def _counts_agree(manifest: Manifest, footers: list[Footer]) -> bool:
    statuses = Tally.add_up(footers).status_counts
    return sum(footer.rows for footer in footers) == manifest.rows and (
        manifest.merged or statuses == manifest.status_counts
    )
