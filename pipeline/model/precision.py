"""Which precisions `model.precision=auto` and `fast` try, and how closely each must match fp32 in its trial.

A trial runs a few built-in texts in the precision and in fp32, and compares the vectors by cosine similarity.
"""

import logging
from typing import Any

import torch
from torch import Tensor

from ..settings.schema import ModelSettings
from .device import native_precisions
from .kernels.choice import BITS, explain_unavailable

log = logging.getLogger(__name__)

CHOOSING = ("auto", "fast")
# 99.9% of a classifier's labels must be those of fp32, and a trial has too few words to show that for these.
TOO_COARSE_FOR_LABELS = ("bf16", "int8")

# A trial is not enough in bf16: GPT-2 and T5 pass it, yet are inaccurate for one word in a few thousand. So bf16 and
# int8 are tried only for the families that were measured on a corpus.
_MEASURED_IN_BF16 = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "mpnet", "bart", "llama")
_MEASURED_IN_INT8 = ("bert", "distilbert", "roberta", "xlm-roberta", "camembert", "mpnet", "llama")

# The mean and the minimum cosine that the trial must reach. The trial's texts are harder than a typical corpus. fp16 is
# eight times as precise as bf16, so its thresholds can be strict enough to leave a safety margin. bf16 needs a margin
# too: multilingual BERT scores 0.99993 in the trial, but only 0.9997 on a corpus.
_THRESHOLDS = {"bf16": (0.99995, 0.99), "int16": (0.99995, 0.995)} | dict.fromkeys(("fp16", "tf32"), (0.99999, 0.999))
_FAST_THRESHOLDS = (0.9994, 0.99)

# Prose, other scripts, numbers, code and noise, because rare tokens have the largest errors in 16 bits.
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

# These texts are not used for int8 calibration, and have no punctuation that could serve as an attention sink. A
# multilingual model then uses an ordinary token as its sink, and int8 rounding can change which token that is.
_UNSTABLE_TEXTS = [
    "ซึ่งทำให้ทุกคนประหลาดใจมากผู้จัดการบอกว่าสินค้าจะมาถึงในสัปดาห์หน้า",
    "อย่างไรก็ตามพวกเขายังคงรออยู่ที่สถานีคุณยายปลูกมะม่วงไว้หลังบ้าน",
    "ถ้าฝนไม่ตกเราจะไปเดินตลาดด้วยกันและราคาข้าวก็สูงขึ้นทุกปี",
    "แต่ลมแรงจนต้องกลับเข้าฝั่ง นักวิจัยพบว่านกบางชนิดจำเส้นทางได้ดี",
]


def list_trial_texts(precision: str) -> list[str]:
    return [*TRIAL_TEXTS, *_UNSTABLE_TEXTS] if precision == "int8" else TRIAL_TEXTS


def list_precisions(model: ModelSettings, config: Any, device: torch.device, *, keep_fp32: bool) -> list[str]:
    """List the candidate precisions, with fp32 last: fastest first on a GPU, and least accurate first on a CPU."""
    asked = model.precision
    if asked in BITS and (obstacle := _find_obstacle(asked, model, device)):
        log.warning("fp32 runs instead of %s, because %s.", asked, obstacle)
        return ["fp32"]
    if asked not in CHOOSING:
        return [asked]
    if keep_fp32:
        return ["fp32"]
    found = [name for name in ("int8", *native_precisions(device), "int16") if not _is_ruled_out(config, name, model)]
    obstacles = {name: _find_obstacle(name, model, device) for name in found if name in BITS}
    found = [name for name in found if not obstacles.get(name)]
    if not found and device.type == "cpu":
        log.info("fp32 runs instead of int16, because %s.", obstacles["int16"])
    return [*found, "fp32"]


def log_if_unchecked(asked: str, precision: str, device: torch.device) -> None:
    if asked == precision and asked in ("bf16", "fp16", "int8"):
        log.info("model.precision=%s runs as asked, and its accuracy is not checked against fp32.", asked)
        if asked != "int8" and asked not in native_precisions(device):
            log.warning("This %s runs %s slower than fp32.", device.type, asked)


def _find_obstacle(precision: str, model: ModelSettings, device: torch.device) -> str | None:
    return "it does not work with model.device_map" if model.device_map else explain_unavailable(precision, device)


def _is_ruled_out(config: Any, precision: str, model: ModelSettings) -> bool:
    if precision == "int8":
        return (
            model.precision != "fast"
            or config.model_type not in _MEASURED_IN_INT8
            or _is_unstable_in_int8(config, model)
        )
    if precision == "bf16":
        return config.model_type not in _MEASURED_IN_BF16
    if precision != "int16" and config.model_type == "modernbert":  # ten bits of mantissa are too few for it
        return True
    return precision == "fp16" and config.model_type.endswith("t5")  # it overflows


def _is_unstable_in_int8(config: Any, model: ModelSettings) -> bool:
    """Tell whether model.layers reads the upper half of a BERT of base size or larger.

    In those layers a few sentences are numerically unstable, and int8 rounding changes their vectors a lot, to a cosine
    as low as 0.5. A trial can miss that.
    """
    if config.model_type != "bert" or config.hidden_size < 768:
        return False
    depth = config.num_hidden_layers
    return any(layer % (depth + 1) > depth // 2 for layer in model.list_layers(depth))


def is_faithful(found: Tensor, exact: Tensor, precision: str, asked: str) -> bool:
    """Tell whether a trial's vectors are close enough to those of fp32. Both are [tokens, dim]."""
    found = found.cpu().double()
    exact = exact.cpu().double()
    (mean, least) = _FAST_THRESHOLDS if asked == "fast" else _THRESHOLDS[precision]
    cosine = torch.cosine_similarity(found, exact)[exact.any(dim=1)]
    return bool(cosine.mean() >= mean and cosine.min() >= least)


def is_exact(found: Tensor, exact: Tensor) -> bool:
    """Tell whether two fp32 results agree within half of the tolerance that is documented for fp32."""
    return found.shape == exact.shape and bool(((found - exact).abs().amax(1) <= 5e-5 * exact.norm(dim=1)).all())
