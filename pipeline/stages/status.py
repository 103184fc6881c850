"""How far a table has come. It writes nothing, and needs neither the corpus nor the model."""

import contextlib
import json
from typing import Any

from tqdm import tqdm

from ..errors import UNFINISHED
from ..job.finish.finisher import open_assembly
from ..job.plan.planner import count_planned
from ..job.protocol.heartbeats import Heartbeats, make_worker_name
from ..job.protocol.publishing import list_strays
from ..job.protocol.reporting import LAST_ERROR
from ..runtime.logs import pluralize, say
from ..settings.schema import Settings
from ..storage.locations import RECORDS
from ..storage.ownership import DATA
from ..storage.store import Store
from ..table.manifest import read_job, read_settled, require_job
from ..table.records import JobRecord
from ..table.shards import BadShard, read_footer

_MOST_FOOTERS = 200  # with more finished shards, a sample of them gives the rate and the rows


def run(settings: Settings) -> int:
    store = Store("output.dir", settings.output.required_dir(), settings.output.storage_options, make_worker_name())
    report = _make_report(store, len(list(Heartbeats(store, settings.worker.patience).find_alive())))
    say(json.dumps(report) if settings.status.json else _format_report(report, store.url))
    return 0 if report["complete"] else UNFINISHED


def _make_report(store: Store, workers: int) -> dict[str, Any]:
    manifest, lost = read_settled(store)
    job = read_job(store) if store.list(RECORDS) else require_job(store)
    planned = count_planned(store)
    files = planned or ((sum(one.is_corpus for one in job.inputs),) * 2 if job else (None, None))
    report: dict[str, Any] = {
        "complete": False,
        "phase": "planning",
        "shards_done": 0,
        "shards_total": None,
        "workers": workers,
    }
    report |= {"rows": None, "rows_so_far": 0, "words_per_second": None, "seconds_left": None}
    report |= {"files_planned": files[0], "files_total": files[1], "last_error": store.read_json(LAST_ERROR)}
    report["updates"] = [update.to_json() for update in manifest.updates] if manifest else []
    if job and not (manifest and manifest.run == job.run):
        return report | _measure_progress(store, job, workers)
    if manifest:
        rows = sum(shard.rows for shard in manifest.shards if shard.name not in lost)
        report |= {
            "shards_done": len(manifest.shards) - len(lost),
            "shards_total": len(manifest.shards),
            "rows_so_far": rows,
        }
        if lost or (manifest.generation and list_strays(store.list(DATA), manifest)):
            return report | {"phase": "embedding" if lost else "finishing"}
        if not (planned and workers):
            return report | {"complete": True, "phase": "complete", "rows": manifest.rows, "seconds_left": 0}
    return report


def _measure_progress(store: Store, job: JobRecord, workers: int) -> dict[str, Any]:
    files = open_assembly(store, job).list_done()
    done, words, seconds, sampled = sum(map(len, files.values())), 0, 0.0, 0
    for name in list(files)[:: len(files) // _MOST_FOOTERS + 1]:
        with contextlib.suppress(FileNotFoundError, BadShard):
            footer = read_footer(store, name)
            words, seconds = words + sum(footer.status_counts.values()), seconds + footer.seconds / max(workers, 1)
            sampled += len(files[name])
    phase = "embedding" if done < job.planned_shards else "merging" if job.merged else "finishing"
    report: dict[str, Any] = {"phase": phase, "shards_done": done, "shards_total": job.planned_shards}
    if seconds:
        report["words_per_second"] = round(words / seconds)
        report["seconds_left"] = round(seconds / sampled * (job.planned_shards - done), 1)
    return report | {"rows_so_far": round(words * done / max(sampled, 1))}


def _format_report(report: dict[str, Any], url: str) -> str:
    workers = f"{pluralize(report['workers'], 'worker')} running"
    shards = f"{report['shards_done']:,} of {pluralize(report['shards_total'] or 0, 'shard')} done"
    if report["complete"]:
        lines = [f"{url} is complete: {shards}, {pluralize(report['rows'], 'row')}."]
    elif report["phase"] == "planning":
        files = (
            f"{report['files_planned']:,} of {pluralize(report['files_total'], 'file')} planned"
            if report["files_total"]
            else "it has no plan yet"
        )
        lines = [f"{url} is unfinished: {files}; {workers}."]
    else:
        lines = [f"{url} is unfinished: {shards}; {workers}."]
    if report["words_per_second"] is not None:
        left = tqdm.format_interval(report["seconds_left"])
        whose = "" if report["workers"] else " for one worker"
        lines.append(f"{report['words_per_second']:,} words a second, {left} left{whose}.")
    if report["updates"]:
        lines.append(
            f"{pluralize(len(report['updates']), 'update')}, the last begun at {report['updates'][-1]['time']}."
        )
    if error := report["last_error"]:
        lines.append(f"The last error, at {error['time']}: {error['message'].splitlines()[0]}")
    if not report["complete"] and not report["workers"]:
        lines.append("The command that started it goes on from here.")
    return "\n".join(lines)
