"""Flipping a bit, or cutting or removing a file, anywhere in a table's folder while it is updated or compacted.

No run may end with status 0 and other rows. Whoever refuses the table must name the file, and its advice must work.
"""

import contextlib
import os
import random
import re
import shlex
import shutil
import signal
from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from wordtable import WordtableError, open_table

from .scenarios import Scenario, ask, draw_fault, draw_scenario, read_rows, run_well, start_until_struck
from .workers import Failure, Workers, require

HARMS = ("flip", "flip", "cut", "remove")
MOMENTS = ("before", "pause", "pause", "kill all")
_NAMED_FILE = re.compile(r"(?:data|\.wordtable)/[\w./-]*\w|_manifest\.json|README\.md")
_MOST_REPAIRS = 4


def damage_a_file(out: Path, harm: str, draw: random.Random) -> Path:
    """Damage a file, and return its path in the table. Each folder is as likely, and so is each file at the top."""
    while True:
        groups = defaultdict(list)
        for folder, _, names in os.walk(out):
            for path in (Path(folder, name) for name in names):
                is_alone = path.parent in (out, out / ".wordtable")
                groups[path if is_alone else path.parent].append(path)
        weights = [4 if group.name in ("data", "sums", "partial") else 1 for group in sorted(groups)]
        (group,) = draw.choices(sorted(groups), weights)
        path = draw.choice(sorted(groups[group]))
        with contextlib.suppress(FileNotFoundError):  # another worker has just removed it
            if _harm_file(path, harm, draw):
                return path.relative_to(out)


def _harm_file(path: Path, harm: str, draw: random.Random) -> bool:
    """Return whether the file could be harmed in this way."""
    if harm == "remove":
        path.unlink()
        return True
    with path.open("r+b") as file:
        content = file.read()
        if not content:
            return False
        place = draw.randrange(len(content))
        if harm == "cut":
            file.truncate(draw.choice([0, place]))
        else:
            file.seek(place)
            file.write(bytes([content[place] ^ 1 << draw.randrange(8)]))
    return True


def require_right_rows(rows: pa.Table, right: pa.Table, dropped: Sequence[str] = ()) -> None:
    """Compare a table with the undisturbed one. Files that were made again have other places, and other batches."""
    if "doc_index" in right.column_names:
        for name in dropped:
            right = right.filter(pc.invert(pc.starts_with(right["doc_id"], f"{name}:")))
        order = [("doc_id", "ascending"), ("word_index", "ascending")]
        rows, right = (table.drop_columns("doc_index").sort_by(order) for table in (rows, right))
    elif dropped:
        return  # the means of the remaining files are not at hand
    require(rows.drop_columns("embedding") == right.drop_columns("embedding"), "status 0, and other rows")
    found, wanted = (table["embedding"].combine_chunks().flatten().to_numpy() for table in (rows, right))
    require(np.allclose(found, wanted, rtol=0, atol=1e-5), "status 0, and other vectors")


def find_complaint(scenario: Scenario, out: Path, workers: Workers, dropped: Sequence[str] = ()) -> str | None:
    """Wait for a run. Return its error, or else what a reader or `verify` then has against the table."""
    statuses = workers.wait()
    logs = [log.read_text() for log in workers.logs]
    require(not any("Traceback" in log for log in logs), "a worker crashed")
    require(set(statuses) <= {0, 1, -signal.SIGKILL}, f"the workers ended with {statuses}")
    if 0 in statuses:
        with contextlib.suppress(WordtableError):  # then `verify` has to fail too
            require_right_rows(open_table(out).rows(), read_rows(scenario.right), dropped)
    if 1 in statuses:
        return logs[statuses.index(1)]
    status, said = ask("verify", out)
    if status:
        return said
    require_right_rows(open_table(out).rows(), read_rows(scenario.right), dropped)
    return None


def follow_advice(scenario: Scenario, out: Path, complaint: str) -> list[str]:
    """Do as the messages say until the table is sound. Return the files that had to be given up."""
    maker = scenario.maker or scenario.values
    dropped: list[str] = []
    for _ in range(_MOST_REPAIRS):
        if advised := re.search(r"add ('?output\.drop=\[.*?\]'?) to", complaint):
            dropped += shlex.split(advised[1])[0].partition("[")[2].rstrip("]").split(",")
        elif re.search("[Rr]emove (any file|that file|it )|Move it away", complaint):
            for name in _NAMED_FILE.findall(complaint):
                (out / name).unlink(missing_ok=True)
        values = maker | {"output": maker["output"] | {"drop": dropped}}
        still = find_complaint(scenario, out, Workers(values, out, 1, label="repair"), dropped)
        if still is None:
            return dropped
        complaint = still
    raise Failure(f"the advice does not work: {complaint}")


def suffer_damage(scenario: Scenario, out: Path, draw: random.Random) -> str:
    """Damage a file before a run, during it, or after it is killed. Return how that ends."""
    harm = draw.choice(HARMS)
    moment = draw.choice(MOMENTS)
    phase = draw.choice(scenario.phases)
    count = draw.randint(1, 2)
    assert scenario.before
    if moment == "before":
        shutil.copytree(scenario.before, out)
    else:
        workers, _ = start_until_struck(scenario, out, count, draw_fault(moment, phase, draw), 0)
    victim = damage_a_file(out, harm, draw)
    print(f"{harm} {victim} {'before the run' if moment == 'before' else f'at {moment} in {phase}'}", end=": ")
    if moment == "pause":
        workers.wake()
    else:
        workers = Workers(scenario.values, out, count, label="resumed")
    complaint = find_complaint(scenario, out, workers)
    if complaint is None:
        return "sound"
    has_failed = 1 in workers.wait()
    # A file that was still staged has since got its real name.
    is_named = _NAMED_FILE.search(complaint) if "tmp" in victim.parts else victim.name in complaint
    require(is_named, f"the damage is not named: {complaint}")
    dropped = follow_advice(scenario, out, complaint)
    if scenario.name == "compact":
        run_well(scenario.values, out, 1, "again")
        require_right_rows(open_table(out).rows(), read_rows(scenario.right), dropped)
    return f"named by {'the run' if has_failed else 'verify'}, and {'its inputs given up' if dropped else 'repaired'}"


def run_damage_trial(root: Path, faults: int, seed: int, names: Sequence[str]) -> None:
    ends = Counter[str]()
    for number in range(1, faults + 1):
        draw = random.Random(f"damage {seed} {number}")
        scenario = draw_scenario(root, names, draw)
        out = root / f"damage-{number}" / "out"
        out.parent.mkdir()
        print(f"{number}: {scenario.name} {scenario.values['stage']}", end=", ")
        end = suffer_damage(scenario, out, draw)
        print(end)
        ends[end] += 1
        shutil.rmtree(out.parent)
    print(f"{faults} damaged files, and no wrong row: {'; '.join(f'{count} {end}' for end, count in ends.items())}.")
