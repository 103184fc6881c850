"""Choosing the old embedding rows from whose mean each entry of a new vocabulary starts."""

from functools import cached_property

from tokenizers import decoders, models

from ..bundle import Bundle
from ..inspector import TokenizerInspector

_SIMILAR_ROLES = {
    "cls_token": "bos_token",
    "bos_token": "cls_token",
    "sep_token": "eos_token",
    "eos_token": "sep_token",
}


class RowSources:
    """Finds the old ids that stand for an entry of the new vocabulary."""

    def __init__(self, old: Bundle, new: Bundle) -> None:
        self._old = TokenizerInspector(old.tokenizer)
        self._new = TokenizerInspector(new.tokenizer)
        self._ids = old.tokenizer.get_vocab()
        self._specials = {token["content"] for token in self._new.spec["added_tokens"] if token["special"]}
        self._by_role: dict[str, int] = {}
        for role, name in new.roles.items():
            old_name = find_by_role(old, role)
            if old_name in self._ids:
                self._by_role[name] = self._ids[old_name]

    def find_same_entry(self, entry: str) -> int | None:
        """Find the old id of the same entry. A special token is also matched by its role, as [CLS] is with <s>."""
        if entry not in self._ids:
            return self._by_role.get(entry)
        # Between byte-level and other vocabularies, é is a byte in one and a letter in the other.
        is_same = self._old.byte_level == self._new.byte_level or entry.isascii() or entry in self._new.added
        return self._ids[entry] if is_same else None

    def find_old_pieces(self, entry: str) -> list[int]:
        """Tokenize the entry's text with the old tokenizer. The result is empty if the entry stands for no text."""
        old = self._old
        new = self._new
        if entry in self._specials:
            return []
        text = decoders.ByteLevel().decode([entry]) if new.byte_level and entry not in new.added else entry
        if "\ufffd" in text and new.byte_level:  # bytes that are only part of a character
            return [piece.id for piece in old.tokenizer.model.tokenize(entry)] if old.byte_level else []
        if new.marker:
            text = text if new.byte_level else text.replace(new.marker, " ")
            starts_word = text.startswith(" ")
        else:
            starts_word = not (new.prefix and text.startswith(new.prefix) and text != new.prefix)
            text = (text if starts_word else text.removeprefix(new.prefix)).removesuffix(new.suffix)
        if starts_word or entry in new.added:
            return old.encode([old.lead + text.removeprefix(" ")])[0].ids
        first, *rest = old.split_units(text) or [""]
        inner = self._inner_model.tokenize(first.removeprefix(old.marker) if old.marker and text.strip() else first)
        return [piece.id for piece in inner + [p for unit in rest for p in old.tokenizer.model.tokenize(unit)]]

    @cached_property
    def _inner_model(self) -> models.Model:
        """Build the old model for text inside a word: in WordPiece, its ## entries alone."""
        old = self._old
        if old.kind != "WordPiece":
            return old.tokenizer.model
        inner = {entry: number for entry, number in old.vocabulary.items() if entry.startswith(old.prefix)}
        first = {entry.removeprefix(old.prefix): number for entry, number in inner.items()}
        single = {entry: number for entry, number in old.vocabulary.items() if len(entry) == 1 or entry == old.unknown}
        return models.WordPiece(single | first | inner, unk_token=old.unknown, continuing_subword_prefix=old.prefix)


def find_by_role(bundle: Bundle, role: str) -> str | None:
    """Name the special token that has this role, or else a similar one."""
    return bundle.roles.get(role) or bundle.roles.get(_SIMILAR_ROLES.get(role, role))
