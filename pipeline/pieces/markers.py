"""How a tokenizer's entries show where a word starts, goes on and ends."""

import json
from dataclasses import dataclass
from typing import Any

from tokenizers import Tokenizer

Spec = dict[str, Any]  # a tokenizer.json, or one of its parts

BYTE_LEVEL_SPACE = "Ġ"


@dataclass(frozen=True)
class WordMarkers:
    space: str  # stands for the space before a word, as Ġ and ▁ do
    inside: str  # starts a piece that continues a word, as ## does
    ending: str  # ends the last piece of a word, as </w> does
    byte_level: bool


def find_markers(tokenizer: Tokenizer) -> WordMarkers:
    cutters = {step["type"]: step for step in list_component_steps(tokenizer.pre_tokenizer)}
    if "ByteLevel" in cutters:
        space = BYTE_LEVEL_SPACE
    elif "Metaspace" in cutters:
        space = cutters["Metaspace"]["replacement"]
    else:
        space = "▁" if tokenizer.normalizer and "▁" in tokenizer.normalizer.normalize_str("a b") else ""
    inside = getattr(tokenizer.model, "continuing_subword_prefix", None) or ""
    ending = getattr(tokenizer.model, "end_of_word_suffix", None) or ""
    return WordMarkers(space, inside, ending, "ByteLevel" in cutters)


def list_component_steps(component: Any) -> list[Spec]:
    """Flatten a loaded normaliser, pre-tokenizer or post-processor into a list."""
    return steps(component and json.loads(component.__getstate__()))


def steps(part: Spec | None) -> list[Spec]:
    """Flatten a normaliser, pre-tokenizer or post-processor into a list."""
    if part is None:
        return []
    if part["type"] != "Sequence":
        return [part]
    inner = next(value for value in part.values() if isinstance(value, list))
    return [step for each in inner for step in steps(each)]
