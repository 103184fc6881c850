"""The reference, which shares no code with the product: transformers' fp32 forward, pooled word by word."""

from pathlib import Path

import numpy as np
import torch
from transformers import AutoModel, AutoTokenizer, PreTrainedTokenizerFast

POOL = {
    "mean": lambda states: states.mean(0),
    "sum": lambda states: states.sum(0),
    "max": lambda states: states.max(0),
    "first": lambda states: states[0],
    "last": lambda states: states[-1],
}


class Plain:
    def __init__(self, name):
        # From a folder, the file as it is: AutoTokenizer may rebuild it after the model's type.
        is_folder = (Path(name) / "tokenizer.json").is_file()
        self.tokenizer = (PreTrainedTokenizerFast if is_folder else AutoTokenizer).from_pretrained(name)
        model = AutoModel.from_pretrained(name, dtype=torch.float32).eval()
        self.model = model.get_encoder() if model.config.is_encoder_decoder else model

    def states(self, text):
        """[layers, tokens, hidden], and each token's place in the text."""
        encoded = self.tokenizer(text, return_offsets_mapping=True, split_special_tokens=True)
        with torch.no_grad():
            layers = self.model(input_ids=torch.tensor([encoded.input_ids]), output_hidden_states=True).hidden_states
        return [layer[0].numpy() for layer in layers], encoded.offset_mapping

    def vectors(self, texts, table, layers=(-1,), pooling="mean", prefix=""):
        """A vector for each row of the table, from its place in its text. Layers are joined end to end."""
        found, rows = [], table.select(["doc_index", "start", "end"]).to_pylist()
        for number, text in enumerate(prefix + text for text in texts):
            states, places = self.states(text)
            states = np.concatenate([states[layer] for layer in layers], axis=1)
            for row in (row for row in rows if row["doc_index"] == number):
                start, end = row["start"] + len(prefix), row["end"] + len(prefix)
                mine = [at for at, (a, b) in enumerate(places) if text[max(a, start) : min(b, end)].strip()]
                found.append(POOL[pooling](states[mine]) if mine else np.zeros(states.shape[1]))
        return np.array(found)


def vectors(table):
    return np.stack(table["embedding"].to_numpy())


def assert_exact(found, right):
    """The fidelity limit of fp32."""
    assert found.shape == right.shape
    assert (np.abs(found - right).max(axis=1) <= 1e-4 * np.linalg.norm(right, axis=1)).all()


def assert_faithful(found, right, limits=(0.9999, 0.999, 0.98)):
    """The fidelity limits of `auto`: the mean cosine, that of 99% of the rows, and the least."""
    real = right.any(axis=1)
    assert not found[~real].any()
    cosine = torch.cosine_similarity(torch.tensor(found[real]).double(), torch.tensor(right[real]).double()).numpy()
    assert cosine.mean() >= limits[0]
    assert np.mean(cosine >= limits[1]) >= 0.99
    assert cosine.min() >= limits[2]


def assert_near(found, right):
    """The fidelity limits of `fast`."""
    assert_faithful(found, right, (0.999, 0.995, 0.95))
