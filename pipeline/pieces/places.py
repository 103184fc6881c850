"""Recovering where each token lies in its text, from the tokens' spellings alone.

Text and tokens are both reduced to a skeleton: without whitespace and markers, casefolded and decomposed, and with each
character as the tokenizer itself rewrites it. Equal skeletons prove every place. Where they differ, the text is cut in
two, and the cut holds only if the halves give the same skeleton as the whole. What is then still open is a stretch,
and each of its tokens has all of it.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from itertools import chain, pairwise
from unicodedata import normalize

import numpy as np

from ..arrays import Ints, offsets

_MARKERS = re.compile(r"\A##(?=.)|(?<=.)(?:@@|</w>)\Z", re.DOTALL)
_SPACE_SIGNS = {"▁": "▁", "Ġ": "ĠĊĉč"}  # how SentencePiece and byte-level BPE spell a space, and all whitespace
_BYTE = re.compile(r"<0x[0-9A-F]{2}>")
_ANY = "\udfff"  # the skeleton of an unknown token. No text holds it
_CUTS = (re.compile(r"(?<=\S)\s"), re.compile(r"(?<=\w)[^\w\s]|(?<=[^\w\s])\w"))
_CUT_SHARES = (0.5, 0.4, 0.6, 0.25, 0.75, 0.05, 0.95)
_FURTHEST_MOVE = 8  # of a punctuation mark that the tokenizer has swapped with another
_LONGEST_STRETCH = 100  # in tokens. Those of a longer one get no place


class _Memo(dict):
    """A mapping that computes what it lacks."""

    def __init__(self, compute: Callable) -> None:
        self._compute = compute

    def __missing__(self, key: object) -> object:
        self[key] = self._compute(key)
        return self[key]


class PlaceFinder:
    def __init__(self, tokenize: Callable[[str], list[str]], unknown: str | None) -> None:
        self._tokenize = tokenize
        self._unknown = unknown
        spaced = "".join(tokenize("a b"))
        self._spaces = re.compile(rf"[\s{''.join(signs for sign, signs in _SPACE_SIGNS.items() if sign in spaced)}]")
        self._of_token = _Memo(self._reduce_token)
        self._of_code = _Memo(self._reduce_character)

    def find(self, texts: Sequence[str], tokens: Sequence[list[str]]) -> Ints:
        """Return the start and end of all the texts' tokens, each in its own text, as [2, tokens]."""
        edges = offsets(np.fromiter(map(len, tokens), np.int64, len(tokens)))
        spans = np.zeros((2, edges[-1]), np.int64)
        kinds = [self._choose_way(*pair) for pair in zip(texts, tokens, strict=True)]
        for way in (_place_characters, _place_bytes, self._place_equal):  # many texts at once, as array code
            if numbers := [number for number, kind in enumerate(kinds) if kind == way]:
                counts = np.diff(edges)[numbers]
                starts = offsets(np.array([len(texts[number]) for number in numbers]))
                joined = chain.from_iterable(tokens[number] for number in numbers)
                found = way("".join(texts[number] for number in numbers), list(joined))
                own = np.repeat(np.array([kind == way for kind in kinds]), np.diff(edges))
                spans[:, own] = np.clip(found - np.repeat(starts[:-1], counts), 0, np.repeat(np.diff(starts), counts))
        for number in (number for number, kind in enumerate(kinds) if kind is None):
            spans[:, edges[number] : edges[number + 1]] = self._place(texts[number], tokens[number])
        return spans

    def _choose_way(self, text: str, tokens: list[str]) -> Callable[[str, list[str]], Ints] | None:
        if len(tokens) >= len(text) and len(joined := "".join(tokens)) == len(tokens):
            if joined == text:
                return _place_characters
            if joined == text.encode().decode("latin-1"):
                return _place_bytes
        return self._place_equal if self._join(tokens) == text.translate(self._of_code) else None

    def _place_equal(self, text: str, tokens: list[str]) -> Ints:
        edges = self._find_edges(tokens)
        return self._to_text(text, edges[:-1], edges[1:])

    def _place(self, text: str, tokens: list[str]) -> Ints:
        """Place the tokens of a text whose skeleton may differ from theirs."""
        theirs = self._join(tokens)
        ours = text.translate(self._of_code)
        edges = self._find_edges(tokens)
        if theirs == ours:
            return self._to_text(text, edges[:-1], edges[1:])
        bounds = _match_unknown(theirs, ours) if _ANY in theirs else _match_swapped(theirs, ours)
        if bounds is None or _has_stretch(bounds):
            for cut in _list_cuts(text):
                left = self._join(self._tokenize(text[:cut]))
                count = int(np.searchsorted(edges, len(left)))
                is_between_tokens = count < len(edges) and edges[count] == len(left)
                if is_between_tokens and left + self._join(self._tokenize(text[cut:])) == theirs:
                    halves = self._place(text[:cut], tokens[:count]), cut + self._place(text[cut:], tokens[count:])
                    return np.concatenate(halves, axis=1)
        if bounds is None:
            bounds = np.tile([[0], [len(ours)]], len(theirs))
        return self._to_text(text, *_bound_tokens(bounds, edges))

    def _to_text(self, text: str, starts: Ints, ends: Ints) -> Ints:
        """Turn spans of a text's skeleton into spans of the text. An empty one lies where the one before it ends."""
        codes, which = np.unique(_list_codes(text), return_inverse=True)
        sizes = np.array([len(self._of_code[code]) for code in codes.tolist()], np.int64)
        owner = np.append(np.repeat(np.arange(len(text)), sizes[which]), -1)
        last = owner[ends - 1] + 1
        return np.stack([np.where(starts < ends, owner[starts], last), last])

    def _join(self, tokens: list[str]) -> str:
        return "".join(map(self._of_token.__getitem__, tokens))

    def _find_edges(self, tokens: list[str]) -> Ints:
        return offsets(np.fromiter(map(len, map(self._of_token.__getitem__, tokens)), np.int64, len(tokens)))

    def _reduce_token(self, token: str) -> str:
        return _ANY if token == self._unknown or _BYTE.fullmatch(token) else self._reduce(_MARKERS.sub("", token))

    def _reduce_character(self, code: int) -> str:
        rewritten = self._join(self._tokenize(chr(code)))
        return self._reduce(chr(code)) if _ANY in rewritten else rewritten

    def _reduce(self, text: str) -> str:
        """Reduce one character at a time, so that the skeleton of a text is that of its parts."""
        forms = (normalize("NFKD", normalize("NFKD", one).casefold()) for one in self._spaces.sub("", text))
        return self._spaces.sub("", "".join(forms))


