"""Token type ids, for models such as XLNet whose tokenizer gives some special tokens a type other than 0."""

import inspect
from typing import Any

import torch

from ..checkpoint.unmerged import Unmerged
from ..checkpoint.vocabulary import is_fast


def read_token_types(tokenizer: Any) -> dict[int, int]:
    """Map the special tokens around a text to their nonzero types. The tokenizer must still have its template."""
    if "token_type_ids" not in tokenizer.model_input_names:
        return {}
    if is_fast(tokenizer):
        frame = tokenizer.backend_tokenizer.encode("")
        ids, kinds = frame.ids, frame.type_ids
    else:
        ids, kinds = tokenizer.build_inputs_with_special_tokens([]), tokenizer.create_token_type_ids_from_sequences([])
    return {token: kind for token, kind in zip(ids, kinds, strict=False) if kind}


def supply_token_types(model: Any, types: dict[int, int]) -> None:
    """Have the model take the type ids that its tokenizer would give it."""
    reader = model.text if isinstance(model, Unmerged) else model
    if not types or "token_type_ids" not in inspect.signature(reader.forward).parameters:
        return

    def add_types(_: Any, arguments: Any, inputs: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
        ids = inputs["input_ids"] if "input_ids" in inputs else arguments[0]
        found = torch.zeros_like(ids)
        for token, kind in types.items():
            found[ids == token] = kind
        return arguments, inputs | {"token_type_ids": found}

    model.register_forward_pre_hook(add_types, with_kwargs=True)
