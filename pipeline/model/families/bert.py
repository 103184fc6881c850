"""BERT, RoBERTa, XLM-R, DistilBERT, ELECTRA and MPNet without padding."""

from collections.abc import Iterator, Sequence
from typing import Any

import torch
from torch import Tensor

from ...checkpoint.weights import position_offset
from ..attention import Packing
from ..operations import Operations, Stream
from .parts import take


class Bert:
    @staticmethod
    def fits(config: Any) -> bool:
        if config.model_type == "distilbert":
            return bool(config.activation == "gelu")
        if config.model_type == "mpnet":
            return bool(config.hidden_act == "gelu")
        if config.model_type in ("bert", "roberta", "xlm-roberta", "camembert", "electra"):
            return config.hidden_act == "gelu" and not config.is_decoder
        return False

    def __init__(self, model: Any, depth: int, ops: Operations) -> None:
        embeddings = model.embeddings
        self._words = ops.table(embeddings.word_embeddings)
        self._offset = position_offset(model)
        self._positions = embeddings.position_embeddings.weight.to(ops.device, torch.float32)
        if model.config.model_type not in ("distilbert", "mpnet"):
            self._positions = self._positions + embeddings.token_type_embeddings.weight[0].to(ops.device)
        self._norm = ops.norm(embeddings.LayerNorm)
        self._project = ops.linear([model.embeddings_project]) if hasattr(model, "embeddings_project") else None
        self._bias = _place_relative_bias(model.encoder, ops) if model.config.model_type == "mpnet" else None
        blocks = model.transformer.layer if model.config.model_type == "distilbert" else model.encoder.layer
        self._layers = [_place_layer(block, model.config, ops) for block in blocks[:depth]]

    def states(self, ids: Tensor, packing: Packing, wanted: Tensor | None) -> Iterator[Tensor]:
        """Yield each layer's states, [tokens, hidden]. The last has only the wanted tokens."""
        x = self._norm(self._words(ids).add_(self._positions[self._number_positions(ids, packing)]))
        if self._project:
            projected = self._project.multiply(x.normed)
            x = Stream(projected.float(), projected)
        bias = None if self._bias is None else self._bias[:, :, : packing.longest, : packing.longest]
        for layer in self._layers:
            yield x.residual
            x = layer(x, packing, bias, wanted if layer is self._layers[-1] else None)
        yield x.residual if self._layers else take([x.residual], wanted)[0]

    def _number_positions(self, ids: Tensor, packing: Packing) -> Tensor:
        """Compute position ids. RoBERTa skips a padding token when it counts, even one that is written in the text."""
        if not self._offset:
            return packing.positions
        real = ids != self._offset - 1
        before = real.cumsum(0) - real.long()
        first = torch.arange(len(ids), device=ids.device) - packing.positions
        return (before - before[first] + 1) * real + self._offset - 1


def _place_relative_bias(encoder: Any, ops: Operations) -> Tensor:
    """Compute MPNet's attention bias for each pair of positions, [1, heads, length, length]. All layers share it."""
    places = torch.arange(encoder.config.max_position_embeddings)
    buckets = encoder.relative_position_bucket(places - places[:, None]).to(ops.device)
    return ops.copy(encoder.relative_attention_bias)(buckets).permute(2, 0, 1).contiguous()[None]


class Layer:
    """Attention and a feed-forward layer, each followed by its norm."""

    def __init__(
        self, qkv: Sequence[Any], others: Sequence[Any], norms: Sequence[Any], heads: int, ops: Operations
    ) -> None:
        self._heads = heads
        self._qkv = ops.linear(qkv)
        self._out, self._up, self._down = (ops.linear([layer]) for layer in others)
        self._attention_norm, self._output_norm = map(ops.norm, norms)
        self._attend = ops.attend

    def __call__(self, x: Stream, packing: Packing, bias: Tensor | None, wanted: Tensor | None) -> Stream:
        qkv = self._qkv.multiply(x.normed).unflatten(1, (3, self._heads, -1))
        attended, residual = take([self._attend(qkv, packing, bias=bias), x.residual], wanted)
        x = self._attention_norm.after(self._out, attended, residual)
        return self._output_norm.after(self._down, self._up.multiply(x.normed, activation="gelu"), x.residual)


def _place_layer(block: Any, config: Any, ops: Operations) -> Layer:
    attention = block.attention
    if config.model_type == "distilbert":
        qkv = [attention.q_lin, attention.k_lin, attention.v_lin]
        others = [attention.out_lin, block.ffn.lin1, block.ffn.lin2]
        norms = [block.sa_layer_norm, block.output_layer_norm]
    elif config.model_type == "mpnet":
        qkv = [attention.attn.q, attention.attn.k, attention.attn.v]
        others = [attention.attn.o, block.intermediate.dense, block.output.dense]
        norms = [attention.LayerNorm, block.output.LayerNorm]
    else:
        qkv = [attention.self.query, attention.self.key, attention.self.value]
        others = [attention.output.dense, block.intermediate.dense, block.output.dense]
        norms = [attention.output.LayerNorm, block.output.LayerNorm]
    return Layer(qkv, others, norms, config.num_attention_heads, ops)
