"""Checks that a loaded tokenizer does what the keys state, so that none of them is ignored."""

import unicodedata
from collections.abc import Mapping
from typing import Any

from tokenizers import Tokenizer

from ...errors import Suggestion, WordtableError
from ...settings.tokenizers import TokenizerSettings
from ..inspector import TokenizerInspector

_CREDENTIALS = {"token", "use_auth_token"}  # these change no tokenizer


def find_unmet_keys(tokenizer: Tokenizer, wanted: TokenizerSettings) -> dict[str, Any]:
    """Give each stated key that the tokenizer contradicts, with the value that describes the tokenizer."""
    inspector = TokenizerInspector(tokenizer)
    facts: dict[str, Any] = {
        "lowercase": "A" not in inspector.normalize("A"),
        "strip_accents": "\u0301" not in unicodedata.normalize("NFD", inspector.normalize("é")),
    }
    if inspector.marker:
        facts["add_prefix_space"] = not inspector.lead
    if wanted.kind != TokenizerSettings.kind:
        facts["kind"] = inspector.kind.lower()
    return {key: fact for key, fact in facts.items() if getattr(wanted, key) not in (None, fact)}


def require_stated_keys(tokenizer: Tokenizer, wanted: TokenizerSettings, name: str) -> None:
    """Refuse a tokenizer that contradicts a key."""
    if unmet := find_unmet_keys(tokenizer, wanted):
        stated = " and ".join(f"tokenizer.{key}={str(getattr(wanted, key)).lower()}" for key in unmet)
        facts = {f"tokenizer.{key}": fact for key, fact in unmet.items()}
        raise WordtableError(
            f"{stated} cannot be applied, because the files of {name} specify something else.",
            suggestions=[Suggestion("To take the tokenizer as it is", facts)],
        )


def refuse_unused_options(options: Mapping[str, Any] | None, name: str) -> None:
    """Refuse model.tokenizer_options for files that transformers does not load."""
    unused = sorted(set(options or ()) - _CREDENTIALS)
    if unused:
        raise WordtableError(
            f"model.tokenizer_options has {', '.join(unused)} for transformers, which does not load {name}.\n"
            "Leave it out. For a bare vocabulary there are tokenizer.lowercase, tokenizer.strip_accents and "
            "tokenizer.add_prefix_space."
        )
