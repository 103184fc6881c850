"""Tiny checkpoints whose tokenizers merge across the edge of a prompt, and sentence-transformers as their reference."""

import json

import numpy as np
import torch
import transformers
from sentence_transformers import SentenceTransformer
from sentence_transformers.sentence_transformer import modules
from tokenizers import Tokenizer, models, pre_tokenizers, processors, trainers

from tests.plain import vectors

TEXTS = ["the sea", "//old: The Man:", "\nthe old man.", "  two  spaces \n", "s of the sea, and a long way home", "é"]
CHATML = (
    "{% for message in messages %}<|im_start|>{{ message.role }}\n{{ message.content }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)
_SPECIAL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>", "<turn>"]
_TRAINING = [*TEXTS, "Query:the Query://old passages passage: query: user\n\n\nthe Man:. man.. system assistant"]


def make_tokenizer(kind="bytes", *, framed=False, **options):
    """Train a byte-level or a SentencePiece-like BPE. A `framed` one puts special tokens around each text."""
    backend = Tokenizer(models.BPE(unk_token=None if kind == "bytes" else _SPECIAL[0]))
    if kind == "bytes":
        backend.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    else:
        backend.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    alphabet = pre_tokenizers.ByteLevel.alphabet()
    trainer = trainers.BpeTrainer(special_tokens=_SPECIAL, initial_alphabet=alphabet, show_progress=False)
    backend.train_from_iterator(_TRAINING * 2, trainer)
    if framed:
        backend.post_processor = processors.TemplateProcessing(
            single="<turn> $A <|im_end|>", special_tokens=[("<turn>", 3), ("<|im_end|>", 2)]
        )
    roles = {"bos_token": _SPECIAL[0], "eos_token": _SPECIAL[0], "pad_token": "<|im_end|>", "model_max_length": 128}
    return transformers.PreTrainedTokenizerFast(tokenizer_object=backend, **roles | options)


def save_model(folder, tokenizer=None, architecture="LlamaForCausalLM", **config):
    tokenizer = tokenizer or make_tokenizer()
    kind = getattr(transformers, architecture)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4, "intermediate_size": 64}
    ids = {"bos_token_id": tokenizer.bos_token_id, "eos_token_id": tokenizer.eos_token_id}
    torch.manual_seed(0)
    model = kind(kind.config_class(vocab_size=len(tokenizer), initializer_range=0.2, **shape, **ids | config))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return model.eval()


def save_with_library(source, folder, transformer=None, pooling=None, **options):
    """Save a checkpoint as the library does, with these arguments for its modules."""
    stack = [modules.Transformer(str(source), **transformer or {}), modules.Pooling(32, **pooling or {})]
    SentenceTransformer(modules=stack, device="cpu", **options).save(str(folder), create_model_card=False)
    return folder


def load_library(folder):
    return SentenceTransformer(str(folder), device="cpu")


def edit(path, **changes):
    path.write_text(json.dumps((json.loads(path.read_text()) if path.exists() else {}) | changes))


def assert_close(rows, right):
    np.testing.assert_allclose(vectors(rows), right, atol=1e-4)
