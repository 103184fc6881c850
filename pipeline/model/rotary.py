"""ModernBERT and the Llama family without padding: rotary positions, gated feed-forward layers, norms in front."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

from .attention import Packing
from .linear import Linear

_FIXED_ROPE = ("default", "linear", "llama3")  # the others depend on the longest window in a batch


class Rotary:
    @staticmethod
    def is_causal(config: Any) -> bool:
        return bool(config.model_type != "modernbert")

    @staticmethod
    def fits(config: Any) -> bool:
        rope = getattr(config, "rope_parameters", None) or {}
        if config.model_type == "modernbert":
            return config.hidden_activation == "gelu" and all(r["rope_type"] in _FIXED_ROPE for r in rope.values())
        return (
            config.model_type in ("llama", "qwen2")
            and config.hidden_act == "silu"
            and rope.get("rope_type") in _FIXED_ROPE
            and not getattr(config, "sliding_window", None)
            and getattr(config, "is_causal", True)
        )

    def __init__(self, model: Any, depth: int, dtype: torch.dtype, device: torch.device) -> None:
        causal = self.is_causal(model.config)
        self._words = model.get_input_embeddings().weight.to(device)
        self._first_norm = torch.nn.Identity() if causal else deepcopy(model.embeddings.norm).to(device)
        self._rope = deepcopy(model.rotary_emb).to(device)
        self._layers = [_Layer(block, model.config, dtype, device) for block in model.layers[:depth]]
        # Of transformers' hidden_states only the very last has the final norm applied.
        final = model.norm if causal else model.final_norm
        self._final_norm = deepcopy(final).to(device) if depth == len(model.layers) else torch.nn.Identity()

    def states(self, ids: Tensor, packing: Packing) -> Iterator[Tensor]:
        x = self._first_norm(self._words[ids])  # [tokens, hidden]
        angles = {}
        for kind in {layer.kind for layer in self._layers}:
            cos, sin = self._rope(x, packing.positions[None], *kind)
            angles[kind] = cos[0, :, None], sin[0, :, None]  # each [tokens, 1, size]
        for layer in self._layers:
            yield x
            x = layer(x, packing, *angles[layer.kind])
        yield self._final_norm(x)


class _Layer:
    def __init__(self, block: Any, config: Any, dtype: torch.dtype, device: torch.device) -> None:
        mlp = block.mlp
        self._causal = Rotary.is_causal(config)
        if self._causal:
            attention = block.self_attn
            groups = [[attention.q_proj, attention.k_proj, attention.v_proj], [attention.o_proj]]
            groups += [[mlp.gate_proj, mlp.up_proj], [mlp.down_proj]]
            norms = [block.input_layernorm, block.post_attention_layernorm]
        else:
            attention = block.attn
            groups = [[attention.Wqkv], [attention.Wo], [mlp.Wi], [mlp.Wo]]
            norms = [block.attn_norm, block.mlp_norm]
        self.kind = () if self._causal else (block.attention_type,)  # ModernBERT has two sets of angles
        self._reach = config.local_attention // 2 if self.kind == ("sliding_attention",) else None
        self._size, self._heads = attention.head_dim, config.num_attention_heads
        self._qkv, self._out, self._up, self._down = (Linear(group, dtype, device) for group in groups)
        self._attention_norm, self._mlp_norm = (deepcopy(norm).to(device) for norm in norms)

    def __call__(self, x: Tensor, packing: Packing, cos: Tensor, sin: Tensor) -> Tensor:
        qkv = self._qkv(self._attention_norm(x)).unflatten(1, (-1, self._size))  # [tokens, all heads, size]
        shared = (qkv.shape[1] - self._heads) // 2  # heads of the keys, and of the values
        qk, v = qkv[:, :-shared], qkv[:, -shared:]
        first, second = qk.chunk(2, dim=2)
        qk = torch.addcmul(qk * cos, torch.cat([-second, first], dim=2), sin).to(v.dtype)
        q, k = qk[:, : self._heads], qk[:, self._heads :]
        x = self._out.plus(packing.attend(q, k, v, causal=self._causal, reach=self._reach), x)
        gate, value = self._up(self._mlp_norm(x)).chunk(2, dim=1)
        return self._down.plus((functional.silu if self._causal else functional.gelu)(gate).mul_(value), x)
