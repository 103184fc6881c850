"""A shuffled epoch from `by_document`, beside one from a `datasets` copy; and a dry run, beside the run itself."""

import json
import multiprocessing
import statistics
import tempfile
import time
from pathlib import Path
from typing import Any

import pyarrow as pa
from torch.utils.data import DataLoader

import wordtable
from wordtable.arrays import offsets

from .contestant import peak_memory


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
    return {
        "sentences a second": {
            "by_document": len(ours) / statistics.median(one for one, _ in seconds),
            "datasets": len(ours) / statistics.median(other for _, other in seconds),
            "ratio": statistics.median(other / one for one, other in seconds),
        },
        "peak bytes of an epoch": {"small": peaks[0], "ten times the table": peaks[1], "ratio": peaks[1] / peaks[0]},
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
