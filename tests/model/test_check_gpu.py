"""`scripts/check_gpu.py` passes on a pretended device, and notices what is broken on it."""

import importlib
import socket
from unittest.mock import Mock

import pytest
import torch

from tests.model import pretended_cuda
from tests.model.interpreted_triton import interpret_triton
from tests.model.pretended_cuda import pretend_cuda
from tests.texts import ROOT
from wordtable import engine
from wordtable.model import precision
from wordtable.model.attention import Packing, has_varlen
from wordtable.model.gpu import choice

pytestmark = [pytest.mark.slow, pytest.mark.skipif(torch.cuda.is_available(), reason="run the script itself here")]


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    connect = Mock(side_effect=OSError)
    monkeypatch.setattr(socket.socket, "connect", connect)
    monkeypatch.setattr(socket, "getaddrinfo", connect)
    has_varlen.cache_clear()
    yield importlib.import_module("check_gpu")
    has_varlen.cache_clear()
    connect.assert_not_called()


def test_it_passes_for_each_kind_of_attention_and_every_readout(script, capsys):
    with pretend_cuda():
        status = script.main(["--megabytes=0", "--families", "roberta", "mpnet", "modernbert", "qwen3"])
    printed = capsys.readouterr().out
    assert status == 0, printed
    assert printed.count("ok     ") == 1 + 4 * 4 + 2 * len(script.READOUTS)


def test_it_passes_on_a_t4_which_has_no_flash_attention(script, capsys):
    with pretend_cuda(capability=(7, 5)):
        assert script.main(["--megabytes=0", "--families=bert", "--readouts"]) == 0
    assert "ok     bert, auto: ran tuned in fp16" in capsys.readouterr().out


def test_it_races_sentence_transformers(script, tiny, capsys):
    pytest.importorskip("sentence_transformers")
    with pretend_cuda():
        assert script.main(["--megabytes=0.005", f"--model={tiny}", "--families", "--readouts"]) == 0
    printed = capsys.readouterr().out
    assert printed.count("tokens a second") == 5 + 4
    assert "ok     the race's two sides agree" in printed


@pytest.mark.parametrize(
    ("speedup", "agrees", "status", "line"),
    [
        (2, True, 0, "note   A Triton kernel runs the residual and norm in fp16, 2.0 times"),
        (0.5, True, 0, "note   Plain torch runs the residual and norm in fp16, because the Triton kernel is not"),
        (2, False, 1, "FAILED Plain torch runs the residual and norm in fp16, because the Triton kernel differs"),
    ],
)
def test_it_says_whether_each_kernel_ran(speedup, agrees, status, line, script, monkeypatch, capsys):
    monkeypatch.setattr(choice, "measure_speedup", lambda *_: speedup)
    monkeypatch.setattr(choice, "_is_close", lambda *_: agrees)
    monkeypatch.setattr(script, "make_up_texts", lambda _: ["The river bank"])  # the interpreter is slow
    with interpret_triton(), pretend_cuda():
        assert script.main(["--megabytes=0", "--families=bert", "--readouts"]) == status
    assert capsys.readouterr().out.count(line) == 1


def break_attention(monkeypatch):
    """Make all keys alike, in batches of a size that no self-test and no trial has."""
    real = Packing.attend
    monkeypatch.setattr(Packing, "attend", lambda self, q, k, v, **rest: real(self, q, k * (len(q) < 600), v, **rest))


def break_the_pinned_copy(monkeypatch):
    monkeypatch.setattr(pretended_cuda.Device, "record_event", lambda _: type("Event", (), {"synchronize": int}))


def break_fp16(monkeypatch):
    monkeypatch.setattr(precision, "_THRESHOLDS", precision._THRESHOLDS | {"fp16": (2, 2), "bf16": (2, 2)})


@pytest.mark.parametrize("harm", [break_attention, break_the_pinned_copy, break_fp16])
def test_it_fails_when_the_model_or_the_copy_is_broken(harm, script, monkeypatch, capsys):
    harm(monkeypatch)
    with pretend_cuda():
        assert script.main(["--megabytes=0", "--families=bert", "--readouts"]) == 1
    assert "FAILED bert, auto" in capsys.readouterr().out


@pytest.mark.parametrize(
    ("readout", "column"),
    [
        ("extra-vectors", "embedding_"),
        ("causal-scores", "entropy"),
        ("links", "score"),
        ("word-predictions", "logits"),
        ("projection", "embedding"),
        ("int8", "scale"),
    ],
)
def test_it_fails_when_one_column_is_wrong_on_the_device(readout, column, script, monkeypatch, capsys):
    real = engine.to_host

    def to_host(tensors, pinned):
        harmed = {name: one * 0.5 for name, one in tensors.items() if column in name and one.is_cuda}
        return real(tensors | harmed, pinned)

    monkeypatch.setattr(engine, "to_host", to_host)
    with pretend_cuda():
        assert script.main(["--megabytes=0", "--families", f"--readouts={readout}"]) == 1
    assert f"FAILED {readout}, fp32" in capsys.readouterr().out
