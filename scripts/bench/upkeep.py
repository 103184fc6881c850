"""What looking after a table costs: reading it with its checksums, deriving another from it, and compacting it."""

import contextlib
import io
import os
import shutil
import statistics
import sys
import tempfile
import time
from collections import defaultdict
from collections.abc import Callable
from functools import partial
from pathlib import Path
from unittest.mock import patch

from wordtable import open_table
from wordtable.running import run_stage
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings

from .footprint import watch_command
from .ours import run_loaded
from .scale import take_text

_SHARDS = 1000
_LETTERS = "[A-Za-z]+"


def measure(model: str, texts: list[str], rounds: int) -> dict[str, dict[str, float]]:
    found = {}
    with tempfile.TemporaryDirectory() as folder:
        table = _make_table(model, take_text(texts, 2_000_000), 10**6, Path(folder))
        found["reading vectors"] = _measure_reading(table, 3 * rounds)
        found["deriving with a filter"] = _measure_derivation(table, rounds)
    with tempfile.TemporaryDirectory() as folder:
        table = _make_table(model, take_text(texts, 20_000_000), 10**6, Path(folder))
        found["deriving from ten times the table"] = {"peak MB of the command": _watch_derivation(table)}
    for shard_bytes in (1_000, 4_000):
        with tempfile.TemporaryDirectory() as folder:
            table = _make_table(model, _cut_lines(take_text(texts, _SHARDS * shard_bytes)), shard_bytes, Path(folder))
            found[f"compacting shards of {shard_bytes:,} bytes of text"] = _measure_compaction(table, rounds)
    return found


def _cut_lines(text: str) -> str:
    """Give each sentence a line, so that even small shards come out at their size."""
    return text.replace(" . ", " .\n")


def _make_table(model: str, text: str, shard_bytes: int, folder: Path) -> Path:
    (folder / "corpus.txt").write_text(text, encoding="utf-8")
    output = {"dir": str(folder / "table"), "shard_bytes": shard_bytes}
    run_loaded(
        {"corpus": {"path": str(folder / "corpus.txt")}, "model": {"name": model, "static": True}, "output": output}
    )
    return folder / "table"


def _measure_reading(table: Path, rounds: int) -> dict[str, float]:
    """Read all vectors from the page cache: as `open_table` does, on one thread, and on one without the checksums."""
    times = defaultdict(list)
    for _ in range(rounds):
        times["seconds"].append(_time(open_table(table).vectors))
        with patch("wordtable.table.reader._MOST_THREADS", 1):
            times["seconds on one thread"].append(_time(open_table(table).vectors))
            with (
                patch("wordtable.table.vector_pages.crc32", lambda _, crc: crc),
                patch("wordtable.table.shards.ShardFile._require_crc"),
            ):
                times["seconds on one thread, unchecked"].append(_time(open_table(table).vectors))
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _measure_derivation(table: Path, rounds: int) -> dict[str, float]:
    """Derive a table of the words with letters, beside reading the table's files and writing as many bytes to disk."""
    derived = table.with_name("derived")
    settings = {"stage": "derive", "table": {"path": str(table)}, "output": {"dir": str(derived)}}
    settings |= {"derive": {"where": {"status": "ok"}}, "words": {"pattern": _LETTERS}}

    def copy(share: float) -> None:
        for path in table.glob("data/*"):
            with open(derived / f"{path.name}.copy", "wb") as file:
                content = path.read_bytes()
                file.write(memoryview(content)[: round(share * len(content))])
                os.fsync(file.fileno())

    times = defaultdict(list)
    for _ in range(rounds):
        os.sync()
        with contextlib.redirect_stdout(io.StringIO()):
            times["seconds to derive"].append(_time(lambda: run_stage(build(Settings, settings))))
        share = len(open_table(derived)) / len(open_table(table))
        times["seconds to read and write the bytes"].append(_time(partial(copy, share)))
        shutil.rmtree(derived)
    found = {name: statistics.median(seconds) for name, seconds in times.items()}
    return found | {"peak MB of the command": _watch_derivation(table)}


def _watch_derivation(table: Path) -> float:
    keys = ["stage=derive", f"table.path={table}", f"output.dir={table}-watched", f"words.pattern='{_LETTERS}'"]
    _, peak = watch_command([sys.executable, "-m", "wordtable", *keys])
    return peak / 1e6


def _measure_compaction(table: Path, rounds: int) -> dict[str, float]:
    """Compact a table, and copy its shards. Compaction waits for the disk, so a copy is timed in both ways."""
    copy = table.with_name("copy")
    settings = {"stage": "compact", "output": {"dir": str(copy)}}
    times = defaultdict(list)
    for _ in range(rounds):
        os.sync()
        times["seconds to copy, into the cache"].append(_time(lambda: shutil.copytree(table, copy)))
        times["seconds to copy, onto the disk"].append(times["seconds to copy, into the cache"][-1] + _time(os.sync))
        with contextlib.redirect_stdout(io.StringIO()):
            times["seconds to compact"].append(_time(lambda: run_stage(build(Settings, settings))))
        shutil.rmtree(copy)
    found = {name: statistics.median(seconds) for name, seconds in times.items()}
    sizes = [path.stat().st_size for path in table.glob("data/*")]
    _, peak = watch_command([sys.executable, "-m", "wordtable", "stage=compact", f"output.dir={table}"])
    return found | {"shards": len(sizes), "MB": sum(sizes) / 1e6, "peak MB of the command": peak / 1e6}


def _time(run: Callable[[], object]) -> float:
    began = time.perf_counter()
    run()
    return time.perf_counter() - began
