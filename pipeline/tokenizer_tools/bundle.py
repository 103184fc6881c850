"""A tokenizer together with what its tokenizer.json does not say."""

import json
from dataclasses import dataclass, field
from typing import Any

from tokenizers import Tokenizer

from ..pieces.markers import Spec

BERT_ROLES = {
    "pad_token": "[PAD]",
    "unk_token": "[UNK]",
    "cls_token": "[CLS]",
    "sep_token": "[SEP]",
    "mask_token": "[MASK]",
}
ROLES = (*BERT_ROLES, "bos_token", "eos_token")


@dataclass(frozen=True)
class TrainingRecord:
    """What a tokenizer's folder says about its training. People share the folder, so this holds no word."""

    min_frequency: int
    full: bool  # it stopped for lack of room
    words: int  # the two sizes of the corpus, by which an audit knows it again
    distinct_words: int


@dataclass(frozen=True)
class Bundle:
    tokenizer: Tokenizer
    roles: dict[str, str]  # such as unk_token: [UNK]
    options: dict[str, Any] = field(default_factory=dict)  # for tokenizer_config.json
    training: TrainingRecord | None = None


def to_spec(tokenizer: Tokenizer) -> Spec:
    return json.loads(tokenizer.to_str())


def from_spec(spec: Spec) -> Tokenizer:
    return Tokenizer.from_str(json.dumps(spec))


def count_ids(tokenizer: Tokenizer) -> int:
    """Count the embedding rows that a model needs. That is more than the entries if the ids have holes."""
    return max(tokenizer.get_vocab().values()) + 1
