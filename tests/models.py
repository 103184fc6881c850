"""The real models that the tests use, and tiny random ones for tests that are not about the model."""

import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MBERT = "google-bert/bert-base-multilingual-cased"
ROBERTA = "FacebookAI/roberta-base"
XLMR = "FacebookAI/xlm-roberta-base"
GPT2 = "distilbert/distilgpt2"
T5 = "google-t5/t5-small"


def tiny_model(folder, kind="bert", tokenizer=MINILM, seed=0, **config):
    """Saves a model of two layers and 32 dimensions with a real tokenizer, and gives the folder."""
    tokenizer = AutoTokenizer.from_pretrained(tokenizer)
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "intermediate_size": 64}
    torch.manual_seed(seed)
    model = AutoModel.from_config(AutoConfig.for_model(kind, vocab_size=len(tokenizer), **(shape | config)))
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder
