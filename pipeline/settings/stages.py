"""The stages. Each names the sections of keys that it reads, and a key declares its own exceptions in schema.py."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

Unit = Literal["word", "text", "pair"]  # what the model gives a result for


@dataclass(frozen=True)
class Stage:
    """The description of a stage. Its code is the module of the same name in stages/."""

    help: str
    sections: Collection[str] | None = None  # by default it reads every key
    defaults: tuple[tuple[str, str], ...] = ()  # values that replace the defaults of some keys
    unit: Unit = "word"
    # What it puts in output.dir: a table, a folder of other files, or loose files that may lie beside anything else.
    writes: Literal["table", "folder", "files"] | None = "table"


_JOB = ("card", "worker", "ray")
_MODEL_JOB = ("model", "window", "output", *_JOB)
_VECTOR_JOB = ("from_table", "pooling", *_MODEL_JOB)

STAGES = {
    "extract": Stage("a corpus to a table with a row for each word occurrence", ("corpus", "words", *_VECTOR_JOB)),
    "documents": Stage(
        "a corpus to a table with a row for each document, sentence or chunk",
        ("corpus", "documents", *_VECTOR_JOB),
        unit="text",
    ),
    "types": Stage(
        "a corpus or a table to a table with the mean vector of each distinct word",
        ("corpus", "words", "types", "table", *_VECTOR_JOB),
    ),
    "vocab": Stage("a model's vocabulary, or a word list, to a table", ("vocab", *_VECTOR_JOB)),
    "align": Stage(
        "sentence pairs to a table with a row for each link between two words",
        ("corpus", "align", *_MODEL_JOB),
        (("model.name", "google-bert/bert-base-multilingual-cased"), ("model.layers", "two_thirds")),
        unit="pair",
    ),
    "derive": Stage("a table to a filtered, sampled, projected or narrower one", ("table", "derive", *_JOB)),
    "status": Stage("how far the table in output.dir has come", ("status",), writes=None),
    "verify": Stage("check the checksums, counts and schema of the table in output.dir", (), writes=None),
    "compact": Stage("join the small shards of the table in output.dir", ("compact", *_JOB)),
    "neighbors": Stage(
        "the rows of table.path nearest to a word, a usage or a text",
        ("table", "neighbors"),
        (("model.name", ""),),  # the table's own model
        writes=None,
    ),
    "compare": Stage("rank the words of table.path by how their usage differs", ("table", "compare"), writes="files"),
    "senses": Stage("cluster the usages of each word of table.path into senses", ("table", "senses"), writes="folder"),
    "export": Stage("table.path as files for other tools, or for the hub", ("table", "export", "card"), writes="files"),
    "evaluate": Stage(
        "score every layer and pooling on rated data",
        ("evaluate", "table", "corpus", "model", "window"),
        writes="files",
    ),
    "audit": Stage("which words a tokenizer splits, and why", ("audit", "corpus", "tokenizer"), writes="folder"),
    "train_tokenizer": Stage("a corpus to a tokenizer folder", ("corpus", "tokenizer"), writes="folder"),
    "convert_tokenizer": Stage(
        "tokenizer files to a folder that loads everywhere", ("corpus", "tokenizer"), writes="folder"
    ),
    "adapt_model": Stage("a model and a tokenizer to a model folder", ("corpus", "tokenizer"), writes="folder"),
}

FILE_STAGES = tuple(name for name, stage in STAGES.items() if stage.writes in ("folder", "files"))
TOKENIZER_STAGES = tuple(name for name, stage in STAGES.items() if "tokenizer" in (stage.sections or ()))
TOKENIZER_LOADERS = ("audit", "convert_tokenizer", "adapt_model")  # the stages that load an existing tokenizer
