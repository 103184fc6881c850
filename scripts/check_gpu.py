"""Checks every kind of table on the GPU against transformers' fp32 forward on the CPU, and then measures the speed.

It uses random weights, and so needs no network. --model adds a real one. It exits with 1 if a result is wrong, or if
the tuned backend, fp16 or flash attention is not used on a GPU that has it. It also says which Triton kernels ran.
"""

import argparse
import contextlib
import io
import logging as log
import random
import shutil
import sys
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from importlib.util import find_spec
from itertools import product
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pyarrow as pa
import torch
import transformers
from tokenizers import BertWordPieceTokenizer
from transformers import AutoConfig, AutoModel, AutoTokenizer, PreTrainedTokenizerFast, logging

from wordtable import WordtableError, open_table, vectors
from wordtable.job.work.shard_embedder import ShardEmbedder
from wordtable.model.attention import has_varlen
from wordtable.model.device import choose_device, native_precisions
from wordtable.model.gpu import choice
from wordtable.running import run_stage
from wordtable.settings.declare import set_keys
from wordtable.settings.schema import Settings
from wordtable.table.reader import Table
from wordtable.table.vectors import vectors_of
from wordtable.vector_columns import list_vector_columns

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
# The largest difference of a vector's value in fp32, over the vector's length. A narrow type may round the other way.
TOLERANCES = {"float32": 1e-4, "float16": 1e-3, "int8": 1e-2}

Finding = tuple[bool, str]  # whether a comparison holds, and its figures


@dataclass(frozen=True)
class Case:
    """A table to compare: its keys, and the family and the head of its random model."""

    keys: dict[str, Any] = field(default_factory=dict)
    kind: str = "bert"
    head: str = ""


READOUTS = {
    "extra-vectors": Case({"output.extra_vectors": ["1:first", "2:max"], "output.dtype": "float16"}),
    "causal-scores": Case({"output.scores": ["surprisal", "corrected_surprisal", "entropy"]}, "gpt2", "ForCausalLM"),
    "masked-scores": Case({"output.scores": ["pseudo_surprisal"], "window.size": 16}, head="ForMaskedLM"),
    "documents": Case({"stage": "documents"}),
    "links": Case({"stage": "align", "align.method": "itermax"}),
    "softmax-links": Case({"stage": "align", "align.method": "softmax"}),
    "word-predictions": Case({"output.predictions": True}, head="ForTokenClassification"),
    "text-predictions": Case({"stage": "documents", "output.predictions": True}, head="ForSequenceClassification"),
    "projection": Case({"output.dim": 32}),
    "int8": Case({"output.dtype": "int8"}),
}


def save_random(folder: Path, kind: str, head: str = "", **config: float) -> str:
    trained = BertWordPieceTokenizer(lowercase=False)
    trained.train([str(SAMPLE)], min_frequency=1, show_progress=False)
    trained = BertWordPieceTokenizer(trained.get_vocab(), lowercase=False)  # only now does it add [CLS] and [SEP]
    special = {"unk_token": "[UNK]", "pad_token": "[PAD]", "mask_token": "[MASK]", "sep_token": "[SEP]"}
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, **special)
    tokenizer.save_pretrained(folder)
    torch.manual_seed(0)
    shape = AutoConfig.for_model(kind, vocab_size=len(tokenizer), **config)
    getattr(transformers, f"AutoModel{head}").from_config(shape).save_pretrained(folder)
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


def make_table(folder: Path, texts: list[str], keys: dict[str, Any]) -> Table:
    """Run the whole stage, as a job does. Only there do the vectors come through pinned memory."""
    shutil.rmtree(folder, ignore_errors=True)
    corpus = folder.with_name("corpus.txt")  # one name for all tables, since it is part of each doc_id
    corpus.write_text("\n".join(texts), encoding="utf-8")
    keys = keys | {"corpus.path": str(corpus), "output.dir": str(folder), "worker.processes": 1}
    with contextlib.redirect_stdout(io.StringIO()):
        run_stage(set_keys(Settings(), keys))
    return open_table(folder)


