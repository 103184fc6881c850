"""Refusing a corpus in which too many words become the tokenizer's unknown token, before the model runs."""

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

_LEAST_WORDS = 1000  # a smaller corpus is never refused, since a few emoji may be half of its words
_SHARDS = 32  # the minimum number of shards to sample
_CHARACTERS = 200_000  # how many characters are tokenized. A smaller corpus is checked in full
_EXCERPTS = 8  # how many excerpts are taken from each sampled shard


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
    """Estimate the corpus's total words and unknown words, from evenly spaced shards.

    A long file that cannot seek is read to its end only if its beginning has too many unknown words.
    """
    sizes = shards.sizes
    count = min(max(_SHARDS, -(-len(sizes) * _CHARACTERS // sum(sizes))), len(sizes))
    spread = np.linspace(0, len(sizes) - 1, count).round().astype(int).tolist()
    near = sorted(map(shards.find_cheap_substitute, spread))
    words, unspelled = _count_in(shards, splitter, near, workspace)
    if near != spread and unspelled > shards.selection.settings.max_unknown * words:
        return _count_in(shards, splitter, spread, workspace)
    return words, unspelled


def _count_in(shards: CorpusShards, splitter: Splitter, numbers: list[int], workspace: Workspace) -> tuple[int, int]:
    selection = shards.selection
    rule = selection.settings.rule  # the share is one of words, also where the rows are whole records
    every_word = Selection(
        WordSettings() if rule == "record" else WordSettings(rule=rule), has_pairs=selection.has_pairs
    )
    preparer = Preparer(splitter, None, every_word)
    sizes = shards.sizes
    size_read = sum(sizes[number] for number in numbers)
    words = unspelled = 0.0
    for number, times in Counter(numbers).items():
        workspace.report_progress()
        text = "\n".join(document.text for document in selection.split_sides(shards.read_documents(number)))
        excerpts = _take_excerpts(text, _CHARACTERS * sizes[number] // size_read)
        prepared = preparer.prepare([Document(excerpt) for excerpt in excerpts])
        is_unknown = prepared.layout.status == STATUSES.index("unknown")
        is_dropped = prepared.layout.status == STATUSES.index("no_pieces")
        # Dropping a zero-width space loses nothing, but some tokenizers drop unknown letters too. Count those words.
        lost = sum(any(map(str.isalnum, word)) for word in prepared.rows.words.filter(is_dropped).to_pylist())
        weight = times * len(text) / max(sum(map(len, excerpts)), 1)
        words += weight * (np.count_nonzero(~is_dropped) + lost)
        unspelled += weight * (np.count_nonzero(is_unknown) + lost)
    return round(words * sum(sizes) / size_read), round(unspelled * sum(sizes) / size_read)


def _take_excerpts(text: str, characters: int) -> list[str]:
    if len(text) <= characters:
        return [text]
    length = characters // _EXCERPTS + 1
    starts = np.linspace(0, len(text) - length, _EXCERPTS).astype(int).tolist()
    return [text[start : start + length] for start in starts]
