"""Learns a vocabulary's entries and merges from counts."""

from collections.abc import Iterator, Mapping

from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from ...settings.tokenizers import TokenizerSettings
from ..bundle import to_spec
from ..unigram import train_unigram

_CANDIDATES = 2  # for each entry that a Unigram vocabulary has room for


def learn_vocabulary(
    settings: TokenizerSettings, counts: Mapping[str, int], room: int
) -> tuple[dict[str, float], list[tuple[str, str]]]:
    """Learn the entries in order, with scores where the kind has them, and the merges.

    Only an alphabet may exceed `room`.
    """
    min_frequency = settings.least_count
    if settings.kind == "wordlevel":
        frequent = sorted(
            (word for word in counts if counts[word] >= min_frequency), key=lambda word: (-counts[word], word)
        )
        return dict.fromkeys(frequent[:room], 0.0), []
    alphabet = sorted({char for unit in counts for char in unit})
    if settings.kind == "unigram":
        candidates, _ = _learn_merges(counts, sorted({"▁", *alphabet}), room * _CANDIDATES, min_frequency)
        return train_unigram(candidates, counts, room), []
    if settings.kind == "bpe":
        entries, merges = _learn_merges(counts, sorted(pre_tokenizers.ByteLevel.alphabet()), room, min_frequency)
    else:
        inner = sorted({"##" + char for unit in counts for char in unit[1:]})
        entries, merges = _learn_merges(counts, alphabet + inner, room, min_frequency, continuing_subword_prefix="##")
    return dict.fromkeys(entries, 0.0), merges


def _learn_merges(
    counts: Mapping[str, int], alphabet: list[str], size: int, min_frequency: int, **options: str
) -> tuple[list[str], list[tuple[str, str]]]:
    """Run byte-pair merging, which is also how the library trains WordPiece."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    # Ties between merges go by id, and the trainer numbers ## pieces in hash order unless it gets them as specials.
    trainer = trainers.BpeTrainer(
        vocab_size=size, min_frequency=min_frequency, special_tokens=alphabet, show_progress=False, **options
    )
    tokenizer.train_from_iterator(_repeat_units(counts), trainer)
    model = to_spec(tokenizer)["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [(left, right) for left, right in model["merges"]]


def _repeat_units(counts: Mapping[str, int], most: int = 10_000) -> Iterator[str]:
    """Turn counts back into text, which is what the trainer takes."""
    for unit, count in counts.items():
        for done in range(0, count, most):
            yield (unit + " ") * min(most, count - done)