def compare_vectors(found: np.ndarray, right: np.ndarray, tolerance: float | None) -> Finding:
    """Hold vectors to a tolerance, or without one to the fidelity limits of `model.precision=auto`."""
    real = right.any(axis=1)
    a, b = found[real].astype(float), right[real].astype(float)
    worst = (np.abs(a - b).max(axis=1) / np.linalg.norm(b, axis=1)).max()
    cosine = (a * b).sum(axis=1) / np.linalg.norm(a, axis=1) / np.linalg.norm(b, axis=1)
    is_faithful = cosine.mean() >= 0.9999 and np.mean(cosine >= 0.999) >= 0.99 and cosine.min() >= 0.98
    holds = worst <= tolerance if tolerance else is_faithful and worst <= 0.2  # a cosine misses a wrong scale
    figures = f"largest difference {worst:.1e}, cosine {cosine.mean():.6f} mean and {cosine.min():.5f} least"
    return holds and not found[~real].any(), figures


def compare_links(found: pa.Table, right: pa.Table) -> Finding:
    """Compare two tables of links. Rounding may decide a near tie the other way, so a few links may differ."""

    def read_scores(rows: pa.Table) -> dict[tuple[int, ...], float]:
        return {(row["doc_index"], row["source_index"], row["target_index"]): row["score"] for row in rows.to_pylist()}

    a, b = read_scores(found), read_scores(right)
    shared = a.keys() & b.keys()
    agreeing = sum(abs(a[link] - b[link]) <= 0.01 for link in shared) / len(a.keys() | b.keys())
    return agreeing >= 0.97, f"{agreeing:.1%} of the links agree"


def compare_rows(found: pa.Table, right: pa.Table, is_fp32: bool) -> Iterator[Finding]:
    """Compare every column of two tables."""
    if "source_index" in right.column_names:
        yield compare_links(found, right)
        return
    if (found.schema.names, len(found)) != (right.schema.names, len(right)):
        yield False, "the rows or columns differ"
        return
    columns = {column.name: column for column in list_vector_columns(right.schema)}
    scales = {column.scale for column in columns.values()}
    for name in right.column_names:
        if name == "logits":
            worst = np.abs(vectors_of(found, name) - vectors_of(right, name)).max()
            yield worst <= (1e-3 if is_fp32 else 0.05), f"logits within {worst:.1e}"
        elif name == "prediction":  # of two classes with nearly the same logit, either is right
            logits = vectors_of(right, "logits")
            chosen = logits[np.arange(len(logits)), found[name].fill_null(0).to_numpy()]
            wrong = np.count_nonzero(chosen < logits.max(axis=1) - 0.05)
            yield not wrong, f"{wrong} wrong labels"
        elif name in columns:
            tolerance = TOLERANCES[columns[name].dtype] if is_fp32 else None
            holds, figures = compare_vectors(vectors(found, name), vectors(right, name), tolerance)
            yield holds, f"{name}: {figures}"
        elif name in scales:
            continue
        elif pa.types.is_floating(right[name].type):
            worst = np.abs(found[name].fill_null(-1).to_numpy() - right[name].fill_null(-1).to_numpy()).max()
            yield worst <= 0.01, f"{name} within {worst:.1e} bits"
        elif found[name] != right[name]:
            yield False, f"{name} differs"


