"""What `model.precision=auto` rests on: a trial of this very model in 16 bits against fp32."""

from typing import Any

import torch
from torch import Tensor

# The fidelity limits are 0.9999 for the mean cosine, 0.999 for 99% of words and 0.98 for any.
# The trial is short and a corpus has rarer tokens, so it must clear them with room to spare.
_LEAST_MEAN = 0.99993
_LEAST_OF_ANY = 0.998

# Prose, other scripts, numbers, code and noise: rare tokens stray furthest in 16 bits.
TRIAL_TEXTS = [
    "The ferry left before dawn, and by the time the harbour lights had sunk behind us most of the passengers were "
    "asleep. I stayed on deck. A retired schoolteacher told me that she had made the crossing every spring since 1987, "
    "although nobody was waiting for her on the island any more; she simply liked to see whether the puffins were back.",
    "Thanks!",
    "lol no idea tbh... ask @sam_k?? 😀 http://example.org/a?b=1 #fail",
    "Q3 revenue rose 4.7% to $12,480,000 (see Table 2b); EBITDA fell. ---------- ==== ***",
    "def parse(x): return [int(y, 16) for y in x.split(':')]",
    "Über Nacht fiel Schnee. L'hiver sera long. Зима будет долгой. 冬天很长。 الشتاء طويل. सर्दी लंबी है।",
    "N-acetylcysteine attenuates HEPATOTOXICITY in Sprague-Dawley rats",
]


def is_ruled_out(config: Any, precision: str) -> bool:
    """Families that fail on rare input, which a short trial could miss."""
    return config.model_type == "modernbert" or (precision == "fp16" and config.model_type.endswith("t5"))


def holds(found: Tensor, exact: Tensor) -> bool:
    """Both are [tokens, dim]."""
    cosine = torch.cosine_similarity(found.cpu().double(), exact.cpu().double())
    return bool(cosine.mean() >= _LEAST_MEAN and cosine.min() >= _LEAST_OF_ANY)
