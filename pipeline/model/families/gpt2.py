"""GPT-2 without padding: learned position embeddings, and pre-norm layers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..attention import Packing
from .parts import Placement, take


class Gpt2:
    @staticmethod
    def fits(config: Any) -> bool:
        return (
            config.model_type == "gpt2"
            and config.activation_function in ("gelu_new", "gelu_pytorch_tanh")
            and config.scale_attn_weights
            and not config.scale_attn_by_inverse_layer_idx
        )

    def __init__(self, model: Any, depth: int, place: Placement) -> None:
        self._words = place.table(model.wte)
        self._positions = model.wpe.weight.to(place.device, torch.float32)
        self._layers = [_Layer(block, model.config, place) for block in model.h[:depth]]
        # Of transformers' hidden_states only the very last has the final norm applied.
        self._final_norm = place.copy(model.ln_f) if depth == len(model.h) else torch.nn.Identity()

    def states(self, ids: Tensor, packing: Packing, wanted: Tensor | None) -> Iterator[Tensor]:
        """Yield each layer's states, [tokens, hidden]. The last has only the wanted tokens."""
        x = self._words(ids).add_(self._positions[packing.positions])
        for layer in self._layers:
            yield x
            x = layer(x, packing, wanted if layer is self._layers[-1] else None)
        yield self._final_norm(x if self._layers else take([x], wanted)[0])


class _Layer:
    def __init__(self, block: Any, config: Any, place: Placement) -> None:
        layers = (block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj)
        self._heads = config.num_attention_heads
        self._qkv, self._out, self._up, self._down = (place.linear([layer]) for layer in layers)
        self._attention_norm, self._mlp_norm = map(place.norm, (block.ln_1, block.ln_2))

    def __call__(self, x: Tensor, packing: Packing, wanted: Tensor | None) -> Tensor:
        q, k, v = self._qkv.multiply(self._attention_norm(x)).unflatten(1, (3, self._heads, -1)).unbind(1)
        attended, x = take([packing.attend(q, k, v, causal=True), x], wanted)
        x = self._out.multiply(attended, residual=x)
        return self._down.multiply(self._up.multiply(self._mlp_norm(x), activation="gelu_tanh"), residual=x)