def check_case(name: str, case: Case, model: str, device: torch.device, folder: Path, is_random: bool = True) -> bool:
    """Make a table in fp32 and in `auto`, and compare both with the CPU's. Word vectors are made with both backends."""
    texts = make_up_texts(3000)
    if case.keys.get("stage") == "align":
        texts = [f"{text} ||| {' '.join(reversed(text.split()))}" for text in texts]
    keys = case.keys | {"model.name": model, "worker.preparers": 0}
    on_cpu = keys | {"model.backend": "reference", "model.precision": "fp32", "model.device": "cpu"}
    right = make_table(folder / "right", texts, on_cpu).rows()
    # A real model may fail its trial in fp16. ModernBERT and scores never run in it.
    needs_fp16 = is_random and "fp16" in native_precisions(device)
    needs_fp16 = needs_fp16 and case.kind != "modernbert" and "output.scores" not in keys
    passed = True
    for backend, precision in product(["auto"] if case.keys else ["auto", "reference"], ["fp32", "auto"]):
        on_device = keys | {"model.backend": backend, "model.precision": precision, "model.device": str(device)}
        table = make_table(folder / "found", texts, on_device)
        if "output.dim" in keys:  # rounding turns components of similar variance, so both sides take the same ones
            same_components = {"output.dim": None, "output.projection": str(folder / "found")}
            right = make_table(folder / "right", texts, on_cpu | same_components).rows()
        made = table.manifest or {}
        findings = list(compare_rows(table.rows(), right, made["precision"] == "fp32"))
        if needs_fp16 and precision == "auto" and made["precision"] != "fp16":
            findings.append((False, "it should have run in fp16"))
        if is_random and backend == "auto" and made["backend"] != "tuned":
            findings.append((False, "it should have run tuned"))
        ran = f"{name}, {precision}: ran {made['backend']} in {made['precision']}"
        passed &= report(all(holds for holds, _ in findings), "; ".join([ran, *(text for _, text in findings)]))
    return passed


def check_flash_attention(device: torch.device) -> bool:
    if "bf16" not in native_precisions(device) or device.type != "cuda":
        print("Flash attention needs an Ampere GPU or a newer one, so it is not checked.")
        return True
    kinds = product((torch.float16, torch.bfloat16), (False, True))
    return report(all(has_varlen(device, dtype, 64, causal) for dtype, causal in kinds), "flash attention")


@contextlib.contextmanager
def record_kernel_choices() -> Iterator[list[log.LogRecord]]:
    """Collect the log records that say, for each step, whether a Triton kernel or plain torch runs it."""
    handler = BufferingHandler(sys.maxsize)
    choice.log.addHandler(handler)
    choice.log.setLevel(log.INFO)
    try:
        yield handler.buffer
    finally:
        choice.log.setLevel(log.NOTSET)
        choice.log.removeHandler(handler)


def report_kernel_choices(records: Sequence[log.LogRecord]) -> bool:
    """Print each distinct choice. A wrong kernel fails the check, while one that is slow or cannot run is a note."""
    # The first two arguments are the step and the precision. The last record is that of the widest model.
    latest = {(record.msg, *list(record.args or ())[:2]): record for record in records}
    passed = True
    for record in latest.values():
        if record.levelno >= log.WARNING:
            passed = report(False, record.getMessage())
        else:
            print(f"note   {record.getMessage()}")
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


def count_tokens(model: str, texts: list[str]) -> int:
    return sum(map(len, AutoTokenizer.from_pretrained(model)(texts, verbose=False).input_ids))


def time_stage(folder: Path, texts: list[str], keys: dict[str, Any]) -> tuple[Table, float]:
    """Make a table. Count the seconds from when the model is loaded and the first shard is read, until the manifest."""
    starts: list[float] = []
    read = ShardEmbedder.read

    def read_timed(*arguments: Any) -> Any:
        starts.append(time.perf_counter())
        return read(*arguments)

    with patch.object(ShardEmbedder, "read", read_timed):
        table = make_table(folder, texts, keys)
    return table, time.perf_counter() - starts[0]


