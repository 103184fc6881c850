"""Runs inputs that are small on disk and large in memory, each under a cap. It exits with 1 if one fails.

python scripts/check_sizes.py              at full size, in some minutes
python scripts/check_sizes.py --share 0.1  at a tenth, as the tests do
"""

import argparse
import contextlib
import json
import random
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import psutil
import pyarrow as pa
import pyarrow.parquet as pq

from trials.fixtures import make_model
from wordtable.corpus.columns.wanted import MAX_SIDE_CHARS
from wordtable.corpus.documents import MAX_DOCUMENT_CHARS, MAX_TEXT_BYTES
from wordtable.job.kinds.corpus import MOST_SHARD_BYTES

CAP_BYTES = 2 * 10**9
WORDS = (Path(__file__).parents[1] / "examples/sample.txt").read_text(encoding="utf-8").split()


class Case(NamedTuple):
    keys: list[str]
    refusal: str = ""  # a part of its message
    message: str = ""  # that a run which succeeds must log


def write_prose(characters: float) -> str:
    return " ".join(random.Random(0).choices(WORDS, k=int(characters) // 3 + 1))[: int(characters)]


def write_chinese(characters: float) -> str:
    words = ["我们", "今天", "在", "河边", "散步", "的", "了", "他", "看见", "一只", "鸟", "，", "。"]
    return "".join(random.Random(0).choices(words, k=int(characters)))[: int(characters)]


def make_kept_bodies(folder: Path, share: float) -> Case:
    with pq.ParquetWriter(folder / "in.parquet", pa.schema({"text": pa.string(), "body": pa.string()})) as writer:
        for first in range(0, int(20_000 * share), 500):
            bodies = [f"{number} {'body ' * 10_000}" for number in range(first, first + 500)]
            writer.write_table(pa.table({"text": ["A short title"] * 500, "body": bodies}))
    return Case(["corpus.keep_columns=[body]"])


def make_spans(folder: Path, spans: int, records: int) -> list[str]:
    record = {"text": write_prose(100_000), "spans": [[number, 50_000 + number] for number in range(spans)]}
    (folder / "in.jsonl").write_text(f"{json.dumps(record)}\n" * records)
    return ["corpus.spans_column=spans"]


def make_long_entry(folder: Path, share: float) -> Case:
    entry = pa.DictionaryArray.from_arrays([0] * 3000, ["a " * (MAX_DOCUMENT_CHARS // 2 + 1)])
    pq.write_table(pa.table({"text": entry}), folder / "in.parquet", store_schema=False, compression="zstd")
    return Case([], refusal="longer than the limit")


def make_kept_struct(folder: Path, share: float) -> Case:
    draw = random.Random(0)
    records = [{"text": write_prose(11_000), "meta": {"notes": draw.randbytes(15_000).hex()}} for _ in range(30)]
    pq.write_table(pa.Table.from_pylist(records[: int(30 * share) + 1]), folder / "in.parquet")
    return Case(["corpus.keep_columns=[meta]"], message="Expect about")


def make_long_word(kind: str) -> Callable[[Path, float], Case]:
    def make(folder: Path, share: float) -> Case:
        word = "".join(random.Random(0).choices("abcdefgh", k=int(10**6 * share)))
        (folder / "in.txt").write_text(f"{write_prose(5000)} {word}")
        return Case(["stage=train_tokenizer", f"tokenizer.kind={kind}"], message="leaves out 1 word")

    return make


def make_slow_pattern(folder: Path, share: float) -> Case:
    (folder / "in.txt").write_text("a" * 54)
    return Case([r"words.pattern=(\w+-?)+ing"], refusal="a" * 54)


def make_long_document(folder: Path, share: float) -> Case:
    (folder / "in.txt").write_text(write_prose(share * (MAX_DOCUMENT_CHARS - 1)))
    return Case([])


def make_long_chinese(*keys: str) -> Callable[[Path, float], Case]:
    def make(folder: Path, share: float) -> Case:
        (folder / "in.txt").write_text(write_chinese(share * MAX_TEXT_BYTES / 3), encoding="utf-8")
        return Case([*keys, "words.max_unknown=1"])

    return make


def make_long_pair(folder: Path, share: float) -> Case:
    side = write_chinese(MAX_SIDE_CHARS)
    (folder / "in.txt").write_text(f"{side} ||| {side[::-1]}", encoding="utf-8")
    return Case(["stage=align", "align.method=itermax", "words.max_unknown=1"])


def make_long_array(folder: Path, share: float) -> Case:
    records = [json.dumps({"text": "A word 😀", "unread": [{}] * 200}, ensure_ascii=False)] * int(240_000 * share)
    (folder / "in.json").write_text(f"[{','.join(records)}]")
    return Case([])


def make_large_shards(folder: Path, share: float) -> Case:
    (folder / "in.txt").write_text(re.sub(r"(.{200}) ", "\\1\n", write_prose(8 * share * MOST_SHARD_BYTES)))
    return Case(["output.shard_bytes=199000000"])


CASES: dict[str, Callable[[Path, float], Case]] = {
    "short titles with large kept bodies": make_kept_bodies,
    "overlapping spans past the limit": lambda folder, _: Case(make_spans(folder, 10_000, 1), "its spans together"),
    "overlapping spans under it": lambda folder, share: Case(make_spans(folder, 390, int(10 * share))),
    "one long dictionary entry": make_long_entry,
    "a large kept struct": make_kept_struct,
    **{f"a long word for {kind}": make_long_word(kind) for kind in ("wordpiece", "bpe", "unigram")},
    "a pattern that backtracks": make_slow_pattern,
    "the longest document": make_long_document,
    "the longest Chinese text in words": make_long_chinese(),
    "the longest Chinese text in chunks": make_long_chinese("stage=documents", "documents.unit=chunk"),
    "the longest pair": make_long_pair,
    "a JSON array of 200 MB": make_long_array,
    "the largest shards": make_large_shards,
}


def list_keys(case: Case, folder: Path, model: Path) -> list[str]:
    [corpus] = folder.glob("in.*")
    embedding = [] if "stage=train_tokenizer" in case.keys else [f"model.name={model}", "model.static=true"]
    if "stage=align" in case.keys:
        embedding.remove("model.static=true")
    return [f"corpus.path={corpus}", f"output.dir={folder}/out", *embedding, *case.keys]


def find_fault(case: Case, folder: Path, status: int, log: str) -> str | None:
    if status != bool(case.refusal) or (case.refusal or case.message) not in log:
        return f"status {status}: {log[-300:]}"
    if told := re.search(r"Expect about .* and ([\d.]+)([kMG])B", log):
        expected = float(told[1]) * 1000 ** ("kMG".index(told[2]) + 1)
        written = sum(path.stat().st_size for path in folder.glob("out/data/*"))
        if case.message and not written / 2 < expected < 2 * written:
            return f"it expected {expected:,.0f} bytes, and wrote {written:,}"
    return None


def run_capped(keys: list[str], log: Path) -> tuple[int, int]:
    """Run the command, and kill it at the cap. Return its status and its peak of memory."""
    peak = 0
    with log.open("w") as output:
        process = psutil.Popen([sys.executable, "-m", "wordtable", *keys], stdout=output, stderr=subprocess.STDOUT)
        while process.poll() is None:
            with contextlib.suppress(psutil.NoSuchProcess):
                peak = max(peak, process.memory_info().rss)
                if peak > CAP_BYTES:
                    process.kill()
            time.sleep(0.01)
    return process.wait(), peak


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--share", type=float, default=1)
    parser.add_argument("--only", default="", help="run the cases with this in their name")
    asked = parser.parse_args()
    faults = 0
    for name in (name for name in CASES if asked.only in name):
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch)
            case = CASES[name](folder, asked.share)
            keys = list_keys(case, folder, make_model(folder / "model"))
            began = time.monotonic()
            status, peak = run_capped(keys, folder / "log")
            fault = find_fault(case, folder, status, (folder / "log").read_text())
        print(f"{name}: {peak / 1e6:,.0f} MB, {time.monotonic() - began:.0f} s, {fault or 'right'}", flush=True)
        faults += bool(fault)
    return int(faults > 0)


if __name__ == "__main__":
    sys.exit(main())
