"""The rows of `stage=documents`: whole documents, their sentences, or chunks of at most so many pieces."""

from bisect import bisect_left, bisect_right
from collections.abc import Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Literal

import numpy as np
import pyarrow.compute as pc

from ..arrays import Flags, Ints, offsets, ranges
from ..corpus.documents import Document
from ..settings.schema import DocumentSettings
from ..words.rows import Rows
from ..words.rules import find_words
from ..words.sentences import find_sentence_ends
from ..words.text import Text
from .align import Alignment
from .layout import STATUSES, Layout
from .spacing import Split, make_split
from .splitter import Pieces, Splitter
from .windows import WindowShape

_NAME_CHARS = 60  # of a part, by which a message names it
# Unassigned code points count too, because new emoji are such to an older table of Unicode.
_LETTER_OR_SYMBOL = r"[^\p{P}\p{N}\p{Z}\p{M}\p{Cc}\p{Cf}]"


def find_parts(
    documents: Sequence[Document],
    settings: DocumentSettings,
    splitter: Splitter,
    shape: WindowShape | None,
    is_legacy: bool,
) -> tuple[Rows, Pieces, Ints]:
    """Return a row for each part, the pieces that the model is to read, and the number of each row's text."""
    texts = [document.text for document in documents]
    text = Text(texts)
    words = find_words(text, "unicode")
    split = make_split(splitter, documents, text)
    if settings.unit == "document":
        start, end = text.starts[:-1], text.starts[1:] - 1
    else:
        sentences = np.unique(np.searchsorted(words[0], np.append(0, find_sentence_ends(texts, is_legacy))))
        start, end = _span_words(text, words, sentences[:-1], sentences[1:])
    if settings.unit == "chunk":
        start, end, pieces = _cut_chunks(texts, text, words, sentences, settings, splitter, split, shape)
    elif settings.unit == "document" or settings.in_context:
        pieces = split(texts, text.starts[:-1])
    else:
        pieces = split(text.slices(start, end), start)
    document = np.searchsorted(text.starts, start, "right") - 1
    index = np.arange(len(start)) - np.searchsorted(document, document)
    spelled = text.take(start, end if settings.text else np.minimum(end, start + _NAME_CHARS))
    rows = Rows(text, document, index, start, end, spelled, np.zeros(len(start), bool), words)
    return rows, pieces, document if settings.in_context else np.arange(len(rows))


def separate_parts(rows: Rows, pieces: Pieces) -> tuple[Rows, Pieces]:
    """Move parts that were tokenized one by one into a new text, in which they follow each other.

    Pieces are aligned by their offsets. Where chunks overlap, each would otherwise get its neighbours' pieces too.
    """
    text = Text(rows.text.slices(rows.start, rows.end))
    shift = text.starts[:-1] - rows.start
    word_starts, word_ends = rows.whole
    first_word = np.searchsorted(word_starts, rows.start)
    counts = np.searchsorted(word_starts, rows.end) - first_word
    words = ranges(first_word, counts)
    word_shift = np.repeat(shift, counts)
    whole = word_starts[words] + word_shift, word_ends[words] + word_shift
    piece_shift = np.repeat(shift, np.diff(pieces.edges))
    return (
        replace(rows, text=text, start=rows.start + shift, end=rows.end + shift, whole=whole),
        replace(pieces, start=pieces.start + piece_shift, end=pieces.end + piece_shift),
    )


def judge_parts(rows: Rows, pieces: Pieces, layout: Layout, unknown_id: int, by_letters: bool) -> Layout:
    """Give parts their statuses. One is `unknown` if all of its pieces are, or `by_letters` if most of its text is."""
    alignment = layout.alignment
    is_unknown_piece = layout.ids[alignment.solid] == unknown_id
    is_unknown = _add_up_by_row(is_unknown_piece, alignment) == alignment.count
    if by_letters and is_unknown_piece.any():
        is_unknown |= _is_mostly_unknown(rows, pieces, alignment, is_unknown_piece)
    applies = [alignment.count == 0, is_unknown]
    status = np.select(applies, [STATUSES.index("no_pieces"), STATUSES.index("unknown")], STATUSES.index("ok"))
    return replace(layout, status=status.astype(np.int8))


def _is_mostly_unknown(rows: Rows, pieces: Pieces, alignment: Alignment, is_unknown_piece: Flags) -> Flags:
    """Tell for each row whether more than half of its letters and symbols lie in unknown pieces."""
    unknown = alignment.solid[is_unknown_piece]
    in_piece = np.zeros(len(alignment.solid), np.int64)
    in_piece[is_unknown_piece] = _count_letters(rows.text, pieces.start[unknown], pieces.end[unknown])
    lost = _add_up_by_row(in_piece, alignment)
    affected = np.flatnonzero(lost)
    is_mostly_lost = np.zeros(len(lost), bool)
    is_mostly_lost[affected] = 2 * lost[affected] > _count_letters(rows.text, rows.start[affected], rows.end[affected])
    return is_mostly_lost


def _add_up_by_row(values: Ints | Flags, alignment: Alignment) -> Ints:
    """Add up the values of each row's pieces. There is one value for each of `alignment.solid`."""
    totals = offsets(values)
    return totals[alignment.first + alignment.count] - totals[alignment.first]


