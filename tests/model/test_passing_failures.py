"""A failure during the probe that may not happen again is never cached."""

import pytest
import torch

from wordtable import WordEmbedder
from wordtable.model.reference import ReferenceBackend


@pytest.mark.parametrize("times", [1, 100])
@pytest.mark.parametrize(
    "error",
    [
        torch.OutOfMemoryError("CUDA out of memory"),
        RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"),
        MemoryError(),
    ],
    ids=["device memory", "device error", "host memory"],
)
def test_a_failed_batch_does_not_stop_later_runs_from_batching(error, times, tiny, monkeypatch):
    forward = ReferenceBackend._forward
    batches = []
    failures = [error] * times

    def fail_on_batches(self, ids, lengths):
        if len(lengths) > 1 and failures:
            raise failures.pop()
        batches.append(len(lengths))
        return forward(self, ids, lengths)

    def find_largest_batch():
        embedder = WordEmbedder(tiny, precision="fp32", backend="reference")
        batches.clear()
        # These are close enough in length to share a batch within the limit on padding.
        embedder.embed(["the sea", "an old man", "a bank", "an old bank"])
        return max(batches)

    monkeypatch.setattr(ReferenceBackend, "_forward", fail_on_batches)
    assert find_largest_batch() == (4 if times == 1 else 1)
    failures.clear()
    assert find_largest_batch() == 4
