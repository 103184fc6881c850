"""The keys of the stages that make or read tables."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, Literal, get_args

from ..errors import WordtableError
from .declare import Section, run_setting, setting
from .formats import FormatName
from .splits import ALL, SPLIT_NAME
from .stages import STAGES, Unit
from .tokenizers import AuditSettings, TokenizerSettings

Pooling = Literal["mean", "first", "last", "max", "sum"]
AlignMethod = Literal["softmax", "mutual", "itermax"]
Score = Literal["surprisal", "corrected_surprisal", "entropy", "pseudo_surprisal"]

MODEL_RULES = 2  # the value of model.rules for a new table


def _compile(key: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise WordtableError(f"{key}={pattern} is not a regular expression: {error}.") from None


@dataclass(frozen=True)
class CorpusSettings(Section):
    group = "corpus"

    path: tuple[str, ...] | None = setting(
        None, "A file, folder, glob or fsspec URL, or a list of these", shapes_rows=False
    )
    dataset: str | None = setting(None, "Instead of a path: what datasets.load_dataset takes, streamed")
    subset: str | None = setting(None, "The data set's configuration")
    split: str | None = setting(None, "The data set's split, or all; by default its only one, else train")
    revision: str | None = setting(None, "The data set's branch, tag or commit on the hub", shapes_rows=False)
    splits: dict[str, Any] | bool | None = setting(
        None, "Each split's files; true goes by their names, and false makes one split", shapes_rows=False
    )
    data_files: tuple[str, ...] | None = setting(
        None, "The data set's files, as load_dataset takes them", shapes_rows=False
    )
    format: FormatName | None = setting(None, "By default, the file's extension decides")
    unit: Literal["line", "paragraph", "file"] | None = setting(
        None, "What a document is in plain text; by default a paragraph of hard-wrapped prose, and otherwise a line"
    )
    encoding: str = setting("utf-8", "The encoding of all text files, by its Python name")
    delimiter: str | None = setting(None, "The character between cells, or the word tab; by default the format's")
    quoted: bool | None = setting(None, "false takes quotes in CSV and TSV as text; true allows any quoted cell")
    escape: str | None = setting(None, "The character before a quote inside a CSV cell, where it is not doubled")
    skip_rows: int = setting(0, "Lines above the header of a CSV or TSV file, or of a sheet", least=0)
    columns: tuple[str, ...] | None = setting(None, "Names for the columns of a file that has no header")
    sheet: str | None = setting(None, "The sheet of a workbook; by default the only one with the text's column")
    json_key: str | None = setting(None, "The dotted key with a JSON file's records; by default the only one")
    name_pattern: str | None = setting(None, "Searched in each file's name; each named group is a column")
    text_column: str | tuple[str, ...] | None = setting("text", "The column with the text, or a list of them to join")
    id_column: str | None = setting(None, "The column that gives doc_id")
    words_column: str | None = setting(None, "A column of lists: your own words")
    spans_column: str | None = setting(None, "A column of spans, or start:end for two columns: a row for each")
    span_unit: Literal["character", "utf16", "byte"] | None = setting(
        None, "What the given offsets count; by default characters, unless the words show otherwise"
    )
    context: str | None = setting(None, "newdoc, file or a column: the model reads each such group as one text")
    keep_columns: tuple[str, ...] = setting((), "Columns to copy to the rows; 'old as new' renames one")
    document_columns: tuple[str, ...] = setting((), "Kept lists to copy whole even when as long as the words")
    class_columns: tuple[str, ...] = setting((), "Kept columns to store as a ClassLabel")
    limit: int | None = setting(None, "Read only so many documents", least=1)
    max_bad_records: int = setting(
        0, "How many unreadable records may be skipped, each one reported", least=0, shapes_rows=False
    )
    max_bad_files: int = setting(
        0, "How many unreadable files may be skipped, each one reported", least=0, shapes_rows=False
    )
    storage_options: dict[str, Any] | None = run_setting(None, "Passed to fsspec; never recorded")

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self.text_column, tuple) and len(self.text_column) < 2:
            object.__setattr__(self, "text_column", next(iter(self.text_column), None))
        if self.delimiter in ("tab", r"\t"):
            object.__setattr__(self, "delimiter", "\t")
        if self.delimiter is not None and (len(self.delimiter) != 1 or self.delimiter in '"\r\n'):
            raise WordtableError(f"corpus.delimiter cannot be {self.delimiter!r}: it takes one character, or tab.")
        if self.escape is not None and (len(self.escape) != 1 or self.escape in f'"\r\n,\t{self.delimiter or ""}'):
            raise WordtableError(f"corpus.escape cannot be {self.escape!r}: it takes one character, such as \\.")
        if self.name_pattern and not _compile("corpus.name_pattern", self.name_pattern).groupindex:
            raise WordtableError("corpus.name_pattern has no named group. Write one, as in (?P<year>[0-9]{4}).")
        try:
            "".encode(self.encoding)
        except LookupError:
            raise WordtableError(f"corpus.encoding={self.encoding} is unknown. Try utf-8, cp1252 or utf-16.") from None
        object.__setattr__(self, "encoding", codecs.lookup(self.encoding).name)
        if self.path and self.dataset:
            raise WordtableError("corpus.path and corpus.dataset are both set. Give one of them.")
        if self.words_column and self.spans_column:
            raise WordtableError("corpus.words_column and corpus.spans_column are both set. Give one of them.")
        if self.revision and not self.dataset:
            raise WordtableError("corpus.revision is that of a data set on the hub. Set corpus.dataset too.")
        self._check_splits()

    def _check_splits(self) -> None:
        if self.splits and self.split not in (None, ALL):
            raise WordtableError(
                f"corpus.split={self.split} reads one split, and corpus.splits makes several. Give one."
            )
        if self.splits and self.dataset:
            raise WordtableError("corpus.splits names files. corpus.split=all gives every split of corpus.dataset.")
        for name, paths in self.split_paths.items():
            if name == ALL or not SPLIT_NAME.fullmatch(name):
                raise WordtableError(
                    f"corpus.splits cannot have {name!r}: a name is letters, digits and _, and not all."
                )
            if not paths or not all(isinstance(path, str) and path for path in paths):
                raise WordtableError(f"corpus.splits must give {name} a file, folder or glob, or a list of these.")

    @property
    def text_columns(self) -> tuple[str, ...]:
        names = self.text_column or ()
        return (names,) if isinstance(names, str) else names

    @property
    def split_paths(self) -> dict[str, list[str]]:
        """Return the entries of each split, where corpus.splits is a mapping."""
        splits = self.splits if isinstance(self.splits, dict) else {}
        return {str(name): list(one) if isinstance(one, list | tuple) else [one] for name, one in splits.items()}

    @property
    def paths(self) -> list[str]:
        """List the entries of corpus.path, or without that those of corpus.splits."""
        return list(self.path or (path for paths in self.split_paths.values() for path in paths))


@dataclass(frozen=True)
class WordSettings(Section):
    group = "words"

    rule: Literal["unicode", "whitespace"] = setting("unicode", "Where words end, unless the corpus gives them")
    only: str | None = setting(None, "A file of words and phrases, one a line: rows for these alone", shapes_rows=False)
    match: str = setting("word", "The per-word column that words.only is compared with, such as lemma")
    ignore_case: bool = setting(False, "Match words.only and words.pattern in any letter case")
    pattern: str | None = setting(None, "Rows only for words that this regular expression matches in full")
    max_per_word: int | None = setting(None, "A uniform sample of at most so many rows for each entry or word", least=1)
    sample_by: str | None = setting(None, "A column: words.max_per_word then holds within each of its values")
    seed: int = setting(0, "Decides the sample of words.max_per_word", least=0, most=2**63 - 1)
    max_unknown: float = setting(
        0.5, "The largest share of the words that the tokenizer may fail to spell", least=0, most=1, shapes_rows=False
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _compile("words.pattern", self.pattern or "")
        if self.sample_by and not self.max_per_word:
            raise WordtableError("words.sample_by says where words.max_per_word holds. Set that too.")


@dataclass(frozen=True)
class ModelSettings(Section):
    group = "model"

    name: str = setting("sentence-transformers/all-MiniLM-L6-v2", "A hub name or a local folder", shapes_rows=False)
    revision: str | None = setting(None, "A branch, tag or commit on the hub", shapes_rows=False)
    layers: tuple[int, ...] | Literal["all", "two_thirds"] = setting(
        (-1,), "Indices into hidden_states: 0 is the embedding output, -1 the last; two_thirds is one, that far up"
    )
    combine: Literal["mean", "sum", "concat"] = setting("mean", "How several layers become one, before pooling")
    prefix: str | None = setting(
        None, "Text before each window, which gives no row; by default the checkpoint's prompt, and '' is none"
    )
    prompts: dict[str, str] | None = setting(
        None, "Prompts named query, document or default, in place of the checkpoint's own"
    )
    bos: bool | None = setting(None, "Start each window with the model's BOS token; by default for a causal model")
    special_tokens: bool = setting(False, "Read text that spells a special token, such as [MASK], as that token")
    tokenizer_options: dict[str, Any] | None = setting(None, "Passed to the tokenizer's loader")
    static: bool | None = setting(None, "Pool the input embedding matrix, with no forward pass; default only in vocab")
    precision: Literal["auto", "fast", "fp32", "bf16", "fp16", "int16", "int8"] = setting(
        "auto", "auto is the fastest that stays faithful, and fast has looser limits"
    )
    backend: Literal["auto", "reference"] = setting("auto", "reference is transformers' own forward")
    batch_tokens: int | None = setting(
        None, "Tokens in a batch; by default it suits the device", least=1, shapes_rows=False
    )
    device: str | None = setting(
        None, "Such as cpu or cuda:1; by default this worker's own GPU, if any", shapes_rows=False
    )
    device_map: Literal["auto"] | None = setting(
        None, "Have accelerate spread the model over this worker's devices", shapes_rows=False
    )
    trust_remote_code: bool | None = setting(
        None, "For a checkpoint with its own code: true runs that, and false transformers' class", shapes_rows=False
    )
    rules: int | None = setting(
        None, "How a checkpoint is read: 1 as up to release 0.3, or 2. A table keeps its own", least=1, most=MODEL_RULES
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.layers:
            raise WordtableError("model.layers is empty. Name at least one layer, as in model.layers=[-1].")
        for name, prompt in (self.prompts or {}).items():
            if name not in ("query", "document", "default") or not isinstance(prompt, str):
                raise WordtableError(
                    f"model.prompts cannot have {name}: it takes texts for query, document and default."
                )

    @property
    def is_legacy(self) -> bool:
        return self.rules == 1

    def list_layers(self, depth: int) -> Sequence[int]:
        """List the layers for a model whose last one has this number. Those that count from the end stay so."""
        if isinstance(self.layers, str):
            return range(depth + 1) if self.layers == "all" else [round(2 * depth / 3)]
        return self.layers


@dataclass(frozen=True)
class WindowSettings(Section):
    group = "window"

    size: int | None = setting(None, "Tokens in a window; by default the model's limit, at most 2,048", least=1)
    overlap: int | None = setting(None, "Tokens that two windows share; by default a quarter of the size", least=0)
    words_before: int | None = setting(None, "Read each word with exactly so many words before it", least=0)
    words_after: int | None = setting(None, "And after it; setting one makes the other 0 by default", least=0)


@dataclass(frozen=True)
class DocumentSettings(Section):
    group = "documents"

    unit: Literal["document", "sentence", "chunk"] = setting("document", "What gets a row")
    chunk_size: int = setting(256, "The most pieces in a chunk", least=1)
    in_context: bool = setting(False, "Read the whole document, and take the mean over each part's pieces")
    text: bool = setting(False, "Adds a text column")


@dataclass(frozen=True)
class AlignSettings(Section):
    group = "align"

    target: str | None = setting(
        None,
        "The column or second file with the translations; by default each follows its sentence on the line",
        shapes_rows=False,
    )
    method: Literal["auto", AlignMethod] = setting(
        "auto", "Link pieces above a threshold, mutual best ones, or those in two rounds; auto suits the model"
    )
    threshold: float = setting(0.001, "softmax: the probability that a link needs in both directions", least=0, most=1)


@dataclass(frozen=True)
class OutputSettings(Section):
    group = "output"

    dir: str | None = run_setting(None, "A local folder or fsspec URL")
    dtype: Literal["float32", "float16", "int8"] = setting(
        "float32", "How vectors are stored; int8 adds a scale column"
    )
    dim: int | None = setting(None, "Centre the vectors and project them onto so many principal components", least=1)
    projection: str | None = setting(None, "A table whose projection is used instead", shapes_rows=False)
    vectors: bool = setting(True, "false leaves the vectors out, for a table of words and scores")
    extra_vectors: tuple[str, ...] = setting((), "Further vector columns, each a layer, all, or LAYER:POOLING")
    scores: tuple[Score, ...] = setting((), "Columns in bits: the first three from a causal model, the last a masked")
    surprisal: bool = setting(False, "Short for output.scores=[surprisal]")
    shard_bytes: int = setting(
        1_000_000, "Text in one shard, up to 5 MB; a document is never divided", least=1, most=200_000_000
    )
    context_chars: int = setting(0, "Adds a context column with so many characters on each side", least=0, most=5000)
    update: Literal["append", "sync"] | None = run_setting(
        None, "Add new files to the table; sync also follows changes and removals"
    )
    drop: tuple[str, ...] = run_setting((), "With an update: files whose rows are removed, or redone if they are there")
    max_drop: float = run_setting(
        0.5, "The largest share of its rows that a growing table may lose in one run", least=0, most=1
    )
    overwrite: bool = run_setting(False, "Replace a result made with other settings; removes only wordtable's files")
    storage_options: dict[str, Any] | None = run_setting(None, "Passed to fsspec; never recorded")

    def __post_init__(self) -> None:
        super().__post_init__()
        for item in self.extra_vectors:
            if not re.fullmatch(rf"(all|-?[0-9]{{1,4}})(:({'|'.join(get_args(Pooling))}))?", item):
                raise WordtableError(
                    f"output.extra_vectors cannot have {item!r}. An item is a layer, all, or either with a pooling, "
                    "as in [4,8:first]."
                )
        if not self.vectors and (self.extra_vectors or self.dim or self.projection or self.dtype != "float32"):
            raise WordtableError("output.vectors=false makes no vectors, and another key is for them. Leave one out.")

    def list_scores(self) -> list[str]:
        return list(dict.fromkeys([*["surprisal"] * self.surprisal, *self.scores]))

    def required_dir(self) -> str:
        if not self.dir:
            raise WordtableError("output.dir is not set. Name a folder, as in output.dir=out/news.")
        return self.dir


@dataclass(frozen=True)
class WorkerSettings(Section):
    group = "worker"

    rank: int | None = run_setting(None, "This worker's number; by default from accelerate, torchrun or Slurm", least=0)
    count: int | None = run_setting(None, "How many workers there are", least=1)
    processes: int | None = run_setting(
        None, "Processes that this command starts; by default one for each GPU", least=1
    )
    threads: int | None = run_setting(None, "CPU threads for the model; by default a share of the cores", least=1)
    preparers: int | None = run_setting(
        None, "Processes that tokenize for this worker; by default some beside a GPU", least=0
    )
    plan_only: bool = run_setting(False, "Check and plan the corpus, say what to expect, and stop")
    dry_run: bool = run_setting(False, "Also fetch and prove the model, time a sample, print JSON, and stop")
    patience: int = run_setting(30, "Seconds of silence after which a worker's shard is taken over", least=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.rank is None) != (self.count is None):
            raise WordtableError("worker.rank and worker.count go together. Set both, or neither.")
        if self.rank is not None and self.count is not None and self.rank >= self.count:
            raise WordtableError(f"worker.rank={self.rank} must be below worker.count={self.count}: ranks start at 0.")
        if self.plan_only and self.dry_run:
            raise WordtableError("worker.plan_only and worker.dry_run are both set. A dry run plans too: give one.")

    @property
    def makes_no_rows(self) -> bool:
        return self.plan_only or self.dry_run


@dataclass(frozen=True)
class RaySettings(Section):
    group = "ray"

    address: str | None = run_setting(
        None, "Run on Ray: auto for the running cluster, an address, or local to start one"
    )
    workers: int | None = run_setting(None, "The most workers; by default as many as there is room for", least=1)
    gpus: float | None = run_setting(None, "GPUs for each worker; by default one if the cluster has any", least=0)
    cpus: int | None = run_setting(None, "Cores for each worker; by default a fair share", least=1)


@dataclass(frozen=True)
class LogSettings(Section):
    group = "log"

    format: Literal["text", "json"] = run_setting("text", "json gives an object on each line of standard error")


@dataclass(frozen=True)
class CardSettings(Section):
    group = "card"

    license: str | None = run_setting(None, "The data set's licence, by its name on the hub, such as cc-by-4.0")
    language: tuple[str, ...] | None = run_setting(None, "Its languages, such as [en,de]")
    text: str | None = run_setting(None, "Your own Markdown for the top of the card; '' removes it")


@dataclass(frozen=True)
class StatusSettings(Section):
    group = "status"

    json: bool = setting(False, "Report as JSON")


@dataclass(frozen=True)
class CompactSettings(Section):
    group = "compact"

    max_bytes: int = run_setting(256_000_000, "Shards under half of this size are joined, up to this size", least=1)


@dataclass(frozen=True)
class VocabSettings(Section):
    group = "vocab"

    words: str | None = setting(
        None, "A file of words and phrases, one a line; by default the model's own words", shapes_rows=False
    )
    all_entries: bool = setting(False, "Every entry as the tokenizer spells it, not only the whole words")


@dataclass(frozen=True)
class TypesSettings(Section):
    group = "types"

    by: tuple[str, ...] = setting(("word",), "The columns whose distinct values each get a mean")
    min_count: int = setting(1, "Leave out words seen less often", least=1)
    lowercase: bool = setting(False, "Count words that differ only in case as one; the model still reads the case")


@dataclass(frozen=True)
class TableSettings(Section):
    group = "table"

    path: str | None = setting(None, "The folder or fsspec URL of a finished table", shapes_rows=False)
    split: str | None = setting(None, "The split to read; by default all")
    column: str = setting("embedding", "The column of vectors to read")
    storage_options: dict[str, Any] | None = run_setting(None, "Passed to fsspec; never recorded")

    def required_path(self) -> str:
        if not self.path:
            raise WordtableError("table.path is not set. Name a table's folder, as in table.path=out/news.")
        return self.path


@dataclass(frozen=True)
class NeighborsSettings(Section):
    group = "neighbors"

    word: str | None = setting(None, "The word to look up")
    text: str | None = setting(None, "Instead of a word: a text with one word in [brackets], or any text for documents")
    row: str | None = setting(None, "Or a stored row, as DOC_ID:WORD_INDEX")
    where: dict[str, Any] | None = setting(None, "List only rows with these values, as in {year:1990}")
    same_word: bool = setting(False, "List only usages of the word itself")
    k: int = setting(10, "How many rows to list", least=1)


@dataclass(frozen=True)
class CompareSettings(Section):
    group = "compare"

    key: str = setting("word", "The column with the items to rank, such as lemma")
    by: str | None = setting(None, "The column with the groups to compare, such as period")
    min_count: int = setting(5, "The usages that each of two groups needs", least=1)
    bins: str | None = setting(None, "Group dates by year, decade or month, or numbers by this width")
    scores: tuple[Literal["apd", "prototype", "jsd"], ...] = setting(("apd", "prototype"), "The first one ranks")
    intervals: bool = setting(False, "Adds a 95% bootstrap interval to each score")
    seed: int = setting(0, "Decides the draws of compare.intervals", least=0)
    top: int = setting(20, "How many items get a plot on the page", least=0, most=500)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scores:
            raise WordtableError("compare.scores is empty. Name at least one, as in compare.scores=[apd].")


@dataclass(frozen=True)
class SenseSettings(Section):
    group = "senses"

    key: str = setting("word", "The column with the items whose usages are clustered, such as lemma")
    by: str | None = setting(None, "A column of groups to count each sense in")
    bins: str | None = setting(None, "As compare.bins")
    distance: float = setting(0.17, "The cosine distance between two senses; less gives finer ones", least=0, most=2)
    top: int = setting(100, "How many items the page shows", least=0, most=5000)


@dataclass(frozen=True)
class ExportSettings(Section):
    group = "export"

    format: Literal["word2vec", "word2vec_binary", "projector", "npy", "tsv", "model2vec", "pharaoh", "hub"] = setting(
        "word2vec", "The files to write"
    )


@dataclass(frozen=True)
class EvaluateSettings(Section):
    group = "evaluate"

    task: Literal["similarity", "alignment", "probe"] | None = setting(None, "What to score")
    path: str | None = setting(None, "Rated pairs, parallel sentences or a treebank", shapes_rows=False)
    links: str | None = setting(None, "alignment: the gold links, a line for each sentence pair")
    first_index: int = setting(1, "alignment: the number that the links give to a first word", least=0, most=1)
    tag: str = setting("upos", "probe: the column to predict")
    max_words: int = setting(30_000, "probe: of a larger treebank, a sample of sentences is used", least=1)
    seed: int = setting(0, "probe: decides which sentences are held out", least=0)


@dataclass(frozen=True)
class Settings(Section):
    stage: str = setting("extract", "What to do")
    from_table: str | None = setting(
        None, "A table whose model, settings and projection are this run's defaults", shapes_rows=False
    )
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    words: WordSettings = field(default_factory=WordSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    pooling: Pooling | None = setting(
        None, "How pieces become one vector; by default mean, and in stage=documents the checkpoint's own"
    )
    window: WindowSettings = field(default_factory=WindowSettings)
    documents: DocumentSettings = field(default_factory=DocumentSettings)
    align: AlignSettings = field(default_factory=AlignSettings)
    output: OutputSettings = field(default_factory=OutputSettings)
    card: CardSettings = field(default_factory=CardSettings)
    worker: WorkerSettings = field(default_factory=WorkerSettings)
    ray: RaySettings = field(default_factory=RaySettings)
    log: LogSettings = field(default_factory=LogSettings)
    status: StatusSettings = field(default_factory=StatusSettings)
    compact: CompactSettings = field(default_factory=CompactSettings)
    vocab: VocabSettings = field(default_factory=VocabSettings)
    types: TypesSettings = field(default_factory=TypesSettings)
    table: TableSettings = field(default_factory=TableSettings)
    neighbors: NeighborsSettings = field(default_factory=NeighborsSettings)
    compare: CompareSettings = field(default_factory=CompareSettings)
    senses: SenseSettings = field(default_factory=SenseSettings)
    export: ExportSettings = field(default_factory=ExportSettings)
    evaluate: EvaluateSettings = field(default_factory=EvaluateSettings)
    tokenizer: TokenizerSettings = field(default_factory=TokenizerSettings)
    audit: AuditSettings = field(default_factory=AuditSettings)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.stage not in STAGES:
            raise WordtableError(f"stage cannot be {self.stage!r}: it takes one of {', '.join(STAGES)}.")

    @property
    def unit(self) -> Unit:
        return STAGES[self.stage].unit

    @property
    def static(self) -> bool:
        return self.stage == "vocab" if self.model.static is None else self.model.static
