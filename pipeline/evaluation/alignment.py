"""Word alignment of parallel sentences: mutual best matches, scored by the alignment error rate."""

import re
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import numpy as np

from ..corpus.given import locate_words
from ..corpus.word_list import read_lines
from ..errors import WordtableError
from ..settings.schema import Settings
from .all_layers import AllLayersEmbedder, Scores, unit

_WORD = re.compile(r"[^ \t]+")  # other whitespace, such as U+3000, may be a word that the links count
_LINK = re.compile(r"(?P<source>\d+)(?P<kind>[-p?])(?P<target>\d+)")


class Pair(NamedTuple):
    source: list[str]
    target: list[str]
    sure: np.ndarray  # [source words, target words]
    possible: np.ndarray  # the sure links are among these


def prepare_task(settings: Settings, path: str) -> Callable[[AllLayersEmbedder], Scores]:
    """Read and check the sentence pairs and their links. Return the function that scores a model on them."""
    if not settings.evaluate.links:
        raise WordtableError("evaluate.links is not set. Name the file of gold links, such as 1-1 2p3 on each line.")
    pairs = read_pairs(path, settings.evaluate.links, settings.evaluate.first_index)

    def score(embedder: AllLayersEmbedder) -> Scores:
        sentences = [locate_words(side) for pair in pairs for side in (pair.source, pair.target)]
        rows = (vectors for _, vectors in embedder.embed(sentences))
        hits = np.zeros(())
        size = np.zeros(())
        for pair in pairs:
            source = unit(np.stack(list(islice(rows, len(pair.source))), axis=2))
            target = unit(np.stack(list(islice(rows, len(pair.target))), axis=2))
            links = find_mutual_best(source @ target.swapaxes(-1, -2))  # [poolings, layers, source words, target words]
            hits = hits + (links & pair.sure).sum(axis=(-1, -2)) + (links & pair.possible).sum(axis=(-1, -2))
            size = size + links.sum(axis=(-1, -2)) + pair.sure.sum()
        return Scores("alignment error rate", 1 - hits / size, True, f"{len(pairs):,} sentence pairs")

    return score


def find_mutual_best(similarity: np.ndarray) -> np.ndarray:
    """Mark the words that are each other's nearest, in [..., source words, target words]."""
    sources, targets = similarity.shape[-2:]
    forward = similarity.argmax(axis=-1)[..., :, None] == np.arange(targets)
    backward = similarity.argmax(axis=-2)[..., None, :] == np.arange(sources)[:, None]
    return forward & backward


def read_pairs(path: str, links_path: str, first_index: int) -> list[Pair]:
    """Read a sentence and its translation from each line of one file, and their gold links from the other."""
    sentences = read_lines("evaluate.path", path)
    links = read_lines("evaluate.links", links_path)
    while sentences and not sentences[-1].strip():
        sentences.pop()
    if not sentences or len(links) < len(sentences) or any(line.strip() for line in links[len(sentences) :]):
        raise WordtableError(
            f"{path} has {len(sentences)} lines and {links_path} has {len(links)}. Each pair needs its line of links."
        )
    pairs = []
    for number, (sentence, line) in enumerate(zip(sentences, links, strict=False), 1):
        if not (sentence + line).strip():
            continue
        sides = [_WORD.findall(side) for side in sentence.split("|||")]
        if len(sides) != 2 or not all(sides):
            raise WordtableError(f"{path}:{number}: a line must be a sentence, then |||, then its translation.")
        source, target = sides
        sure, possible = _parse_links(line, (len(source), len(target)), first_index, f"{links_path}:{number}")
        pairs.append(Pair(source, target, sure, possible))
    return pairs


def _parse_links(line: str, shape: tuple[int, int], first_index: int, where: str) -> tuple[np.ndarray, np.ndarray]:
    """Return the sure links and the possible ones, each as [source words, target words]."""
    sure = np.zeros(shape, bool)
    possible = np.zeros(shape, bool)
    for link in line.split():
        match = _LINK.fullmatch(link)
        if not match:
            raise WordtableError(f"{where}: {link!r} is no link. Write 1-2 if sure, 1p2 if possible.")
        place = (int(match["source"]) - first_index, int(match["target"]) - first_index)
        if not all(0 <= index < words for index, words in zip(place, shape, strict=True)):
            raise WordtableError(
                f"{where}: the link {link} lies outside its sentences, with words counted from "
                f"{first_index}.\nIf the file counts otherwise, set evaluate.first_index={1 - first_index}."
            )
        possible[place] = True
        sure[place] |= match["kind"] == "-"
    return sure, possible
