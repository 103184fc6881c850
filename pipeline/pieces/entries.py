"""The entries of a tokenizer's vocabulary, and which of them are whole words."""

import re
from typing import Any

import numpy as np
from tokenizers import decoders, models

from ..arrays import Flags
from .markers import find_markers

# Entries that hold a place and stand for no text. <S> and <T> are multilingual BERT's.
_UNUSED = re.compile(r"\[unused\d+\]|<unused\d+>|madeupword\d+|<[ST]>")


def all_entries(tokenizer: Any) -> dict[str, int]:
    """Map each entry, as the tokenizer spells it, to its id, in id order."""
    return dict(
        sorted(getattr(tokenizer, "backend_tokenizer", tokenizer).get_vocab().items(), key=lambda entry: entry[1])
    )


def whole_words(tokenizer: Any) -> dict[str, int]:
    """Map each entry that can be a word in mid-sentence, as a person spells it, to its id."""
    if not hasattr(tokenizer, "backend_tokenizer"):
        return _try_whole_words(tokenizer)
    backend = tokenizer.backend_tokenizer
    entries = all_entries(tokenizer)
    added = backend.get_added_tokens_decoder()
    special = {*tokenizer.all_special_ids, *(number for number, token in added.items() if token.special)}
    markers = find_markers(backend)
    inside = markers.inside
    ending = markers.ending
    space = markers.space
    byte_level = decoders.ByteLevel() if markers.byte_level else None

    def spell_word(entry: str, number: int) -> str:
        if number in added:  # a word that someone added, unless it looks like markup
            return "" if entry.startswith(("<", "[", "|")) else entry.lstrip("▁ ")
        if inside and entry.startswith(inside) and entry != inside:
            return ""
        if ending:
            entry = entry.removesuffix(ending) if entry.endswith(ending) else ""
        if byte_level:
            word = byte_level.decode([entry])
            complete = word.count("\ufffd") == entry.count("ï¿½")  # else it ends inside a character
            return word.removeprefix(" ") if complete and (ending or word.startswith(" ")) else ""
        if space:
            return entry[1:].replace(space, " ") if entry.startswith(space) else ""
        return entry

    words: dict[str, int] = {}
    for entry, number in entries.items():
        word = "" if number in special else spell_word(entry, number)
        if word and word == word.strip() and not _UNUSED.fullmatch(word):
            words.setdefault(word, number)
    return words


def _try_whole_words(tokenizer: Any) -> dict[str, int]:
    """Find a slow tokenizer's whole words by asking it, since it does not say how it marks them."""
    special = set(tokenizer.all_special_ids)
    words = {}
    for entry, number in all_entries(tokenizer).items():
        word = entry.removesuffix("</w>").removeprefix("▁")
        is_word = word.strip() and word.isprintable() and number not in special and not _UNUSED.fullmatch(word)
        if is_word and tokenizer.tokenize(word) == [entry]:
            words[word] = number
    return words


def find_word_starts(tokenizer: Any) -> Flags | None:
    """Flag the entries that begin a word. Return None for a tokenizer whose pieces say where a word ends."""
    entries = all_entries(tokenizer)
    if hasattr(tokenizer, "backend_tokenizer"):
        backend = tokenizer.backend_tokenizer
        markers = find_markers(backend)
        if markers.ending or isinstance(backend.model, models.WordLevel):
            return None
        space, inside = markers.space, markers.inside
    elif any(entry.endswith(("</w>", "@@")) and len(entry) > 2 for entry in entries):
        return None
    else:
        space = next((sign for sign in "▁Ġ" if sign in "".join(tokenizer.tokenize("a b"))), "")
        inside = "##" * any(entry.startswith("##") for entry in entries)
    is_start = np.zeros(max(entries.values()) + 1, bool)
    for entry, number in entries.items():
        is_start[number] = not entry.startswith(inside) if inside and not space else entry.startswith(space or " ")
    is_start[[number for number in tokenizer.all_special_ids if number != tokenizer.unk_token_id]] = False
    return is_start
