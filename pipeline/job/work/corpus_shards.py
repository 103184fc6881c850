"""The planned shards of a corpus, with the sample of `words.max_per_word`."""

from bisect import bisect_left
from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from functools import partial
from operator import attrgetter

import numpy as np

from ...arrays import Ints, offsets
from ...corpus.documents import Document
from ...corpus.kept import KeptColumn
from ...corpus.plan import Plan, ShardReader
from ...corpus.reader import Corpus
from ...corpus.sources import Source
from ...pieces.preparer import Prepared, Preparer
from ...runtime.progress import Progress
from ...storage.store import Revoked
from ...table.shards import open_shard, write_shard
from ...words.sampling import SAMPLE_SCHEMA, Sample, Sampler, draw_priorities
from ...words.selection import Selection
from ..launch.claims import ANSWERS, hash_key
from ..launch.team import Team

_MOST_TASKS = 64  # into which the pass for a sample is divided
_MOST_DRAWN = 32  # shards that `draw` reads
_REACH_BYTES = 32 << 20  # of a file that cannot seek, which are worth reading for a look at one shard
_STRETCH = 256  # words that `draw` takes together, since they share a window

Read = tuple[list[Document], Sample | None]


class CorpusShards:
    def __init__(
        self, corpus: Corpus, plan: Plan, sources: Sequence[Source | None], selection: Selection, team: Team
    ) -> None:
        self._plan, self._selection, self._team = plan, selection, team
        self._sources = sources
        self._reader = ShardReader(corpus, plan, sources)
        self.sizes = [shard.size for shard in plan.shards]
        self.kept: Sequence[KeptColumn] = plan.kept
        self.seeks = all(source.seeks for source in sources if source)
        self._starts = np.array([segment.doc_index for segment in plan.segments], np.int64)
        self.found: Mapping[str, int] | None = None
        self._sample: Sample | None = None
        if selection.settings.max_per_word:
            self._sample, self.found = self._share_sampling()

    def read(self, number: int) -> Read:
        first = self._plan.first_doc_index(number)
        sample = self._sample and self._sample.between(first, first + self._plan.shards[number].records)
        return [] if sample and not len(sample.doc_index) else self._reader.read(number), sample

    def read_documents(self, number: int) -> list[Document]:
        """Read all of a shard, whatever the sample takes from it."""
        self._team.claims.heartbeat()
        return self._reader.read(number)

    def find_within_reach(self, number: int) -> int:
        """Return this shard, or an earlier one of its file if too much would have to be read to get to it."""
        segment = self._plan.shards[number].segment
        source = self._sources[segment]
        if not source or source.seeks:
            return number
        first = bisect_left(self._plan.shards, segment, key=attrgetter("segment"))
        return first + (number - first) % (_REACH_BYTES // self.sizes[first] + 1)

    def prepare(self, preparer: Preparer, read: Read) -> Prepared:
        return preparer.prepare(*read)

    def draw(self, preparer: Preparer, rows: int) -> Iterator[Prepared]:
        """Draw stretches of words from shards that are spread over the corpus, and from more if they have too few."""
        random, total = np.random.default_rng(0), len(self.sizes)
        order, left = random.permutation(total), rows
        for start in range(0, total, _MOST_DRAWN):
            numbers = np.sort(order[start : start + _MOST_DRAWN]).tolist()
            sizes = np.array(self.sizes)[numbers]
            for number, share in zip(numbers, (left * sizes / sizes.sum()).tolist(), strict=True):
                self._team.claims.heartbeat()
                documents, sample = self.read(number)
                yield (prepared := preparer.prepare(documents, self._draw_stretches(documents, sample, share, random)))
                left -= len(prepared.rows)
            if left < rows // 2:
                return

    def find_file_starts(self, doc_index: Ints) -> Ints:
        return self._starts[np.searchsorted(self._starts, doc_index, "right") - 1]

    def _draw_stretches(
        self, documents: list[Document], sample: Sample | None, wanted: float, random: np.random.Generator
    ) -> Sample:
        documents = [documents[number] for number in self._selection.find_candidates(documents)]
        rows = self._selection.find_rows(documents)
        priority = draw_priorities(documents, rows, self._selection.settings.seed)
        doc_index = np.array([document.index for document in documents], np.int64)[rows.document]
        allowed = np.flatnonzero(np.isin(priority, sample.priority)) if sample else np.arange(len(rows))
        places = (rows.document << 32) + rows.index // _STRETCH
        _, stretch, counts = np.unique(places[allowed], return_inverse=True, return_counts=True)
        order = random.permutation(len(counts))
        chosen = allowed[np.isin(stretch, order[offsets(counts[order])[:-1] < wanted])]
        return Sample(doc_index[chosen], priority[chosen])

    def _share_sampling(self) -> tuple[Sample, Counter[str]]:
        """Have the workers sample parts of the corpus, and put the parts together."""
        claims, selection = self._team.claims, self._selection
        parts = np.array_split(np.arange(len(self.sizes)), min(len(self.sizes), _MOST_TASKS))
        digests = [(shard.digest, shard.records) for shard in self._plan.shards]
        key = hash_key([digests, selection.settings, selection.entries])
        files = {f"{ANSWERS}/sample-{key}-{number}.parquet": part.tolist() for number, part in enumerate(parts)}
        if len(files) > 1:
            self._team.recruit()
        with closing(Progress("Sampling", None, self._team.shows_bar)) as progress:
            tasks = {file: partial(self._sample_part, file, numbers, progress) for file, numbers in files.items()}
            claims.run_tasks(tasks, "sample a part of the corpus")
        sampler = Sampler(selection)
        for file in files:
            claims.heartbeat()
            try:
                with open_shard(claims.store, file) as part:
                    sampler.found.update(part.footer.entry_counts)
                    for table in part.read_groups():
                        sampler.add_table(table)
            except FileNotFoundError:
                raise Revoked("the sample was cleared away") from None
        return Sample.of(sampler.result()), sampler.found

    def _sample_part(self, file: str, numbers: list[int], progress: Progress) -> None:
        sampler, claims = Sampler(self._selection), self._team.claims
        for number in numbers:
            sampler.add_documents(self._reader.read(number))
            progress.advance(self.sizes[number])
            claims.heartbeat()
        facts = {"fingerprint": "", "entry_counts": sampler.found}
        write_shard(claims.store, file, SAMPLE_SCHEMA, [sampler.result()], lambda: facts)
