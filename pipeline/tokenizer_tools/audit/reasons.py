"""Finds out why a word is not one piece, by testing each possible cause in turn."""

import unicodedata
from collections import defaultdict
from functools import cached_property
from typing import NamedTuple

from ...runtime.logs import pluralize
from ..inspector import TokenizerInspector
from ..patterns import UNSPACED_START
from ..unigram import LONGEST
from .training import Training

WHOLE = "whole"
ABSENT = "not in the vocabulary"
_KEEP = "put the word in a file that you name in tokenizer.keep_whole"
_CUT_PLACES = {"Z": "spaces", "N": "digits", "M": "marks"}  # by Unicode category

REMEDIES = {
    WHOLE: "",
    "erased by the normaliser": "remove it from the text, or use a byte-level BPE tokenizer, which erases nothing",
    "an added token matches inside the word": (
        "name that token in tokenizer.reserved, in stage=convert_tokenizer; "
        "one with a role, such as [SEP], always matches, so remove it from the text"
    ),
    "the unknown token itself": "remove it from the text",
    "letter case": f"use that casing, run stage=train_tokenizer with tokenizer.lowercase=true, or {_KEEP}",
    "cut at punctuation before the model": f"{_KEEP}; a larger vocabulary does not help",
    "cut before the model": f"{_KEEP}; a larger vocabulary does not help",
    "over the length limit": f"shorten it, or {_KEEP}",
    "a character outside the alphabet": f"train on text that has the character, or {_KEEP}",
    "in the vocabulary, but never chosen": _KEEP,
    "whole only with no space before it": _KEEP,
    "seen fewer than min_frequency times": (
        f"train on text that has it more often, lower tokenizer.min_frequency if it was seen at all, or {_KEEP}"
    ),
    "too rare to be learned": (
        f"train with a larger tokenizer.vocab_size and a lower tokenizer.min_frequency, on text that has it, or {_KEEP}"
    ),
    "the vocabulary was full": f"train with a larger tokenizer.vocab_size, or {_KEEP}",
    ABSENT: f"{_KEEP}, with stage=adapt_model for a model or stage=convert_tokenizer for a tokenizer alone",
}


class Reason(NamedTuple):
    cause: str  # a key of REMEDIES
    evidence: str = ""

    def __str__(self) -> str:
        return f"{self.cause}: {self.evidence}" if self.evidence else self.cause


