"""The libraries that documents, scores and alignment replace, each used as its own documentation uses it."""

from collections.abc import Callable
from typing import Any

import numpy as np

from .contestant import Result, Run
from .peers import run_batches_of_texts


def encode(model: str) -> Run:
    from sentence_transformers import SentenceTransformer

    loaded = SentenceTransformer(model, device="cpu")
    return run_batches_of_texts(
        model, lambda texts: loaded.encode(texts, batch_size=len(texts)), lambda row: (row, None)
    )


def score_causal(model: str) -> Run:
    from minicons.scorer import IncrementalLMScorer

    scorer = IncrementalLMScorer(model, "cpu")

    def score(texts: list[str]) -> list[Any]:
        return [row[1:] for row in scorer.token_score(texts, surprisal=True, base_two=True, bos_token=True)]

    return _run_scores(model, scorer.tokenizer, score)


def score_masked(model: str) -> Run:
    from minicons.scorer import MaskedLMScorer

    scorer = MaskedLMScorer(model, "cpu")

    def score(texts: list[str]) -> list[Any]:
        return list(scorer.token_score(texts, surprisal=True, base_two=True, PLL_metric="within_word_l2r"))

    return _run_scores(model, scorer.tokenizer, score)


def _run_scores(model: str, tokenizer: Any, score: Callable[[list[str]], list[Any]]) -> Run:
    """Run a function that scores pieces. They are added up to words after the clock has stopped."""

    def sum_words(scored: tuple[str, list[Any]]) -> tuple[Any, None]:
        text, pieces = scored
        places = tokenizer(text, add_special_tokens=False, return_offsets_mapping=True).offset_mapping
        words = [len(f"{text[:end]}x".split()) - 1 for _, end in places]
        return np.bincount(words, [bits for _, bits in pieces]), None

    return run_batches_of_texts(model, lambda texts: list(zip(texts, score(texts), strict=True)), sum_words)


def align(model: str) -> Run:
    from simalign import SentenceAligner

    aligner = SentenceAligner(model=model, token_type="bpe", matching_methods="a", layer=8)

    def run(texts: list[str], _: int) -> Result:
        links = [aligner.get_word_aligns(*text.split(" ||| "))["inter"] for text in texts]
        return Result(lambda: [(np.array(pair), None) for pair in links])

    return run