def _list_codes(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le", "surrogatepass"), np.uint32)


def _place_characters(text: str, tokens: list[str]) -> Ints:
    return np.arange(len(text)) + np.array([[0], [1]])


def _place_bytes(text: str, tokens: list[str]) -> Ints:
    is_first = np.frombuffer(text.encode(), np.uint8) & 0xC0 != 0x80
    return np.cumsum(is_first) - np.array([[1], [0]])


def _list_cuts(text: str) -> Iterator[int]:
    """Yield a few places from the middle outwards: before whitespace, and then between a word and a mark."""
    for pattern in _CUTS:
        if cuts := [match.start() for match in pattern.finditer(text)]:
            yield from dict.fromkeys(cuts[int(share * len(cuts))] for share in _CUT_SHARES)


# Each of the next two gives, for each character of the tokens' skeleton, its start and end in the text's: [2, n].


def _match_swapped(theirs: str, ours: str) -> Ints | None:
    """Match skeletons that differ only in the order of neighbouring punctuation marks."""
    if sorted(theirs) != sorted(ours):
        return None
    places = np.empty(len(theirs), np.int64)
    places[np.argsort(_list_codes(theirs), kind="stable")] = np.argsort(_list_codes(ours), kind="stable")
    moves = np.abs(places - np.arange(len(places)))
    if moves.max() > _FURTHEST_MOVE or any(theirs[at].isalnum() for at in np.flatnonzero(moves).tolist()):
        return None
    return np.stack([places, places + 1])


def _match_unknown(theirs: str, ours: str) -> Ints | None:
    """Match around unknown tokens. A known run has its place if the earliest and the latest that fit are the same."""
    runs = theirs.split(_ANY)
    earliest = _fit_runs(runs, ours)
    mirrored = _fit_runs([run[::-1] for run in reversed(runs)], ours[::-1])
    if earliest is None or mirrored is None:
        return None
    bounds = np.empty((2, len(theirs)), np.int64)
    at = open_from = open_start = 0  # where the unknown tokens since the last placed run begin, in each skeleton
    for number, (run, start, back) in enumerate(zip(runs, earliest, reversed(mirrored), strict=True)):
        if start == len(ours) - back - len(run) or number == 0:
            bounds[:, open_from:at] = [[open_start], [start]]
            bounds[:, at : at + len(run)] = start + np.arange(len(run)) + np.array([[0], [1]])
            open_from, open_start = at + len(run), start + len(run)
        at += len(run) + 1
    return bounds


def _fit_runs(runs: list[str], text: str) -> list[int] | None:
    """Find each run's earliest start. The first and last touch the text's ends, and something lies between two."""
    starts = [0]
    for before, run in pairwise(runs):
        starts.append(text.find(run, starts[-1] + len(before) + 1))
        if starts[-1] < 0:
            return None
    starts[-1] = len(text) - len(runs[-1])
    return starts if text.startswith(runs[0]) and text.endswith(runs[-1]) else None


def _has_stretch(bounds: Ints) -> bool:
    return bool((bounds[0, 1:] == bounds[0, :-1]).any())


def _bound_tokens(bounds: Ints, edges: Ints) -> tuple[Ints, Ints]:
    """Turn the bounds of characters into those of tokens."""
    is_solid = np.diff(edges) > 0
    starts = np.zeros(len(is_solid), np.int64)
    ends = np.zeros(len(is_solid), np.int64)
    if is_solid.any():
        starts[is_solid] = np.minimum.reduceat(bounds[0], edges[:-1][is_solid])
        ends[is_solid] = np.maximum.reduceat(bounds[1], edges[:-1][is_solid])
    is_placed = is_solid & (
        np.bincount(starts[is_solid], minlength=starts.max(initial=0) + 1)[starts] <= _LONGEST_STRETCH
    )
    before = np.maximum.accumulate(np.where(is_placed, ends, 0))
    return np.where(is_placed, starts, before), np.where(is_placed, ends, before)
