"""Reads a whole table and compares each shard with its footer and the manifest. It changes nothing."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import pyarrow as pa
from tqdm import tqdm

from ..errors import UNFINISHED
from ..job.folder import Folder
from ..messages import counted
from ..settings.schema import Settings
from ..table.manifest import MANIFEST, columns_of, read_manifest, required_job
from ..table.shards import DATA, BadShard, checksum_of, read_end
from ..table.store import Store


def run(settings: Settings) -> int:
    store = Store("output.dir", settings.output.required_dir(), settings.output.storage_options)
    job, manifest = required_job(store), read_manifest(store)
    if manifest:
        listed = {f"{DATA}/{shard['name']}": shard for shard in manifest["shards"]}
    else:
        folder = Folder(store, job)
        missing = set(folder.missing())
        listed = {folder.name(number): {} for number in range(folder.total) if number not in missing}
    with ThreadPoolExecutor(4) as pool:
        checks = pool.map(lambda name: _check(store, name, listed[name], manifest or job), listed)
        results = dict(zip(listed, tqdm(checks, "Verifying", len(listed), leave=False, disable=None), strict=True))
    problems = [f"{name}: {result}" for name, result in results.items() if isinstance(result, str)]
    if manifest:
        strays = [name for name in store.list(DATA) if f"{DATA}/{name}" not in listed and name[0] not in "._"]
        problems += [f"{DATA}/{name}: it is not part of the table, and readers would pick it up" for name in strays]
        problems = problems or _check_totals(manifest, list(results.values()))
    if problems:
        merged = manifest and job["stage"] == "types"
        print("\n".join(problems))
        print(f"Remove any file named above from {store.url}, and run the command that made the table.")
        print("That embeds the whole corpus again: the sums are not kept." if merged else "That redoes just those.")
        return 1
    if not manifest:
        planned = counted(job["planned_shards"], "shard")
        print(f"{store.url} is unfinished; what it has is sound: {len(listed):,} of {planned}.")
        return UNFINISHED
    size = f"{counted(len(listed), 'shard')}, {counted(manifest['rows'], 'row')}"
    print(f"{store.url} is sound: {size}; checksums, counts and schema agree.")
    return 0


def _check(store: Store, name: str, listed: dict[str, Any], table: dict[str, Any]) -> Any:
    """The shard's footer, or what is wrong with it."""
    try:
        footer, metadata = read_end(store, name)
        if footer["fingerprint"] != table["fingerprint"]:
            return "it belongs to another table"
        if {checksum_of(store, name), listed.get("checksum", footer["checksum"])} != {footer["checksum"]}:
            return "its checksum is wrong"
        columns = columns_of(metadata.schema.to_arrow_schema())
    except FileNotFoundError:
        return "it is missing"
    except (BadShard, pa.ArrowException, KeyError) as problem:
        return str(problem) if isinstance(problem, BadShard) else "its footer is damaged"
    if footer["rows"] != listed.get("rows", footer["rows"]):
        return f"it has {footer['rows']:,} rows, and the manifest says {listed['rows']:,}"
    return footer if columns == table.get("columns", columns) else "its columns are not the manifest's"


def _check_totals(manifest: dict[str, Any], footers: list[dict[str, Any]]) -> list[str]:
    statuses: Counter[str] = Counter()
    for footer in footers:
        statuses.update(footer.get("status_counts", {}))
    if sum(footer["rows"] for footer in footers) != manifest["rows"] or (
        statuses and statuses != Counter(manifest["status_counts"])
    ):
        return [f"{MANIFEST}: its counts are not those of the shards"]
    return []
