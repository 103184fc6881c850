"""The real models that the tests use, and tiny random ones for tests that are not about the model."""

import re
import string

import torch
import transformers
from tokenizers import ByteLevelBPETokenizer
from transformers import (
    AutoConfig,
    AutoModel,
    AutoModelForCausalLM,
    AutoTokenizer,
    BertTokenizer,
    PreTrainedTokenizerFast,
)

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


def tiny_byte_level_model(folder):
    """Save a tiny GPT-2 with a head, to whose tokenizer every space matters, and return the folder."""
    trained = ByteLevelBPETokenizer()
    trained.train([str(SAMPLE)], vocab_size=400, special_tokens=["<s>"], show_progress=False)
    PreTrainedTokenizerFast(tokenizer_object=trained._tokenizer, bos_token="<s>", eos_token="<s>").save_pretrained(
        folder
    )
    shape = {"vocab_size": 400, "n_embd": 32, "n_layer": 2, "n_head": 2, "bos_token_id": 0, "eos_token_id": 0}
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(AutoConfig.for_model("gpt2", **shape)).save_pretrained(folder)
    return folder


def tiny_model(folder, kind="bert", tokenizer=None, seed=0, **config):
    """Save a model of two layers and 32 dimensions, and return the folder. `tokenizer` names one on the hub."""
    tokenizer = AutoTokenizer.from_pretrained(tokenizer) if tokenizer else small_tokenizer()
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(seed)
    model = AutoModel.from_config(AutoConfig.for_model(kind, vocab_size=len(tokenizer), **(shape | config)))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def tiny_classifier(folder, head, kind="bert", labels=("none", "who", "where"), **config):
    """Save a tiny model with a Token or Sequence classification head, and return the folder."""
    tokenizer = small_tokenizer()
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    shape |= {"vocab_size": len(tokenizer), "initializer_range": 0.3, "pad_token_id": 0}
    config = AutoConfig.for_model(kind, id2label=dict(enumerate(labels)), **(shape | config))
    torch.manual_seed(0)
    getattr(transformers, f"AutoModelFor{head}Classification").from_config(config).save_pretrained(folder)
    PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer, unk_token="[UNK]").save_pretrained(folder)
    return folder
