"""What an audit knows about a tokenizer's training: its settings, and how often it saw each word."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

import pyarrow as pa
import pyarrow.compute as pc

from ..bundle import TrainingRecord
from ..inspector import TokenizerInspector
from ..load.json_file import read_json
from ..train.corpus_counts import CorpusCounts

_SAMPLED_ENTRIES = 100
_LEAST_SHARE_SEEN = 0.95  # below 1, because entries may have been added after training


@dataclass(frozen=True)
class Training:
    min_frequency: int
    full: bool  # it stopped for lack of room
    counts: Mapping[str, int]  # of units: the stretches of text that the pre-tokenizer hands to the model
    is_inferred: bool = False  # if so, `min_frequency` is only an upper bound, and `full` holds above that bound


def count_training(
    inspector: TokenizerInspector, record: TrainingRecord | None, counted: CorpusCounts, min_frequency: int | None
) -> Training | None:
    """Take the counts from the corpus, if it is the one that the tokenizer was trained on.

    The user can say so by giving `min_frequency`. Otherwise the recorded sizes decide, or without them the vocabulary.
    """
    counts = counted.count_entries(inspector) if inspector.kind == "WordLevel" else counted.count_seen()
    if record is None:
        return Training(min_frequency, True, counts) if min_frequency else _infer_training(inspector, counts)
    if not min_frequency and (counted.words.total(), len(counted.words)) != (record.words, record.distinct_words):
        return None
    return Training(min_frequency or record.min_frequency, record.full, counts)


def _infer_training(inspector: TokenizerInspector, counts: Mapping[str, int]) -> Training | None:
    """Recognise the training text by the fact that it contains the entries that were learned from it.

    Trainers put the rarest entries last. Each of those passed min_frequency, so their counts are an upper bound on it.
    """
    entries = sorted(inspector.vocabulary.keys() - set(inspector.added), key=inspector.vocabulary.__getitem__)
    texts = [entry.removeprefix(inspector.prefix).removesuffix(inspector.suffix) for entry in entries]
    # The alphabet is kept whatever its counts. A bare vocabulary does not mark its special tokens.
    learned = [text for text in texts if len(text) > 1 and text[0] + text[-1] not in ("[]", "<>")]
    sample = {*learned[:: max(len(learned) // _SAMPLED_ENTRIES, 1)], *learned[-_SAMPLED_ENTRIES:]}
    if inspector.kind == "WordLevel":
        found = [counts.get(text, 0) for text in sample]
    else:
        units, weights = pa.array(counts.keys(), pa.large_string()), pa.array(counts.values(), pa.int64())
        found = [pc.sum(pc.multiply(pc.count_substring(units, text), weights)).as_py() for text in sample]
    seen = [count for count in found if count]
    if not seen or len(seen) < _LEAST_SHARE_SEEN * len(found):
        return None
    return Training(min(seen), True, counts, is_inferred=True)


def read_stored_training(folder: Path | None) -> Training | None:
    """Read the training.json that folders of versions up to 0.2 have."""
    if not folder or not (folder / "training.json").is_file():
        return None
    stored = read_json(folder / "training.json")
    return Training(**stored) if stored.keys() == {"min_frequency", "full", "counts"} else None
