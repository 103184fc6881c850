"""Token type ids, for the models whose tokenizer gives a special token another than 0, as XLNet's can."""

import inspect
from typing import Any

import torch

from ..checkpoint.unmerged import Unmerged


def read_token_types(tokenizer: Any) -> dict[int, int]:
    """Map the special tokens around a text to their types, where those are not 0. The tokenizer needs its template."""
    if "token_type_ids" not in tokenizer.model_input_names:
        return {}
    frame = tokenizer.backend_tokenizer.encode("")
    return {token: kind for token, kind in zip(frame.ids, frame.type_ids, strict=True) if kind}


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
