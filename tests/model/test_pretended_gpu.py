"""The GPU path on a pretended device."""

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM

from tests.model import pretended_cuda
from tests.model.pretended_cuda import pretend_cuda
from tests.models import MINILM, tiny_model
from tests.running import stage
from tests.texts import LINES, SAMPLE
from wordtable import WordEmbedder, open_table
from wordtable.corpus.documents import Document
from wordtable.model.attention import Packing, has_varlen
from wordtable.model.device import running_on
from wordtable.model.reference import ReferenceBackend
from wordtable.readouts.head import load_head
from wordtable.readouts.interface import Needs
from wordtable.settings.schema import WordSettings
from wordtable.words.selection import Selection

pytestmark = pytest.mark.skipif(torch.cuda.is_available(), reason="test_devices.py uses the real GPU")


@pytest.fixture
def gpu():
    with pretend_cuda() as device:
        yield device
    has_varlen.cache_clear()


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


@pytest.mark.parametrize("unit", ["paragraphs", "sentences"])
def test_large_padded_batches_of_wikitext_have_little_padding(unit, data, tmp_path, monkeypatch):
    text = (data / "wikitext-2/valid.txt").read_text(encoding="utf-8")
    texts = (text.replace(" . ", " .\n") if unit == "sentences" else text).splitlines()
    model = tiny_model(tmp_path, tokenizer=MINILM)
    batches = []

    def run_padded(self, ids, lengths, width):
        batches.append((len(lengths) * width, len(ids)))
        return [torch.ones(len(ids), 32, device="cuda")]

    with pretend_cuda():
        embedder = WordEmbedder(model, device="cuda", backend="reference", batch_tokens=65_536)
        embedder.embed(["The probe runs first."])
        monkeypatch.setattr(ReferenceBackend, "_run_padded", run_padded)
        embedder.embed(texts)
    padded, real = np.sum(batches, axis=0)
    assert real > 200_000
    assert padded / real <= 1.15
    assert real / len(batches) > 3000  # the batches stay large


class CountOperations(TorchDispatchMode):
    count = 0

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.count += not func.is_view
        return func(*args, **kwargs or {})


@pytest.mark.parametrize(("kind", "masks"), [("gpt2", False), ("bert", True)])
def test_scores_take_few_launches_on_a_gpu(kind, masks):
    shape = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1}
    config = AutoConfig.for_model(kind, vocab_size=50_257, initializer_range=0.5, **shape)
    model = (AutoModelForMaskedLM if masks else AutoModelForCausalLM).from_config(config).eval().requires_grad_(False)
    states = torch.randn(2100, 8, generator=torch.Generator().manual_seed(0))
    tokens = np.arange(len(states))
    right = load_head(model, Needs(masks=masks), torch.device("cpu")).predict(states, tokens, tokens * 23, entropy=True)
    with pretend_cuda():
        head = load_head(model, Needs(masks=masks), pretended_cuda.CUDA)
        with CountOperations() as operations:
            found = head.predict(states.cuda(), tokens, tokens * 23, entropy=True)
        assert torch.allclose(torch.stack(found).cpu(), torch.stack(right), atol=1e-3)
    assert operations.count / len(states) * 512 <= 40
