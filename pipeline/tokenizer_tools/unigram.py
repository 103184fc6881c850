"""Trains a Unigram vocabulary from candidate pieces: estimate their probabilities, drop the least useful, repeat.

The library's own trainer is not used. It has no min_frequency, its scores differ from run to run, and it draws its
candidates from the distinct words, so that a frequent word is no candidate unless it is also part of another.
"""

import math
from collections import Counter
from collections.abc import Mapping

from tokenizers import models

LONGEST = 16  # characters in a piece, as in SentencePiece
_KEPT_EACH_ROUND = 0.85
_UNUSED = 0.1  # the count that an unused piece is given, so that it can come back when others go


def train_unigram(candidates: list[str], counts: Mapping[str, int], size: int) -> dict[str, float]:
    """Return each piece's log probability, the likeliest first. Single characters always stay."""
    scores = {piece: -1.0 for piece in candidates if len(piece) <= LONGEST}
    size = max(size, sum(len(piece) == 1 for piece in scores))
    while True:
        for _ in range(2):
            used = _count_uses(scores, counts)
            total = used.total() + _UNUSED * len(scores)
            scores = {piece: round(math.log((used[piece] + _UNUSED) / total), 6) for piece in scores}
        if len(scores) <= size:
            return {piece: scores[piece] for piece in sorted(scores, key=lambda piece: (-scores[piece], piece))}
        # What the corpus's likelihood loses without a piece. Ties keep the order of the candidates.
        loss = {
            piece: (used[piece] + _UNUSED) * (score - score_best_split(piece, scores))
            for piece, score in scores.items()
        }
        kept = set(sorted(scores, key=lambda piece: -loss[piece])[: max(size, int(len(scores) * _KEPT_EACH_ROUND))])
        scores = {piece: score for piece, score in scores.items() if piece in kept}


def score_best_split(piece: str, scores: Mapping[str, float]) -> float:
    """Score the best way to spell a piece in two or more others; minus infinity if there is none."""
    best = [0.0]
    for end in range(1, len(piece) + 1):
        starts = range(1 if end == len(piece) else 0, end)  # the piece itself is no split
        best.append(max((best[at] + scores.get(piece[at:end], -math.inf) for at in starts), default=-math.inf))
    return best[-1]


def _count_uses(scores: dict[str, float], counts: Mapping[str, int]) -> Counter[str]:
    model = models.Unigram(list(scores.items()))
    used: Counter[str] = Counter()
    for unit, count in counts.items():
        for piece in model.tokenize(unit):
            used[piece.value] += count
    return used
