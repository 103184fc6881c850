"""A checkpoint's classification head: whether there is one, running it on the last layer's states, and checking it."""

from collections.abc import Sequence
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Ints
from ..errors import WordtableError
from ..transfer import to_device
from .head import GivenStates
from .interface import ClassifierKind

_USES = {"Token": "stage=extract, or embed", "Sequence": "stage=documents, or embed_documents"}


class Classifier:
    """Each family has a head of its own, so this runs the whole model in fp32, with the encoder taken out."""

    def __init__(self, model: Any, device: torch.device) -> None:
        encoder = model.base_model
        self._model = deepcopy(model, {id(encoder): GivenStates(encoder)}).to(device, torch.float32)
        config = self._model.config.get_text_config()
        if getattr(config, "pad_token_id", None) is None:  # a causal model refuses a batch without one
            config.pad_token_id = -1

    def classify(self, states: Tensor, ids: Ints, tokens: Ints) -> Tensor:
        """Return the logits. `tokens` is [windows, length], and indexes `ids` and the last layer's `states`."""
        given = to_device(ids[tokens], states.device)  # a causal model finds its last token by the ids
        chosen = states[to_device(tokens, states.device)].float()
        return self._model(input_ids=given, attention_mask=torch.ones_like(given), inputs_embeds=chosen).logits


def find_classifier_kind(architectures: Sequence[str]) -> str | None:
    """Go by the names of a model's classes. Its weights cannot tell, since both kinds of head can have the same."""
    return next((kind for kind in _USES for name in architectures if name.endswith(f"For{kind}Classification")), None)


def require_classifier(kind: ClassifierKind, architectures: Sequence[str], config: Any, name: str) -> None:
    found = find_classifier_kind(architectures)
    problem = f"output.predictions needs a {kind.lower()} classifier here, and {name} is"
    if not found:
        raise WordtableError(
            f"{problem} {f'a {architectures[0]}' if architectures else 'of no stated architecture'}.\n"
            f"Choose a checkpoint that was trained and saved with AutoModelFor{kind}Classification."
        )
    if found != kind:
        raise WordtableError(f"{problem} a {found.lower()} classifier.\nIts predictions come from {_USES[found]}.")
    if getattr(config, "is_encoder_decoder", False) and kind == "Sequence":
        raise WordtableError(f"output.predictions is not supported for {name}, whose classifier reads its decoder.")


def check_classifier(model: Any, kind: ClassifierKind, name: str, ids: Ints, states: Tensor, logits: Tensor) -> None:
    """Refuse a model unless its head gives the model's own `logits` from the last layer's states of a window."""
    tokens = np.arange(len(ids))
    if kind == "Token":  # the head will get only some tokens, so it must not read their neighbours
        tokens, logits = tokens[::2], logits[:, ::2]
    refusal = WordtableError(
        f"output.predictions is not supported for {name}: its logits cannot be computed from the hidden states of its "
        "last layer alone."
    )
    try:
        found = Classifier(model, states.device).classify(states, ids, tokens[None])
    except (RuntimeError, AttributeError, TypeError, ValueError, IndexError) as error:  # it needs more of its encoder
        raise refusal from error
    if found.shape != logits.shape or not torch.allclose(found, logits.float(), atol=1e-4, rtol=1e-4):
        raise refusal
