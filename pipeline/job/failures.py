"""Why a job has stopped: the error that ended its last run, or a worker that died."""

import re
from collections import Counter
from dataclasses import dataclass
from typing import Any

from ..storage.seals import read_note
from ..table.records import JobRecord
from .launch.claims import CLAIMS
from .protocol.heartbeats import WORKERS, Heartbeats
from .protocol.reporting import LAST_ERROR, format_time

_DEATHS_IN_ONE_SHARD = 3  # after this many deaths in one shard, the cause is assumed not to be pre-emption


@dataclass(frozen=True)
class Failure:
    report: dict[str, Any]  # the failure as stage=status shows it
    is_permanent: bool  # running the same command again would fail in the same way


def read_failure(heartbeats: Heartbeats, job: JobRecord | None) -> Failure | None:
    """Return the latest error or worker death. A death is recognised by the heartbeat file that it leaves behind."""
    failures = [failure for failure in (_read_error(heartbeats), _find_death(heartbeats, job)) if failure]
    return max(failures, key=lambda failure: failure.report["time"], default=None)


def _read_error(heartbeats: Heartbeats) -> Failure | None:
    stored = read_note(heartbeats.store, LAST_ERROR)
    if not isinstance(stored, dict) or not {"time", "host", "rank", "message"} <= stored.keys():
        return None
    report = {name: stored[name] for name in ("time", "host", "rank", "message")}
    return Failure(report | {"shard": None}, bool(stored.get("is_permanent")))


def _find_death(heartbeats: Heartbeats, job: JobRecord | None) -> Failure | None:
    store = heartbeats.store
    dead = {name: heartbeats.read_last_beat(name) or 0 for name in store.list(WORKERS) if not heartbeats.is_alive(name)}
    if not dead:
        return None
    worker = max(dead, key=dead.__getitem__)
    last_shards = _find_last_shards(heartbeats, job.run) if job else {}
    shard = last_shards.get(worker)
    deaths = 1 if shard is None else Counter(last_shards.values())[shard]
    place = "" if shard is None else f" in shard {shard}" + (f", as {deaths - 1} before it did" if deaths > 1 else "")
    report = {
        "time": format_time(dead[worker]),
        "host": (store.read(f"{WORKERS}/{worker}") or b"").decode(errors="replace"),
        "rank": None,
        "message": f"A worker died{place}. It was killed or ran out of memory, or its node was lost.",
        "shard": shard,
    }
    return Failure(report, deaths >= _DEATHS_IN_ONE_SHARD)


def _find_last_shards(heartbeats: Heartbeats, run: str) -> dict[str, int]:
    """Find the shard that each dead worker was making. That is its lowest claim, since it claims one shard ahead.

    A worker that exits in any other way releases its claims.
    """
    store = heartbeats.store
    claim_name = re.compile(rf"{run[:12]}-(\d+)\.\d+")
    shards: dict[str, int] = {}
    for claim in filter(None, map(claim_name.fullmatch, store.list(CLAIMS))):
        holder = (store.read(f"{CLAIMS}/{claim[0]}") or b"").decode(errors="replace")
        number = int(claim[1])
        if holder and not heartbeats.is_alive(holder):
            shards[holder] = min(number, shards.get(holder, number))
    return shards
