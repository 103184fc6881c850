"""Asks a tokenizer what it does with single words."""

from collections.abc import Sequence
from functools import cached_property

from tokenizers import Encoding, Tokenizer

from ..errors import WordtableError, cause
from ..pieces.markers import find_markers
from .bundle import to_spec

_BATCH = 10_000


class TokenizerInspector:
    """A tokenizer's parts and markers, and each of its steps on its own."""

    def __init__(self, tokenizer: Tokenizer) -> None:
        self.tokenizer = tokenizer
        self.spec = to_spec(tokenizer)
        self.model = self.spec["model"]
        self.kind: str = self.model["type"]
        self.entries: dict[int, str] = {number: entry for entry, number in tokenizer.get_vocab().items()}
        self.added: list[str] = [token["content"] for token in self.spec["added_tokens"]]
        self.unknown: str | None = self.model.get("unk_token") or self.entries.get(self.model.get("unk_id"))
        self._normalizer = tokenizer.normalizer
        self._pre_tokenizer = tokenizer.pre_tokenizer
        markers = find_markers(tokenizer)
        self.prefix = markers.inside
        self.suffix = markers.ending
        self.marker = markers.space
        self.byte_level = markers.byte_level
        # What makes a text's first word look like the others, unless the tokenizer sees to that itself.
        self.lead = " " if self.marker and not "".join(self.split_units("a")).startswith(self.marker) else ""

    @cached_property
    def vocabulary(self) -> dict[str, int]:
        """Return the model's own entries, without the added tokens."""
        return self.tokenizer.get_vocab(with_added_tokens=False)

    def normalize(self, text: str) -> str:
        return self._normalizer.normalize_str(text) if self._normalizer else text

    def split_units(self, text: str) -> list[str]:
        """Normalise and pre-tokenize a text into units, the stretches that no piece crosses."""
        text = self.normalize(text)
        return [unit for unit, _ in self._pre_tokenizer.pre_tokenize_str(text)] if self._pre_tokenizer else [text]

    def split_word(self, word: str) -> list[str]:
        """Split a word into units as it would be after a space, leaving out a unit that is only that space."""
        return [unit for unit in self.split_units(self.lead + word) if unit.strip(self.marker)]

    def encode(self, texts: Sequence[str]) -> list[Encoding]:
        try:
            return self.tokenizer.encode_batch(list(texts), add_special_tokens=False)
        except Exception as error:
            if type(error) is not Exception:  # the library's own errors are of this very class
                raise
            raise WordtableError(
                f"The tokenizer fails on this text: {cause(error)}.\n"
                "Its vocabulary needs an unknown token. Train it again with one, as stage=train_tokenizer does."
            ) from None

    def tokenize_words(self, words: Sequence[str]) -> list[list[str]]:
        """Tokenize each word as it is after a space, leaving out a piece that is only that space."""
        return [
            self.list_pieces(encoding)
            for start in range(0, len(words), _BATCH)
            for encoding in self.encode([self.lead + word for word in words[start : start + _BATCH]])
        ]

    def list_pieces(self, encoding: Encoding) -> list[str]:
        """List an encoding's pieces, leaving out those that are only a space."""
        # By id, because Unigram's `tokens` show an unknown piece as the text that it covers.
        pieces = [self.entries[number] for number in encoding.ids]
        return [piece for piece in pieces if piece != self.marker]

    def is_whole(self, word: str, pieces: list[str]) -> bool:
        """Tell whether the pieces are one known piece that covers the word."""
        if len(pieces) != 1 or pieces[0] == self.unknown:
            return False
        if self.kind != "BPE" or self.unknown or pieces[0] in self.added:
            return True
        # BPE without an unknown token leaves out what it cannot spell, so one piece may be less than the word.
        text = "".join(self.split_word(word)) + self.suffix
        return pieces[0].removeprefix(self.marker) == text.removeprefix(self.marker)
