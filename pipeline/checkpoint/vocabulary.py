"""Queries on a vocabulary that work for both fast and slow tokenizers."""

from typing import Any


def is_fast(tokenizer: Any) -> bool:
    return hasattr(tokenizer, "backend_tokenizer")


def list_added_tokens(tokenizer: Any) -> dict[int, Any]:
    return (
        tokenizer.backend_tokenizer.get_added_tokens_decoder() if is_fast(tokenizer) else tokenizer.added_tokens_decoder
    )


def count_entries(tokenizer: Any) -> int:
    """Count the vocabulary's entries, without those that were added."""
    return int(tokenizer.backend_tokenizer.get_vocab_size(False) if is_fast(tokenizer) else tokenizer.vocab_size)


def list_special_tokens(tokenizer: Any) -> list[str]:
    added = (token.content for token in list_added_tokens(tokenizer).values() if token.special)
    return sorted(token for token in {*tokenizer.all_special_tokens, *added} if token.strip())
