"""Which precision `auto` and `fast` take, and what a later start remembers of it."""

import os
import shutil
from unittest.mock import patch

import pytest
from huggingface_hub import constants

from tests.models import MINILM, tiny_model
from tests.plain import Plain, assert_exact, assert_near, vectors
from tests.texts import LINES
from wordtable import WordEmbedder
from wordtable.model import encoder, timing
from wordtable.model.kernels import choice
from wordtable.model.source import ModelSource
from wordtable.model.timing import order_by_seconds, order_by_speed

needs_kernels = pytest.mark.skipif(not choice.find_kernel("int16"), reason="the kernels do not run here")


@pytest.mark.parametrize(
    ("times", "right"),
    [
        ({"int16": 0.6, "bf16": 0.57}, "int16 bf16 fp32"),
        ({"int16": 0.6, "bf16": 0.3}, "bf16 int16 fp32"),
        ({"int16": 0.6, "int8": 0.55}, "int16 int8 fp32"),
        ({"int16": 0.6, "bf16": 0.57, "int8": 0.35}, "int8 int16 bf16 fp32"),
        ({"int16": 0.9, "bf16": 2}, "fp32"),
    ],
)
def test_the_more_exact_precision_leads_unless_another_is_clearly_faster(times, right):
    assert order_by_seconds({"fp32": 1} | times) == right.split()


@needs_kernels
@pytest.mark.parametrize(
    ("asked", "int8", "config", "right"),
    [
        ("auto", 0.3, {}, "int16"),
        ("fast", 0.3, {}, "int8"),
        ("fast", 0.58, {}, "int16"),
        ("fast", 0.3, {"initializer_range": 1.0}, "int16"),
        ("int8", 2, {}, "int8"),
    ],
)
def test_fast_takes_int8_where_it_gains_and_passes(asked, int8, config, right, seconds, tmp_path):
    seconds(int16=0.6, int8=int8)
    model = tiny_model(tmp_path, **config)
    embedder = WordEmbedder(model, precision=asked, device="cpu")
    table = embedder.embed(LINES)
    assert embedder._load().precision == right
    assert_near(vectors(table), Plain(model).vectors(LINES, table))


@needs_kernels
@pytest.mark.parametrize("name", [MINILM])
def test_int8_holds_the_limits_of_fast_and_does_not_depend_on_the_batch(name, seconds):
    seconds(int8=0.3)
    embedder = WordEmbedder(name, precision="fast", device="cpu")
    table = embedder.embed(LINES)
    assert embedder._load().precision == "int8"
    assert_near(vectors(table), Plain(name).vectors(LINES, table))
    alone = vectors(WordEmbedder(name, precision="fast", device="cpu").embed(LINES[:1]))  # nor on what came first
    assert (alone == vectors(table)[: len(alone)]).all()


@needs_kernels
@pytest.mark.slow
@pytest.mark.parametrize(("layer", "right"), [(6, "int8"), (7, "int16"), (-1, "int16")])
def test_fast_keeps_int8_from_the_layers_that_it_would_tip_on_thai(layer, right, seconds, monkeypatch):
    seconds(int16=0.6, int8=0.3)
    if layer == -1:  # where the trial's own texts show it too
        monkeypatch.setattr("wordtable.model.precision._is_unstable_in_int8", lambda *_: False)
    embedder = WordEmbedder("google-bert/bert-base-multilingual-cased", layers=[layer], precision="fast", device="cpu")
    assert embedder._load().precision == right


@pytest.mark.parametrize("asked", ["auto", "fast", "int16", "int8"])
def test_without_the_kernels_fp32_runs_and_says_so(asked, tiny, seconds, monkeypatch, logged):
    seconds()
    monkeypatch.setattr(choice, "find_kernel", lambda _: None)
    table = WordEmbedder(tiny, precision=asked, device="cpu").embed(LINES)
    assert "fp32 runs instead of int" in logged.text
    assert_exact(vectors(table), Plain(tiny).vectors(LINES, table))


@needs_kernels
def test_a_machine_is_timed_once(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path))
    with patch.object(timing, "_compare", side_effect=[0.5, 2]):
        assert [order_by_speed(["fp32", "int16"], 768) for _ in range(2)] == [["int16", "fp32"]] * 2


@pytest.mark.parametrize(("kind", "keys"), [("bert", {}), ("gpt2", {"surprisal": True}), ("albert", {})])
def test_a_later_start_probes_nothing_until_the_checkpoint_or_the_settings_change(kind, keys, tmp_path):
    model = tiny_model(tmp_path, kind)

    def start(**more):
        with patch.object(encoder, "Validator", wraps=encoder.Validator) as validator:
            return WordEmbedder(model, device="cpu", **keys, **more).embed(LINES[:3]), validator.call_count

    first, probes = start()
    assert probes == 1
    assert start() == (first, 0)
    assert start(layers=[1])[1] == 1
    before = (model / "model.safetensors").stat()
    tiny_model(tmp_path, kind, seed=1)
    os.utime(model / "model.safetensors", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert start()[1] == 1


def test_findings_that_are_damaged_or_cannot_be_kept_cost_only_time(tiny, tmp_path, monkeypatch, seconds):
    seconds(int16=0.5)
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    right = WordEmbedder(tiny).embed(LINES[:3])
    (finding,) = tmp_path.glob("assets/wordtable/models/*")
    finding.write_bytes(finding.read_bytes().replace(b'"causal": false', b'"causal": true '))
    assert not WordEmbedder(tiny)._load().shape.causal
    shutil.rmtree(tmp_path / "assets")
    (tmp_path / "assets").touch()
    assert WordEmbedder(tiny).embed(LINES[:3]) == right


@needs_kernels
def test_the_weights_are_loaded_once_for_all_trials(tmp_path, seconds):
    seconds(int16=0.6, bf16=0.3, int8=0.1)
    with patch.object(ModelSource, "load", autospec=True, side_effect=ModelSource.load) as load:
        assert WordEmbedder(tiny_model(tmp_path, initializer_range=1.0), precision="fast")._load().precision == "int16"
    assert load.call_count == 1
