"""A word list, or the model's own vocabulary, as the source of a job's shards."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...corpus.word_list import read_word_list
from ...errors import WordtableError
from ...pieces.entries import all_entries, whole_words
from ...settings.schema import Settings
from ...table.records import Input, JobRecord, Manifest
from ..plan.differences import Difference
from ..plan.identity import describe_list
from ..plan.sources import SourcePlan
from ..work.word_shards import WordShards

if TYPE_CHECKING:
    from ...model.source import ModelSource


class WordSource:
    """A `ShardSource` that never changes."""

    word_rule: str | None = None

    def __init__(self, settings: Settings) -> None:
        vocab = settings.vocab
        if vocab.words and vocab.all_entries:
            raise WordtableError("vocab.words and vocab.all_entries are both set. Give one of them.")
        self._settings = settings
        self._listed = read_word_list("vocab.words", vocab.words) if vocab.words else None
        self._inputs = describe_list("vocab.words", vocab.words, self._listed)

    def compare_keys(self, stored: JobRecord) -> list[Difference]:
        return []

    def list_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Input]:
        return self._inputs

    def list_files(self) -> list[Input]:
        return []

    def plan(self, model: "ModelSource") -> SourcePlan:
        shards = self.open_shards(self._inputs, None, model, self._settings, None)
        return SourcePlan(self._inputs, {"documents": len(shards.words), "planned_shards": len(shards.sizes)})

    def plan_update(self, base: Manifest, lost: Sequence[str]) -> None:
        return None

    def open_shards(
        self, inputs: Sequence[Input], plan: Any, model: "ModelSource", settings: Settings, stored: JobRecord | None
    ) -> WordShards:
        if self._listed:
            return WordShards(self._listed, None, settings)
        entries = (all_entries if settings.vocab.all_entries else whole_words)(model.tokenizer)
        known = getattr(model.config.get_text_config(), "vocab_size", None) or len(model.tokenizer)
        words = [word for word, number in entries.items() if number < known]
        return WordShards(words, [entries[word] for word in words], settings)

    def check_spelling(self, shards: WordShards, model: "ModelSource", key: Any) -> None:
        """Accept any list: each of its words has a row, whose status tells whether it is known."""

    def conclude(self) -> None:
        """Do nothing: planning a list stores nothing."""
