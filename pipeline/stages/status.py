"""How far a table has come. It writes nothing, and needs neither the corpus nor the model."""

import contextlib
import json
from typing import Any

from tqdm import tqdm

from ..errors import UNFINISHED
from ..job.folder import Folder
from ..job.peers import Peers, worker_name
from ..locations import RECORDS
from ..messages import counted
from ..settings.schema import Settings
from ..table.manifest import lost_shards, read_job, read_manifest, required_job
from ..table.shards import BadShard, read_footer
from ..table.store import Store

_SAMPLE = 20  # shards whose footers give the rate


def run(settings: Settings) -> int:
    store = Store("output.dir", settings.output.required_dir(), settings.output.storage_options, worker_name())
    report = _report(store, len(Peers(store, settings.worker.patience).alive()))
    print(json.dumps(report) if settings.status.json else _worded(report, store.url))
    return 0 if report["complete"] else UNFINISHED


def _report(store: Store, workers: int) -> dict[str, Any]:
    report: dict[str, Any] = {"complete": False, "shards_done": 0, "shards_total": None, "workers": workers}
    report |= {"rows": None, "words_per_second": None, "seconds_left": None}
    if manifest := read_manifest(store):
        total, lost = len(manifest["shards"]), len(lost_shards(store, manifest))
        report |= {"shards_done": total - lost, "shards_total": total}
        return report if lost else report | {"complete": True, "rows": manifest["rows"], "seconds_left": 0}
    if not read_job(store) and store.list(RECORDS):
        return report
    folder = Folder(store, required_job(store))
    missing = set(folder.missing())
    done = [number for number in range(folder.total) if number not in missing]
    report |= {"shards_done": len(done), "shards_total": folder.total}
    footers = []
    for number in done[:: len(done) // _SAMPLE + 1]:
        with contextlib.suppress(FileNotFoundError, BadShard):
            footers.append(read_footer(store, folder.name(number)))
    if seconds := sum(footer["seconds"] for footer in footers) / max(workers, 1):
        report["words_per_second"] = round(sum(sum(footer["status_counts"].values()) for footer in footers) / seconds)
        report["seconds_left"] = round(seconds / len(footers) * len(missing), 1)
    return report


def _worded(report: dict[str, Any], url: str) -> str:
    workers = f"{counted(report['workers'], 'worker')} running"
    if report["shards_total"] is None:
        return f"{url} is unfinished: it has no plan yet; {workers}."
    shards = f"{report['shards_done']:,} of {counted(report['shards_total'], 'shard')} done"
    if report["complete"]:
        return f"{url} is complete: {shards}, {counted(report['rows'], 'row')}."
    lines = [f"{url} is unfinished: {shards}; {workers}."]
    if report["words_per_second"] is not None:
        left = tqdm.format_interval(report["seconds_left"])
        whose = "" if report["workers"] else " for one worker"
        lines.append(f"{report['words_per_second']:,} words a second, {left} left{whose}.")
    return "\n".join(lines + ["The command that started it goes on from here."] * (not report["workers"]))
