"""Checks the GPU path against transformers' fp32 forward on the CPU, then measures the whole stage on the GPU.

It uses random weights of each tuned family, and so needs no network. --model adds a real one. It exits with 1 if a
vector is wrong, if `auto` or the tuned backend fell back, or if variable-length attention is missing.
"""

import argparse
import contextlib
import io
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
from tokenizers import BertWordPieceTokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedTokenizerFast, logging

from wordtable import WordEmbedder, WordtableError, open_table, vectors
from wordtable.job.work.shard_embedder import ShardEmbedder
from wordtable.model.attention import has_varlen
from wordtable.model.device import choose_device
from wordtable.running import run_stage
from wordtable.settings.declare import build
from wordtable.settings.schema import Settings
from wordtable.table.reader import Table

SAMPLE = Path(__file__).resolve().parents[1] / "examples" / "sample.txt"
SMALL: dict[str, float] = {
    "hidden_size": 128,
    "num_hidden_layers": 3,
    "num_attention_heads": 2,
    "intermediate_size": 256,
}
SMALL["initializer_range"] = 0.1  # with the usual 0.02 attention is so even that a mistake in it hardly shows
FAMILIES = {
    "bert": {},
    "roberta": {"max_position_embeddings": 514},
    "distilbert": {"hidden_dim": 256},
    "electra": {"embedding_size": 64},
    "mpnet": {"max_position_embeddings": 514},
    "modernbert": {"pad_token_id": 0},
    "llama": {"num_key_value_heads": 1},
    "qwen2": {"num_key_value_heads": 1},
    "qwen3": {"num_key_value_heads": 1, "head_dim": 64},
    "gpt2": {},
}


def save_random(folder: Path, kind: str, **config: float) -> str:
    trained = BertWordPieceTokenizer(lowercase=False)
    trained.train([str(SAMPLE)], min_frequency=1, show_progress=False)
    trained = BertWordPieceTokenizer(trained.get_vocab(), lowercase=False)  # only now does it add [CLS] and [SEP]
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, unk_token="[UNK]", pad_token="[PAD]")
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(kind, vocab_size=len(tokenizer), **config)).save_pretrained(folder)
    return str(folder)


def report(holds: bool, text: str) -> bool:
    print(f"{'ok    ' if holds else 'FAILED'} {text}", flush=True)
    return bool(holds)


def make_up_texts(size: int) -> list[str]:
    """Make about so many bytes of sentences and paragraphs, no two alike."""
    words = SAMPLE.read_text(encoding="utf-8").split()
    draw = random.Random(0)
    texts = []
    while size > 0:
        texts.append(" ".join(draw.choices(words, k=draw.randrange(5, draw.choice([30, 200])))))
        size -= len(texts[-1])
    return texts


def make_table(folder: Path, texts: list[str], model: dict[str, Any], **keys: Any) -> Table:
    """Run the whole stage, as a job does. Only there do the vectors come through pinned memory."""
    shutil.rmtree(folder, ignore_errors=True)
    corpus = folder.with_suffix(".txt")
    corpus.write_text("\n".join(texts), encoding="utf-8")
    values = {"corpus": {"path": str(corpus)}, "model": model, **keys}
    values["output"] = keys.get("output", {}) | {"dir": str(folder)}
    with contextlib.redirect_stdout(io.StringIO()):
        run_stage(build(Settings, values))
    return open_table(folder)


