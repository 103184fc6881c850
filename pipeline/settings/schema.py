"""The stages, and the keys of those that make or read tables."""

import codecs
from dataclasses import dataclass, field
from typing import Any, Literal

from ..errors import WordtableError
from .declare import Section, setting
from .tokenizers import AuditSettings, TokenizerSettings

STAGES = {
    "extract": "a corpus to a table with a row for each word occurrence",
    "types": "a corpus to a table with a row for each distinct word",
    "vocab": "a model's vocabulary, or a word list, to a table",
    "status": "how far the table in output.dir has come",
    "verify": "check the checksums, counts and schema of the table in output.dir",
    "neighbors": "the rows of table.path nearest to a word",
    "export": "table.path as word2vec, projector or NumPy files",
    "evaluate": "score every layer and pooling on rated data",
    "audit": "which words a tokenizer splits, and why",
    "train_tokenizer": "a corpus to a tokenizer folder",
    "convert_tokenizer": "tokenizer files to a folder that loads everywhere",
    "adapt_model": "a model and a tokenizer to a model folder",
}

Format = Literal["text", "jsonl", "json", "csv", "tsv", "parquet", "conllu", "conll", "saved"]
Pooling = Literal["mean", "first", "last", "max", "sum"]


@dataclass(frozen=True)
class CorpusSettings(Section):
    key = "corpus"

    path: tuple[str, ...] | None = setting(None, "A file, folder, glob or fsspec URL, or a list of these")
    dataset: str | None = setting(None, "Instead of a path: what datasets.load_dataset takes, streamed")
    subset: str | None = setting(None, "The data set's configuration")
    split: str | None = setting(None, "The data set's split; by default its only one, else train")
    data_files: tuple[str, ...] | None = setting(None, "The data set's files, as load_dataset takes them")
    format: Format | None = setting(None, "By default, the file's extension decides")
    unit: Literal["line", "paragraph", "file"] = setting("line", "What a document is in plain text")
    encoding: str = setting("utf-8", "The encoding of text files, by its Python name")
    delimiter: str | None = setting(None, "The character between cells, or the word tab; by default the format's")
    quoted: bool = setting(True, "CSV and TSV cells are quoted as spreadsheets do it; false takes quotes as text")
    skip_rows: int = setting(0, "Lines above the header of a CSV or TSV file", least=0)
    columns: tuple[str, ...] | None = setting(None, "Names for the columns of a CoNLL file, one of them word")
    text_column: str | None = setting("text", "The column with the text")
    id_column: str | None = setting(None, "The column that gives doc_id")
    words_column: str | None = setting(None, "A column of lists: your own words")
    spans_column: str | None = setting(None, "A column of [start, end] lists: a row for each span")
    keep_columns: tuple[str, ...] = setting((), "Columns to copy to the rows; 'old as new' renames one")
    document_columns: tuple[str, ...] = setting((), "Kept lists to copy whole even when as long as the words")
    limit: int | None = setting(None, "Read only so many documents", least=1)
    max_bad_records: int = setting(0, "How many unreadable records may be skipped, each one reported", least=0)
    storage_options: dict[str, Any] | None = setting(None, "Passed to fsspec; never recorded")

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise WordtableError(f"corpus.delimiter cannot be {self.delimiter!r}: it takes one character, or tab.")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise WordtableError(f"corpus.encoding={self.encoding} is unknown. Try utf-8, cp1252 or utf-16.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        if self.path and self.dataset:
            raise WordtableError("corpus.path and corpus.dataset are both set. Give one of them.")
        if self.words_column and self.spans_column:
            raise WordtableError("corpus.words_column and corpus.spans_column are both set. Give one of them.")


@dataclass(frozen=True)
class WordSettings(Section):
    key = "words"

    rule: Literal["unicode", "whitespace"] = setting("unicode", "Where words end, unless the corpus gives them")
    only: str | None = setting(None, "A file of words and phrases, one a line: rows for these alone")


@dataclass(frozen=True)
class ModelSettings(Section):
    key = "model"

    name: str = setting("sentence-transformers/all-MiniLM-L6-v2", "A hub name or a local folder")
    revision: str | None = setting(None, "A branch, tag or commit on the hub")
    layers: tuple[int, ...] = setting((-1,), "Indices into hidden_states: 0 is the embedding output, -1 the last")
    combine: Literal["mean", "sum", "concat"] = setting("mean", "How several layers become one, before pooling")
    prefix: str | None = setting(None, "Text that the model reads at the start of each window; it gives no row")
    static: bool | None = setting(None, "Pool the input embedding matrix, with no forward pass; default only in vocab")
    precision: Literal["auto", "fp32", "bf16", "fp16"] = setting("auto", "auto is the fastest that stays faithful")
    backend: Literal["auto", "reference"] = setting("auto", "reference is transformers' own forward")
    batch_tokens: int | None = setting(None, "Tokens in a batch; by default it suits the device", least=1)
    device: str | None = setting(None, "Such as cpu or cuda:1; by default accelerate chooses")
    trust_remote_code: bool = setting(False, "Let the model's own Python code run")

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.layers:
            raise WordtableError("model.layers is empty. Name at least one layer, as in model.layers=[-1].")


@dataclass(frozen=True)
class WindowSettings(Section):
    key = "window"

    size: int | None = setting(None, "Tokens in a window; by default the model's limit, at most 2,048", least=1)
    overlap: int | None = setting(None, "Tokens that two windows share; by default a quarter of the size", least=0)


@dataclass(frozen=True)
class OutputSettings(Section):
    key = "output"

    dir: str | None = setting(None, "A local folder or fsspec URL")
    dtype: Literal["float32", "float16"] = setting("float32", "How vectors are stored")
    shard_bytes: int = setting(1_000_000, "Text in one shard; a document is never divided", least=1, most=200_000_000)
    context_chars: int = setting(0, "Adds a context column with so many characters on each side", least=0, most=5000)
    overwrite: bool = setting(False, "Replace a result made with other settings; removes only wordtable's files")
    storage_options: dict[str, Any] | None = setting(None, "Passed to fsspec; never recorded")

    def required_dir(self) -> str:
        if not self.dir:
            raise WordtableError("output.dir is not set. Name a folder, as in output.dir=out/news.")
        return self.dir


@dataclass(frozen=True)
class WorkerSettings(Section):
    key = "worker"

    rank: int | None = setting(None, "This worker's number; by default from accelerate, torchrun or Slurm", least=0)
    count: int | None = setting(None, "How many workers there are", least=1)
    processes: int | None = setting(None, "Processes that this command starts; by default one for each GPU", least=1)
    threads: int | None = setting(None, "CPU threads for the model; by default a share of the cores", least=1)
    patience: int = setting(30, "Seconds of silence after which a worker's shard is taken over", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.rank is None) != (self.count is None):
            raise WordtableError("worker.rank and worker.count go together. Set both, or neither.")
        if self.rank is not None and self.count is not None and self.rank >= self.count:
            raise WordtableError(f"worker.rank={self.rank} must be below worker.count={self.count}: ranks start at 0.")


@dataclass(frozen=True)
class StatusSettings(Section):
    key = "status"

    json: bool = setting(False, "Report as JSON")


@dataclass(frozen=True)
class VocabSettings(Section):
    key = "vocab"

    words: str | None = setting(None, "A file of words and phrases, one a line; by default the model's own words")
    all_entries: bool = setting(False, "Every entry as the tokenizer spells it, not only the whole words")


@dataclass(frozen=True)
class TypesSettings(Section):
    key = "types"

    min_count: int = setting(1, "Leave out words seen less often", least=1)
    lowercase: bool = setting(False, "Count words that differ only in case as one; the model still reads the case")


@dataclass(frozen=True)
class TableSettings(Section):
    key = "table"

    path: str | None = setting(None, "The folder or fsspec URL of a finished table")
    storage_options: dict[str, Any] | None = setting(None, "Passed to fsspec; never recorded")

    def required_path(self) -> str:
        if not self.path:
            raise WordtableError("table.path is not set. Name a table's folder, as in table.path=out/news.")
        return self.path


@dataclass(frozen=True)
class NeighborsSettings(Section):
    key = "neighbors"

    word: str | None = setting(None, "The word to look up")
    k: int = setting(10, "How many rows to list", least=1)


@dataclass(frozen=True)
class ExportSettings(Section):
    key = "export"

    format: Literal["word2vec", "word2vec_binary", "projector", "npy"] = setting("word2vec", "The files to write")


@dataclass(frozen=True)
class EvaluateSettings(Section):
    key = "evaluate"

    task: Literal["similarity", "alignment", "probe"] | None = setting(None, "What to score")
    path: str | None = setting(None, "Rated pairs, parallel sentences or a treebank")
    links: str | None = setting(None, "alignment: the gold links, a line for each sentence pair")
    first_index: int = setting(1, "alignment: the number that the links give to a first word", least=0, most=1)
    tag: str = setting("upos", "probe: the column to predict")
    max_words: int = setting(30_000, "probe: of a larger treebank, a sample of sentences is used", least=1)
    seed: int = setting(0, "probe: decides which sentences are held out", least=0)


@dataclass(frozen=True)
class Settings(Section):
    stage: str = setting("extract", "What to do")
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    words: WordSettings = field(default_factory=WordSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    pooling: Pooling = setting("mean", "How a word's pieces become one vector")
    window: WindowSettings = field(default_factory=WindowSettings)
    output: OutputSettings = field(default_factory=OutputSettings)
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    status: StatusSettings = field(default_factory=StatusSettings)
    vocab: VocabSettings = field(default_factory=VocabSettings)
    types: TypesSettings = field(default_factory=TypesSettings)
    table: TableSettings = field(default_factory=TableSettings)
    neighbors: NeighborsSettings = field(default_factory=NeighborsSettings)
    export: ExportSettings = field(default_factory=ExportSettings)
    evaluate: EvaluateSettings = field(default_factory=EvaluateSettings)
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    audit: AuditSettings = field(default_factory=AuditSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stage not in STAGES:
            raise WordtableError(f"stage cannot be {self.stage!r}: it takes one of {', '.join(STAGES)}.")

    @property
    def static(self) -> bool:
        return self.stage == "vocab" if self.model.static is None else self.model.static
