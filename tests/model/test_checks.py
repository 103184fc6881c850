"""Without its weights, a model refuses the settings that it refuses with them, in the same words."""

import shutil

import pytest
import torch

from tests.models import tiny_model
from tests.running import parse_settings
from wordtable import WordtableError
from wordtable.checkpoint.files import find_model
from wordtable.engine import Engine
from wordtable.model.source import ModelSource

SHAPES = {
    "bert": {},
    "roberta": {"max_position_embeddings": 34, "pad_token_id": 1},
    "llama": {"tie_word_embeddings": False},
    "gpt2": {},
    "mixtral": {"num_key_value_heads": 2},
    "t5": {"d_kv": 16, "d_ff": 64},
}


def outcome(action):
    try:
        action()
    except WordtableError as error:
        return str(error)
    return None


@pytest.mark.parametrize(
    ("kind", "keys", "says"),
    [
        ("bert", ["model.layers=[40]"], "layer 40"),
        ("bert", ["model.layers=[-3,2]"], None),
        ("bert", ["model.layers=[40]", "model.static=true"], None),
        ("bert", ["output.surprisal=true"], "both directions"),
        ("bert", ["window.size=2"], "no room"),
        ("bert", ["window.size=16", "window.overlap=14"], "window.overlap"),
        ("roberta", ["window.size=33"], "limit is 32"),
        ("roberta", ["window.size=32"], None),
        ("llama", ["model.layers=[-4]"], "layer -4"),
        ("llama", ["output.surprisal=true"], "lacks lm_head.weight"),
        ("gpt2", ["model.layers=[3]"], "layer 3"),
        ("gpt2", ["output.surprisal=true"], None),
        ("gpt2", ["output.surprisal=true", "model.static=true"], "model.static"),
        ("mixtral", ["model.layers=[3]"], "layer 3"),
        ("t5", ["model.layers=[3]"], "layer 3"),
        ("t5", ["output.surprisal=true"], "output.surprisal"),
    ],
)
def test_the_check_agrees_with_the_run(kind, keys, says, tmp_path):
    whole = tiny_model(tmp_path / "model", kind, **SHAPES[kind])
    settings = parse_settings(*keys, "model.precision=fp32")
    real = outcome(lambda: Engine(ModelSource(find_model(str(whole)), settings), settings, torch.device("cpu")))
    shutil.move(whole / "model.safetensors", tmp_path)
    assert (
        outcome(lambda: ModelSource(find_model(str(whole), weights=False), settings).check_settings(settings)) == real
    )
    assert says in real if says else real is None
