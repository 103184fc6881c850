"""Choosing rows of a finished table by derive.where and the words.* keys."""

from collections import Counter
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ...arrays import Flags, is_in
from ...errors import WordtableError
from ...runtime.logs import list_some
from ...table.filters import RowFilter
from ...table.reader import Table, read_shard, record_of
from ...words.forms import fold_word, match_pattern
from ...words.rules import find_words
from ...words.sampling import SAMPLE_SCHEMA, Sample, Sampler, hash_places
from ...words.selection import Selection
from ...words.text import Text
from ..protocol.tasks import Executor, Workspace
from .sampling import draw_sample

_PLACE = ["doc_index", "word_index", "start", "end"]  # the columns that decide a row's priority in a sample


@dataclass(frozen=True)
class RowChoice:
    """Says which rows of a table are wanted. It reads only the columns that decide that."""

    table: Table  # with its classes as names
    where: RowFilter
    words: Selection
    sample: Sample | None = None
    found: Counter[str] | None = None  # how often each entry of words.only occurs

    def settle(self, executor: Executor, key: str) -> "RowChoice":
        """Draw the sample, and refuse a phrase or a choice without rows. `key` identifies the table and the keys."""
        choice = self
        shards = range(len(record_of(self.table).shards))
        if self.words.targets or self.words.settings.max_per_word:
            sample, found = draw_sample(executor, self.words, len(shards), self._add_shard, key)
            choice = replace(self, sample=sample if self.words.settings.max_per_word else None, found=found)
            entries = self.words.entries or []
            rule = record_of(self.table).settings["words.rule"]
            absent = [entry for entry in entries if not found[entry]]
            # `extract` would match an entry such as "well-known" across several words.
            phrases = [entry for entry in absent if len(find_words(Text([entry]), rule)[0]) > 1]
            phrases = [entry for entry in entries if len(entry.split()) > 1] or phrases
            if phrases and rule != "record":
                raise WordtableError(
                    f"words.only has phrases, such as {list_some(phrases)}, and a row of table.path is one word.\n"
                    "Take them out, or run stage=extract with this list."
                )
        if not any(mask.any() for number in shards for mask in choice.list_masks(number, executor.workspace)):
            raise WordtableError(
                "No row of table.path passes all of derive.where and the words.* keys. Make these filters less strict."
            )
        return choice

    def list_masks(self, number: int, workspace: Workspace) -> Iterator[Flags]:
        """Yield for each row group of a shard which of its rows are wanted."""
        for rows, mask in self._match(number, workspace):
            if self.sample and mask.any():
                doc_index = rows["doc_index"]
                near = self.sample.between(doc_index[0].as_py(), doc_index[-1].as_py() + 1)
                mask &= is_in(self._draw_priorities(rows), near.priority)
            yield mask

    def find_entries(self, words: pa.ChunkedArray) -> pa.Array:
        """Return for each word its entry of words.only, or without that key, its form in a sample."""
        coded = words.combine_chunks().dictionary_encode()
        forms = coded.dictionary.to_pylist()
        if self.words.targets:
            return pa.array(map(self.words.targets.find_entry, forms), pa.string()).take(coded.indices)
        folded = [fold_word(form, self.words.settings.ignore_case) for form in forms]
        return pa.array(folded, pa.string()).take(coded.indices)

    def _match(self, number: int, workspace: Workspace) -> Iterator[tuple[pa.Table, Flags]]:
        """Yield each row group of a shard, and which of its rows pass all but the sample."""
        settings = self.words.settings
        columns = ["doc_index", *self.where.columns, *filter(None, [settings.sample_by])]
        columns += ["word", *_PLACE] if settings.only or settings.pattern or settings.max_per_word else []
        for rows in read_shard(self.table, number, list(dict.fromkeys(columns))):
            workspace.report_progress()
            mask = self.where.match(rows)
            if self.words.targets:
                mask &= self.find_entries(rows["word"]).is_valid().to_numpy(zero_copy_only=False)
            if settings.pattern:
                coded = rows["word"].combine_chunks().dictionary_encode()
                fits = match_pattern(settings.pattern, settings.ignore_case, coded.dictionary.to_pylist())
                mask &= fits[coded.indices.to_numpy()]
            yield rows, mask

    def _add_shard(self, sampler: Sampler, number: int, workspace: Workspace) -> None:
        for group, mask in self._match(number, workspace):
            rows = group.filter(mask)
            keys = self.find_entries(rows["word"])
            if self.words.targets:
                sampler.found.update(keys.to_pylist())
            if column := self.words.settings.sample_by:
                values = rows[column].combine_chunks().cast(pa.string()).fill_null("")
                keys = pc.binary_join_element_wise(keys, values, "\0")
            sampler.add_table(pa.table([keys, rows["doc_index"], self._draw_priorities(rows)], schema=SAMPLE_SCHEMA))

    def _draw_priorities(self, rows: pa.Table) -> np.ndarray:
        return hash_places(self.words.settings.seed, *(rows[name].to_numpy() for name in _PLACE))
