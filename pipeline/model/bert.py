"""BERT, RoBERTa, XLM-R and DistilBERT without padding."""

from collections.abc import Iterator
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor

from .attention import Packing
from .linear import Linear


class Bert:
    @staticmethod
    def is_causal(config: Any) -> bool:
        return False

    @staticmethod
    def fits(config: Any) -> bool:
        return (
            config.model_type in ("bert", "roberta", "xlm-roberta", "camembert", "distilbert")
            and getattr(config, "hidden_act", getattr(config, "activation", None)) == "gelu"
            and getattr(config, "position_embedding_type", "absolute") == "absolute"
            and not getattr(config, "is_decoder", False)
        )

    def __init__(self, model: Any, depth: int, dtype: torch.dtype, device: torch.device) -> None:
        embeddings, distilled = model.embeddings, model.config.model_type == "distilbert"
        self._words = embeddings.word_embeddings.weight.to(device)
        padding = embeddings.position_embeddings.padding_idx  # RoBERTa's positions start after it
        self._positions = embeddings.position_embeddings.weight[0 if padding is None else padding + 1 :].to(device)
        if not distilled:
            self._positions = self._positions + embeddings.token_type_embeddings.weight[0].to(device)
        self._norm = deepcopy(embeddings.LayerNorm).to(device)
        blocks = model.transformer.layer if distilled else model.encoder.layer
        self._layers = [_Layer(block, model.config, dtype, device) for block in blocks[:depth]]

    def states(self, ids: Tensor, packing: Packing) -> Iterator[Tensor]:
        x = self._norm(self._words[ids].add_(self._positions[packing.positions]))  # [tokens, hidden]
        yield x
        for layer in self._layers:
            x = layer(x, packing)
            yield x


class _Layer:
    def __init__(self, block: Any, config: Any, dtype: torch.dtype, device: torch.device) -> None:
        attention = block.attention
        if config.model_type == "distilbert":
            qkv = [attention.q_lin, attention.k_lin, attention.v_lin]
            others = [attention.out_lin, block.ffn.lin1, block.ffn.lin2]
            norms = [block.sa_layer_norm, block.output_layer_norm]
        else:
            qkv = [attention.self.query, attention.self.key, attention.self.value]
            others = [attention.output.dense, block.intermediate.dense, block.output.dense]
            norms = [attention.output.LayerNorm, block.output.LayerNorm]
        self._heads = config.num_attention_heads
        self._qkv = Linear(qkv, dtype, device)
        self._out, self._up, self._down = (Linear([layer], dtype, device) for layer in others)
        self._attention_norm, self._output_norm = (deepcopy(norm).to(device) for norm in norms)

    def __call__(self, x: Tensor, packing: Packing) -> Tensor:
        q, k, v = self._qkv(x).unflatten(1, (3, self._heads, -1)).unbind(1)  # each [tokens, heads, size]
        x = self._attention_norm(self._out.plus(packing.attend(q, k, v), x))
        return self._output_norm(self._down.plus(self._up(x, gelu=True), x))
