"""What `model.precision=auto` rests on: a trial of this very model in 16 bits against fp32."""

from typing import Any

import torch
from torch import Tensor

# In bf16 a short trial is not enough: GPT-2 and T5 pass it, and then stray on one word in some thousands.
_MEASURED_IN_BF16 = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "mpnet", "bart", "llama")

# The mean and the least cosine that the trial must reach. Its texts are harder than a usual corpus.
# fp16 rounds eight times as finely as bf16, so a sound model passes with room for whatever the trial lacks.
_BARS = {"bf16": (0.9999, 0.99), "fp16": (0.99999, 0.999)}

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


def is_ruled_out(config: Any, precision: str) -> bool:
    if precision == "bf16":
        return config.model_type not in _MEASURED_IN_BF16
    return config.model_type == "modernbert" or config.model_type.endswith("t5")  # one strays, the other overflows


def holds(found: Tensor, exact: Tensor, precision: str) -> bool:
    """Both are [tokens, dim]."""
    cosine, (mean, least) = torch.cosine_similarity(found.cpu().double(), exact.cpu().double()), _BARS[precision]
    return bool(cosine.mean() >= mean and cosine.min() >= least)
