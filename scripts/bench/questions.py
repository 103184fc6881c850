"""The time and the memory of `senses` and `compare`, as a table grows to a million rows."""

import sys
import tempfile
from pathlib import Path

from wordtable import open_table, run

from .footprint import watch_command
from .scale import take_text

_COMMANDS = {
    "senses": ["stage=senses"],
    "compare": ["stage=compare", "compare.by=file"],
    "compare, with jsd and intervals": [
        "stage=compare",
        "compare.by=file",
        "compare.scores=[jsd,apd]",
        "compare.intervals=true",
    ],
}


def measure(model: str, texts: list[str]) -> dict[str, dict[str, float]]:
    """Each table is of two files, which take the texts in turns. The times include the command's start."""
    found: dict[str, dict[str, float]] = {name: {} for name in _COMMANDS}
    for size in (650_000, 2_600_000):
        with tempfile.TemporaryDirectory() as folder:
            for side in (0, 1):
                Path(folder, f"{side}.txt").write_text(take_text(texts[side::2], size), "utf-8")
            run({"corpus.path": f"{folder}/*.txt", "model.name": model, "output.dir": f"{folder}/table"})
            rows = len(open_table(f"{folder}/table"))
            for number, (name, keys) in enumerate(_COMMANDS.items()):
                files = [f"table.path={folder}/table", f"output.dir={folder}/{number}"]
                seconds, peak = watch_command([sys.executable, "-m", "wordtable", *keys, *files])
                found[name] |= {f"seconds for {rows:,} rows": seconds, f"MB for {rows:,} rows": peak / 1e6}
    return found
