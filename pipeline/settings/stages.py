"""The stages. Each names the sections of keys that it reads, and a key declares its own exceptions in schema.py."""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Literal

Unit = Literal["word", "text", "pair"]  # what the model gives a result for


@dataclass(frozen=True)
class Stage:
    """The description of a stage. Its code is the module of the same name in stages/."""

    help: str  # what it does, as a phrase that follows its name
    sections: Collection[str] | None = None  # by default it reads every key
    defaults: tuple[tuple[str, str], ...] = ()  # values that replace the defaults of some keys
    unit: Unit = "word"
    # What it puts in output.dir: a table, a folder of other files, or loose files that may lie beside anything else.
    writes: Literal["table", "folder", "files"] | None = "table"
    example: str = ""  # the keys of a typical command, after stage=NAME
    main_keys: str = ""  # the keys that `--help` lists first, with spaces between them


_JOB = ("card", "worker", "ray")
_MODEL_JOB = ("model", "window", "output", *_JOB)
_VECTOR_JOB = ("from_table", "pooling", *_MODEL_JOB)

STAGES = {
    "extract": Stage(
        "embeds a corpus, and writes a table with one vector for each occurrence of a word",
        ("corpus", "words", *_VECTOR_JOB),
        example="corpus.path=examples/sample.txt output.dir=out/sample",
        main_keys="corpus.path corpus.text_column corpus.id_column corpus.keep_columns words.only model.name "
        "model.layers pooling output.dir output.dtype output.scores output.context_chars output.update "
        "output.overwrite",
    ),
    "documents": Stage(
        "embeds a corpus, and writes a table with one vector for each document, sentence or chunk",
        ("corpus", "documents", *_VECTOR_JOB),
        unit="text",
        example="corpus.path=examples/corpus-news documents.unit=sentence documents.text=true output.dir=out/texts",
        main_keys="corpus.path corpus.id_column documents.unit documents.text model.name output.dir output.update",
    ),
    "types": Stage(
        "averages the vectors of each distinct word, from a corpus or from a table",
        ("corpus", "words", "types", "table", *_VECTOR_JOB),
        example="corpus.path=examples/sample.txt types.lowercase=true output.dir=out/types",
        main_keys="corpus.path table.path types.by types.min_count types.lowercase model.name output.dir",
    ),
    "vocab": Stage(
        "embeds the words of a model's vocabulary, or of a word list, without context",
        ("vocab", *_VECTOR_JOB),
        example="vocab.words=examples/corpus-targets.txt output.dir=out/vocab",
        main_keys="vocab.words vocab.all_entries model.name model.static output.dir",
    ),
    "align": Stage(
        "links the words of each sentence to the words of its translation",
        ("corpus", "align", *_MODEL_JOB),
        (("model.name", "google-bert/bert-base-multilingual-cased"), ("model.layers", "two_thirds")),
        unit="pair",
        example="corpus.path=examples/pairs.txt output.dir=out/links",
        main_keys="corpus.path align.target align.method model.name output.dir",
    ),
    "derive": Stage(
        "makes a smaller table from a table, by filtering, sampling or reducing its vectors",
        ("table", "derive", *_JOB),
        example="table.path=out/sample words.max_per_word=2 output.dtype=float16 output.dir=out/few",
        main_keys="table.path derive.where derive.columns words.max_per_word output.dim output.dtype output.dir",
    ),
    "status": Stage(
        "reports the progress of a table",
        ("status",),
        writes=None,
        example="table.path=out/sample",
        main_keys="table.path status.json",
    ),
    "verify": Stage(
        "checks a table's checksums, row counts and schema",
        (),
        writes=None,
        example="table.path=out/sample",
        main_keys="table.path",
    ),
    "compact": Stage(
        "joins a table's small Parquet files into larger ones, in place",
        ("compact", *_JOB),
        example="table.path=out/sample",
        main_keys="table.path compact.max_bytes",
    ),
    "neighbors": Stage(
        "lists the rows of a table that are nearest to a word or a text",
        ("table", "neighbors"),
        (("model.name", ""),),  # the table's own model
        writes=None,
        example="table.path=out/sample 'neighbors.text=We sat on the [bank]' neighbors.k=5",
        main_keys="table.path neighbors.word neighbors.text neighbors.k",
    ),
    "compare": Stage(
        "ranks the words of a table by how much their usage differs between groups, such as periods",
        ("table", "compare"),
        writes="files",
        example="table.path=out/news compare.by=date compare.bins=month compare.min_count=1 output.dir=out/ranking",
        main_keys="table.path compare.by compare.bins compare.key compare.min_count output.dir",
    ),
    "senses": Stage(
        "clusters the occurrences of each word of a table into senses",
        ("table", "senses"),
        writes="folder",
        example="table.path=out/sample output.dir=out/senses",
        main_keys="table.path senses.key senses.k senses.by output.dir",
    ),
    "export": Stage(
        "converts a table to files for other tools, or for the Hugging Face Hub",
        ("table", "export", "card"),
        writes="files",
        example="table.path=out/sample export.format=npy output.dir=out/npy",
        main_keys="table.path export.format output.dir",
    ),
    "evaluate": Stage(
        "scores every layer and pooling of a model on labelled data",
        ("evaluate", "table", "corpus", "model", "window"),
        writes="files",
        example="evaluate.task=probe evaluate.path=examples/corpus-treebank.conllu output.dir=out/probe",
        main_keys="evaluate.task evaluate.path model.name output.dir",
    ),
    "audit": Stage(
        "explains which words a tokenizer splits into pieces, and why",
        ("audit", "corpus", "tokenizer"),
        writes="folder",
        example="tokenizer.path=google-bert/bert-base-multilingual-cased 'audit.ask=[only,ONLY]'",
        main_keys="tokenizer.path audit.ask audit.words corpus.path output.dir",
    ),
    "train_tokenizer": Stage(
        "trains a tokenizer on a corpus",
        ("corpus", "tokenizer"),
        writes="folder",
        example="corpus.path=examples/tokenizer-reviews.txt tokenizer.vocab_size=100 output.dir=out/tokenizer",
        main_keys="corpus.path tokenizer.kind tokenizer.vocab_size tokenizer.keep_whole output.dir",
    ),
    "convert_tokenizer": Stage(
        "converts tokenizer files to a folder that both transformers and tokenizers load",
        ("corpus", "tokenizer"),
        writes="folder",
        example="tokenizer.path=out/tokenizer/vocab.txt output.dir=out/converted",
        main_keys="tokenizer.path tokenizer.keep_whole tokenizer.reserved output.dir",
    ),
    "adapt_model": Stage(
        "adds words to a model's vocabulary, or gives the model a new tokenizer",
        ("corpus", "tokenizer"),
        writes="folder",
        example="tokenizer.keep_whole=examples/tokenizer-keep.txt output.dir=out/adapted",
        main_keys="model.name tokenizer.keep_whole tokenizer.path output.dir",
    ),
}

FILE_STAGES = tuple(name for name, stage in STAGES.items() if stage.writes in ("folder", "files"))
TOKENIZER_STAGES = tuple(name for name, stage in STAGES.items() if "tokenizer" in (stage.sections or ()))
TOKENIZER_LOADERS = ("audit", "convert_tokenizer", "adapt_model")  # the stages that load an existing tokenizer
IN_PLACE_STAGES = ("status", "verify", "compact")  # they work on the table in output.dir, or else in table.path