class SplitExplainer:
    """Gives the reason why a tokenizer splits a word."""

    def __init__(self, inspector: TokenizerInspector, training: Training | None, is_ours: bool) -> None:
        self.inspector = inspector
        self.training = training
        self._is_ours = is_ours  # wordtable trained it

    def explain(self, word: str, pieces: list[str]) -> Reason:
        """Return the first cause that its test confirms."""
        inspector = self.inspector
        if inspector.is_whole(word, pieces):
            return Reason(WHOLE)
        if word == inspector.unknown:
            return Reason("the unknown token itself")
        added = [
            one for one in pieces if one in inspector.added and inspector.normalize(one) in inspector.normalize(word)
        ]
        if added and len(pieces) > 1:
            return Reason("an added token matches inside the word", ", ".join(dict.fromkeys(added)))
        units = inspector.split_word(word)
        if not units:
            return Reason("erased by the normaliser", "it gives no piece")
        return (
            self._test_letter_case(word, units)
            or self._test_pre_tokenizer(word, units)
            or self._test_length(units[0])
            or self._test_alphabet(word, units[0])
            or self._explain_absence(word, units[0])
        )

    def _test_letter_case(self, word: str, units: list[str]) -> Reason | None:
        inspector = self.inspector
        entries = self._by_lowercase.get("".join(units).lower(), [])
        # The casings that the vocabulary has, such as iPhone.
        mixed = [inspector.tokenizer.decode([inspector.vocabulary[entry]]).strip() for entry in entries]
        for other in dict.fromkeys([word.lower(), word.capitalize(), word.upper(), *mixed]):
            is_recased = other != word and other.lower() == word.lower()
            if is_recased and inspector.is_whole(other, inspector.tokenize_words([other])[0]):
                return Reason("letter case", f"{other} is whole")
        return None

    def _test_pre_tokenizer(self, word: str, units: list[str]) -> Reason | None:
        if len(units) == 1:
            return None
        kinds = {unicodedata.category(char)[0] for char in word}
        evidence = f"the pre-tokenizer makes {len(units)} parts of it"
        if kinds & {"P", "S"} and len(
            self.inspector.split_word("".join(filter(_is_not_punctuation_or_symbol, word)))
        ) < len(units):
            return Reason("cut at punctuation before the model", evidence)
        where = next((name for kind, name in _CUT_PLACES.items() if kind in kinds), "characters")
        return Reason("cut before the model", f"{evidence}, at {where}")

    def _test_length(self, unit: str) -> Reason | None:
        inspector = self.inspector
        if inspector.kind == "WordPiece":
            limit = inspector.model["max_input_chars_per_word"]
            if len(unit) > limit:
                return Reason("over the length limit", f"WordPiece gives up on a word of more than {limit} characters")
        if inspector.kind == "Unigram":
            limit = self._longest_piece
            if len(unit) > limit and unit not in inspector.vocabulary:
                return Reason(
                    "over the length limit", f"Unigram pieces have at most {limit} characters, with the space"
                )
        return None

    def _test_alphabet(self, word: str, unit: str) -> Reason | None:
        inspector = self.inspector
        label = "a character outside the alphabet"
        if inspector.kind == "WordLevel":
            return None
        if inspector.byte_level:
            for char in word:
                if not inspector.vocabulary.keys() >= set("".join(inspector.split_units(char))):
                    return Reason(label, f"{_describe_character(char)} has no entry, nor have all its bytes")
            # Pieces that share a character are bytes of it.
            offsets = inspector.encode([word])[0].offsets
            starts = [start for (start, _), (_, last) in zip(offsets[1:], offsets, strict=False) if start < last]
            for char in (word[start] for start in starts):
                if len(inspector.list_pieces(inspector.encode([char])[0])) > 1:
                    return Reason(label, f"{_describe_character(char)} has no entry and is spelled in bytes")
        covered = [piece.value for piece in inspector.tokenizer.model.tokenize(unit)]
        if inspector.kind == "WordPiece" and covered != [inspector.unknown]:
            return None
        for place, char in enumerate(unit):
            entry = (inspector.prefix if place else "") + char + (inspector.suffix if place == len(unit) - 1 else "")
            in_a_piece = any(
                char in piece and piece in inspector.vocabulary for piece in covered if piece != inspector.unknown
            )
            if entry not in inspector.vocabulary and not in_a_piece:
                lacks = f"no {entry} form" if char in inspector.vocabulary else "no entry"
                return Reason(label, f"{_describe_character(char)} has {lacks}")
        return None

    def _explain_absence(self, word: str, unit: str) -> Reason:
        """Say why a word that nothing cuts or misspells still has no piece of its own."""
        inspector = self.inspector
        training = self.training
        if unit + inspector.suffix in inspector.vocabulary:
            why = "its pieces score higher" if inspector.kind == "Unigram" else "the merges lead elsewhere"
            return Reason("in the vocabulary, but never chosen", why)
        bare = unit.removeprefix(inspector.marker)
        is_spaced = not UNSPACED_START.match(word)
        # Where the counts are known, they say more about a word that is an entry only as the end of others.
        stood_bare = not training or not is_spaced or bare in training.counts
        if (
            stood_bare
            and bare != unit
            and [piece.value for piece in inspector.tokenizer.model.tokenize(bare)] == [bare]
        ):
            return Reason("whole only with no space before it")
        if training is None:
            return Reason(ABSENT)
        count = training.counts.get(unit, 0)
        where = " after a space" if inspector.lead and is_spaced else ""
        seen = f"{'the corpus has' if training.is_inferred else 'training saw'} it {pluralize(count, 'time')}{where}"
        if count < training.min_frequency and training.is_inferred:
            evidence = f"{seen}, and the rarest entries {pluralize(training.min_frequency, 'time')}"
            return Reason(
                "too rare to be learned", f"{evidence}, so it missed min_frequency or the vocabulary was full"
            )
        if count < training.min_frequency:
            evidence = f"{seen}, and min_frequency is {training.min_frequency}"
            return Reason("seen fewer than min_frequency times", evidence)
        return Reason("the vocabulary was full" if training.full else ABSENT, seen)

    @cached_property
    def _by_lowercase(self) -> dict[str, list[str]]:
        found = defaultdict(list)
        for entry in sorted(self.inspector.vocabulary):
            if entry[1:] != entry[1:].lower():
                found[entry.lower()].append(entry)
        return found

    @cached_property
    def _longest_piece(self) -> int:
        """Infer Unigram's length limit. A few longer entries were added later; many mean a higher limit."""
        lengths = sorted(map(len, self.inspector.vocabulary))
        over_limit = sum(length > LONGEST for length in lengths)
        at_limit = lengths.count(LONGEST)
        return lengths[-1] if over_limit > at_limit and not (self._is_ours or self.training) else LONGEST


def _is_not_punctuation_or_symbol(char: str) -> bool:
    return unicodedata.category(char)[0] not in "PS"


def _describe_character(char: str) -> str:
    return f"{char} (U+{ord(char):04X})"
