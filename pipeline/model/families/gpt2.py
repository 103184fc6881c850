"""GPT-2 without padding: learned position embeddings, and pre-norm layers."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..attention import Packing
from ..operations import Norm, Operations, Stream
from .parts import make_pre_norms, take


class Gpt2:
    @staticmethod
    def fits(config: Any) -> bool:
        return (
            config.model_type == "gpt2"
            and config.activation_function in ("gelu_new", "gelu_pytorch_tanh")
            and config.scale_attn_weights
            and not config.scale_attn_by_inverse_layer_idx
        )

    def __init__(self, model: Any, depth: int, ops: Operations) -> None:
        self._words = ops.table(model.wte)
        self._positions = model.wpe.weight.to(ops.device, torch.float32)
        blocks = model.h[:depth]
        self._norm, *norms = make_pre_norms([block.ln_1 for block in blocks], ops)
        self._layers = [_Layer(block, norm, model.config, ops) for block, norm in zip(blocks, norms, strict=True)]
        # Of transformers' hidden_states only the very last has the final norm applied.
        self._final_norm = ops.copy(model.ln_f) if depth == len(model.h) else torch.nn.Identity()

    def states(self, ids: Tensor, packing: Packing, wanted: Tensor | None) -> Iterator[Tensor]:
        """Yield each layer's states, [tokens, hidden]. The last has only the wanted tokens."""
        x = self._norm(self._words(ids).add_(self._positions[packing.positions]))
        for layer in self._layers:
            yield x.residual
            x = layer(x, packing, wanted if layer is self._layers[-1] else None)
        yield self._final_norm(x.residual if self._layers else take([x.residual], wanted)[0])


class _Layer:
    def __init__(self, block: Any, next_norm: Norm, config: Any, ops: Operations) -> None:
        layers = (block.attn.c_attn, block.attn.c_proj, block.mlp.c_fc, block.mlp.c_proj)
        self._heads = config.num_attention_heads
        self._qkv, self._out, self._up, self._down = (ops.linear([layer]) for layer in layers)
        self._mlp_norm = ops.norm(block.ln_2, pre_norm=True)
        self._next_norm = next_norm
        self._attend = ops.attend

    def __call__(self, x: Stream, packing: Packing, wanted: Tensor | None) -> Stream:
        qkv = self._qkv.multiply(x.normed).unflatten(1, (3, self._heads, -1))
        attended, residual = take([self._attend(qkv, packing, causal=True), x.residual], wanted)
        x = self._mlp_norm.after(self._out, attended, residual)
        return self._next_norm.after(self._down, self._up.multiply(x.normed, activation="gelu_tanh"), x.residual)
