"""What an audit knows about a tokenizer's training: its settings, and how often it saw each word."""

from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..bundle import TrainingRecord
from ..inspector import TokenizerInspector
from ..load.json_file import read_json
from ..train.corpus_counts import CorpusCounts


@dataclass(frozen=True)
class Training:
    min_frequency: int
    full: bool  # it stopped for lack of room
    counts: Mapping[str, int]  # of units: the stretches of text that the pre-tokenizer hands to the model


def count_training(
    inspector: TokenizerInspector, record: TrainingRecord | None, counted: CorpusCounts, min_frequency: int | None
) -> Training | None:
    """Take the counts from the corpus, if it is the one that was trained on.

    It is if it has the recorded sizes, or if the user says so by giving `min_frequency`.
    """
    if record is None:
        return Training(min_frequency, True, counted.count_seen()) if min_frequency else None
    if not min_frequency and (counted.words.total(), len(counted.words)) != (record.words, record.distinct_words):
        return None
    counts = counted.count_entries(inspector) if inspector.kind == "WordLevel" else counted.count_seen()
    return Training(min_frequency or record.min_frequency, record.full, counts)


def read_stored_training(folder: Path | None) -> Training | None:
    """Read the training.json that folders of versions up to 0.2 have."""
    if not folder or not (folder / "training.json").is_file():
        return None
    stored = read_json(folder / "training.json")
    return Training(**stored) if stored.keys() == Training.__annotations__.keys() else None