def check_parity(name: str, model: str, device: torch.device, is_tuned: bool, folder: Path) -> bool:
    texts = make_up_texts(3000)
    passed = True
    exact = vectors(WordEmbedder(model, backend="reference", precision="fp32", device="cpu").embed(texts))
    real = exact.any(axis=1)
    kind = AutoConfig.from_pretrained(model).model_type
    # ModernBERT has no faster precision on a GPU. A real model may overflow in fp16, and then has bf16.
    fast = ["fp32"] if kind == "modernbert" else ["fp16"] if is_tuned else ["fp16", "bf16"]
    for backend, precision in (("auto", "fp32"), ("auto", "auto"), ("reference", "fp32"), ("reference", "auto")):
        keys = {"name": model, "backend": backend, "precision": precision, "device": str(device)}
        table = make_table(folder, texts, keys, worker={"preparers": 0, "processes": 1})
        made = table.manifest or {}
        a = table.vectors()[real].astype(float)
        b = exact[real].astype(float)
        worst = (np.abs(a - b).max(axis=1) / np.linalg.norm(b, axis=1)).max()
        cosine = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
        faithful = cosine.mean() >= 0.9999 and np.mean(cosine >= 0.999) >= 0.99 and cosine.min() >= 0.98
        holds = worst <= 1e-4 if precision == "fp32" else faithful and made["precision"] in fast
        holds = holds and (made["backend"] == "tuned" or backend == "reference" or not is_tuned)
        figures = f"largest difference {worst:.1e}, cosine {cosine.mean():.6f} mean and {cosine.min():.5f} least"
        passed &= report(holds, f"{name}, {precision}: ran {made['backend']} in {made['precision']}; {figures}")
    return passed


def measure_baseline(model: str, device: torch.device, texts: list[str]) -> float:
    """Return the tokens a second of transformers in fp32 with sorted batches of 32, copied back to the host."""
    tokenizer = AutoTokenizer.from_pretrained(model)
    loaded = AutoModel.from_pretrained(model, dtype=torch.float32)
    loaded.to(device).eval()
    with torch.inference_mode():
        loaded(**tokenizer(texts[:1], truncation=True, max_length=512, return_tensors="pt").to(device))
        began = time.perf_counter()
        ids = sorted(tokenizer(texts, truncation=True, max_length=512).input_ids, key=len)
        for at in range(0, len(ids), 32):
            batch = tokenizer.pad({"input_ids": ids[at : at + 32]}, return_tensors="pt")
            loaded(**batch.to(device)).last_hidden_state.cpu()
    return sum(map(len, ids)) / (time.perf_counter() - began)


def measure_speed(model: str, device: torch.device, megabytes: float, folder: Path) -> None:
    """Time the stage from its first shard on, when the model is loaded and the tokenizing processes have started."""
    texts = make_up_texts(int(megabytes * 1e6))
    tokens = sum(map(len, AutoTokenizer.from_pretrained(model)(texts, verbose=False).input_ids))
    baseline = measure_baseline(model, device, texts[: max(len(texts) // 10, 32)])
    print(f"{baseline:12,.0f} tokens a second: the baseline")
    starts: list[float] = []
    make = ShardEmbedder.make

    def make_timed(*arguments: Any) -> None:
        starts.append(time.perf_counter())
        make(*arguments)

    runs = [({}, "float32"), ({}, "float16"), ({"precision": "fp32"}, "float32"), ({"static": True}, "float32")]
    for keys, dtype in runs:
        starts.clear()
        wanted = {"name": model, "device": str(device), **keys}
        with patch.object(ShardEmbedder, "make", make_timed):
            made = make_table(folder, texts, wanted, output={"dtype": dtype}, worker={"processes": 1}).manifest or {}
        rate = tokens / (time.perf_counter() - starts[0])
        print(f"{rate:12,.0f} tokens a second: {made['backend']}, {made['precision']}, {dtype}, {rate / baseline:.1f}x")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a real model to check and measure too; by default random weights are measured")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--megabytes", type=float, default=16, help="of text; its table is about 600 times as large")
    parser.add_argument("--families", nargs="+", choices=FAMILIES, default=list(FAMILIES))
    asked = parser.parse_args(arguments)
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    device = choose_device(asked.device)
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, torch {torch.__version__}")
    has_flash = all(
        has_varlen(device, dtype, 64, causal) for dtype in (torch.float16, torch.bfloat16) for causal in (False, True)
    )
    passed = report(has_flash, "variable-length attention")
    with tempfile.TemporaryDirectory() as scratch:
        table = Path(scratch, "table")
        for kind in asked.families:
            model = save_random(Path(scratch, kind), kind, **SMALL, **FAMILIES[kind])
            passed &= check_parity(kind, model, device, True, table)
        if asked.model:
            passed &= check_parity(asked.model, asked.model, device, False, table)
        if asked.megabytes:
            measure_speed(asked.model or save_random(Path(scratch, "base"), "bert"), device, asked.megabytes, table)
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WordtableError as error:
        sys.exit(f"error: {error}")
