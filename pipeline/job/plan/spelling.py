"""Refusing a corpus whose words the tokenizer cannot spell, before the model does any work."""

import json
from collections import Counter
from functools import partial

import numpy as np

from ...corpus.documents import Document
from ...errors import Suggestion, WordtableError
from ...pieces.layout import STATUSES
from ...pieces.preparer import Preparer
from ...pieces.splitter import Splitter
from ...settings.schema import WordSettings
from ...words.selection import Selection
from ..protocol.tasks import Executor, Workspace
from ..work.corpus_shards import CorpusShards

_LEAST_WORDS = 1000  # a smaller corpus is a trial, in which a few emoji may be half of the words
_SHARDS = 32  # that are read at least
_CHARACTERS = 200_000  # that are tokenized; a corpus with no more is checked whole
_STRETCHES = 8  # into which a shard's share of those is divided


def require_spelled(executor: Executor, shards: CorpusShards, splitter: Splitter, model: str, key: str) -> None:
    """Refuse a corpus with more unknown words than words.max_unknown allows. `key` identifies the corpus and model."""
    settings = shards.selection.settings
    if settings.max_unknown >= 1:
        return
    counting = partial(_count_unspelled, shards, splitter)
    counts = executor.compute_once(counting, "spelling", [key, settings.max_unknown], "try the tokenizer")
    shards.close()
    words, unspelled = json.loads(counts)
    if words >= _LEAST_WORDS and unspelled > settings.max_unknown * words:
        raise WordtableError(
            f"The tokenizer of {model} cannot spell about {unspelled / words:.0%} of the corpus's words, which is more "
            f"than words.max_unknown={settings.max_unknown:g}. Their vectors would all be alike.\n"
            "Choose a model that knows this language. FacebookAI/xlm-roberta-base knows about a hundred.",
            suggestions=[Suggestion("To keep these words, with the status unknown", {"words.max_unknown": 1})],
        )


def _count_unspelled(shards: CorpusShards, splitter: Splitter, workspace: Workspace) -> tuple[int, int]:
    """Estimate how many words the corpus has, and how many of them are unknown, from shards all over it.

    A long file that cannot seek is only read to its end if its beginning would be refused.
    """
    sizes = shards.sizes
    count = min(max(_SHARDS, -(-len(sizes) * _CHARACTERS // sum(sizes))), len(sizes))
    spread = np.linspace(0, len(sizes) - 1, count).round().astype(int).tolist()
    near = sorted(map(shards.find_within_reach, spread))
    words, unspelled = _count_in(shards, splitter, near, workspace)
    if near != spread and unspelled > shards.selection.settings.max_unknown * words:
        return _count_in(shards, splitter, spread, workspace)
    return words, unspelled


def _count_in(shards: CorpusShards, splitter: Splitter, numbers: list[int], workspace: Workspace) -> tuple[int, int]:
    selection = shards.selection
    every_word = Selection(WordSettings(rule=selection.settings.rule), has_pairs=selection.has_pairs)
    preparer = Preparer(splitter, None, every_word)
    sizes = shards.sizes
    size_read = sum(sizes[number] for number in numbers)
    words = unspelled = 0.0
    for number, times in Counter(numbers).items():
        workspace.report_progress()
        text = "\n".join(document.text for document in selection.split_sides(shards.read_documents(number)))
        stretches = _take_stretches(text, _CHARACTERS * sizes[number] // size_read)
        prepared = preparer.prepare([Document(stretch) for stretch in stretches])
        is_unknown = prepared.layout.status == STATUSES.index("unknown")
        is_dropped = prepared.layout.status == STATUSES.index("no_pieces")
        # Dropping a zero-width space loses nothing. Dropping letters is how some tokenizers fail to spell.
        lost = sum(any(map(str.isalnum, word)) for word in prepared.rows.words.filter(is_dropped).to_pylist())
        weight = times * len(text) / max(sum(map(len, stretches)), 1)
        words += weight * (np.count_nonzero(~is_dropped) + lost)
        unspelled += weight * (np.count_nonzero(is_unknown) + lost)
    return round(words * sum(sizes) / size_read), round(unspelled * sum(sizes) / size_read)


def _take_stretches(text: str, characters: int) -> list[str]:
    if len(text) <= characters:
        return [text]
    length = characters // _STRETCHES + 1
    starts = np.linspace(0, len(text) - length, _STRETCHES).astype(int).tolist()
    return [text[start : start + length] for start in starts]
