"""The stages, and the keys that each of them reads."""

from dataclasses import dataclass
from functools import cache
from typing import Literal

from .declare import is_key_among

Unit = Literal["word", "text", "pair"]  # what the model gives a result for


@dataclass(frozen=True)
class Stage:
    """What a stage does, and which keys it reads. Its code is the module of its name in stages/."""

    meaning: str
    reads: str | None = None  # keys and sections, with spaces between; by default every key
    except_for: str = ""
    defaults: tuple[tuple[str, str], ...] = ()  # for keys that are not set, where the stage has better ones
    unit: Unit = "word"


_FOLDER = "output.dir output.storage_options"
_FILES = f"{_FOLDER} output.overwrite"
_JOB = "from_table model pooling window output card worker ray"
_TEXT = "corpus words.rule"
_TOKENIZER = (
    "model.trust_remote_code model.tokenizer_options tokenizer.path tokenizer.revision tokenizer.kind "
    "tokenizer.lowercase tokenizer.strip_accents tokenizer.add_prefix_space tokenizer.split_pattern"
)
_EXTENDING = "tokenizer.max_length tokenizer.reserved tokenizer.keep_whole"
_KEPT = "corpus.keep_columns corpus.document_columns corpus.class_columns corpus.splits"
_OF_WORDS = "output.context_chars output.surprisal output.scores output.vectors"
_TEXT_ONLY = f"{_KEPT} corpus.context"

STAGES = {
    "extract": Stage("a corpus to a table with a row for each word occurrence", f"corpus words {_JOB}"),
    "documents": Stage(
        "a corpus to a table with a row for each document, sentence or chunk",
        f"corpus words.max_unknown documents {_JOB}",
        f"{_OF_WORDS} output.extra_vectors corpus.spans_column corpus.span_unit corpus.context "
        "corpus.document_columns window.words_before window.words_after",
        unit="text",
    ),
    "types": Stage(
        "a corpus or a table to a table with the mean vector of each distinct word",
        f"corpus words types table {_JOB}",
        f"{_OF_WORDS} corpus.class_columns corpus.splits",
    ),
    "vocab": Stage(
        "a model's vocabulary, or a word list, to a table",
        f"vocab {_JOB}",
        f"{_OF_WORDS} output.update output.drop window.words_before window.words_after",
    ),
    "align": Stage(
        "sentence pairs to a table with a row for each link between two words",
        "corpus words.max_unknown align model window.size window.overlap output card worker ray",
        f"{_OF_WORDS} output.extra_vectors output.dtype output.dim output.projection model.static corpus.words_column "
        "corpus.spans_column corpus.span_unit corpus.context corpus.document_columns",
        (("model.name", "google-bert/bert-base-multilingual-cased"), ("model.layers", "two_thirds")),
        unit="pair",
    ),
    "status": Stage("how far the table in output.dir has come", f"{_FOLDER} status worker.patience"),
    "verify": Stage("check the checksums, counts and schema of the table in output.dir", _FOLDER),
    "compact": Stage(
        "join the small shards of the table in output.dir",
        f"{_FOLDER} compact card worker ray",
        "worker.preparers worker.dry_run",
    ),
    "neighbors": Stage(
        "the rows of table.path nearest to a word, a usage or a text",
        "table neighbors model.name model.revision model.prefix model.device model.device_map model.trust_remote_code",
        defaults=(("model.name", ""),),  # the table's own model
    ),
    "compare": Stage(
        "rank the words of table.path by how their usage differs", f"table compare senses.distance {_FILES}"
    ),
    "senses": Stage("cluster the usages of each word of table.path into senses", f"table senses {_FILES}"),
    "export": Stage("table.path as files for other tools, or for the hub", f"table export card {_FILES}"),
    "evaluate": Stage(
        "score every layer and pooling on rated data",
        f"evaluate table align.threshold {_TEXT} model window {_FILES}",
        f"model.layers model.combine model.static {_KEPT}",
    ),
    "audit": Stage(
        "which words a tokenizer splits, and why",
        f"audit {_TEXT} {_TOKENIZER} model.name model.revision tokenizer.min_frequency {_FILES}",
        _TEXT_ONLY,
    ),
    "train_tokenizer": Stage(
        "a corpus to a tokenizer folder",
        f"{_TEXT} tokenizer.kind tokenizer.vocab_size tokenizer.min_frequency tokenizer.lowercase "
        f"tokenizer.strip_accents {_EXTENDING} {_FILES}",
        _TEXT_ONLY,
    ),
    "convert_tokenizer": Stage(
        "tokenizer files to a folder that loads everywhere",
        f"{_TEXT} {_TOKENIZER} tokenizer.template {_EXTENDING} {_FILES}",
        _TEXT_ONLY,
    ),
    "adapt_model": Stage(
        "a model and a tokenizer to a model folder",
        f"{_TEXT} {_TOKENIZER} model.name model.revision tokenizer.template {_EXTENDING} {_FILES}",
        _TEXT_ONLY,
    ),
}


@cache
def reads_key(stage: str, key: str) -> bool:
    """Tell whether a stage reads a key. A key that no stage lists counts as read by all."""
    own = STAGES[stage]
    if is_key_among(key, own.except_for):
        return False
    if own.reads is None or is_key_among(key, own.reads):
        return True
    return not any(is_key_among(key, other.reads or "") for other in STAGES.values())
