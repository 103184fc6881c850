"""A tiny random model and made-up text, which need no network."""

import gzip
import random
import string
from pathlib import Path

import torch
import transformers


def make_tokenizer() -> transformers.BertTokenizer:
    letters = [*string.ascii_letters, *string.digits, *string.punctuation]
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters)]
    return transformers.BertTokenizer(
        vocab={entry: number for number, entry in enumerate(entries)}, do_lower_case=False
    )


def make_model(folder: Path, hidden: int = 32, layers: int = 2) -> Path:
    transformers.logging.disable_progress_bar()
    tokenizer = make_tokenizer()
    tokenizer.save_pretrained(folder)
    shape = {
        "hidden_size": hidden,
        "num_hidden_layers": layers,
        "num_attention_heads": 2,
        "intermediate_size": 2 * hidden,
    }
    torch.manual_seed(0)
    transformers.BertModel(transformers.BertConfig(vocab_size=len(tokenizer), **shape)).save_pretrained(folder)
    return folder


def make_text(size: int, seed: int = 0) -> str:
    """Make lines of made-up words, about so many bytes in all."""
    draw = random.Random(0)
    words = ["".join(draw.choices(string.ascii_lowercase, k=draw.randint(1, 8))) for _ in range(400)]
    draw, lines = random.Random(seed), []
    while size > 0:
        lines.append(" ".join(draw.choices(words, k=draw.randint(1, 25))) + ".\n")
        size -= len(lines[-1])
    return "".join(lines)


def write_text(path: Path, text: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(gzip.compress(text.encode()) if path.suffix == ".gz" else text.encode())
