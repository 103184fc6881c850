"""The planned shards of a corpus."""

from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import replace
from functools import cached_property
from operator import attrgetter
from typing import Any

import numpy as np

from ...arrays import Ints, offsets
from ...corpus.documents import Document
from ...corpus.plan.shards import Plan, ShardReader
from ...corpus.reader import Corpus
from ...corpus.sources import Source
from ...errors import WordtableError
from ...pieces.preparer import Prepared, Preparer
from ...settings.schema import DocumentSettings
from ...settings.splits import TRAIN
from ...words.sampling import Sample, draw_priorities
from ...words.selection import Selection
from .shards import Shards

_MOST_DRAWN = 32  # how many shards `draw` samples in one round
_PASSAGE_WORDS = 256  # `draw` samples runs of this many consecutive words, since they share a window
_MAX_SKIP_BYTES = 32 << 20  # the most bytes of an unseekable file that are read through to sample one shard

Read = tuple[list[Document], Sample | None]


class CorpusShards(Shards):
    def __init__(self, corpus: Corpus, plan: Plan, sources: Sequence[Source | None], selection: Selection) -> None:
        """`sources` has the file of each of the plan's segments, or None where that is gone."""
        self.plan = plan
        self.selection = selection
        self.sizes = [shard.size for shard in plan.shards]
        self.kept = plan.kept
        self.seeks = all(source.seeks for source in sources if source)
        self.sample: Sample | None = None  # the rows that words.max_per_word keeps
        self._corpus = corpus
        self._sources = sources
        self._starts = np.array([segment.doc_index for segment in plan.segments], np.int64)

    def __getstate__(self) -> dict[str, Any]:
        """Leave out the reader, which holds an open file."""
        return {name: value for name, value in vars(self).items() if name != "_reader"}

    def read(self, number: int) -> Read:
        if not self.sample:
            return self.read_documents(number), None
        first = self.plan.first_doc_index(number)
        sample = self.sample.between(first, first + self.plan.shards[number].records)
        if not len(sample.doc_index):
            return [], sample
        return self.read_documents(number), sample

    def read_documents(self, number: int) -> list[Document]:
        """Read all documents of a shard, ignoring the sample of words.max_per_word."""
        return self._reader.read(number)

    def close(self) -> None:
        """Close the open file and free its last record. The next read opens the file again."""
        vars(self).pop("_reader", None)

    def find_cheap_substitute(self, number: int) -> int:
        """Return a shard to sample: this one, or an earlier one of its file if the file cannot seek and is long."""
        segment = self.plan.shards[number].segment
        source = self._sources[segment]
        if not source or source.seeks:
            return number
        first = bisect_left(self.plan.shards, segment, key=attrgetter("segment"))
        return first + (number - first) % (_MAX_SKIP_BYTES // self.sizes[first] + 1)

    def prepare(self, preparer: Preparer, read: Read) -> Prepared:
        documents, sample = read
        prepared = preparer.prepare([one for one in documents if one.origin < 0], sample)
        return replace(prepared, reused=[one for one in documents if one.origin >= 0])

    def list_origins(self) -> Ints:
        origins = np.concatenate(
            [super().list_origins(), *(one.read_origins() for one in self.plan.shards if one.origins)]
        )
        return np.sort(origins[origins >= 0])

    def draw(self, preparer: Preparer, rows: int) -> Iterator[Prepared]:
        """Sample about `rows` words as passages from random training shards. Read more shards if they give too few."""
        random = np.random.default_rng(0)
        order = random.permutation(self._list_training_shards())
        left = rows
        for start in range(0, len(order), _MOST_DRAWN):
            numbers = np.sort(order[start : start + _MOST_DRAWN]).tolist()
            sizes = np.array(self.sizes)[numbers]
            for number, share in zip(numbers, (left * sizes / sizes.sum()).tolist(), strict=True):
                documents, sample = self.read(number)
                prepared = preparer.prepare(documents, self._draw_passages(documents, sample, share, random))
                yield prepared
                left -= len(prepared.rows)
            if left < rows // 2:
                return

    def find_file_starts(self, doc_index: Ints) -> Ints:
        return self._starts[np.searchsorted(self._starts, doc_index, "right") - 1]

    def _list_training_shards(self) -> list[int]:
        splits = list(map(self.plan.get_split, range(len(self.sizes))))
        if TRAIN not in splits and len(set(splits)) > 1:
            raise WordtableError(
                "output.dim fits its PCA on the split named train, and the corpus has no such split.\n"
                "Give a split that name in corpus.splits, or take output.projection from another table."
            )
        return [number for number, split in enumerate(splits) if split == splits[0]]  # train comes first

    @cached_property
    def _reader(self) -> ShardReader:
        return ShardReader(self._corpus, self.plan, self._sources, self.selection.is_legacy)

    def _draw_passages(
        self, documents: list[Document], sample: Sample | None, wanted: float, random: np.random.Generator
    ) -> Sample:
        if parts := self.selection.parts:
            return _draw_documents(documents, parts, wanted, random)
        documents = [documents[number] for number in self.selection.find_candidates(documents)]
        rows = self.selection.find_rows(documents)
        priority = draw_priorities(documents, rows, self.selection.settings.seed)
        doc_index = np.array([document.index for document in documents], np.int64)[rows.document]
        allowed = np.flatnonzero(np.isin(priority, sample.priority)) if sample else np.arange(len(rows))
        places = (rows.document << 32) + rows.index // _PASSAGE_WORDS
        _, passage, counts = np.unique(places[allowed], return_inverse=True, return_counts=True)
        order = random.permutation(len(counts))
        chosen = allowed[np.isin(passage, order[offsets(counts[order])[:-1] < wanted])]
        return Sample(doc_index[chosen], priority[chosen])


def _draw_documents(
    documents: list[Document], parts: DocumentSettings, wanted: float, random: np.random.Generator
) -> Sample:
    """Sample whole documents that together give about `wanted` rows."""
    new_pieces = parts.chunk_size - parts.chunk_overlap
    characters = {"document": np.inf, "sentence": 120, "chunk": 4 * new_pieces}[parts.unit]
    order = random.permutation(len(documents))
    counts = np.array([len(documents[number].text) // characters + 1 for number in order], np.int64)
    doc_index = np.array([documents[number].index for number in order[offsets(counts)[:-1] < wanted]], np.int64)
    return Sample(np.sort(doc_index), np.zeros(len(doc_index), np.uint64))
