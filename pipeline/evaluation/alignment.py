"""The alignment error rate of each method of stage=align, and of mutual best matches between word vectors."""

import contextlib
import re
from collections.abc import Callable
from dataclasses import replace
from itertools import islice
from typing import NamedTuple, get_args

import numpy as np
import torch

from ..arrays import Ints, offsets
from ..corpus.columns.given import locate_words
from ..corpus.word_list import read_lines
from ..errors import Suggestion, WordtableError
from ..readouts.links import PieceStates, Sides, find_links
from ..settings.schema import AlignMethod, Settings
from .all_layers import POOLINGS, AllLayersEmbedder, Scores

READOUT = PieceStates()
_SIDES_AT_ONCE = 200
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
        raise WordtableError(
            "evaluate.links is not set. Name the file of gold word alignments. It has a line for each sentence pair, "
            "with links written as 1-2 (sure) or 1p2 (possible)."
        )
    first_index = settings.evaluate.first_index
    try:
        pairs = read_pairs(path, settings.evaluate.links, first_index)
    except WordtableError as error:
        with contextlib.suppress(WordtableError):  # the other numbering is suggested only if every link fits it
            read_pairs(path, settings.evaluate.links, other := 1 - first_index)
            error.suggestions = (Suggestion(f"If the links count words from {other}", {"evaluate.first_index": other}),)
        raise

    methods = [replace(settings.align, method=method) for method in get_args(AlignMethod)]
    mutual = replace(settings.align, method="mutual")

    def score(embedder: AllLayersEmbedder) -> Scores:
        sentences = [locate_words(side) for pair in pairs for side in (pair.source, pair.target)]
        groups = (sentences[at : at + _SIDES_AT_ONCE] for at in range(0, len(sentences), _SIDES_AT_ONCE))
        gold = iter(pairs)
        counts = np.zeros((len(POOLINGS) + len(methods), embedder.layers, 2))  # hits, and links
        for chunk in embedder.read_chunks(groups, sum(sentence.size for sentence in sentences)):
            arrays = chunk.arrays()
            layout = chunk.prepared.layout
            pieces = READOUT.find_sides(layout, chunk.rows)
            own = list(islice(gold, len(pieces.edges) // 2))
            sides = offsets(np.array([len(side) for pair in own for side in (pair.source, pair.target)]))
            words = Sides(np.arange(sides[-1]), sides)  # each word's vector is linked as if it were a piece
            ways = [*((name, words, mutual) for name in POOLINGS), *(("pieces", pieces, one) for one in methods)]
            for number, (name, units, method) in enumerate(ways):
                for layer, states in enumerate(embedder.split_layers(arrays[name])):
                    counts[number, layer] += _count_hits(
                        find_links(torch.from_numpy(states), units, method), own, sides
                    )
        errors = 1 - counts[..., 0] / (counts[..., 1] + sum(pair.sure.sum() for pair in pairs))
        return Scores("alignment error rate", errors, True, f"{len(pairs):,} sentence pairs", get_args(AlignMethod))

    return score


def _count_hits(links: dict[str, torch.Tensor], pairs: list[Pair], sides: Ints) -> tuple[int, int]:
    """Count the links that are sure plus those that are possible, and all links. `sides` has each side's first row."""
    source, target = links["source"].numpy(), links["target"].numpy()
    side = np.searchsorted(sides, source, "right") - 1
    places = zip(side // 2, source - sides[side], target - sides[side + 1], strict=True)
    return sum(int(pairs[at].sure[i, j]) + int(pairs[at].possible[i, j]) for at, i, j in places), len(source)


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
            raise WordtableError(f"{where}: {link!r} is not a link. Write 1-2 if sure, 1p2 if possible.")
        place = (int(match["source"]) - first_index, int(match["target"]) - first_index)
        if not all(0 <= index < words for index, words in zip(place, shape, strict=True)):
            raise WordtableError(
                f"{where}: the link {link} lies outside its sentences, with words counted from {first_index}."
            )
        possible[place] = True
        sure[place] |= match["kind"] == "-"
    return sure, possible
