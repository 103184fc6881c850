"""A model's language-model head: whether there is one, loading it, and scoring pieces with it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import numpy as np
import torch
import transformers
from torch import Tensor
from torch.nn import functional
from transformers.modeling_outputs import BaseModelOutputWithPoolingAndCrossAttentions

from ..arrays import Ints
from ..checkpoint.config import is_masked_model
from ..checkpoint.unmerged import has_adapter_layers
from ..errors import WordtableError
from ..transfer import to_device
from .interface import Needs

# The block of logits that is held at one time. On a CPU it fits the cache.
_TOKENS = 512
ENTRIES = 2048
# On a GPU each block costs a dozen kernel launches, so it is far larger: 256 MB.
_LOGITS_ON_A_GPU = 1 << 26
_ENTRIES_ON_A_GPU = 1 << 15
_BITS = 1.4426950408889634  # in a nat


class LanguageHead(ABC):
    """A model's output layer on a device. It computes logits a block at a time."""

    _tokens_at_once = _TOKENS

    @property
    def exact(self) -> "LanguageHead":
        """Give this head in fp32."""
        return self

    def predict(
        self, states: Tensor, tokens: Ints, ids: Ints, classes: Tensor | None = None, entropy: bool = False
    ) -> list[Tensor]:
        """Compute scores in bits from the last layer's `states[tokens[i]]`. Each state passes the head once.

        They are -log p(ids[i]), the entropy if it is asked for, and -log p of each column of flags in `classes`.
        """
        distinct, inverse = np.unique(tokens, return_inverse=True)
        found = states.new_zeros(2 + (0 if classes is None else classes.shape[1]), len(tokens))
        for first in range(0, len(distinct), self._tokens_at_once):
            asking = np.flatnonzero(inverse // self._tokens_at_once == first // self._tokens_at_once)
            block, at, own, targets = (
                to_device(array, states.device)
                for array in (
                    distinct[first : first + self._tokens_at_once],
                    asking,
                    inverse[asking] - first,
                    ids[asking],
                )
            )
            found[:, at] = self._predict_block(states[block].float(), own, targets, classes, entropy)
        return list(found * _BITS)

    def _predict_block(self, states: Tensor, own: Tensor, ids: Tensor, classes: Tensor | None, entropy: bool) -> Tensor:
        peaks = []
        sums = []  # of each block of entries: the mass, its product with the logits, and the mass of each class
        chosen = states.new_zeros(len(ids))
        for first, logits in self._compute_logits(states):
            place = (ids - first).clamp(0, logits.shape[1] - 1)
            chosen = torch.where(place == ids - first, logits[own, place], chosen)
            peaks.append(logits.amax(1, keepdim=True))
            logits.sub_(peaks[-1])
            mass = logits.exp() if entropy else logits.exp_()
            total = mass.sum(1, keepdim=True)
            parts = [total, logits.clamp_(min=-1e4).mul_(mass).sum(1, keepdim=True) if entropy else total]
            if classes is not None:
                flags = classes[first : first + mass.shape[1]]  # a model may have more rows than its tokenizer
                parts.append(mass[:, : len(flags)] @ flags)
            sums.append(torch.cat(parts, 1))
        shifts = torch.stack(peaks)
        peak = shifts.amax(0)
        shifts -= peak
        blocks = torch.stack(sums) * shifts.exp()  # [blocks, tokens, sums]
        blocks[:, :, 1] += blocks[:, :, 0] * shifts[:, :, 0]
        total, weighted, *masses = blocks.sum(0).unbind(1)
        others = [total.log() - weighted / total, *((total / mass.clamp(min=1e-37)).log() for mass in masses)]
        return torch.stack([(total.log() + peak[:, 0])[own] - chosen, *(values[own] for values in others)])

    @abstractmethod
    def _compute_logits(self, states: Tensor) -> Iterator[tuple[int, Tensor]]:
        """Yield the first entry of each block of the vocabulary, and its logits [tokens, entries]."""


class CausalHead(LanguageHead):
    def __init__(self, model: Any, device: torch.device) -> None:
        head = model.get_output_embeddings()
        config = model.config.get_text_config()
        # A head with an unmerged adapter is more than its matrix, so it is called, for all entries at once.
        is_adapted = has_adapter_layers(head)
        self._adapted = deepcopy(head).to(device, torch.float32) if is_adapted else None
        self.weight = torch.empty(0, 0) if is_adapted else head.weight.to(device)
        self.bias = None if is_adapted or head.bias is None else head.bias.to(device, torch.float32)
        self._scale = (getattr(config, "logit_scale", None) or 1) / (getattr(config, "logits_scaling", None) or 1)
        self._cap = getattr(config, "final_logit_softcapping", None)
        self.is_linear = not is_adapted and self._scale == 1 and not self._cap  # its weight and bias are all of it
        self._entries_at_once = ENTRIES if device.type == "cpu" else _ENTRIES_ON_A_GPU
        if device.type != "cpu":
            self._tokens_at_once = _LOGITS_ON_A_GPU // (config.vocab_size if is_adapted else _ENTRIES_ON_A_GPU)

    def _compute_logits(self, states: Tensor) -> Iterator[tuple[int, Tensor]]:
        for first in [0] if self._adapted else range(0, len(self.weight), self._entries_at_once):
            block = slice(first, first + self._entries_at_once)
            if self._adapted:
                logits = self._adapted(states[None])[0]
            else:
                bias = None if self.bias is None else self.bias[block]
                logits = functional.linear(states, self.weight[block].float(), bias)
            if self._scale != 1:
                logits.mul_(self._scale)
            yield first, logits.div_(self._cap).tanh_().mul_(self._cap) if self._cap else logits


class GivenStates(torch.nn.Module):
    """Stands in for a model's encoder, and gives what it is given. It keeps the pooler of `encoder`, if any."""

    def __init__(self, encoder: Any = None) -> None:
        super().__init__()
        self.pooler = deepcopy(getattr(encoder, "pooler", None))
        self.activation = deepcopy(getattr(encoder, "pooler_activation", None))

    def forward(self, *_: Any, inputs_embeds: Any, **__: Any) -> Any:
        pooled = None
        if self.pooler and self.activation:  # ALBERT's pooler is a bare linear layer
            pooled = self.activation(self.pooler(inputs_embeds[:, 0]))
        elif self.pooler:
            pooled = self.pooler(inputs_embeds)
        return BaseModelOutputWithPoolingAndCrossAttentions(last_hidden_state=inputs_embeds, pooler_output=pooled)


class MaskedHead(LanguageHead):
    """Each family has a head of its own, so this runs the whole model, with the encoder taken out."""

    _tokens_at_once = 128

    def __init__(self, model: Any, device: torch.device) -> None:
        self._model = deepcopy(model, {id(model.base_model): GivenStates()}).to(device, torch.float32)
        if device.type != "cpu":
            self._tokens_at_once = _LOGITS_ON_A_GPU // model.config.get_text_config().vocab_size

    def _compute_logits(self, states: Tensor) -> Iterator[tuple[int, Tensor]]:
        yield 0, self._model(inputs_embeds=states[None]).logits[0]


def load_head(model: Any, needs: Needs, device: torch.device) -> LanguageHead:
    return (MaskedHead if needs.masks else CausalHead)(model, device)


def may_have_masked_head(config: Any) -> bool:
    if getattr(config, "auto_map", None):
        return "AutoModelForMaskedLM" in config.auto_map
    return is_masked_model(config)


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


def make_wrong_kind_error(needs: Needs, name: str) -> WordtableError:
    if needs.masks:
        return WordtableError(
            f"{needs.head_for} needs a masked model with its language-model head, and {name} is not one.\n"
            "Choose one, such as model=bert. A causal model gives surprisal, corrected_surprisal and entropy."
        )
    return WordtableError(
        f"{needs.head_for} needs a causal model with its language-model head, and {name} reads in both directions "
        "or has no such head.\n"
        "Choose a causal language model, such as model=gpt2. A masked model gives pseudo_surprisal."
    )


def check_head(model: Any, needs: Needs, name: str, ids: Ints, last_states: Tensor, logits: Tensor) -> None:
    """Refuse a model's head unless it gives the model's own logits on a window."""
    right = functional.cross_entropy(logits[:-1].float(), to_device(ids[1:], logits.device), reduction="none") * _BITS
    refusal = WordtableError(
        f"{needs.head_for} is not supported for {name}: its logits cannot be computed from the hidden states of its "
        "last layer alone."
    )
    if not (needs.masks or _is_usable(model.get_output_embeddings())):
        raise refusal
    try:
        found, *_ = load_head(model, needs, logits.device).predict(last_states, np.arange(len(right)), ids[1:])
    except (RuntimeError, AttributeError, TypeError) as error:  # it reads other states, or other parts of its encoder
        raise refusal from error
    if not torch.allclose(found, right, atol=1e-3, rtol=1e-4):
        raise refusal


def _is_usable(head: Any) -> bool:
    """Tell whether a model's output module is a linear layer, or has an adapter that can be called."""
    if not isinstance(head, torch.nn.Module):
        return False
    return has_adapter_layers(head) or (torch.is_tensor(getattr(head, "weight", None)) and hasattr(head, "bias"))
