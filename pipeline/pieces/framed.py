"""Tokenizing each text in one string with its prompt or chat template, as sentence-transformers does.

A piece may then span the edge of a text, as `://` does when `//x` follows `Query:`. It counts as a piece of the text,
and replaces the tokens at the end of the splitter's `head`, or at the start of its `tail`, that it overlaps.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import groupby

import numpy as np

from ..arrays import Flags, Ints, offsets
from .splitter import Pieces, Splitter


@dataclass(frozen=True)
class Frame:
    """What stands before and after each text, and whether whitespace is first removed from the text's ends."""

    before: str
    after: str = ""
    strips_start: bool = False
    strips_end: bool = False


class FramedSplitter:
    """A `Splitter` whose head and tail are those of a frame."""

    def __init__(
        self, plain: Splitter, frame: Frame, reader: Splitter | None = None, special: Sequence[str] = ()
    ) -> None:
        """`reader` is for a frame that spells special tokens, which `plain` would take for ordinary text.

        A text that itself spells one of the `special` tokens goes to `plain`, apart from its frame.
        """
        self._plain = plain
        self._reader = reader or plain
        self._special = special
        self._frame = frame
        self.unknown_id = plain.unknown_id
        self.holds_lock = plain.holds_lock
        self.reorders = plain.reorders
        self.starts_with_special = plain.starts_with_special
        start = np.zeros(1, np.int64)
        sample = self._reader.split([f"{frame.before}a{frame.after}"], start)
        # A space at the end of the prompt may be part of the next word's first piece.
        before = sample if frame.before[-1:].isspace() else self._reader.split([frame.before], start)
        self._before = before.ids[before.end <= len(frame.before)]
        self._after = sample.ids[sample.start > len(frame.before)]
        self.head: list[int] = [*plain.head, *self._before.tolist()]
        self.tail: list[int] = [*self._after.tolist(), *plain.tail]

    def split(self, texts: Sequence[str], starts: Ints) -> Pieces:
        runs = []
        first = 0
        for is_apart, group in groupby(texts, lambda text: any(token in text for token in self._special)):
            run = list(group)
            runs.append(self._split_run(run, starts[first : first + len(run)], is_apart))
            first += len(run)
        if len(runs) <= 1:
            return runs[0] if runs else self._plain.split(texts, starts)
        ids, start, end, replaced = (
            np.concatenate([getattr(run, name) for run in runs]) for name in ("ids", "start", "end", "replaced")
        )
        return Pieces(ids, start, end, offsets(np.concatenate([np.diff(run.edges) for run in runs])), replaced)

    def spell(self, ids: Ints) -> list[str]:
        return self._reader.spell(ids)

    def _split_run(self, texts: list[str], starts: Ints, is_apart: bool) -> Pieces:
        frame = self._frame
        if frame.strips_start:
            starts = starts + np.array([len(text) - len(text.lstrip()) for text in texts])
            texts = [text.lstrip() for text in texts]
        if frame.strips_end:
            texts = [text.rstrip() for text in texts]
        if is_apart:
            return replace(self._plain.split(texts, starts), replaced=np.zeros((len(texts), 2), np.int64))

        pieces = self._reader.split([frame.before + text + frame.after for text in texts], starts - len(frame.before))
        counts = np.diff(pieces.edges)
        low = np.repeat(starts.astype(np.int32), counts)
        high = low + np.repeat(np.array(list(map(len, texts)), np.int32), counts)
        keep = np.ones(len(pieces.ids), bool)
        in_head = _drop_matching(pieces.ids, keep, pieces.end <= low, self._before, pieces.edges[:-1], counts, 1)
        in_tail = _drop_matching(
            pieces.ids, keep, pieces.start >= high, self._after[::-1], pieces.edges[1:] - 1, counts - in_head, -1
        )
        start, end = (np.clip(places, low, high)[keep] for places in (pieces.start, pieces.end))
        replaced = np.stack([len(self._before) - in_head, len(self._after) - in_tail], axis=1)
        return Pieces(pieces.ids[keep], start, end, offsets(counts - in_head - in_tail), replaced)


def _drop_matching(
    ids: Ints, keep: Flags, is_outside: Flags, expected: Ints, first: Ints, counts: Ints, step: int
) -> Ints:
    """Clear `keep` for the pieces at one end of each text that are the frame's own tokens, and count those."""
    matched = np.zeros(len(counts), np.int64)
    texts = np.arange(len(counts))
    for number, token in enumerate(expected.tolist()):
        texts = texts[counts[texts] > number]
        at = first[texts] + step * number
        matches = (ids[at] == token) & is_outside[at]
        texts = texts[matches]
        keep[at[matches]] = False
        matched[texts] += 1
    return matched
