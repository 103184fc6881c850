"""How far a table has come. It writes nothing, and needs neither the corpus nor the model."""

import contextlib
import json
from typing import Any

from tqdm import tqdm

from ..errors import UNFINISHED
from ..job.failures import Failure, read_failure
from ..job.plan.planner import count_planned
from ..job.protocol.heartbeats import Heartbeats, make_worker_name
from ..job.state import Phase, Snapshot, read_snapshot
from ..runtime.logs import list_some, pluralize, say
from ..settings.schema import Settings
from ..storage.locations import RECORDS
from ..storage.ownership import DATA
from ..storage.store import Store
from ..table.manifest import refuse_no_table
from ..table.records import JobRecord, Manifest
from ..table.shards import BadShard, read_footer

_MOST_FOOTERS = 200  # with more finished shards, a sample of them gives the rate and the rows
_PHASE_NAMES = {
    Phase.EMPTY: "planning",
    Phase.EMBEDDING: "embedding",
    Phase.FINISHING: "finishing",
    Phase.ORPHANED: "embedding",
    Phase.DAMAGED: "embedding",
    Phase.UNTIDY: "finishing",
    Phase.PLANNING: "planning",
    Phase.COMPLETE: "complete",
}


def run(settings: Settings) -> int:
    store = Store(*settings.locate_table(), make_worker_name())
    heartbeats = Heartbeats(store, settings.worker.patience)
    snapshot = read_snapshot(store, heartbeats)
    workers = len(list(heartbeats.find_alive()))
    failure = read_failure(heartbeats, snapshot.job)
    phase = _name_phase(store, snapshot, bool(failure and failure.is_permanent and not workers))
    if phase == "absent" and not settings.status.json:
        raise refuse_no_table(store)
    report = _make_report(store, snapshot, phase, workers, failure)
    say(json.dumps(report) if settings.status.json else _format_report(report, store.url))
    return {"complete": 0, "absent": 1, "failed": 1}.get(phase, UNFINISHED)


def _make_report(store: Store, snapshot: Snapshot, phase: str, workers: int, failure: Failure | None) -> dict[str, Any]:
    files = sum(one.is_corpus for one in snapshot.job.inputs) if snapshot.job else None
    files_planned, files_total = count_planned(store) or (files, files)
    report = {
        "complete": snapshot.phase is Phase.COMPLETE,
        "phase": phase,
        "shards_done": 0,
        "shards_total": None,
        "workers": workers,
        "rows": None,
        "rows_so_far": 0,
        "words_per_second": None,
        "seconds_left": None,
        "files_planned": files_planned,
        "files_total": files_total,
        "bad_records": snapshot.job.bad_records if snapshot.job else None,
        "bad_files": len(snapshot.job.bad_files) if snapshot.job else None,
        "damaged_files": [*snapshot.lost, *snapshot.restorable],
        "last_error": failure.report if failure else None,
        "updates": [update.to_json() for update in snapshot.manifest.updates] if snapshot.manifest else [],
        "runs": snapshot.manifest.runs if snapshot.manifest else [],
        "splits": snapshot.manifest.count_rows_by_split() if snapshot.manifest else {},
    }
    if snapshot.manifest and snapshot.phase.is_published:
        return report | _count_published(snapshot, snapshot.manifest)
    if snapshot.job:
        return report | _measure_progress(store, snapshot, snapshot.job, workers)
    return report


def _name_phase(store: Store, snapshot: Snapshot, has_failed: bool) -> str:
    """Name the phase. A table that is whole stays complete, whatever a later run was refused."""
    if snapshot.phase is Phase.EMPTY and not store.list(RECORDS):
        return "absent"
    if has_failed and snapshot.phase is not Phase.COMPLETE:
        return "failed"
    if snapshot.job and snapshot.job.merged and snapshot.phase is Phase.FINISHING:
        return "merging"
    return _PHASE_NAMES[snapshot.phase]


def _count_published(snapshot: Snapshot, manifest: Manifest) -> dict[str, Any]:
    present = [shard for shard in manifest.shards if f"{DATA}/{shard.name}" not in snapshot.lost]
    counts = {
        "shards_done": len(present),
        "shards_total": len(manifest.shards),
        "rows_so_far": sum(shard.rows for shard in present),
    }
    return counts | ({"rows": manifest.rows, "seconds_left": 0} if snapshot.phase is Phase.COMPLETE else {})


def _measure_progress(store: Store, snapshot: Snapshot, job: JobRecord, workers: int) -> dict[str, Any]:
    rows = words = sampled_shards = 0
    seconds = 0.0
    for name in list(snapshot.done)[:: len(snapshot.done) // _MOST_FOOTERS + 1]:
        with contextlib.suppress(FileNotFoundError, BadShard):
            footer = read_footer(store, name)
            rows += sum(footer.status_counts.values())
            words += footer.count_words()
            seconds += footer.seconds / max(workers, 1)
            sampled_shards += len(snapshot.done[name])
    report: dict[str, Any] = {
        "shards_done": snapshot.shards_done,
        "shards_total": job.planned_shards,
        "rows_so_far": round(rows * snapshot.shards_done / max(sampled_shards, 1)),
    }
    if seconds:
        report["words_per_second"] = round(words / seconds)
        report["seconds_left"] = round(seconds / sampled_shards * (job.planned_shards - snapshot.shards_done), 1)
    return report


def _format_report(report: dict[str, Any], url: str) -> str:
    workers = f"{pluralize(report['workers'], 'worker')} running"
    shards = f"{report['shards_done']:,} of {pluralize(report['shards_total'] or 0, 'shard')} done"
    if report["complete"]:
        lines = [f"{url} is complete: {shards}, {pluralize(report['rows'], 'row')}."]
    elif report["phase"] == "failed":
        lines = [f"{url} has failed, and the same command would fail again: {shards}."]
    elif report["phase"] != "planning":
        lines = [f"{url} is unfinished: {shards}; {workers}."]
    elif report["files_total"]:
        files = f"{report['files_planned']:,} of {pluralize(report['files_total'], 'file')} planned"
        lines = [f"{url} is unfinished: {files}; {workers}."]
    else:
        lines = [f"{url} is unfinished: it has no plan yet; {workers}."]
    if report["damaged_files"]:
        lines.append(f"Missing or cut: {list_some(report['damaged_files'])}.")
    if report["bad_records"] or report["bad_files"]:
        skipped = [pluralize(report["bad_records"], "bad record"), pluralize(report["bad_files"], "bad file")]
        lines.append(f"Skipped: {' and '.join(skipped)}.")
    if report["words_per_second"] is not None:
        left = tqdm.format_interval(report["seconds_left"])
        whose = "" if report["workers"] else " for one worker"
        lines.append(f"{report['words_per_second']:,} words a second, {left} left{whose}.")
    if updates := report["updates"]:
        lines.append(f"{pluralize(len(updates), 'update')}, the last begun at {updates[-1]['time']}.")
    if error := report["last_error"]:
        lines.append(f"The last error, at {error['time']}: {error['message'].splitlines()[0]}")
    if report["phase"] not in ("complete", "failed") and not report["workers"]:
        lines.append("Run the command that started it again to resume.")
    return "\n".join(lines)
