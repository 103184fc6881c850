"""The host's share of the work: from documents to rows, pieces and windows. It needs no model weights."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from ..arrays import Ints, offsets
from ..corpus.documents import Document
from ..words.rows import Rows, find_rows, number_contexts
from ..words.sampling import Sample, draw_priorities
from ..words.selection import Selection, with_contexts
from .layout import Layout, Planner, lay_out
from .parts import find_parts, judge_parts, separate_parts
from .spacing import split_groups
from .splitter import Pieces, Splitter
from .windows import WindowShape

_LONG_TEXT = 8_000_000


@dataclass(frozen=True)
class Prepared:
    """Some documents, ready for the model."""

    documents: Sequence[Document]
    rows: Rows
    layout: Layout
    has_parts: bool = False  # the rows are not words
    reused: Sequence[Document] = ()  # further documents, whose rows are copied from the table

    def count_words(self) -> int:
        """Count the words that the rows stand for, for a rate."""
        return len(self.rows.whole[0]) if self.has_parts else len(self.rows)

    def name_row(self, row: int) -> str:
        return f"{self.rows.words[row].as_py()[:60]!r} in {self.documents[self.rows.document[row]].id}"


@dataclass(frozen=True)
class Preparer:
    """Turns documents into rows, pieces and windows. Threads may share one, and it can be sent to another process."""

    splitter: Splitter
    shape: WindowShape | None  # a static run has no windows
    selection: Selection
    planners: Sequence[Planner] = ()
    judges_by_letters: bool = True  # see `judge_parts`

    def prepare(self, documents: Sequence[Document], sample: Sample | None = None) -> Prepared:
        numbers, rows, layout = self.lay_out(documents, sample)
        return Prepared([documents[number] for number in numbers.tolist()], rows, layout, bool(self.selection.parts))

    def lay_out(self, documents: Sequence[Document], sample: Sample | None = None) -> tuple[Ints, Rows, Layout]:
        """Return which of the documents were looked at, with their rows and layout."""
        if self.selection.parts:
            return self._lay_out_parts(documents, sample)
        if self.selection.target_column is not None:  # the two sides of a pair both count as its document
            one_side = replace(self, selection=replace(self.selection, target_column=None))
            numbers, rows, layout = one_side.lay_out(self.selection.split_sides(documents))
            return numbers // 2, rows, layout
        if sample is None:
            numbers = self.selection.find_candidates(documents)
        else:
            numbers = with_contexts(documents, np.isin([document.index for document in documents], sample.doc_index))
        documents = [documents[number] for number in numbers.tolist()]
        rows = self.selection.find_rows(documents)
        if sample is not None:
            priorities = draw_priorities(documents, rows, self.selection.settings.seed)
            rows = rows.take(np.flatnonzero(np.isin(priorities, sample.priority)))
        context = number_contexts(documents)
        edges = offsets(np.bincount(context))
        needed, text_of_row = np.unique(context[rows.document], return_inverse=True)  # only these are tokenized
        pieces = split_groups(self.splitter, documents, rows.text, edges, needed, self.selection.is_legacy)
        if len(rows.text.string) > _LONG_TEXT:
            pa.system_memory_pool().release_unused()  # the allocator would keep hundreds of megabytes
        return numbers, rows, lay_out(rows, pieces, text_of_row, self.splitter, self.shape, self.planners)

    def _lay_out_parts(self, documents: Sequence[Document], sample: Sample | None) -> tuple[Ints, Rows, Layout]:
        """Lay out a row for each part of the documents, or of those in a sample."""
        assert self.selection.parts
        indices = [document.index for document in documents]
        numbers = np.arange(len(indices)) if sample is None else np.flatnonzero(np.isin(indices, sample.doc_index))
        chosen = [documents[number] for number in numbers.tolist()]
        rows, pieces, text_of_row = find_parts(
            chosen, self.selection.parts, self.splitter, self.shape, self.selection.is_legacy
        )
        read_rows = rows
        if self.selection.parts.chunk_overlap and not self.selection.parts.in_context:
            read_rows, pieces = separate_parts(rows, pieces)
        layout = lay_out(read_rows, pieces, text_of_row, self.splitter, self.shape, self.planners)
        return numbers, rows, judge_parts(read_rows, pieces, layout, self.splitter.unknown_id, self.judges_by_letters)

    def prepare_entries(self, words: list[str], ids: list[int]) -> Prepared:
        """Prepare vocabulary entries, each as a document of one piece. Not every entry could be reached from text."""
        documents = [Document("x", id="the vocabulary", spans=[(0, 1)], words=[word]) for word in words]
        rows = find_rows(documents, "whitespace")
        pieces = Pieces(np.array(ids, np.int64), rows.start, rows.end, np.arange(len(ids) + 1))
        layout = lay_out(rows, pieces, rows.document, self.splitter, self.shape, self.planners)
        return Prepared(documents, rows, layout)