def measure_words(model: str, device: torch.device, texts: list[str], folder: Path) -> None:
    tokens = count_tokens(model, texts)
    baseline = measure_baseline(model, device, texts[: max(len(texts) // 10, 32)])
    print(f"{baseline:12,.0f} tokens a second: word vectors from a loop over transformers in fp32")
    for keys in ({}, {"output.dtype": "float16"}, {"model.precision": "fp32"}, {"model.static": True}):
        table, seconds = time_stage(folder, texts, keys | {"model.name": model, "model.device": str(device)})
        made = table.manifest or {}
        how = f"{made['backend']}, {made['precision']}, {keys.get('output.dtype', 'float32')}"
        print(f"{tokens / seconds:12,.0f} tokens a second: {how}, {tokens / seconds / baseline:.1f}x")


def race_documents(model: str, device: torch.device, texts: list[str], folder: Path) -> bool:
    """Race stage=documents, which also writes its table, against the fastest of some settings of `encode`."""
    if not find_spec("sentence_transformers"):
        print("There is no race for documents, because sentence-transformers is not installed.")
        return True
    from sentence_transformers import SentenceTransformer

    peer = SentenceTransformer(model, device=str(device), local_files_only=True)
    peer.to(torch.float16 if "fp16" in native_precisions(device) else torch.float32)
    lengths = map(len, peer.tokenizer(texts, verbose=False).input_ids)
    # sentence-transformers would cut a longer text short.
    texts = [text for text, length in zip(texts, lengths, strict=True) if length <= peer.max_seq_length]
    tokens = count_tokens(model, texts)
    fastest = float("inf")
    for size in (32, 128, 512):
        peer.encode_document(texts[:size], batch_size=size)
        began = time.perf_counter()
        theirs = peer.encode_document(texts, batch_size=size)
        seconds = time.perf_counter() - began
        fastest = min(fastest, seconds)
        print(f"{tokens / seconds:12,.0f} tokens a second: sentence-transformers, {peer.dtype}, batches of {size}")
    del peer
    table, seconds = time_stage(folder, texts, {"stage": "documents", "model.name": model, "model.device": str(device)})
    print(f"{tokens / seconds:12,.0f} tokens a second: stage=documents, {fastest / seconds:.1f}x the fastest of those")
    cosine = torch.cosine_similarity(torch.tensor(table.vectors()), torch.tensor(theirs).float()).mean()
    return report(cosine >= 0.999, f"the race's two sides agree, with a mean cosine of {cosine:.5f}")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", help="a real model to check and measure too; by default random weights are measured")
    parser.add_argument("--device", default="cuda:0")
    parser.add_argument("--megabytes", type=float, default=16, help="of text; its table is about 600 times as large")
    parser.add_argument("--families", nargs="*", choices=FAMILIES, default=list(FAMILIES))
    parser.add_argument("--readouts", nargs="*", choices=READOUTS, default=list(READOUTS))
    asked = parser.parse_args(arguments)
    logging.disable_progress_bar()
    logging.set_verbosity_error()
    device = choose_device(asked.device)
    print(f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else device}, torch {torch.__version__}")
    passed = check_flash_attention(device)
    cases = {kind: Case(kind=kind) for kind in asked.families} | {name: READOUTS[name] for name in asked.readouts}
    with tempfile.TemporaryDirectory() as scratch, record_kernel_choices() as choices:
        folder = Path(scratch)
        for name, case in cases.items():
            model = save_random(folder / name, case.kind, case.head, **SMALL, **FAMILIES[case.kind])
            try:
                passed &= check_case(name, case, model, device, folder)
            except WordtableError as error:
                passed &= report(False, f"{name}: {error}")
        if asked.model:
            passed &= check_case(asked.model, Case(), asked.model, device, folder, is_random=False)
        if asked.megabytes:
            model = asked.model or save_random(folder / "base", "bert")
            texts = make_up_texts(int(asked.megabytes * 1e6))
            measure_words(model, device, texts, folder / "timed")
            passed &= race_documents(model, device, texts, folder / "timed")
        passed &= report_kernel_choices(choices)
    return 0 if passed else 1


if __name__ == "__main__":
    try:
        sys.exit(main())
    except WordtableError as error:
        sys.exit(f"error: {error}")
