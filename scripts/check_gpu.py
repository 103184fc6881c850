"""Checks the GPU path against transformers' fp32 forward on the CPU, then measures the whole stage on the GPU.

Where the model cannot be downloaded, random weights of BERT-base's shape stand in. Exits with 1 if a check fails.
"""

import argparse
import random
import shutil
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import torch
from tokenizers import BertWordPieceTokenizer
from transformers import AutoModel, AutoTokenizer, BertConfig, BertModel, PreTrainedTokenizerFast, logging

from bench.ours import extract
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.model.attention import has_varlen
from wordtable.model.device import DTYPES, choose_device, native_precisions
from wordtable.model.files import find_model
from wordtable.table.columns import vectors_of

SAMPLE = Path(__file__).resolve().parents[1] / "examples" / "sample.txt"


def random_bert(folder: Path) -> str:
    trained = BertWordPieceTokenizer(lowercase=False)
    trained.train([str(SAMPLE)], min_frequency=1, show_progress=False)
    trained = BertWordPieceTokenizer(trained.get_vocab(), lowercase=False)  # only now does it add [CLS] and [SEP]
    PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, unk_token="[UNK]", pad_token="[PAD]").save_pretrained(
        folder
    )
    torch.manual_seed(0)
    BertModel(BertConfig()).save_pretrained(folder)
    return str(folder)


def made_up_texts(size: int) -> list[str]:
    """About so many bytes of sentences and paragraphs, no two alike."""
    words, draw, texts = SAMPLE.read_text(encoding="utf-8").split(), random.Random(0), []
    while size > 0:
        texts.append(" ".join(draw.choices(words, k=draw.randrange(5, draw.choice([30, 200])))))
        size -= len(texts[-1])
    return texts


def parity(model: str, device: str) -> bool:
    texts, passed = made_up_texts(6000), True
    exact = vectors_of(WordEmbedder(model, backend="reference", precision="fp32", device="cpu").embed(texts))
    real = exact.any(axis=1)
    for backend in ("auto", "reference"):
        for precision in ("fp32", "auto"):
            found = vectors_of(WordEmbedder(model, backend=backend, precision=precision, device=device).embed(texts))
            a, b = found[real].astype(float), exact[real].astype(float)
            worst = (np.abs(a - b).max(axis=1) / np.linalg.norm(b, axis=1)).max()
            cosine = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
            faithful = cosine.mean() >= 0.9999 and np.mean(cosine >= 0.999) >= 0.99 and cosine.min() >= 0.98
            holds = worst <= 1e-4 if precision == "fp32" else faithful
            passed &= bool(holds)
            figures = f"largest difference {worst:.1e}, cosine {cosine.mean():.6f} mean and {cosine.min():.5f} least"
            print(f"{'ok    ' if holds else 'FAILED'} model.backend={backend} model.precision={precision}: {figures}")
    return passed


def baseline_rate(model: str, device: torch.device, texts: list[str]) -> float:
    """Tokens a second of transformers in fp32 with sorted batches of 32, copied back to the host."""
    tokenizer, loaded = AutoTokenizer.from_pretrained(model), AutoModel.from_pretrained(model, dtype=torch.float32)
    loaded.to(device).eval()
    with torch.inference_mode():
        loaded(**tokenizer(texts[:1], truncation=True, max_length=512, return_tensors="pt").to(device))
        began = time.perf_counter()
        ids = sorted(tokenizer(texts, truncation=True, max_length=512).input_ids, key=len)
        for at in range(0, len(ids), 32):
            batch = tokenizer.pad({"input_ids": ids[at : at + 32]}, return_tensors="pt")
            loaded(**batch.to(device)).last_hidden_state.cpu()
    return sum(map(len, ids)) / (time.perf_counter() - began)


def speed(model: str, device: torch.device, megabytes: float, folder: Path) -> None:
    texts = made_up_texts(int(megabytes * 1e6))
    (folder / "corpus.txt").write_text("\n".join(texts), encoding="utf-8")
    tokens = sum(map(len, AutoTokenizer.from_pretrained(model)(texts, verbose=False).input_ids))
    baseline = baseline_rate(model, device, texts[: max(len(texts) // 10, 32)])
    print(f"{baseline:12,.0f} tokens a second: the baseline")
    runs = [({}, "float32"), ({}, "float16"), ({"precision": "fp32"}, "float32"), ({"static": True}, "float32")]
    for keys, dtype in runs:
        began = time.perf_counter()
        loading = extract(
            folder / "corpus.txt", folder / "table", {"name": model, "device": str(device), **keys}, dtype=dtype
        )
        rate, made = tokens / (time.perf_counter() - began - loading), open_table(folder / "table").manifest or {}
        print(f"{rate:12,.0f} tokens a second: {made['backend']}, {made['precision']}, {dtype}, {rate / baseline:.1f}x")
        shutil.rmtree(folder / "table")


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", default="google-bert/bert-base-multilingual-cased", help="or the word random")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--megabytes", type=float, default=16, help="of text; its table is about 600 times as large")
    asked = parser.parse_args()
    logging.disable_progress_bar()
    device = choose_device(asked.device)
    flash = [name for name in native_precisions(device) if has_varlen(device, DTYPES[name], 64, False)]
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else device
    print(f"{name}, torch {torch.__version__}; variable-length attention in: {', '.join(flash) or 'no precision'}")
    with tempfile.TemporaryDirectory() as scratch:
        try:
            model = None if asked.model == "random" else str(find_model(asked.model).folder)
        except WordtableError as error:
            print(f"{error}\nGoing on with random weights.")
            model = None
        model = model or random_bert(Path(scratch, "model"))
        passed = parity(model, asked.device)
        speed(model, device, asked.megabytes, Path(scratch))
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WordtableError as error:
        sys.exit(f"error: {error}")
