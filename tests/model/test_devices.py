"""Devices, batch budgets and cores. The tests marked for CUDA run wherever there is a GPU."""

import subprocess
import sys
from unittest.mock import Mock

import numpy as np
import pytest
import torch
from torch.overrides import TorchFunctionMode

from tests.job.processes import free_port
from tests.job.test_launchers import on_loopback
from tests.model.pretended_cuda import pretend_cuda
from tests.models import tiny_model
from tests.plain import Plain, assert_exact, assert_faithful, vectors
from tests.texts import LINES
from wordtable import WordEmbedder, WordtableError
from wordtable.model.device import choose_device
from wordtable.pieces.batches import MOST_WINDOWS, BatchBudget, fill_batches
from wordtable.runtime.cores import read_quota

needs_cuda = pytest.mark.skipif(not torch.cuda.is_available(), reason="there is no GPU here")


@pytest.mark.parametrize("padded", [False, True])
@pytest.mark.parametrize("seed", range(5))
def test_a_batch_keeps_to_its_budget_padding_included(padded, seed):
    lengths = -np.sort(-(np.random.default_rng(seed).geometric(0.05, 5000) ** 2) // 30 - 1)
    batches = np.split(lengths, fill_batches(lengths, BatchBudget(2048, padded))[1:-1])
    costs = [len(batch) * batch[0] if padded else batch.sum() for batch in batches]
    assert all(cost <= 2048 or len(batch) == 1 for cost, batch in zip(costs, batches, strict=True))
    assert np.mean(costs) > 1300
    assert all(cost <= 1.15 * batch.sum() for cost, batch in zip(costs, batches, strict=True))


def test_a_batch_has_no_more_windows_than_flash_attention_takes():
    assert np.diff(fill_batches(np.ones(200_000, int), BatchBudget(10**6))).max() == MOST_WINDOWS <= 65_535


@pytest.mark.skipif(torch.cuda.is_available(), reason="the GPU here can be used")
@pytest.mark.parametrize(("visible", "warns"), [("0", True), ("", False)])
def test_a_job_that_was_given_a_gpu_and_cannot_use_it_says_so(visible, warns, monkeypatch, logged):
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
    assert choose_device(None).type == "cpu"
    assert ("RUNS ON THE CPU" in logged.text) == warns


@pytest.mark.parametrize(("capability", "advice"), [((7, 0), "capability is 7.0.*7.5.*\n.*cu126"), ((8, 0), "=cpu")])
@pytest.mark.parametrize("name", [None, "cuda"])
def test_a_gpu_that_torch_has_dropped_is_sent_to_an_older_build(name, capability, advice, monkeypatch):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("cuda"))
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_90a", "sm_100", "compute_120"])
    monkeypatch.setattr(torch.Tensor, "add_", Mock(side_effect=RuntimeError("no kernel image is available")))
    with pretend_cuda(capability), pytest.raises(WordtableError, match=advice):
        choose_device(name)


class OnMps(TorchFunctionMode):
    """Computes on the CPU what is sent to MPS. With a `fault`, the first attention, which is the device's, meets it."""

    def __init__(self, fault):
        super().__init__()
        self.fault = fault

    def __torch_function__(self, func, types, args=(), kwargs=None):
        if func is torch.Tensor.to:
            return args[0]
        result = func(*args, **{key: value for key, value in (kwargs or {}).items() if key != "device"})
        if func is torch.nn.functional.scaled_dot_product_attention and self.fault:
            fault, self.fault = self.fault, None
            return fault(result)
        return result


@pytest.mark.parametrize("fault", [None, lambda x: x * 1.01, Mock(side_effect=NotImplementedError("no operator"))])
def test_an_untried_device_is_used_only_if_it_agrees_with_the_cpu(fault, monkeypatch, logged):
    monkeypatch.setattr(torch.accelerator, "current_accelerator", lambda **_: torch.device("mps"))
    with OnMps(fault):
        assert choose_device(None).type == ("cpu" if fault else "mps")
    assert ("mps fails its check" in logged.text) == bool(fault)
    if fault:
        with OnMps(fault), pytest.raises(WordtableError, match="mps cannot be used"):
            choose_device("mps")


@pytest.mark.parametrize(
    ("membership", "files", "cores"),
    [
        ("0::/job/task", {"job/cpu.max": "250000 100000", "job/task/cpu.max": "max 100000"}, 2),
        ("4:cpu,cpuacct:/", {"cpu,cpuacct/cpu.cfs_quota_us": "50000", "cpu,cpuacct/cpu.cfs_period_us": "100000"}, 1),
        ("4:cpu:/", {"cpu/cpu.cfs_quota_us": "-1", "cpu/cpu.cfs_period_us": "100000"}, None),
    ],
)
def test_a_containers_quota_is_read(membership, files, cores, tmp_path):
    for name, content in (files | {"self": membership}).items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert read_quota(tmp_path, tmp_path / "self") == cores


def test_accelerate_offloads_a_model_that_does_not_fit(tmp_path, monkeypatch):
    from transformers.integrations import accelerate

    model = tiny_model(tmp_path, "llama", num_hidden_layers=4)
    monkeypatch.setattr(accelerate, "get_max_memory", lambda *_: {"cpu": 130_000})
    embedder = WordEmbedder(model, device_map="auto", precision="fp32")
    table = embedder.embed(LINES[:3])
    assert any(weight.is_meta for weight in embedder._load().encoder.forward._model.parameters())
    assert_exact(vectors(table), Plain(model).vectors(LINES[:3], table))


@pytest.mark.slow
def test_an_embedder_leaves_accelerate_alone_under_torchrun(tiny, tmp_path):
    (tmp_path / "script.py").write_text(
        "import accelerate, wordtable\n"
        f"wordtable.WordEmbedder({str(tiny)!r}).embed(['one'])\n"
        "state = accelerate.PartialState(cpu=True)\n"
        f"wordtable.WordEmbedder({str(tiny)!r}).embed(['two'])\n"
        "print(f'<{state.process_index} of {accelerate.PartialState().num_processes}>')\n"
    )
    launcher = [
        "-m",
        "torch.distributed.run",
        "--nproc_per_node=2",
        "--master_addr=127.0.0.1",
        f"--master_port={free_port()}",
    ]
    done = subprocess.run(
        on_loopback([sys.executable, *launcher, tmp_path / "script.py"]), capture_output=True, text=True, timeout=200
    )
    assert "<0 of 2>" in done.stdout, done.stderr
    assert "<1 of 2>" in done.stdout


@needs_cuda
@pytest.mark.parametrize("backend", ["auto", "reference"])
@pytest.mark.parametrize("kind", ["bert", "mpnet", "llama", "gpt2"])
def test_a_gpu_gives_the_vectors_of_transformers(kind, backend, tmp_path):
    model = tiny_model(tmp_path, kind)
    for precision, assert_close in (("fp32", assert_exact), ("auto", assert_faithful)):
        table = WordEmbedder(model, device="cuda", backend=backend, precision=precision).embed(LINES)
        assert_close(vectors(table), Plain(model).vectors(LINES, table))


@needs_cuda
def test_a_gpu_takes_more_windows_than_one_call_of_flash_attention(tiny):
    assert len(WordEmbedder(tiny, device="cuda", batch_tokens=10**6).embed(map(str, range(70_000)))) == 70_000
