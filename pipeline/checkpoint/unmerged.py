"""A model whose adapter is not merged. A merge is checked against it, and it is the fallback if the two differ."""

import contextlib
import inspect
from typing import Any

import torch
from torch import Tensor, nn

from .adapter import list_trained_tokens, merge_adapter

_TOKENS = 16  # in the sample input on which a merge is checked


class Unmerged(nn.Module):
    """Runs peft's own forward pass, and otherwise looks like the model's text part.

    Some adapters do their work in that pass, and not in the model's layers: aLoRA finds its invocation there.
    """

    def __init__(self, adapted: Any, model: Any, text: Any) -> None:
        super().__init__()
        self.adapted = adapted
        self.model = model
        self.text = text
        self.config = text.config
        self.main_input_name = getattr(text, "main_input_name", "input_ids")
        self._takes_logit_count = "logits_to_keep" in inspect.signature(model.forward).parameters
        self._runs_whole = not getattr(model.config, "is_encoder_decoder", False) and self._can_read_text()

    @property
    def embeddings(self) -> Any:
        return getattr(self.text, "embeddings", None)

    def get_input_embeddings(self) -> Any:
        return self.text.get_input_embeddings()

    def get_output_embeddings(self) -> Any:
        """Return the head, unless its adapter depends on the tokens before it."""
        head = self.model.get_output_embeddings()
        configs = getattr(self.adapted, "peft_config", {}).values()
        is_invoked = any(getattr(config, "alora_invocation_tokens", None) for config in configs)
        return None if is_invoked and hasattr(head, "lora_A") else head

    def forward(self, **inputs: Any) -> Any:
        """Give the hidden states if they are asked for, and else the logits."""
        if not self._runs_whole:
            return self.text(**inputs)
        if inputs.get("output_hidden_states") and self._takes_logit_count:
            inputs["logits_to_keep"] = 1
        return self.adapted(**inputs)

    def _can_read_text(self) -> bool:
        """Tell whether the whole model gives states from text alone. One with two towers does not."""
        ids = torch.ones(1, _TOKENS, dtype=torch.long, device=next(self.text.parameters()).device)
        with contextlib.suppress(Exception), torch.no_grad():  # it fails in a way of its own
            output = self.adapted(input_ids=ids, attention_mask=torch.ones_like(ids), output_hidden_states=True)
            return bool(output.hidden_states)
        return False


def has_adapter_layers(model: nn.Module) -> bool:
    return any(type(module).__module__.startswith("peft.") for module in model.modules())


def try_merge(unmerged: Unmerged, adapters: list[Any], *, head: bool) -> bool:
    """Merge in place, and tell whether the states, and the logits if `head`, stay as they were."""
    rows = len(unmerged.get_input_embeddings().weight)
    trained = [one for adapted in adapters for one in list_trained_tokens(adapted.active_peft_config)]
    drawn = torch.randint(rows, (_TOKENS,), generator=torch.Generator().manual_seed(0))
    ids = torch.tensor([[*drawn.tolist(), *trained[:_TOKENS]]])
    before = _try_running(unmerged, unmerged, ids, head)
    if before is None:
        return False
    for adapted in adapters:
        if not merge_adapter(adapted):
            return False
    after = _try_running(unmerged.text, unmerged.model, ids, head)
    if after is None or has_adapter_layers(unmerged.model):
        return False
    return len(before) == len(after) and all(map(_agree, before, after))


@torch.no_grad()
def _try_running(text: Any, whole: Any, ids: Tensor, head: bool) -> list[Tensor] | None:
    """Return every layer's states, and the logits if `head`. Return None if the model fails."""
    try:
        states = text(input_ids=ids, attention_mask=torch.ones_like(ids), output_hidden_states=True).hidden_states
        return [*states, whole(input_ids=ids).logits] if head else list(states)
    except MemoryError:
        raise
    except Exception:  # each kind of adapter fails in a way of its own
        return None


def _agree(one: Tensor, other: Tensor) -> bool:
    """Allow a fifth of the error that fp32 promises."""
    return one.shape == other.shape and bool(((one - other).abs().amax(-1) <= 2e-5 * one.norm(dim=-1)).all())
