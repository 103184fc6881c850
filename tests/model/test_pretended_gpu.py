"""The GPU path on a pretended device, and that `check_gpu.py` notices what is broken on it."""

import importlib

import numpy as np
import pytest
import torch

from tests.model import pretended_cuda
from tests.model.pretended_cuda import pretend_cuda
from tests.models import tiny_model
from tests.running import stage
from tests.texts import LINES, ROOT, SAMPLE
from wordtable import WordEmbedder, open_table
from wordtable.corpus.documents import Document
from wordtable.model import precision
from wordtable.model.attention import Packing, has_varlen
from wordtable.model.device import running_on
from wordtable.settings.schema import WordSettings
from wordtable.words.selection import Selection

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_devices.py uses the real GPU")


@pytest.fixture
def gpu():
    with pretend_cuda() as device:
        yield device
    has_varlen.cache_clear()


@pytest.fixture
def check_gpu(gpu, monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return importlib.import_module("check_gpu").main


@pytest.mark.parametrize(
    "keys",
    [
        ["output.surprisal=true", "output.dim=8", "output.dtype=int8"],
        ["pooling=max", "window.size=8", "model.backend=reference", "model.precision=fp32"],
        ["stage=types", "model.static=true"],
    ],
    ids=str,
)
def test_a_stage_gives_the_table_of_the_processor(keys, tmp_path):
    model = tiny_model(tmp_path / "model", "gpt2")
    keys = [*keys, f"corpus.path={SAMPLE}", f"model.name={model}", "worker.preparers=0"]
    stage(*keys, "model.device=cpu", f"output.dir={tmp_path}/cpu")
    with pretend_cuda():
        stage(*keys, "model.device=cuda", f"output.dir={tmp_path}/cuda")
    found, right = (open_table(tmp_path / name) for name in ("cuda", "cpu"))
    assert found.manifest["device"] == "cuda"
    np.testing.assert_allclose(found.vectors(), right.vectors(), atol=0.05 if "output.dim=8" in keys else 1e-5)


def test_a_tensor_on_the_wrong_device_is_an_error(tiny, gpu, monkeypatch):
    monkeypatch.setattr("wordtable.readouts.pooling.to_device", lambda array, _: torch.from_numpy(array))
    with pytest.raises(RuntimeError, match="same device"):
        WordEmbedder(tiny, device="cuda").embed(LINES)


def test_a_chunk_is_not_waited_for_until_it_is_read(tiny, gpu):
    engine = WordEmbedder(tiny, device="cuda")._load()
    prepared = engine.make_preparer(Selection(WordSettings())).prepare([Document(LINES[1], 1)])
    gpu.waits = 0
    (chunk,) = engine.embed(prepared, pinned=True)
    assert (chunk.precision, gpu.waits) == ("fp16", 0)
    assert chunk.arrays()["embedding"].std() > 0.5
    assert gpu.waits


def test_fp32_is_exact_in_convolutions_too(gpu):
    before = torch.backends.cudnn.conv.fp32_precision
    with running_on(pretended_cuda.CUDA, "fp32"):
        assert torch.backends.cudnn.conv.fp32_precision == torch.backends.cuda.matmul.fp32_precision == "ieee"
    assert torch.backends.cudnn.conv.fp32_precision == before


def test_flash_attention_that_fails_only_on_long_windows_is_not_used(gpu, monkeypatch):
    assert has_varlen(pretended_cuda.CUDA, torch.float16, 64, False)
    has_varlen.cache_clear()
    real = Packing.by_varlen
    monkeypatch.setattr(Packing, "by_varlen", lambda self, *rest: real(self, *rest) * (self.longest <= 128))
    assert not has_varlen(pretended_cuda.CUDA, torch.float16, 64, False)


@pytest.mark.slow
def test_the_check_passes_for_each_kind_of_attention(check_gpu, capsys):
    assert check_gpu(["--megabytes=0", "--families", "roberta", "mpnet", "modernbert", "qwen3"]) == 0
    assert capsys.readouterr().out.count("ok     ") == 1 + 4 * 4


def break_attention(monkeypatch):
    """Make all keys alike, in batches of a size that no self-test and no trial has."""
    real = Packing.attend
    monkeypatch.setattr(Packing, "attend", lambda self, q, k, v, **rest: real(self, q, k * (len(q) < 600), v, **rest))


def break_the_pinned_copy(monkeypatch):
    monkeypatch.setattr(pretended_cuda.Device, "record_event", lambda _: type("Event", (), {"synchronize": int}))


def break_fp16(monkeypatch):
    monkeypatch.setattr(precision, "_THRESHOLDS", precision._THRESHOLDS | {"fp16": (2, 2), "bf16": (2, 2)})


@pytest.mark.slow
@pytest.mark.parametrize("harm", [break_attention, break_the_pinned_copy, break_fp16])
def test_the_check_fails_when_something_is_broken(harm, monkeypatch, capsys):
    harm(monkeypatch)
    monkeypatch.syspath_prepend(ROOT / "scripts")
    with pretend_cuda():
        assert importlib.import_module("check_gpu").main(["--megabytes=0", "--families=bert"]) == 1
    has_varlen.cache_clear()
    assert "FAILED bert, auto" in capsys.readouterr().out
