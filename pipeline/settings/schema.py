"""The keys of the stages that make or read tables. `Key` in declare.py explains what a declaration can say."""

import codecs
import re
from collections.abc import Sequence
from dataclasses import field, replace
from typing import Any, Literal, get_args

from ..errors import WordtableError
from .declare import Key, Requirement, Section, given, location, operational_setting, run_setting, setting
from .formats import FORMATS, TEXT_FORMATS, FormatName
from .splits import ALL, SPLIT_NAME
from .stages import FILE_STAGES, IN_PLACE_STAGES, STAGES, TOKENIZER_LOADERS, TOKENIZER_STAGES, Unit
from .tokenizers import AuditSettings, TokenizerSettings

Pooling = Literal["mean", "first", "last", "max", "sum"]
AlignMethod = Literal["softmax", "mutual", "itermax"]
Combine = Literal["mean", "sum", "concat"]
NamedLayers = Literal["all", "two_thirds"]
Precision = Literal["auto", "fast", "fp32", "bf16", "fp16", "int16", "int8"]
Backend = Literal["auto", "reference"]
WordRule = Literal["unicode", "whitespace", "record"]
SpanUnit = Literal["character", "utf16", "byte"]
TextUnit = Literal["document", "sentence", "chunk"]
Dtype = Literal["float32", "float16", "int8"]
Score = Literal["surprisal", "corrected_surprisal", "entropy", "pseudo_surprisal"]

MODEL_RULES = 2  # the value of model.rules for a new table

_CELLS = ("csv", "tsv")
_FORWARD_PASS = Requirement(
    "model.static",
    lambda settings: not settings.static,
    "A static run pools the model's input embeddings without running it, so it does not read {key}.\n"
    "Set model.static=false to run the model, or leave {key} out.",
)
_FORWARD_PASS_OR_ONE_LAYER = replace(
    _FORWARD_PASS, is_met=lambda settings: not settings.static or len(settings.model.list_layers(1)) == 1
)
_WORD_FILTER = Requirement(
    "words.only",
    lambda settings: settings.words.only or settings.words.pattern is not None or settings.words.max_per_word,
    "{key} applies to words.only, words.pattern and words.max_per_word, and none is set.\n"
    "Leave it out. In stage=types, types.lowercase=true ignores the case.",
)


def _compile(key: str, pattern: str) -> re.Pattern[str]:
    try:
        return re.compile(pattern)
    except re.error as error:
        raise WordtableError(f"{key}={pattern} is not a regular expression: {error}.") from None


