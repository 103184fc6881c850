"""ModernBERT and the Llama family without padding: rotary positions, gated feed-forward layers and pre-norm."""

from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from ..attention import Packing
from ..operations import Norm, Operations, Stream
from .parts import make_pre_norms, take

_FIXED_ROPE = ("default", "linear", "llama3")  # the others depend on the longest window in a batch


class Rotary:
    @staticmethod
    def fits(config: Any) -> bool:
        if config.model_type == "modernbert":
            is_fixed = all(rope["rope_type"] in _FIXED_ROPE for rope in config.rope_parameters.values())
            return is_fixed and config.hidden_activation == "gelu"
        return (
            config.model_type in ("llama", "qwen2", "qwen3")
            and config.hidden_act == "silu"
            and config.rope_parameters.get("rope_type") in _FIXED_ROPE
            and not getattr(config, "sliding_window", None)
            and getattr(config, "is_causal", True)
        )

    def __init__(self, model: Any, depth: int, ops: Operations) -> None:
        causal = model.config.model_type != "modernbert"
        self._words = ops.table(model.get_input_embeddings())
        self._first_norm = torch.nn.Identity() if causal else ops.copy(model.embeddings.norm)
        self._rope = ops.copy(model.rotary_emb)
        blocks = model.layers[:depth]
        modules = [block.input_layernorm if causal else block.attn_norm for block in blocks]
        self._norm, *norms = make_pre_norms(modules, ops)
        self._layers = [
            _Layer(block, norm, model.config, causal, ops) for block, norm in zip(blocks, norms, strict=True)
        ]
        # Of transformers' hidden_states only the very last has the final norm applied.
        final = model.norm if causal else model.final_norm
        self._final_norm = ops.copy(final) if depth == len(model.layers) else torch.nn.Identity()

    def states(self, ids: Tensor, packing: Packing, wanted: Tensor | None) -> Iterator[Tensor]:
        """Yield each layer's states, [tokens, hidden]. The last has only the wanted tokens."""
        x = self._norm(self._first_norm(self._words(ids)))
        angles = {}
        for kind in {layer.kind for layer in self._layers}:
            cos, sin = self._rope(x.residual, packing.positions[None], *kind)
            angles[kind] = cos[0, :, None], sin[0, :, None]  # each [tokens, 1, size]
        for layer in self._layers:
            yield x.residual
            x = layer(x, packing, *angles[layer.kind], wanted if layer is self._layers[-1] else None)
        yield self._final_norm(x.residual if self._layers else take([x.residual], wanted)[0])


class _Layer:
    def __init__(self, block: Any, next_norm: Norm, config: Any, causal: bool, ops: Operations) -> None:
        mlp = block.mlp
        self._causal = causal
        if causal:
            attention = block.self_attn
            groups = [[attention.q_proj, attention.k_proj, attention.v_proj], [attention.o_proj]]
            groups += [[mlp.gate_proj, mlp.up_proj], [mlp.down_proj]]
        else:
            attention = block.attn
            groups = [[attention.Wqkv], [attention.Wo], [mlp.Wi], [mlp.Wo]]
        self.kind = () if causal else (block.attention_type,)  # ModernBERT has two sets of angles
        self._reach = config.local_attention // 2 if self.kind == ("sliding_attention",) else None
        self._size = attention.head_dim
        self._heads = config.num_attention_heads
        self._qkv, self._out, self._up, self._down = map(ops.linear, groups)
        self._mlp_norm = ops.norm(block.post_attention_layernorm if causal else block.mlp_norm, pre_norm=True)
        self._next_norm = next_norm
        self._gate = ops.gate("silu" if causal else "gelu", config.intermediate_size)
        self._attend = ops.attend
        self._head_norms = []
        if config.model_type == "qwen3":
            self._head_norms = [ops.copy(attention.q_norm), ops.copy(attention.k_norm)]

    def __call__(self, x: Stream, packing: Packing, cos: Tensor, sin: Tensor, wanted: Tensor | None) -> Stream:
        qkv = self._qkv.multiply(x.normed).unflatten(1, (-1, self._size))  # [tokens, all heads, size]
        shared = (qkv.shape[1] - self._heads) // 2  # heads of the keys, and of the values
        qk = qkv[:, :-shared]
        v = qkv[:, -shared:]
        if self._head_norms:  # Qwen3
            parts = qk.float().split([self._heads, shared], dim=1)
            qk = torch.cat([norm(part) for norm, part in zip(self._head_norms, parts, strict=True)], dim=1)
        first, second = qk.chunk(2, dim=2)
        qk = torch.addcmul(qk * cos, torch.cat([-second, first], dim=2), sin).to(v.dtype)
        q, k = qk[:, : self._heads], qk[:, self._heads :]
        attended = self._attend((q, k, v), packing, causal=self._causal, reach=self._reach)
        attended, residual = take([attended, x.residual], wanted)
        x = self._mlp_norm.after(self._out, attended, residual)
        return self._next_norm.after(self._down, self._gate(self._up.multiply(x.normed)), x.residual)
