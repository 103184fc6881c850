"""A tokenizer together with what its tokenizer.json does not say."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from tokenizers import Tokenizer

Spec = dict[str, Any]  # a tokenizer.json, or one of its parts

BERT_ROLES = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
ROLES = (*BERT_ROLES, "bos_token", "eos_token")


@dataclass(frozen=True)
class Training:
    """What a trainer was given."""

    min_frequency: int
    full: bool  # it stopped for lack of room
    counts: Mapping[str, int]  # of units: the stretches of text that the pre-tokenizer hands to the model


@dataclass(frozen=True)
class Bundle:
    tokenizer: Tokenizer
    roles: dict[str, str]  # such as unk_token: [UNK]
    options: dict[str, Any] = field(default_factory=dict)  # for tokenizer_config.json
    training: Training | None = None


def spec_of(tokenizer: Tokenizer) -> Spec:
    return json.loads(tokenizer.to_str())


def from_spec(spec: Spec) -> Tokenizer:
    return Tokenizer.from_str(json.dumps(spec))


def steps(part: Spec | None) -> list[Spec]:
    """A normaliser, pre-tokenizer or post-processor as a flat list."""
    if part is None:
        return []
    if part["type"] != "Sequence":
        return [part]
    inner = next(value for value in part.values() if isinstance(value, list))
    return [step for each in inner for step in steps(each)]


def id_count(tokenizer: Tokenizer) -> int:
    """The rows that a model needs. It is more than the number of entries where ids have holes."""
    return max(tokenizer.get_vocab().values()) + 1
