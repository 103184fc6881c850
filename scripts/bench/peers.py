"""Other ways to vectors, each used as its own documentation uses it. None of them writes a file."""

from collections.abc import Callable
from typing import Any

import torch
from transformers import AutoModel, AutoTokenizer

from .contestant import Result, Run

BATCH = 32


def _sorted_batches(model: str, forward: Callable[[dict[str, Any]], Any]) -> Run:
    tokenizer = AutoTokenizer.from_pretrained(model)

    @torch.inference_mode()
    def run(texts: list[str]) -> Result:
        ids, found = tokenizer(texts).input_ids, {}
        order = sorted(range(len(texts)), key=lambda number: len(ids[number]))
        for at in range(0, len(order), BATCH):
            numbers = order[at : at + BATCH]
            batch = tokenizer.pad({"input_ids": [ids[number] for number in numbers]}, return_tensors="pt")
            for number, states in zip(numbers, forward(dict(batch)), strict=True):
                found[number] = states[: len(ids[number])]
        return Result(lambda: [(found[number], None) for number in range(len(texts))])

    return run


def baseline(model: str, dtype: str) -> Run:
    loaded = AutoModel.from_pretrained(model, dtype=getattr(torch, dtype)).eval()
    return _sorted_batches(model, lambda batch: loaded(**batch).last_hidden_state)


def openvino(model: str, precision: str) -> Run:
    import openvino as ov

    example = {name: torch.ones(2, 8, dtype=torch.int64) for name in ("input_ids", "attention_mask")}
    converted = ov.convert_model(AutoModel.from_pretrained(model, torchscript=True).eval(), example_input=example)
    compiled = ov.compile_model(converted, "CPU", {"INFERENCE_PRECISION_HINT": precision})
    return _sorted_batches(model, lambda batch: compiled({name: ids.numpy() for name, ids in batch.items()})[0])


def sentence_transformers(model: str) -> Run:
    from sentence_transformers import SentenceTransformer

    loaded = SentenceTransformer(model, device="cpu")
    loaded.max_seq_length = 512

    def run(texts: list[str]) -> Result:
        found = loaded.encode(texts, batch_size=BATCH, output_value="token_embeddings")
        return Result(lambda: [(states, None) for states in found])

    return run


def flair(model: str, batch: int) -> Run:
    from flair.data import Sentence
    from flair.embeddings import TransformerWordEmbeddings

    embeddings = TransformerWordEmbeddings(model, layers="-1", subtoken_pooling="mean", fine_tune=False)

    def words(sentence: Any) -> tuple[Any, Any]:
        spans = [(token.start_position, token.end_position) for token in sentence]
        return torch.stack([token.embedding for token in sentence]), spans

    def run(texts: list[str]) -> Result:
        sentences = [Sentence(text) for text in texts]
        for at in range(0, len(sentences), batch):
            embeddings.embed(sentences[at : at + batch])
        return Result(lambda: [words(sentence) for sentence in sentences])

    return run