def _count_letters(text: Text, start: Ints, end: Ints) -> Ints:
    """Count the letters and symbols in each span."""
    others = pc.replace_substring_regex(text.take(start, end), f"{_LETTER_OR_SYMBOL}+", "")
    return end - start - pc.utf8_length(others).to_numpy()


def _span_words(text: Text, words: tuple[Ints, Ints], first: Ints, stop: Ints) -> tuple[Ints, Ints]:
    """Span the words from each `first` to before its `stop`. A document without words gets an empty span."""
    start, end = words[0][first], words[1][stop - 1]
    is_empty = np.diff(np.searchsorted(start, text.starts)) == 0
    empty = text.starts[:-1][is_empty]
    at = np.searchsorted(start, empty)
    return np.insert(start, at, empty), np.insert(end, at, empty)


def _cut_chunks(
    texts: Sequence[str],
    text: Text,
    words: tuple[Ints, Ints],
    sentences: Ints,
    settings: DocumentSettings,
    splitter: Splitter,
    split: Split,
    shape: WindowShape | None,
) -> tuple[Ints, Ints, Pieces]:
    """Return the chunks' starts and ends, and the pieces to read."""
    size = settings.chunk_size
    if shape and not settings.in_context and 0 < size - shape.capacity <= len(splitter.head) + len(splitter.tail):
        size = shape.capacity  # so that it fits in one window with the special tokens
    whole = split(texts, text.starts[:-1])
    cutter = _Cutter(text, words, sentences, whole, settings.chunk_overlap)
    sizes = np.full(len(texts), size)
    if settings.in_context:
        return *_span_words(text, words, *cutter.cut(sizes)), whole
    del whole  # a long document's pieces are large
    while True:
        start, end = _span_words(text, words, *cutter.cut(sizes))
        # Read alone, a chunk's first word may take more pieces. Then that document is cut again, more finely.
        pieces = split(text.slices(start, end), start)
        has_words = np.searchsorted(words[0], end) - np.searchsorted(words[0], start) > 1
        excess = np.zeros_like(sizes)
        np.maximum.at(
            excess, np.searchsorted(text.starts, start, "right") - 1, (np.diff(pieces.edges) - size) * has_words
        )
        if not excess[sizes > 0].any():
            return start, end, pieces
        sizes = np.maximum(sizes - excess, 0)
        del pieces


class _Cutter:
    """Fills each chunk up to the last sentence's end that fits, or else the last space, or else the last word."""

    def __init__(self, text: Text, words: tuple[Ints, Ints], sentences: Ints, pieces: Pieces, overlap: int) -> None:
        self._overlap = overlap
        rank = offsets(~text.is_space, np.int32)  # the non-whitespace characters before each offset

        def count_pieces(places: Ints, limits: Ints, side: Literal["left", "right"]) -> memoryview:
            ranks = rank[places]
            np.maximum.accumulate(ranks, out=ranks)
            return np.searchsorted(ranks, rank[limits], side).astype(np.int32).data

        self._first_words = np.searchsorted(words[0], text.starts).tolist()
        # The pieces that start before each word, and those that start before its end. A piece may span two words.
        # These are memory views, which are nearly as quick to index as lists, and a tenth of their size.
        self._before = count_pieces(pieces.end, words[0], "right")
        self._after = count_pieces(pieces.start, words[1], "left")
        self._after_spaces = (np.flatnonzero(words[0][1:] > words[1][:-1]) + 1).data  # the words that follow a space
        self._preferred = [sentences.data, self._after_spaces]

    def cut(self, sizes: Ints) -> tuple[Ints, Ints]:
        """Return each chunk's first word, and the word past its last. `sizes` has the most pieces for each document."""
        firsts = []
        stops = []
        for (first, last), size in zip(pairwise(self._first_words), sizes.tolist(), strict=True):
            covered = first  # the words before this one are in a chunk, and each chunk must add at least one
            while covered < last:
                most = max(bisect_right(self._after, self._before[first] + size, first, last), covered + 1)
                ends = (cuts[place - 1] for cuts in self._preferred if (place := bisect_right(cuts, most)))
                covered = next((end for end in ends if end > covered), most)
                firsts.append(first)
                stops.append(covered)
                first = self._find_overlap(first, covered, size) if self._overlap and covered < last else covered
        return np.array(firsts, np.int64), np.array(stops, np.int64)

    def _find_overlap(self, first: int, stop: int, size: int) -> int:
        """Find the word at which the next chunk starts, after the chunk of the words from `first` to before `stop`."""
        # The overlap gives way where the next word would not fit otherwise, and never repeats the whole chunk.
        first_piece = max(self._after[stop - 1] - self._overlap, self._after[stop] - size)
        start = bisect_left(self._before, first_piece, first + 1, stop)
        # It starts after a space, unless that would cost more than half of it, as in Chinese.
        place = bisect_left(self._after_spaces, start)
        if place == len(self._after_spaces) or self._after_spaces[place] >= stop:
            return start
        spaced = self._after_spaces[place]
        lost = self._before[spaced] - self._before[start]
        kept = self._after[stop - 1] - self._before[spaced]
        return spaced if lost <= kept else start
