"""A causal model's language-model head: whether there is one, loading it, and scoring pieces with it."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
import transformers
from torch import Tensor
from torch.nn import functional

from ..checkpoint.unmerged import has_adapter_layers
from ..errors import WordtableError

# The block of logits that is held at one time.
_TOKENS = 512
_ENTRIES = 8192
_BITS = 1.4426950408889634  # in a nat


class LanguageHead:
    """A model's output layer on a device. It computes logits a block at a time."""

    def __init__(self, model: Any, device: torch.device) -> None:
        head = model.get_output_embeddings()
        config = model.config.get_text_config()
        # A head with an unmerged adapter is more than its matrix, so it is called, for all entries at once.
        is_adapted = has_adapter_layers(head)
        self._adapted = deepcopy(head).to(device, torch.float32) if is_adapted else None
        self._weight = torch.empty(0, 0) if is_adapted else head.weight.to(device)
        self._bias = None if is_adapted or head.bias is None else head.bias.to(device, torch.float32)
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)

    def compute_surprisal(self, states: Tensor, tokens: Tensor, ids: Tensor) -> Tensor:
        """Compute -log2 p(ids[i]) from the last layer's `states[tokens[i]]`."""
        blocks = zip(tokens.split(_TOKENS), ids.split(_TOKENS), strict=True)
        return torch.cat([self._score(states[block], targets) for block, targets in blocks])

    def _score(self, states: Tensor, ids: Tensor) -> Tensor:
        totals = []
        own = states.new_zeros(len(ids))
        for first, unscaled in self._compute_logits(states):
            logits = unscaled.mul_(self._scale)
            if self._cap:
                logits.div_(self._cap).tanh_().mul_(self._cap)
            totals.append(logits.logsumexp(1))
            place = (ids - first).clamp(0, logits.shape[1] - 1)
            own = torch.where(place == ids - first, logits.gather(1, place[:, None])[:, 0], own)
        return (torch.stack(totals).logsumexp(0) - own) * _BITS

    def _compute_logits(self, states: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield the first entry of each block of the vocabulary, and its logits [tokens, entries]."""
        if self._adapted:
            yield 0, self._adapted(states[None])[0]
            return
        for first in range(0, len(self._weight), _ENTRIES):
            block = slice(first, first + _ENTRIES)
            bias = None if self._bias is None else self._bias[block]
            yield first, functional.linear(states, self._weight[block].float(), bias)


def may_have_causal_head(config: Any) -> bool:
    """Tell whether a config leaves open that its model reads from left to right, and has a language-model head."""
    if getattr(config, "is_encoder_decoder", False):  # its decoder, run alone, would give numbers that mean nothing
        return False
    if getattr(config, "auto_map", None):  # its own code may do anything
        return True
    if not any(type(one) in transformers.MODEL_FOR_CAUSAL_LM_MAPPING for one in (config, config.get_text_config())):
        return False
    if getattr(config, "is_decoder", False) or getattr(config, "causal", False):
        return True
    return type(config) not in transformers.MODEL_FOR_MASKED_LM_MAPPING and bool(getattr(config, "is_causal", True))


def make_not_causal_error(key: str, name: str) -> WordtableError:
    return WordtableError(
        f"{key} needs a causal model with its language-model head, and {name} reads in both directions "
        "or has no such head.\nChoose a causal language model, such as model=gpt2."
    )


def check_head(model: Any, key: str, name: str, window: Tensor, last_states: Tensor, logits: Tensor) -> None:
    """Refuse a model's head unless it gives the model's own logits on a window."""
    right = functional.cross_entropy(logits[:-1].float(), window[1:], reduction="none") * _BITS
    refusal = WordtableError(f"{key} is not supported for {name}: its logits are not a linear map of its last layer.")
    if not _is_usable(model.get_output_embeddings()):
        raise refusal
    head = LanguageHead(model, window.device)
    try:
        found = head.compute_surprisal(last_states, torch.arange(len(right), device=window.device), window[1:])
    except RuntimeError as error:  # it reads other states, of another width
        raise refusal from error
    if not torch.allclose(found, right, atol=1e-3, rtol=1e-4):
        raise refusal


def _is_usable(head: Any) -> bool:
    """Tell whether a model's output module is a linear layer, or has an adapter that can be called."""
    if not isinstance(head, torch.nn.Module):
        return False
    return has_adapter_layers(head) or (torch.is_tensor(getattr(head, "weight", None)) and hasattr(head, "bias"))
