"""The entries of a tokenizer's vocabulary, and which of them are whole words."""

import re
from typing import Any

from tokenizers import decoders

# Entries that hold a place and stand for no text. <S> and <T> are multilingual BERT's.
_UNUSED = re.compile(r"\[unused\d+\]|<unused\d+>|madeupword\d+|<[ST]>")


def all_entries(tokenizer: Any) -> dict[str, int]:
    """Each entry as the tokenizer spells it, with its id, in id order."""
    return dict(sorted(tokenizer.backend_tokenizer.get_vocab().items(), key=lambda entry: entry[1]))


def whole_words(tokenizer: Any) -> dict[str, int]:
    """Each entry that can be a word in the middle of a sentence, as a person spells it."""
    backend, entries = tokenizer.backend_tokenizer, all_entries(tokenizer)
    added = backend.get_added_tokens_decoder()
    special = {*tokenizer.all_special_ids, *(number for number, token in added.items() if token.special)}
    inside = getattr(backend.model, "continuing_subword_prefix", None)
    ending = getattr(backend.model, "end_of_word_suffix", None)
    byte_level = decoders.ByteLevel() if "ByteLevel" in repr(backend.pre_tokenizer) else None
    marked = "▁" in repr(backend.pre_tokenizer) + repr(backend.normalizer)

    def spelling(entry: str, number: int) -> str:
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
        if marked:
            return entry[1:].replace("▁", " ") if entry.startswith("▁") else ""
        return entry

    words: dict[str, int] = {}
    for entry, number in entries.items():
        word = "" if number in special else spelling(entry, number)
        if word and word == word.strip() and not _UNUSED.fullmatch(word):
            words.setdefault(word, number)
    return words
