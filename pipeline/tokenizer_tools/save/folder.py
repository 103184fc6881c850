"""The files of a tokenizer folder that loads in tokenizers and in transformers 4 and 5."""

import json
from dataclasses import asdict
from typing import Any

from ...pieces.markers import Spec, steps
from ..bundle import Bundle, to_spec
from .legacy_files import make_legacy_files

TRAINING_KEY = "wordtable_training"  # in tokenizer_config.json


def make_folder_files(bundle: Bundle, max_length: int | None = None) -> tuple[dict[str, bytes], list[str]]:
    """Return each file's content, and notes for the user."""
    spec = to_spec(bundle.tokenizer)
    vocabulary = bundle.tokenizer.get_vocab(with_added_tokens=False)
    added = {token["content"]: token["id"] for token in spec["added_tokens"] if token["content"] not in vocabulary}
    specials: dict[str, Any] = dict(bundle.roles)
    named = set(bundle.roles.values())
    others = [token["content"] for token in spec["added_tokens"] if token["special"] and token["content"] not in named]
    if others:
        specials["additional_special_tokens"] = others  # version 4 fails on a list under extra_special_tokens
    config = _build_config(bundle, spec) | specials
    if max_length:
        config["model_max_length"] = max_length
    older, note = make_legacy_files(spec)
    files = {
        "tokenizer.json": bundle.tokenizer.to_str(pretty=True).encode(),
        "tokenizer_config.json": encode_json(config),
        "special_tokens_map.json": encode_json(specials),
        "added_tokens.json": encode_json(added),
    } | {name: text.encode() for name, text in older.items()}
    return files, [note]


def encode_json(value: Any) -> bytes:
    return (json.dumps(value, ensure_ascii=False, indent=2) + "\n").encode()


def _build_config(bundle: Bundle, spec: Spec) -> dict[str, Any]:
    config = {
        # The one class that both versions know and that takes tokenizer.json as it is, whatever model lies beside it.
        "tokenizer_class": "PreTrainedTokenizerFast",
        "model_max_length": 512,
        "model_input_names": ["input_ids", "token_type_ids", "attention_mask"],
        "add_prefix_space": any(step.get("add_prefix_space") for step in steps(spec["pre_tokenizer"])),
        "clean_up_tokenization_spaces": False,
        "added_tokens_decoder": {
            str(token["id"]): {key: value for key, value in token.items() if key != "id"}
            for token in spec["added_tokens"]
        },
    }
    if spec["model"]["type"] == "WordPiece":  # BertTokenizer rebuilds its normaliser from these
        bert = next((step for step in steps(spec["normalizer"]) if step["type"] == "BertNormalizer"), {})
        config["do_lower_case"] = bert.get("lowercase", False)
        config["strip_accents"] = bert.get("strip_accents")
        config["tokenize_chinese_chars"] = bert.get("handle_chinese_chars", False)
    if bundle.training:
        config[TRAINING_KEY] = asdict(bundle.training)
    return config | bundle.options