class CorpusSettings(Section, group="corpus", needs_corpus=True):
    path: tuple[str, ...] | None = location(None, "The input: a file, folder, glob or fsspec URL, or a list of these")
    dataset: str | None = setting(
        None,
        "A Hugging Face data set to read in place of corpus.path, named as for datasets.load_dataset",
        is_location=True,
    )
    subset: str | None = setting(None, "The configuration of corpus.dataset", is_interpolated=True)
    split: str | None = setting(
        None,
        "The split to read, or all. By default it is the data set's only split, or else train",
        is_interpolated=True,
    )
    revision: str | None = setting(
        None, "The branch, tag or commit of corpus.dataset", shapes_rows=False, is_interpolated=True
    )
    splits: dict[str, Any] | bool | None = location(
        None,
        "A mapping from each split to its files. true finds the splits from the file names, and false makes one split",
        not_in=["types", *FILE_STAGES],
    )
    data_files: tuple[str, ...] | None = location(
        None, "The files of corpus.dataset to read, as for datasets.load_dataset"
    )
    format: FormatName | None = setting(None, "The format of the input files. By default each file's extension decides")
    unit: Literal["line", "paragraph", "file"] | None = setting(
        None,
        "What counts as one document in plain text. By default it is a line, or a paragraph if the file is "
        "hard-wrapped",
        formats=["text"],
    )
    encoding: str = setting(
        "utf-8", "The encoding of all text files, by its Python name", formats=TEXT_FORMATS, harmless_in=FORMATS
    )
    delimiter: str | None = setting(
        None,
        "The character between cells, or the word tab. The default depends on the format",
        formats=[*_CELLS, "conll", "dataset"],
        harmless_in=["jsonl", "json", "parquet", "conllu", "xlsx", "saved"],
    )
    quoted: bool | None = setting(
        None,
        "Whether CSV and TSV cells may be quoted. With false, quotes are ordinary text",
        recorded_as=lambda settings: settings.corpus.quoted is not False,
        formats=_CELLS,
        harmless_in=FORMATS.keys() - {"parallel", "dataset"},
    )
    escape: str | None = setting(
        None, "The character that escapes a quote inside a CSV cell, if quotes are not doubled", formats=_CELLS
    )
    skip_rows: int = setting(
        0,
        "The number of lines to skip above the header of a CSV file, TSV file or sheet",
        least=0,
        formats=[*_CELLS, "xlsx"],
    )
    columns: tuple[str, ...] | None = setting(
        None,
        "Column names for a file that has no header",
        formats=[*_CELLS, "json", "conll", "vertical", "xlsx"],
    )
    sheet: str | None = setting(
        None, "The workbook sheet to read. By default it is the only sheet that has the text column", formats=["xlsx"]
    )
    json_key: str | None = setting(
        None,
        "The dotted key under which a JSON file has its records, if there are several candidates",
        formats=["json"],
    )
    name_pattern: str | None = setting(
        None, "A regular expression for file names. Each of its named groups becomes a column"
    )
    text_column: str | tuple[str, ...] | None = setting(
        "text",
        "The column that holds the text, or a list of columns to join",
        formats=[*_CELLS, "text", "jsonl", "json", "parquet", "xlsx", "pairs", "saved", "dataset"],
    )
    id_column: str | None = setting(None, "The column that holds each document's id. Without it, doc_id is FILE:LINE")
    words_column: str | None = setting(
        None, "A column that holds each document as a list of words. Each word gets one row", not_in=["align"]
    )
    spans_column: str | None = setting(
        None,
        "A column of [start, end] spans, or two columns as START:END. Each span gets one row",
        not_in=["documents", "align"],
    )
    span_unit: SpanUnit | None = setting(
        None,
        "What the offsets of the spans count. By default they count characters",
        recorded_as=lambda settings: settings.corpus.span_unit or "character",
        not_in=["documents", "align"],
    )
    context: str | tuple[str, ...] | None = setting(
        None,
        "Let the model read consecutive records as one text, grouped by file, newdoc, a column or a list of columns",
        only_in=["extract", "types", "evaluate"],
    )
    keep_columns: tuple[str, ...] = setting(
        (), "Input columns to copy to every row. 'old as new' renames one", not_in=FILE_STAGES
    )
    document_columns: tuple[str, ...] = setting(
        (), "Kept list columns to copy whole, in place of giving one item to each word", only_in=["extract", "types"]
    )
    class_columns: tuple[str, ...] = setting(
        (), "Kept columns to store as class numbers (a ClassLabel)", not_in=["types", *FILE_STAGES]
    )
    limit: int | None = setting(None, "Read only this many documents", least=1)
    max_bad_records: int = operational_setting(
        0, "The number of unreadable records that may be skipped. Each one is reported", least=0
    )
    max_bad_files: int = operational_setting(
        0, "The number of unreadable files that may be skipped. Each one is reported", least=0
    )
    storage_options: dict[str, Any] | None = run_setting(
        None, "Options for fsspec to read the corpus. They are never stored"
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("text_column", "context"):  # a list of one column is recorded as that column's name
            if isinstance(names := getattr(self, name), tuple) and len(names) < 2:
                object.__setattr__(self, name, next(iter(names), None))
        if "newdoc" in self.context_columns:
            raise WordtableError(
                "corpus.context cannot combine newdoc with columns. Give either newdoc or a list of columns."
            )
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
            raise WordtableError("corpus.revision applies to a data set on the Hub. Set corpus.dataset too.")
        self._check_splits()

    def _check_splits(self) -> None:
        if self.splits and self.split not in (None, ALL):
            raise WordtableError(
                f"corpus.split={self.split} reads one split, and corpus.splits makes several. Give one."
            )
        if self.splits and self.dataset:
            raise WordtableError(
                "corpus.splits assigns files to splits, so it does not apply to corpus.dataset.\n"
                "To read every split of the data set, set corpus.split=all."
            )
        for name, paths in self.split_paths.items():
            if name == ALL or not SPLIT_NAME.fullmatch(name):
                raise WordtableError(
                    f"corpus.splits cannot have {name!r}: a split's name consists of letters, digits and _, and the "
                    "name 'all' is reserved."
                )
            if not paths or not all(isinstance(path, str) and path for path in paths):
                raise WordtableError(f"corpus.splits must give {name} a file, folder or glob, or a list of these.")

    @property
    def text_columns(self) -> tuple[str, ...]:
        names = self.text_column or ()
        return (names,) if isinstance(names, str) else names

    @property
    def context_columns(self) -> tuple[str, ...]:
        names = () if self.context in ("newdoc", "file") else self.context or ()
        return (names,) if isinstance(names, str) else names

    @property
    def split_paths(self) -> dict[str, list[str]]:
        """Return the paths and globs of each split, if corpus.splits is a mapping."""
        splits = self.splits if isinstance(self.splits, dict) else {}
        return {str(name): list(one) if isinstance(one, list | tuple) else [one] for name, one in splits.items()}

    @property
    def paths(self) -> list[str]:
        """List the entries of corpus.path, or without that those of corpus.splits."""
        return list(self.path or (path for paths in self.split_paths.values() for path in paths))


class WordSettings(Section, group="words", needs_corpus=True):
    rule: WordRule = setting(
        "unicode",
        "How a text is divided into words, unless the corpus gives them. With record, each whole record is one row",
        in_recipe=True,
        also_in=["evaluate", *TOKENIZER_STAGES],
    )
    only: str | None = location(
        None, "A file with a word or phrase on each line. Only those get rows", also_in=["derive"]
    )
    match: str = setting("word", "The per-word column to compare with words.only, such as lemma")
    ignore_case: bool = setting(
        False, "Match words.only and words.pattern in any letter case", needs=[_WORD_FILTER], also_in=["derive"]
    )
    pattern: str | None = setting(
        None, "A regular expression. Only words that match it in full get rows", also_in=["derive"]
    )
    max_per_word: int | None = setting(
        None, "Keep a uniform random sample of at most this many rows for each word", least=1, also_in=["derive"]
    )
    sample_by: str | None = setting(
        None, "A column, such as year. words.max_per_word then applies within each of its values", also_in=["derive"]
    )
    seed: int = setting(
        0,
        "The random seed for words.max_per_word",
        least=0,
        most=2**63 - 1,
        needs=[given("words.max_per_word")],
        also_in=["derive"],
    )
    max_unknown: float = operational_setting(
        0.5,
        "Refuse a corpus in which more than this share of the words is unknown to the tokenizer",
        least=0,
        most=1,
        also_in=["documents", "align"],
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _compile("words.pattern", self.pattern or "")
        if self.sample_by and not self.max_per_word:
            raise WordtableError(
                "words.sample_by chooses the groups that words.max_per_word samples from. Set words.max_per_word too."
            )


class ModelSettings(Section, group="model", in_recipe=True, needs_corpus=True):
    name: str = location(
        "sentence-transformers/all-MiniLM-L6-v2",
        "The model's name on the Hugging Face Hub, or its folder. A preset such as model=mbert also sets it",
        also_in=["neighbors", "audit", "adapt_model"],
    )
    revision: str | None = setting(
        None,
        "The model's branch, tag or commit on the Hub",
        shapes_rows=False,
        is_interpolated=True,
        also_in=["neighbors", "audit", "adapt_model"],
    )
    layers: tuple[int, ...] | NamedLayers = setting(
        (-1,),
        "The layers to read: 0 is the embedding output and -1 is the last. two_thirds is the layer at two thirds of "
        "the depth",
        not_in=["evaluate"],
        needs=[_FORWARD_PASS],
    )
    combine: Combine = setting(
        "mean",
        "How several model.layers are combined into one vector",
        not_in=["evaluate"],
        needs=[_FORWARD_PASS_OR_ONE_LAYER],
    )
    prefix: str | None = setting(
        None,
        "Text that the model reads before each window. By default it is the checkpoint's prompt, and '' turns it off",
        also_in=["neighbors"],
        needs=[_FORWARD_PASS, given("neighbors.text")],
    )
    prompts: dict[str, str] | None = setting(
        None, "Prompts named query, document or default, which replace the checkpoint's own", needs=[_FORWARD_PASS]
    )
    bos: bool | None = setting(
        None,
        "Start each window with the model's BOS token. By default this is on for a causal model",
        recorded_as=lambda settings: bool(settings.model.bos),
        needs=[_FORWARD_PASS],
    )
    special_tokens: bool = setting(False, "Read text such as [MASK] as that special token, and not as ordinary text")
    tokenizer_options: dict[str, Any] | None = setting(
        None, "Arguments for loading the tokenizer", also_in=TOKENIZER_LOADERS
    )
    static: bool | None = setting(
        None,
        "Pool rows of the input embedding matrix, without running the model. By default this is on only in stage=vocab",
        recorded_as=lambda settings: settings.static,
        not_in=["align", "evaluate"],
    )
    precision: Precision = setting(
        "auto",
        "The number type in which the model runs. auto is the fastest that stays close to fp32, and fast allows more "
        "error",
    )
    backend: Backend = setting(
        "auto",
        "reference runs the forward pass of transformers in place of wordtable's faster one",
        is_operational=True,
    )
    batch_tokens: int | None = operational_setting(
        None, "The number of tokens in a batch. The default depends on the device", least=1
    )
    device: str | None = operational_setting(
        None,
        "A device such as cpu or cuda:1. By default it is this worker's GPU, if there is one",
        is_interpolated=True,
        also_in=["neighbors"],
    )
    device_map: Literal["auto"] | None = operational_setting(
        None, "Let accelerate spread a large model over this worker's devices", also_in=["neighbors"]
    )
    trust_remote_code: bool | None = operational_setting(
        None,
        "For a checkpoint with its own code, true runs that code, and false uses the class in transformers",
        also_in=["neighbors", *TOKENIZER_LOADERS],
    )
    rules: int | None = setting(
        None,
        "1 reads the checkpoint as release 0.3 did. New tables get 2, and an existing table keeps its value",
        least=1,
        most=MODEL_RULES,
        recorded_as=lambda settings: settings.model.rules or 1,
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
        """List the layers for a model whose last layer is `depth`. Negative indices are returned unchanged."""
        if isinstance(self.layers, str):
            return range(depth + 1) if self.layers == "all" else [round(2 * depth / 3)]
        return self.layers


class WindowSettings(Section, group="window", in_recipe=True, needs_corpus=True, needs=[_FORWARD_PASS]):
    size: int | None = setting(
        None, "The most tokens that the model reads at once. By default it is the model's limit, up to 2,048", least=1
    )
    overlap: int | None = setting(
        None, "The number of tokens that consecutive windows share. By default it is a quarter of window.size", least=0
    )
    words_before: int | None = setting(
        None,
        "Limit each word's context to this many words before it",
        least=0,
        falsy_matters=True,
        only_in=["extract", "types", "evaluate"],
    )
    words_after: int | None = setting(
        None,
        "Limit each word's context to this many words after it. If only one of the two limits is set, the other is 0",
        least=0,
        falsy_matters=True,
        only_in=["extract", "types", "evaluate"],
    )


class DocumentSettings(Section, group="documents", in_recipe=True):
    unit: TextUnit = setting("document", "What gets a row")
    chunk_size: int = setting(256, "The most pieces in a chunk", least=1, needs=[given("documents.unit", "chunk")])
    chunk_overlap: int = setting(
        0,
        "The approximate number of pieces that consecutive chunks share",
        least=0,
        needs=[given("documents.unit", "chunk")],
    )
    in_context: bool = setting(
        False, "Let the model read the whole document, and average over each sentence or chunk (late chunking)"
    )
    text: bool = setting(False, "Add a column with each row's text")

    def check_overlap(self) -> None:
        """Refuse an overlap that fills a chunk. Call this only after from_table, which may give either key."""
        if self.chunk_overlap >= self.chunk_size:
            raise WordtableError(
                f"documents.chunk_overlap={self.chunk_overlap} must be below documents.chunk_size={self.chunk_size}. "
                "Lower the overlap, or raise the size."
            )


class AlignSettings(Section, group="align"):
    target: str | None = location(
        None,
        "The column or second file that holds the translations. By default each line is 'sentence ||| translation'",
    )
    method: Literal["auto", AlignMethod] = setting(
        "auto", "How pieces are linked. auto chooses by the model and the layer"
    )
    threshold: float = setting(
        0.001,
        "The probability that a link needs in both directions, with the softmax method",
        least=0,
        most=1,
        also_in=["evaluate"],
        needs=[given("align.method", "softmax"), given("evaluate.task", "alignment")],
    )


_FOR_UPDATES_BY_ID: dict[str, Any] = {
    "only_in": ["extract", "documents", "align"],
    "needs": [given("output.update")],
    "is_recorded": False,
}


class OutputSettings(Section, group="output"):
    dir: str | None = location(
        None, "The folder or fsspec URL of the output", also_in=STAGES, not_in=["neighbors"], is_recorded=False
    )
    dtype: Dtype | None = setting(
        None,
        "The type in which vectors are stored. By default it is float32, or in stage=derive the source table's type",
        recorded_as=lambda settings: settings.output.stored_dtype,
        also_in=["derive"],
        not_in=["align"],
    )
    dim: int | None = setting(
        None,
        "Reduce the vectors to this many dimensions with PCA",
        least=1,
        also_in=["derive"],
        not_in=["align"],
    )
    projection: str | None = location(
        None,
        "A table that was made with output.dim. Its PCA projection is reused, so that both tables share a space",
        also_in=["derive"],
        not_in=["align"],
    )
    vectors: bool = setting(
        True,
        "Whether to store vectors. Set false if you only need scores or predictions",
        falsy_matters=True,
        only_in=["extract", "documents"],
    )
    extra_vectors: tuple[str, ...] = setting(
        (),
        "Further vector columns. Each item is a layer, all, or LAYER:POOLING",
        in_recipe=True,
        needs_corpus=True,
        not_in=["documents", "align"],
    )
    scores: tuple[Score, ...] = setting(
        (),
        "Score columns to add, in bits. pseudo_surprisal needs a masked model, and the others a causal one",
        recorded_as=lambda settings: () if settings.output.has_only_surprisal else settings.output.scores,
        only_in=["extract"],
    )
    surprisal: bool = setting(
        False,
        "Short for output.scores=[surprisal]",
        recorded_as=lambda settings: settings.output.surprisal or settings.output.has_only_surprisal,
        only_in=["extract"],
    )
    predictions: bool = setting(
        False, "Add the label and the logits of the checkpoint's classification head", only_in=["extract", "documents"]
    )
    shard_bytes: int = setting(
        1_000_000,
        "The bytes of text for each Parquet file, up to 5 MB. A document is never divided between files",
        least=1,
        most=200_000_000,
        is_operational=True,
        needs_corpus=True,
    )
    context_chars: int = setting(
        0,
        "Add a context column with this many characters on each side of the word",
        least=0,
        most=5000,
        only_in=["extract"],
    )
    update: Literal["append", "sync", "upsert"] | None = setting(
        None,
        "Update an existing table. append adds new files, sync also follows edits and deletions, and upsert replaces "
        "documents by id",
        needs_corpus=True,
        not_in=["vocab"],
        is_recorded=False,
    )
    drop: tuple[str, ...] = setting(
        (),
        "Input files whose rows an update removes. A file that is still in the corpus is embedded again",
        needs_corpus=True,
        not_in=["vocab"],
        is_recorded=False,
    )
    drop_ids: str | None = location(
        None,
        "A file of document ids. An update removes those documents, and keeps them out from then on",
        **_FOR_UPDATES_BY_ID,
    )
    restore_ids: str | None = location(
        None, "A file of ids from an earlier output.drop_ids that may be added again", **_FOR_UPDATES_BY_ID
    )
    max_drop: float = run_setting(
        0.5, "Refuse a run that would remove more than this share of an updatable table's rows", least=0, most=1
    )
    overwrite: bool = run_setting(
        False,
        "Replace a result that was made with other settings. Only wordtable's own files are removed",
        also_in=[*FILE_STAGES, "derive"],
    )
    storage_options: dict[str, Any] | None = run_setting(
        None, "Options for fsspec to access output.dir. They are never stored", also_in=STAGES, not_in=["neighbors"]
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        for item in self.extra_vectors:
            if not re.fullmatch(rf"(all|-?[0-9]{{1,4}})(:({'|'.join(get_args(Pooling))}))?", item):
                raise WordtableError(
                    f"output.extra_vectors cannot have {item!r}. An item is a layer, all, or either with a pooling, "
                    "as in [4,8:first]."
                )
        if not self.vectors and (self.extra_vectors or self.dim or self.projection or self.stored_dtype != "float32"):
            raise WordtableError(
                "output.vectors=false stores no vectors, so leave out output.dim, output.dtype, output.projection "
                "and output.extra_vectors."
            )
        if self.predictions and self.list_scores():
            raise WordtableError(
                "output.predictions needs a classifier, and scores need a language model. No checkpoint is both.\n"
                "Make a table for each."
            )

    def list_scores(self) -> list[str]:
        return list(dict.fromkeys([*["surprisal"] * self.surprisal, *self.scores]))

    def spell_scores(self, names: Sequence[str]) -> str:
        """Return the command-line argument that requests these scores, using the same key as the user did."""
        return f"output.scores=[{','.join(names)}]" if self.scores else "output.surprisal"

    @property
    def stored_dtype(self) -> str:
        return self.dtype or "float32"

    @property
    def has_only_surprisal(self) -> bool:
        return self.list_scores() == ["surprisal"]

    def required_dir(self) -> str:
        if not self.dir:
            raise WordtableError("output.dir is not set. Name a folder, as in output.dir=out/news.")
        return self.dir


class WorkerSettings(Section, group="worker"):
    rank: int | None = run_setting(
        None, "This worker's number, from 0. By default it comes from accelerate, torchrun or Slurm", least=0
    )
    count: int | None = run_setting(None, "The total number of workers", least=1)
    processes: int | None = run_setting(
        None, "The number of worker processes that this command starts. By default there is one for each GPU", least=1
    )
    threads: int | None = run_setting(
        None, "The number of CPU threads for the model. By default the workers share the cores equally", least=1
    )
    preparers: int | None = run_setting(
        None,
        "The number of processes that tokenize for this worker. By default they are used with a GPU",
        least=0,
        not_in=["compact"],
    )
    plan_only: bool = setting(
        False, "Check the corpus, show its first documents and the expected size, and stop", is_recorded=False
    )
    dry_run: bool = setting(
        False,
        "Check the corpus and the model, time a sample, print an estimate as JSON, and stop",
        not_in=["compact"],
        is_recorded=False,
    )
    patience: int = run_setting(
        30,
        "The seconds without a heartbeat after which other workers take over a worker's shard",
        least=1,
        also_in=["status"],
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.rank is None) != (self.count is None):
            raise WordtableError("worker.rank and worker.count go together. Set both, or neither.")
        if self.rank is not None and self.count is not None and self.rank >= self.count:
            raise WordtableError(f"worker.rank={self.rank} must be below worker.count={self.count}: ranks start at 0.")
        if self.plan_only and self.dry_run:
            raise WordtableError(
                "worker.plan_only and worker.dry_run are both set. A dry run includes planning, so leave one of them "
                "out."
            )

    @property
    def makes_no_rows(self) -> bool:
        return self.plan_only or self.dry_run


class RaySettings(Section, group="ray"):
    address: str | None = run_setting(
        None,
        "Run on Ray: auto for the running cluster, a cluster's address, or local to start a cluster",
        is_interpolated=True,
    )
    workers: int | None = run_setting(
        None, "The most workers to use. By default as many as the cluster has room for", least=1
    )
    gpus: float | None = run_setting(
        None, "The GPUs for each worker. By default it is one if the cluster has any", least=0
    )
    cpus: int | None = run_setting(
        None, "The cores for each worker. By default it is a GPU's share of its node, or up to 8 without a GPU", least=1
    )


class LogSettings(Section, group="log", also_in=STAGES):
    format: Literal["text", "json"] = run_setting("text", "With json, each line of standard error is a JSON object")


class CardSettings(Section, group="card", is_recorded=False, needs=[given("export.format", "hub")]):
    license: str | None = setting(None, "The license for the table's data set card, such as cc-by-4.0")
    language: tuple[str, ...] | None = setting(None, "The languages for the data set card, such as [en,de]")
    text: str | None = setting(None, "Your own Markdown for the top of the data set card. '' removes it")


class StatusSettings(Section, group="status"):
    json: bool = setting(False, "Print the report as JSON")


class CompactSettings(Section, group="compact"):
    max_bytes: int = setting(
        256_000_000,
        "The largest size of a joined file. Only files under half of this size are joined",
        least=1,
        is_recorded=False,
    )


class VocabSettings(Section, group="vocab"):
    words: str | None = location(
        None, "A file with a word or phrase on each line. By default the whole words of the model's vocabulary are used"
    )
    all_entries: bool = setting(
        False, "Give a row for every vocabulary entry, including word continuations and special tokens"
    )


class TypesSettings(Section, group="types"):
    by: tuple[str, ...] = setting(("word",), "The columns to group by. Each group gets one mean vector")
    min_count: int = setting(1, "Leave out words that occur fewer times than this", least=1)
    lowercase: bool = setting(
        False, "Merge words that differ only in letter case. The model still reads the original text"
    )


class DeriveSettings(Section, group="derive"):
    where: dict[str, Any] | None = setting(None, "Keep only rows with these values, as in {status:ok,upos:[NOUN,VERB]}")
    columns: tuple[str, ...] | None = setting(
        None, "The vector, score and copied input columns to keep. By default all are kept"
    )


class TableSettings(Section, group="table"):
    path: str | None = location(None, "The folder or fsspec URL of an existing table", also_in=IN_PLACE_STAGES)
    split: str | None = setting(None, "The split to read. By default all splits are read", is_interpolated=True)
    column: str = setting("embedding", "The vector column to read", not_in=["derive"])
    storage_options: dict[str, Any] | None = run_setting(
        None, "Options for fsspec to access table.path. They are never stored", also_in=IN_PLACE_STAGES
    )

    def required_path(self) -> str:
        if not self.path:
            raise WordtableError("table.path is not set. Name a table's folder, as in table.path=out/news.")
        return self.path


class NeighborsSettings(Section, group="neighbors"):
    word: str | None = setting(None, "Search by the mean vector of this word of the table", is_nullable=False)
    text: str | None = setting(
        None, "Search by a text with one word in [brackets], or by any text in a table of documents", is_nullable=False
    )
    row: str | None = setting(None, "Search by a stored row, given as DOC_ID:WORD_INDEX")
    where: dict[str, Any] | None = setting(None, "List only rows with these values, as in {year:1990}")
    same_word: bool = setting(False, "List only other occurrences of the query word")
    k: int = setting(10, "The number of rows to list", least=1)


class CompareSettings(Section, group="compare"):
    key: str = setting("word", "The column whose values are ranked, such as word or lemma")
    by: str | None = setting(None, "The column whose values are the groups to compare, such as period")
    min_count: int = setting(5, "The number of occurrences that a word needs in each of two groups", least=1)
    bins: str | None = setting(None, "Group dates by year, decade or month, or group numbers into bins of this width")
    scores: tuple[Literal["apd", "prototype", "jsd"], ...] = setting(
        ("apd", "prototype"), "The distances to compute. The first one orders the ranking"
    )
    intervals: bool = setting(False, "Add a 95% bootstrap interval to each score")
    seed: int = setting(0, "The random seed for compare.intervals", least=0, needs=[given("compare.intervals")])
    top: int = setting(20, "The number of words that get a plot on the HTML page", least=0, most=500)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scores:
            raise WordtableError("compare.scores is empty. Name at least one, as in compare.scores=[apd].")


class SenseSettings(Section, group="senses"):
    key: str = setting("word", "The column whose values are clustered separately, such as word or lemma")
    by: str | None = setting(
        None, "A column of groups, such as period. The HTML page shows each sense's share in each group"
    )
    bins: str | None = setting(
        None,
        "Group dates in senses.by by year, decade or month, or group numbers into bins of this width",
        needs=[given("senses.by")],
    )
    distance: float | None = setting(
        None,
        "The least cosine distance between two senses. By default it is relative to each word's spread",
        least=0,
        most=2,
        falsy_matters=True,
        also_in=["compare"],
        needs=[given("compare.scores", "jsd")],
    )
    k: int | None = setting(
        None,
        "Find exactly this many senses for each word that has at least 5 occurrences for each sense",
        least=1,
        most=100,
        also_in=["compare"],
        needs=[given("compare.scores", "jsd")],
    )
    top: int = setting(100, "The number of words that the HTML page shows", least=0, most=5000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k and self.distance is not None:
            raise WordtableError("senses.k and senses.distance each decide the number of senses. Leave one out.")


class ExportSettings(Section, group="export"):
    format: Literal["word2vec", "word2vec_binary", "projector", "npy", "tsv", "model2vec", "pharaoh", "hub"] = setting(
        "word2vec", "The format to write"
    )


class EvaluateSettings(Section, group="evaluate"):
    task: Literal["similarity", "alignment", "probe"] | None = setting(None, "The task to score the layers on")
    path: str | None = location(None, "The task's data: rated word pairs, parallel sentences or a treebank")
    links: str | None = location(
        None,
        "For alignment, the file of gold links, with a line for each sentence pair",
        needs=[given("evaluate.task", "alignment")],
    )
    first_index: int = setting(
        1,
        "For alignment, the index that the gold links give to a sentence's first word",
        least=0,
        most=1,
        needs=[given("evaluate.task", "alignment")],
    )
    tag: str = setting("upos", "For the probe, the column to predict", needs=[given("evaluate.task", "probe")])
    max_words: int = setting(
        30_000,
        "For the probe, the most words to use. A larger treebank is sampled by sentence",
        least=1,
        needs=[given("evaluate.task", "probe")],
    )
    seed: int = setting(
        0,
        "For the probe, the random seed that chooses the held-out sentences",
        least=0,
        needs=[given("evaluate.task", "probe")],
    )


class Settings(Section):
    stage: str = setting("extract", "The stage to run", is_interpolated=True, also_in=STAGES)
    from_table: str | None = location(
        None, "A table whose model, settings and projection become this run's defaults", needs_corpus=True
    )
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    words: WordSettings = field(default_factory=WordSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    pooling: Pooling | None = setting(
        None,
        "How a word's pieces are pooled into one vector. By default it is mean, or in stage=documents the "
        "checkpoint's own pooling",
        in_recipe=True,
        needs_corpus=True,
        recorded_as=lambda settings: settings.pooling or (None if settings.unit == "text" else "mean"),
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
    derive: DeriveSettings = field(default_factory=DeriveSettings)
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
        if self.words.rule == "record" and self.stage in ("evaluate", *TOKENIZER_STAGES):
            raise WordtableError(
                f"stage={self.stage} needs words, and words.rule=record does not divide a record into words.\n"
                "Set words.rule to unicode or whitespace."
            )

    @property
    def unit(self) -> Unit:
        return STAGES[self.stage].unit

    @property
    def static(self) -> bool:
        return self.stage == "vocab" if self.model.static is None else self.model.static

    def locate_table(self) -> tuple[str, str, dict[str, Any] | None]:
        """Return the key, URL and storage options of the table that one of the `IN_PLACE_STAGES` works on."""
        if self.output.dir:
            return "output.dir", self.output.dir, self.output.storage_options
        return "table.path", self.table.required_path(), self.table.storage_options or self.output.storage_options


KEYS = Settings.declared


def list_stage_keys(stage: str) -> list[Key]:
    """List the keys that a stage reads."""
    return [key for key in KEYS.values() if key.is_read_by(stage)]


def reads_key(stage: str, key: str) -> bool:
    return KEYS[key].is_read_by(stage)
