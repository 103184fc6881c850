"""Naming every job of a sweep that has failed.

Hydra passes on only the first failure, and a launcher may run the jobs on other machines. So each job that fails leaves
a note in the sweep's folder, and the command collects the notes.
"""

import contextlib
import json
import shutil
from pathlib import Path
from typing import Any

from ..runtime import logs


class JobFailed(Exception):
    """Carries a stage's exit status through Hydra, which drops what a job returns."""

    def __init__(self, status: int, report: str, notes: Path) -> None:
        super().__init__(status, report, notes)
        self.status = status
        self.report = report
        self.notes = notes  # the folder with the notes of all failed jobs


def note_failure(hydra: Any, status: int, details: list[str]) -> JobFailed:
    """Leave a note on the job that has this `hydra` config. `details` are lines that the user has not seen."""
    from omegaconf import OmegaConf

    overrides: Any = OmegaConf.to_container(hydra.overrides.task)
    report = logs.safe("\n".join([f"Job {hydra.job.num} ended with status {status}: {' '.join(overrides)}", *details]))
    notes = Path(hydra.runtime.cwd, hydra.sweep.dir, f".failed-{hydra.callbacks.sweep_check.sweep_id}")
    with contextlib.suppress(OSError):  # the job's own failure matters more
        notes.mkdir(parents=True, exist_ok=True)
        (notes / f"{hydra.job.num:09}.json").write_text(json.dumps(report))
    return JobFailed(status, report, notes)


def collect_reports(first: JobFailed) -> list[str]:
    """Return the reports on all failed jobs in their order, and remove the notes."""
    reports = [first.report]
    for path in sorted(first.notes.glob("*.json")):
        with contextlib.suppress(OSError, ValueError):  # a full disk may have cut the note
            reports.append(json.loads(path.read_text()))
    shutil.rmtree(first.notes, ignore_errors=True)
    return list(dict.fromkeys(reports))
