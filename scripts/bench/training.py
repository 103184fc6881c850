"""Epochs from `by_document` and `shuffled`, beside `datasets` and NumPy; and a dry run, beside the run itself."""

import json
import multiprocessing
import statistics
import tempfile
import time
from collections.abc import Iterable
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from torch.utils.data import DataLoader

import wordtable
from wordtable.arrays import offsets

from .contestant import peak_memory

_BATCH_ROWS = 1024
_DATASETS_BATCHES = 20  # are timed, since a whole epoch takes long


def measure(model: str, sentences: list[str], rounds: int) -> dict[str, dict[str, float]]:
    import datasets

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = (_make_table(model, sentences * times, folder / str(times)) for times in (2, 20))
        ours = wordtable.open_table(small).by_document(["n_pieces"])
        _copy_by_sentence(small).save_to_disk(folder / "copy")
        theirs = datasets.load_from_disk(folder / "copy").with_format("torch")
        seconds = [(_time_epoch(ours, ours.collate), _time_epoch(theirs, ours.collate)) for _ in range(rounds)]
        with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
            peaks = pool.map(_measure_epoch_memory, [small, large], chunksize=1)
            row_peaks = pool.map(_measure_shuffled_memory, [small, large], chunksize=1)
        row_rates = compare_shuffled(large, folder, rounds)
    return {
        "sentences a second": {
            "by_document": len(ours) / statistics.median(one for one, _ in seconds),
            "datasets": len(ours) / statistics.median(other for _, other in seconds),
            "ratio": statistics.median(other / one for one, other in seconds),
        },
        "peak bytes of an epoch": {"small": peaks[0], "ten times the table": peaks[1], "ratio": peaks[1] / peaks[0]},
        "shuffled rows a second": row_rates,
        "peak bytes of shuffled rows": {
            "small": row_peaks[0],
            "ten times the table": row_peaks[1],
            "ratio": row_peaks[1] / row_peaks[0],
        },
    }


def compare_shuffled(path: str, folder: Path, rounds: int) -> dict[str, float]:
    """Time shuffled batches of a warm table's vectors. The copies for NumPy and `datasets` go into `folder`."""
    import datasets

    table = wordtable.open_table(path)
    ours = table.shuffled(_BATCH_ROWS)
    np.save(folder / "vectors.npy", table.vectors())
    memmap = np.load(folder / "vectors.npy", mmap_mode="r")
    datasets.Dataset(table.rows(["embedding"]), fingerprint="rows").save_to_disk(folder / "rows")
    theirs = datasets.load_from_disk(folder / "rows").with_format("torch")

    def read_memmap(epoch: int) -> Iterable[Any]:
        order = np.random.default_rng(epoch).permutation(len(memmap))
        for start in range(0, len(order), _BATCH_ROWS):
            yield memmap[order[start : start + _BATCH_ROWS]]

    rates = []
    for epoch in range(rounds + 1):
        ours.set_epoch(epoch)
        their_batches = islice(theirs.shuffle(epoch).iter(_BATCH_ROWS), _DATASETS_BATCHES)
        contestants = (
            (one["embedding"] for one in ours),
            read_memmap(epoch),
            (one["embedding"] for one in their_batches),
        )
        rates.append([_measure_rate(batches) for batches in contestants])
    del rates[0]  # that round warms the caches
    return {
        **dict(zip(("shuffled", "memmap", "datasets"), np.median(rates, axis=0).tolist(), strict=True)),
        "ratio to memmap": statistics.median(one / other for one, other, _ in rates),
        "ratio to datasets": statistics.median(one / other for one, _, other in rates),
    }


def compare_dry_run(model: str, texts: list[str]) -> dict[str, dict[str, float]]:
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "a.txt").write_text("\n".join(f"{at} {text}" for at, text in enumerate(texts)), encoding="utf-8")
        job = {"corpus.path": f"{folder}/a.txt", "model.name": model, "output.dir": f"{folder}/table"}
        job["output.shard_bytes"] = "200000"
        keys = [f"{key}={value}" for key, value in job.items()]
        told = json.loads(wordtable.run([*keys, "worker.dry_run=true"]).output)
        manifest = wordtable.run(keys).manifest or {}
    real = {"rows": manifest["rows"], "bytes": sum(shard["bytes"] for shard in manifest["shards"])}
    real["seconds"] = manifest["runs"][0]["seconds"]
    return {name: {"told": told[name], "real": real[name], "ratio": told[name] / real[name]} for name in real}


def _make_table(model: str, texts: list[str], folder: Path) -> str:
    folder.mkdir()
    (folder / "a.txt").write_text("\n".join(texts), encoding="utf-8")
    keys = {"corpus.path": folder / "a.txt", "model.name": model, "model.static": True, "output.dir": folder / "table"}
    return str(wordtable.run(keys).path)


def _copy_by_sentence(path: str) -> Any:
    import datasets

    rows = wordtable.open_table(path).rows(["doc_index", "embedding", "n_pieces"])
    counts = rows["doc_index"].value_counts().field("counts").to_numpy()
    columns = {name: rows[name].combine_chunks() for name in ("embedding", "n_pieces")}
    edges = offsets(counts).astype("int32")
    return datasets.Dataset(pa.table({name: pa.ListArray.from_arrays(edges, one) for name, one in columns.items()}))


def _time_epoch(data: Any, collate: Any) -> float:
    began = time.perf_counter()
    for _ in DataLoader(data, batch_size=32, shuffle=True, collate_fn=collate):
        pass
    return time.perf_counter() - began


def _measure_epoch_memory(path: str) -> int:
    data = wordtable.open_table(path).by_document(["n_pieces"])
    _time_epoch(data, data.collate)
    return peak_memory()


def _measure_rate(batches: Iterable[Any]) -> float:
    """Return the rows for each second of CPU time."""
    began = time.process_time()
    rows = sum(map(len, batches))
    return rows / (time.process_time() - began)


def _measure_shuffled_memory(path: str) -> int:
    _measure_rate(wordtable.open_table(path).shuffled(_BATCH_ROWS, columns=["n_pieces"]))
    return peak_memory()
