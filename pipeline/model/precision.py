"""Which precisions `model.precision=auto` tries, and the bars that a trial against fp32 must reach."""

import logging
from typing import Any

import torch
from torch import Tensor

from . import int16
from .device import native_precisions

log = logging.getLogger(__name__)

# In bf16 a short trial is not enough: GPT-2 and T5 pass it, and then stray on one word in some thousands.
_MEASURED_IN_BF16 = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "mpnet", "bart", "llama")

# The mean and the least cosine that the trial must reach. Its texts are harder than a usual corpus.
# fp16 rounds eight times as finely as bf16, so a sound model passes with room for whatever the trial lacks.
# bf16 needs room too: multilingual BERT comes to 0.99993 here, and to 0.9997 on a corpus.
_BARS = {"bf16": (0.99995, 0.99), "int16": (0.99995, 0.995)} | dict.fromkeys(("fp16", "tf32"), (0.99999, 0.999))

# Prose, other scripts, numbers, code and noise: rare tokens stray furthest in 16 bits.
TRIAL_TEXTS = [
    "The ferry left before dawn, and by the time the harbour lights had sunk behind us most of the passengers were "
    "asleep. I stayed on deck. A retired schoolteacher told me that she had made the crossing every spring since 1987, "
    "although nobody was waiting for her on the island any more; "
    "she simply liked to see whether the puffins were back.",
    "Thanks!",
    "lol no idea tbh... ask @sam_k?? 😀 http://example.org/a?b=1 #fail",
    "Q3 revenue rose 4.7% to $12,480,000 (see Table 2b); EBITDA fell. ---------- ==== ***",
    "def parse(x): return [int(y, 16) for y in x.split(':')]",
    "Über Nacht fiel Schnee. L'hiver sera long. Зима будет долгой. 冬天很长。 الشتاء طويل. सर्दी लंबी है।",
    "N-acetylcysteine attenuates HEPATOTOXICITY in Sprague-Dawley rats",
]


def list_precisions(asked: str, config: Any, device: torch.device, *, spread: bool, keep_fp32: bool) -> list[str]:
    """List the precisions to try, the fastest first. The last one runs without a trial."""
    obstacle = "it does not work with model.device_map" if spread else int16.explain_unavailable(device)
    if asked == "int16" and obstacle:
        log.warning("fp32 runs instead of int16, because %s.", obstacle)
        return ["fp32"]
    if asked != "auto":
        return [asked]
    if keep_fp32:
        return ["fp32"]
    found = [name for name in native_precisions(device) if not _is_ruled_out(config, name)]
    if obstacle and not found and device.type == "cpu":
        log.info("fp32 runs instead of int16, because %s.", obstacle)
    return [*found, "fp32"] if obstacle else [*found, "int16", "fp32"]


def _is_ruled_out(config: Any, precision: str) -> bool:
    if precision == "bf16":
        return config.model_type not in _MEASURED_IN_BF16
    if config.model_type == "modernbert":  # it strays with ten bits of mantissa
        return True
    return precision == "fp16" and config.model_type.endswith("t5")  # it overflows


def is_faithful(found: Tensor, exact: Tensor, precision: str) -> bool:
    """Judge a trial. Both are [tokens, dim]."""
    found = found.cpu().double()
    exact = exact.cpu().double()
    (mean, least) = _BARS[precision]
    cosine = torch.cosine_similarity(found, exact)[exact.any(dim=1)]
    return bool(cosine.mean() >= mean and cosine.min() >= least)


def is_exact(found: Tensor, exact: Tensor) -> bool:
    """Tell whether two fp32 results agree within half of the limit that fp32 promises."""
    return found.shape == exact.shape and bool(((found - exact).abs().amax(1) <= 5e-5 * exact.norm(dim=1)).all())
