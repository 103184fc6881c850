"""The real models that the tests use, and tiny random ones for tests that are not about the model."""

import re
import string

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer, BertTokenizer

from tests.texts import SAMPLE

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MBERT = "google-bert/bert-base-multilingual-cased"
ROBERTA = "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
GPT2 = "distilbert/distilgpt2"
T5 = "google-t5/t5-small"


def small_tokenizer():
    """Make an uncased WordPiece tokenizer of letters and the sample's short words, which needs no network."""
    letters = [*string.ascii_lowercase, *string.digits, *string.punctuation, *"河边散步。今天"]
    words = sorted({*re.findall(r"\b[a-z]{2,6}\b", SAMPLE.read_text(encoding="utf-8").lower()), "old", "man", "sea"})
    entries = ["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]", *letters, *(f"##{letter}" for letter in letters), *words]
    return BertTokenizer(vocab={entry: number for number, entry in enumerate(entries)}, model_max_length=512)


def tiny_model(folder, kind="bert", tokenizer=None, seed=0, **config):
    """Save a model of two layers and 32 dimensions, and return the folder. `tokenizer` names one on the hub."""
    tokenizer = AutoTokenizer.from_pretrained(tokenizer) if tokenizer else small_tokenizer()
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(seed)
    model = AutoModel.from_config(AutoConfig.for_model(kind, vocab_size=len(tokenizer), **(shape | config)))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
