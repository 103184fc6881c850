"""Other ways to vectors, each used as its own documentation uses it. None of them writes a file."""

import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

from .contestant import Result, Run

_EXAMPLE = {name: torch.ones(2, 8, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
_SAMPLE = Path(__file__).resolve().parents[2] / "examples" / "sample.txt"


def _make_batches(lengths: list[int], budget: int) -> tuple[list[list[int]], float]:
    """Sort texts by length into batches of so many tokens, padding included. Also return how much they are padded."""
    batches: list[list[int]] = []
    for number in sorted(range(len(lengths)), key=lengths.__getitem__):
        if not batches or (len(batches[-1]) + 1) * lengths[number] > budget:
            batches.append([])
        batches[-1].append(number)
    return batches, sum(len(batch) * lengths[batch[-1]] for batch in batches) / sum(lengths)


def _run_sorted_batches(model: str, forward: Callable[[dict[str, Any]], Any]) -> Run:
    tokenizer = AutoTokenizer.from_pretrained(model)

    @torch.inference_mode()
    def run(texts: list[str], budget: int) -> Result:
        ids = tokenizer(texts).input_ids
        found = {}
        batches, padding = _make_batches(list(map(len, ids)), budget)
        for numbers in batches:
            batch = tokenizer.pad({"input_ids": [ids[number] for number in numbers]}, return_tensors="pt")
            for number, states in zip(numbers, forward(dict(batch)), strict=True):
                found[number] = states[: len(ids[number])]
        return Result(lambda: [(found[number], None) for number in range(len(texts))], padding=padding)

    return run


def run_batches_of_texts(model: str, embed: Callable[[list[str]], list[Any]], read: Callable[[Any], Any]) -> Run:
    """Run a library that tokenizes by itself. It gets the same batches as the others, and their making is not timed."""
    tokenizer = AutoTokenizer.from_pretrained(model)

    def run(texts: list[str], budget: int) -> Result:
        began = time.perf_counter()
        batches, padding = _make_batches(list(map(len, tokenizer(texts).input_ids)), budget)
        sorting = time.perf_counter() - began
        found = {}
        for numbers in batches:
            found.update(zip(numbers, embed([texts[number] for number in numbers]), strict=True))
        return Result(lambda: [read(found[number]) for number in range(len(texts))], sorting, padding=padding)

    return run


def baseline(model: str, dtype: str) -> Run:
    loaded = AutoModel.from_pretrained(model, dtype=getattr(torch, dtype)).eval()
    return _run_sorted_batches(model, lambda batch: loaded(**batch).last_hidden_state)


def _export_once(path: Path, export: Callable[[Path], None]) -> Path:
    """Return the folder of an exported model. `export` fills it, unless an earlier race has."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        unfinished = Path(tempfile.mkdtemp(dir=path.parent))
        export(unfinished)
        unfinished.rename(path)
    return path


def openvino(model: str, precision: str, exports: str) -> Run:
    """Run in f32, in bf16, or with weights and activations in int8 as NNCF's quantization for transformers gives."""
    import openvino as ov

    def export(folder: Path) -> None:
        converted = ov.convert_model(AutoModel.from_pretrained(model, torchscript=True).eval(), example_input=_EXAMPLE)
        if precision == "int8":
            import nncf

            tokenizer = AutoTokenizer.from_pretrained(model)
            lines = _SAMPLE.read_text(encoding="utf-8").splitlines()
            calibration = [{name: tokenizer(line, return_tensors="np")[name] for name in _EXAMPLE} for line in lines]
            converted = nncf.quantize(
                converted, nncf.Dataset(calibration), model_type=nncf.ModelType.TRANSFORMER, subset_size=len(lines)
            )
        ov.save_model(converted, folder / "model.xml", compress_to_fp16=False)

    name = f"openvino-{ov.__version__}-{precision.replace('bf16', 'f32')}-{model}"
    path = _export_once(Path(exports, name.replace("/", "-")), export) / "model.xml"
    compiled = ov.compile_model(path, "CPU", {"INFERENCE_PRECISION_HINT": precision.replace("int8", "f32")})
    return _run_sorted_batches(model, lambda batch: compiled({name: ids.numpy() for name, ids in batch.items()})[0])


def onnx_runtime(model: str, precision: str, exports: str) -> Run:
    """Run after ONNX Runtime's fusions for BERT, in f32 or with its dynamic int8 quantization."""
    import onnx
    import onnxruntime
    from onnxruntime.quantization import quantize_dynamic
    from onnxruntime.transformers.optimizer import optimize_model

    def export(folder: Path) -> None:
        loaded = AutoModel.from_pretrained(
            model, torchscript=True, attn_implementation="eager", add_pooling_layer=False
        ).eval()
        path = str(folder / "fp32.onnx")
        axes = {name: {0: "batch", 1: "tokens"} for name in _EXAMPLE}
        torch.onnx.export(
            loaded, tuple(_EXAMPLE.values()), path, input_names=list(_EXAMPLE), dynamic_axes=axes, dynamo=False
        )
        optimize_model(path, "bert", loaded.config.num_attention_heads, loaded.config.hidden_size).save_model_to_file(
            path
        )
        options = {
            "per_channel": True,
            "reduce_range": True,
            "extra_options": {"DefaultTensorType": onnx.TensorProto.FLOAT},
        }
        quantize_dynamic(path, folder / "int8.onnx", op_types_to_quantize=["MatMul", "Attention"], **options)

    name = f"onnx-{onnxruntime.__version__}-{model}"
    session = onnxruntime.InferenceSession(
        _export_once(Path(exports, name.replace("/", "-")), export) / f"{precision}.onnx"
    )
    kinds = {one.name: "int32" if "int32" in one.type else "int64" for one in session.get_inputs()}
    return _run_sorted_batches(
        model, lambda batch: session.run(None, {name: batch[name].numpy().astype(kinds[name]) for name in kinds})[0]
    )


def sentence_transformers(model: str) -> Run:
    from sentence_transformers import SentenceTransformer

    loaded = SentenceTransformer(model, device="cpu")
    loaded.max_seq_length = 512

    def embed(texts: list[str]) -> list[Any]:
        return loaded.encode(texts, batch_size=len(texts), output_value="token_embeddings")

    return run_batches_of_texts(model, embed, lambda states: (states, None))


def flair(model: str) -> Run:
    from flair.data import Sentence
    from flair.embeddings import TransformerWordEmbeddings

    embeddings = TransformerWordEmbeddings(model, layers="-1", subtoken_pooling="mean", fine_tune=False)

    def read_words(sentence: Any) -> tuple[Any, Any]:
        spans = [(token.start_position, token.end_position) for token in sentence]
        return torch.stack([token.embedding for token in sentence]), spans

    return run_batches_of_texts(model, lambda texts: embeddings.embed(list(map(Sentence, texts))), read_words)
