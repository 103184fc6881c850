"""A table made from a word list, or from the model's own vocabulary."""

import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from ...corpus.word_list import read_word_list
from ...errors import WordtableError
from ...pieces.entries import all_entries, whole_words
from ...settings.schema import Settings
from ...table.records import Input, JobRecord
from ..plan.differences import Difference, compare_inputs
from ..plan.identity import describe_list
from ..protocol.tasks import Executor
from ..work.word_shards import WordShards
from .embedding import EmbeddedTable, EmbeddingJob

if TYPE_CHECKING:
    from ...model.source import ModelSource

log = logging.getLogger(__name__)


class WordListTable(EmbeddedTable):
    """Describes a table whose text is the words that the vocab.* keys choose."""


class WordListJob(EmbeddingJob):
    def __init__(self, settings: Settings, executor: Executor, kind: WordListTable) -> None:
        super().__init__(settings, executor, kind)
        vocab = settings.vocab
        if vocab.words and vocab.all_entries:
            raise WordtableError("vocab.words and vocab.all_entries are both set. Give one of them.")
        self._listed = read_word_list("vocab.words", vocab.words) if vocab.words else None
        self._inputs = describe_list("vocab.words", vocab.words, self._listed)

    def _compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        return compare_inputs(stored, [*self._inputs, *self._projections.list_inputs(stored)])

    def _plan_text(self, model: "ModelSource", settings: Settings) -> tuple[None, dict[str, Any]]:
        shards = self._open_text(self._inputs, None, model, settings, None)
        if not (self._listed or settings.vocab.all_entries):
            total = len(all_entries(model.tokenizer))
            log.info(
                f"Left out {total - len(shards.words):,} of the vocabulary's {total:,} entries, because they are word "
                "continuations, special tokens or unused. vocab.all_entries=true gives a row for every entry."
            )
        return None, {"inputs": self._inputs, "documents": len(shards.words), "planned_shards": len(shards.sizes)}

    def _open_text(
        self, inputs: Sequence[Input], plan: Any, model: "ModelSource", settings: Settings, stored: JobRecord | None
    ) -> WordShards:
        if self._listed:
            return WordShards(self._listed, None, settings)
        entries = (all_entries if settings.vocab.all_entries else whole_words)(model.tokenizer)
        known = getattr(model.config.get_text_config(), "vocab_size", None) or len(model.tokenizer)
        words = [word for word, number in entries.items() if number < known]
        return WordShards(words, [entries[word] for word in words], settings)
