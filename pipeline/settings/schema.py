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
    path: tuple[str, ...] | None = location(None, "A file, folder, glob or fsspec URL, or a list of these")
    dataset: str | None = setting(
        None, "Instead of a path: what datasets.load_dataset takes, streamed", is_location=True
    )
    subset: str | None = setting(None, "The data set's configuration", is_interpolated=True)
    split: str | None = setting(
        None, "The data set's split, or all; by default its only one, else train", is_interpolated=True
    )
    revision: str | None = setting(
        None, "The data set's branch, tag or commit on the hub", shapes_rows=False, is_interpolated=True
    )
    splits: dict[str, Any] | bool | None = location(
        None, "Each split's files; true goes by their names, and false makes one split", not_in=["types", *FILE_STAGES]
    )
    data_files: tuple[str, ...] | None = location(None, "The data set's files, as load_dataset takes them")
    format: FormatName | None = setting(None, "By default, the file's extension decides")
    unit: Literal["line", "paragraph", "file"] | None = setting(
        None,
        "What a document is in plain text; by default a paragraph of hard-wrapped prose, and otherwise a line",
        formats=["text"],
    )
    encoding: str = setting(
        "utf-8", "The encoding of all text files, by its Python name", formats=TEXT_FORMATS, harmless_in=FORMATS
    )
    delimiter: str | None = setting(
        None,
        "The character between cells, or the word tab; by default the format's",
        formats=[*_CELLS, "conll", "dataset"],
        harmless_in=["jsonl", "json", "parquet", "conllu", "xlsx", "saved"],
    )
    quoted: bool | None = setting(
        None,
        "false takes quotes in CSV and TSV as text; true allows any quoted cell",
        recorded_as=lambda settings: settings.corpus.quoted is not False,
        formats=_CELLS,
        harmless_in=FORMATS.keys() - {"parallel", "dataset"},
    )
    escape: str | None = setting(
        None, "The character before a quote inside a CSV cell, where it is not doubled", formats=_CELLS
    )
    skip_rows: int = setting(
        0, "Lines above the header of a CSV or TSV file, or of a sheet", least=0, formats=[*_CELLS, "xlsx"]
    )
    columns: tuple[str, ...] | None = setting(
        None,
        "Names for the columns of a file that has no header",
        formats=[*_CELLS, "json", "conll", "vertical", "xlsx"],
    )
    sheet: str | None = setting(
        None, "The sheet of a workbook; by default the only one with the text's column", formats=["xlsx"]
    )
    json_key: str | None = setting(
        None, "The dotted key with a JSON file's records; by default the only one", formats=["json"]
    )
    name_pattern: str | None = setting(None, "Searched in each file's name; each named group is a column")
    text_column: str | tuple[str, ...] | None = setting(
        "text",
        "The column with the text, or a list of them to join",
        formats=[*_CELLS, "text", "jsonl", "json", "parquet", "xlsx", "pairs", "saved", "dataset"],
    )
    id_column: str | None = setting(None, "The column that gives doc_id")
    words_column: str | None = setting(None, "A column of lists: your own words", not_in=["align"])
    spans_column: str | None = setting(
        None, "A column of spans, or start:end for two columns: a row for each", not_in=["documents", "align"]
    )
    span_unit: SpanUnit | None = setting(
        None,
        "What the given offsets count; by default characters, unless the words show otherwise",
        recorded_as=lambda settings: settings.corpus.span_unit or "character",
        not_in=["documents", "align"],
    )
    context: str | tuple[str, ...] | None = setting(
        None,
        "newdoc, file, a column or a list of columns: the model reads each such group as one text",
        only_in=["extract", "types", "evaluate"],
    )
    keep_columns: tuple[str, ...] = setting(
        (), "Columns to copy to the rows; 'old as new' renames one", not_in=FILE_STAGES
    )
    document_columns: tuple[str, ...] = setting(
        (), "Kept lists to copy whole even when as long as the words", only_in=["extract", "types"]
    )
    class_columns: tuple[str, ...] = setting(
        (), "Kept columns to store as a ClassLabel", not_in=["types", *FILE_STAGES]
    )
    limit: int | None = setting(None, "Read only so many documents", least=1)
    max_bad_records: int = operational_setting(
        0, "How many unreadable records may be skipped, each one reported", least=0
    )
    max_bad_files: int = operational_setting(0, "How many unreadable files may be skipped, each one reported", least=0)
    storage_options: dict[str, Any] | None = run_setting(None, "Passed to fsspec; never recorded")

    def __post_init__(self) -> None:
        super().__post_init__()
        for name in ("text_column", "context"):  # a list of one column is recorded as that column's name
            if isinstance(names := getattr(self, name), tuple) and len(names) < 2:
                object.__setattr__(self, name, next(iter(names), None))
        if "newdoc" in self.context_columns:
            raise WordtableError("corpus.context takes newdoc alone, or a list of columns without it.")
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
        "Where words end, unless the corpus gives them; record gives one row for each whole record",
        in_recipe=True,
        also_in=["evaluate", *TOKENIZER_STAGES],
    )
    only: str | None = location(
        None, "A file of words and phrases, one a line: rows for these alone", also_in=["derive"]
    )
    match: str = setting("word", "The per-word column that words.only is compared with, such as lemma")
    ignore_case: bool = setting(
        False, "Match words.only and words.pattern in any letter case", needs=[_WORD_FILTER], also_in=["derive"]
    )
    pattern: str | None = setting(
        None, "Rows only for words that this regular expression matches in full", also_in=["derive"]
    )
    max_per_word: int | None = setting(
        None, "A uniform sample of at most so many rows for each entry or word", least=1, also_in=["derive"]
    )
    sample_by: str | None = setting(
        None, "A column: words.max_per_word then holds within each of its values", also_in=["derive"]
    )
    seed: int = setting(
        0,
        "Decides the sample of words.max_per_word",
        least=0,
        most=2**63 - 1,
        needs=[given("words.max_per_word")],
        also_in=["derive"],
    )
    max_unknown: float = operational_setting(
        0.5,
        "The largest share of the words that the tokenizer may fail to spell",
        least=0,
        most=1,
        also_in=["documents", "align"],
    )

    def __post_init__(self) -> None:
        super().__post_init__()
        _compile("words.pattern", self.pattern or "")
        if self.sample_by and not self.max_per_word:
            raise WordtableError("words.sample_by says where words.max_per_word holds. Set that too.")


class ModelSettings(Section, group="model", in_recipe=True, needs_corpus=True):
    name: str = location(
        "sentence-transformers/all-MiniLM-L6-v2",
        "A hub name or a local folder",
        also_in=["neighbors", "audit", "adapt_model"],
    )
    revision: str | None = setting(
        None,
        "A branch, tag or commit on the hub",
        shapes_rows=False,
        is_interpolated=True,
        also_in=["neighbors", "audit", "adapt_model"],
    )
    layers: tuple[int, ...] | NamedLayers = setting(
        (-1,),
        "Indices into hidden_states: 0 is the embedding output, -1 the last; two_thirds is one, that far up",
        not_in=["evaluate"],
        needs=[_FORWARD_PASS],
    )
    combine: Combine = setting(
        "mean", "How several layers become one, before pooling", not_in=["evaluate"], needs=[_FORWARD_PASS_OR_ONE_LAYER]
    )
    prefix: str | None = setting(
        None,
        "Text before each window, which gives no row; by default the checkpoint's prompt, and '' is none",
        also_in=["neighbors"],
        needs=[_FORWARD_PASS, given("neighbors.text")],
    )
    prompts: dict[str, str] | None = setting(
        None, "Prompts named query, document or default, in place of the checkpoint's own", needs=[_FORWARD_PASS]
    )
    bos: bool | None = setting(
        None,
        "Start each window with the model's BOS token; by default for a causal model",
        recorded_as=lambda settings: bool(settings.model.bos),
        needs=[_FORWARD_PASS],
    )
    special_tokens: bool = setting(False, "Read text that spells a special token, such as [MASK], as that token")
    tokenizer_options: dict[str, Any] | None = setting(
        None, "Passed to the tokenizer's loader", also_in=TOKENIZER_LOADERS
    )
    static: bool | None = setting(
        None,
        "Pool the input embedding matrix, with no forward pass; default only in vocab",
        recorded_as=lambda settings: settings.static,
        not_in=["align", "evaluate"],
    )
    precision: Precision = setting("auto", "auto is the fastest that stays faithful, and fast has looser limits")
    backend: Backend = setting("auto", "reference is transformers' own forward", is_operational=True)
    batch_tokens: int | None = operational_setting(None, "Tokens in a batch; by default it suits the device", least=1)
    device: str | None = operational_setting(
        None,
        "Such as cpu or cuda:1; by default this worker's own GPU, if any",
        is_interpolated=True,
        also_in=["neighbors"],
    )
    device_map: Literal["auto"] | None = operational_setting(
        None, "Have accelerate spread the model over this worker's devices", also_in=["neighbors"]
    )
    trust_remote_code: bool | None = operational_setting(
        None,
        "For a checkpoint with its own code: true runs that, and false transformers' class",
        also_in=["neighbors", *TOKENIZER_LOADERS],
    )
    rules: int | None = setting(
        None,
        "How a checkpoint is read: 1 as up to release 0.3, or 2. A table keeps its own",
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
    size: int | None = setting(None, "Tokens in a window; by default the model's limit, at most 2,048", least=1)
    overlap: int | None = setting(None, "Tokens that two windows share; by default a quarter of the size", least=0)
    words_before: int | None = setting(
        None,
        "Read each word with exactly so many words before it",
        least=0,
        falsy_matters=True,
        only_in=["extract", "types", "evaluate"],
    )
    words_after: int | None = setting(
        None,
        "And after it; setting one makes the other 0 by default",
        least=0,
        falsy_matters=True,
        only_in=["extract", "types", "evaluate"],
    )


class DocumentSettings(Section, group="documents", in_recipe=True):
    unit: TextUnit = setting("document", "What gets a row")
    chunk_size: int = setting(256, "The most pieces in a chunk", least=1, needs=[given("documents.unit", "chunk")])
    chunk_overlap: int = setting(
        0,
        "About so many pieces of a chunk's end are repeated at the start of the next",
        least=0,
        needs=[given("documents.unit", "chunk")],
    )
    in_context: bool = setting(False, "Read the whole document, and take the mean over each part's pieces")
    text: bool = setting(False, "Adds a text column")

    def check_overlap(self) -> None:
        """Refuse an overlap that fills a chunk. Call this only after from_table, which may give either key."""
        if self.chunk_overlap >= self.chunk_size:
            raise WordtableError(
                f"documents.chunk_overlap={self.chunk_overlap} must be below documents.chunk_size={self.chunk_size}. "
                "Lower the overlap, or raise the size."
            )


class AlignSettings(Section, group="align"):
    target: str | None = location(
        None, "The column or second file with the translations; by default each follows its sentence on the line"
    )
    method: Literal["auto", AlignMethod] = setting(
        "auto", "Link pieces above a threshold, mutual best ones, or those in two rounds; auto suits the model"
    )
    threshold: float = setting(
        0.001,
        "softmax: the probability that a link needs in both directions",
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
        None, "A local folder or fsspec URL", also_in=STAGES, not_in=["neighbors"], is_recorded=False
    )
    dtype: Dtype | None = setting(
        None,
        "How vectors are stored; int8 adds a scale column. By default float32, and in stage=derive as in table.path",
        recorded_as=lambda settings: settings.output.stored_dtype,
        also_in=["derive"],
        not_in=["align"],
    )
    dim: int | None = setting(
        None,
        "Centre the vectors and project them onto so many principal components",
        least=1,
        also_in=["derive"],
        not_in=["align"],
    )
    projection: str | None = location(
        None, "A table whose projection is used instead", also_in=["derive"], not_in=["align"]
    )
    vectors: bool = setting(
        True,
        "false leaves the vectors out, for a table of scores or predictions",
        falsy_matters=True,
        only_in=["extract", "documents"],
    )
    extra_vectors: tuple[str, ...] = setting(
        (),
        "Further vector columns, each a layer, all, or LAYER:POOLING",
        in_recipe=True,
        needs_corpus=True,
        not_in=["documents", "align"],
    )
    scores: tuple[Score, ...] = setting(
        (),
        "Columns in bits: the first three from a causal model, the last a masked",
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
        False, "Adds the label and the logits of the checkpoint's own classifier", only_in=["extract", "documents"]
    )
    shard_bytes: int = setting(
        1_000_000,
        "Text in one shard, up to 5 MB; a document is never divided",
        least=1,
        most=200_000_000,
        is_operational=True,
        needs_corpus=True,
    )
    context_chars: int = setting(
        0, "Adds a context column with so many characters on each side", least=0, most=5000, only_in=["extract"]
    )
    update: Literal["append", "sync", "upsert"] | None = setting(
        None,
        "Add new files; sync also follows changes and removals; upsert replaces documents by id",
        needs_corpus=True,
        not_in=["vocab"],
        is_recorded=False,
    )
    drop: tuple[str, ...] = setting(
        (),
        "With an update: files whose rows are removed, or redone if they are there",
        needs_corpus=True,
        not_in=["vocab"],
        is_recorded=False,
    )
    drop_ids: str | None = location(
        None, "A file of ids whose documents are removed, and stay out", **_FOR_UPDATES_BY_ID
    )
    restore_ids: str | None = location(None, "A file of dropped ids that may come back", **_FOR_UPDATES_BY_ID)
    max_drop: float = run_setting(
        0.5, "The largest share of its rows that a growing table may lose in one run", least=0, most=1
    )
    overwrite: bool = run_setting(
        False,
        "Replace a result made with other settings; removes only wordtable's files",
        also_in=[*FILE_STAGES, "derive"],
    )
    storage_options: dict[str, Any] | None = run_setting(
        None, "Passed to fsspec; never recorded", also_in=STAGES, not_in=["neighbors"]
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
            raise WordtableError("output.vectors=false makes no vectors, and another key is for them. Leave one out.")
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
    rank: int | None = run_setting(None, "This worker's number; by default from accelerate, torchrun or Slurm", least=0)
    count: int | None = run_setting(None, "How many workers there are", least=1)
    processes: int | None = run_setting(
        None, "Processes that this command starts; by default one for each GPU", least=1
    )
    threads: int | None = run_setting(None, "CPU threads for the model; by default a share of the cores", least=1)
    preparers: int | None = run_setting(
        None, "Processes that tokenize for this worker; by default some beside a GPU", least=0, not_in=["compact"]
    )
    plan_only: bool = setting(False, "Check and plan the corpus, say what to expect, and stop", is_recorded=False)
    dry_run: bool = setting(
        False,
        "Also fetch and prove the model, time a sample, print JSON, and stop",
        not_in=["compact"],
        is_recorded=False,
    )
    patience: int = run_setting(
        30, "Seconds of silence after which a worker's shard is taken over", least=1, also_in=["status"]
    )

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


class RaySettings(Section, group="ray"):
    address: str | None = run_setting(
        None, "Run on Ray: auto for the running cluster, an address, or local to start one", is_interpolated=True
    )
    workers: int | None = run_setting(None, "The most workers; by default as many as there is room for", least=1)
    gpus: float | None = run_setting(None, "GPUs for each worker; by default one if the cluster has any", least=0)
    cpus: int | None = run_setting(None, "Cores for each worker; by default a fair share", least=1)


class LogSettings(Section, group="log", also_in=STAGES):
    format: Literal["text", "json"] = run_setting("text", "json gives an object on each line of standard error")


class CardSettings(Section, group="card", is_recorded=False, needs=[given("export.format", "hub")]):
    license: str | None = setting(None, "The data set's licence, by its name on the hub, such as cc-by-4.0")
    language: tuple[str, ...] | None = setting(None, "Its languages, such as [en,de]")
    text: str | None = setting(None, "Your own Markdown for the top of the card; '' removes it")


class StatusSettings(Section, group="status"):
    json: bool = setting(False, "Report as JSON")


class CompactSettings(Section, group="compact"):
    max_bytes: int = setting(
        256_000_000, "Shards under half of this size are joined, up to this size", least=1, is_recorded=False
    )


class VocabSettings(Section, group="vocab"):
    words: str | None = location(None, "A file of words and phrases, one a line; by default the model's own words")
    all_entries: bool = setting(False, "Every entry as the tokenizer spells it, not only the whole words")


class TypesSettings(Section, group="types"):
    by: tuple[str, ...] = setting(("word",), "The columns whose distinct values each get a mean")
    min_count: int = setting(1, "Leave out words seen less often", least=1)
    lowercase: bool = setting(False, "Count words that differ only in case as one; the model still reads the case")


class DeriveSettings(Section, group="derive"):
    where: dict[str, Any] | None = setting(None, "Only rows with these values, as in {status:ok,upos:[NOUN,VERB]}")
    columns: tuple[str, ...] | None = setting(None, "The kept, score and vector columns to keep; by default all")


class TableSettings(Section, group="table"):
    path: str | None = location(None, "The folder or fsspec URL of a finished table", also_in=IN_PLACE_STAGES)
    split: str | None = setting(None, "The split to read; by default all", is_interpolated=True)
    column: str = setting("embedding", "The column of vectors to read", not_in=["derive"])
    storage_options: dict[str, Any] | None = run_setting(
        None, "Passed to fsspec; never recorded", also_in=IN_PLACE_STAGES
    )

    def required_path(self) -> str:
        if not self.path:
            raise WordtableError("table.path is not set. Name a table's folder, as in table.path=out/news.")
        return self.path


class NeighborsSettings(Section, group="neighbors"):
    word: str | None = setting(None, "The word to look up", is_nullable=False)
    text: str | None = setting(
        None, "Instead of a word: a text with one word in [brackets], or any text for documents", is_nullable=False
    )
    row: str | None = setting(None, "Or a stored row, as DOC_ID:WORD_INDEX")
    where: dict[str, Any] | None = setting(None, "List only rows with these values, as in {year:1990}")
    same_word: bool = setting(False, "List only usages of the word itself")
    k: int = setting(10, "How many rows to list", least=1)


class CompareSettings(Section, group="compare"):
    key: str = setting("word", "The column with the items to rank, such as lemma")
    by: str | None = setting(None, "The column with the groups to compare, such as period")
    min_count: int = setting(5, "The usages that each of two groups needs", least=1)
    bins: str | None = setting(None, "Group dates by year, decade or month, or numbers by this width")
    scores: tuple[Literal["apd", "prototype", "jsd"], ...] = setting(("apd", "prototype"), "The first one ranks")
    intervals: bool = setting(False, "Adds a 95% bootstrap interval to each score")
    seed: int = setting(0, "Decides the draws of compare.intervals", least=0, needs=[given("compare.intervals")])
    top: int = setting(20, "How many items get a plot on the page", least=0, most=500)

    def __post_init__(self) -> None:
        super().__post_init__()
        if not self.scores:
            raise WordtableError("compare.scores is empty. Name at least one, as in compare.scores=[apd].")


class SenseSettings(Section, group="senses"):
    key: str = setting("word", "The column with the items whose usages are clustered, such as lemma")
    by: str | None = setting(None, "A column of groups to count each sense in")
    bins: str | None = setting(None, "As compare.bins", needs=[given("senses.by")])
    distance: float | None = setting(
        None,
        "The cosine distance between two senses; less gives finer ones. By default relative to each item's spread",
        least=0,
        most=2,
        falsy_matters=True,
        also_in=["compare"],
        needs=[given("compare.scores", "jsd")],
    )
    k: int | None = setting(
        None,
        "Instead of a distance: exactly so many senses for each item with 5 usages for each",
        least=1,
        most=100,
        also_in=["compare"],
        needs=[given("compare.scores", "jsd")],
    )
    top: int = setting(100, "How many items the page shows", least=0, most=5000)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.k and self.distance is not None:
            raise WordtableError("senses.k and senses.distance each decide the number of senses. Leave one out.")


class ExportSettings(Section, group="export"):
    format: Literal["word2vec", "word2vec_binary", "projector", "npy", "tsv", "model2vec", "pharaoh", "hub"] = setting(
        "word2vec", "The files to write"
    )


class EvaluateSettings(Section, group="evaluate"):
    task: Literal["similarity", "alignment", "probe"] | None = setting(None, "What to score")
    path: str | None = location(None, "Rated pairs, parallel sentences or a treebank")
    links: str | None = location(
        None, "alignment: the gold links, a line for each sentence pair", needs=[given("evaluate.task", "alignment")]
    )
    first_index: int = setting(
        1,
        "alignment: the number that the links give to a first word",
        least=0,
        most=1,
        needs=[given("evaluate.task", "alignment")],
    )
    tag: str = setting("upos", "probe: the column to predict", needs=[given("evaluate.task", "probe")])
    max_words: int = setting(
        30_000,
        "probe: of a larger treebank, a sample of sentences is used",
        least=1,
        needs=[given("evaluate.task", "probe")],
    )
    seed: int = setting(
        0, "probe: decides which sentences are held out", least=0, needs=[given("evaluate.task", "probe")]
    )


class Settings(Section):
    stage: str = setting("extract", "What to do", is_interpolated=True, also_in=STAGES)
    from_table: str | None = location(
        None, "A table whose model, settings and projection are this run's defaults", needs_corpus=True
    )
    corpus: CorpusSettings = field(default_factory=CorpusSettings)
    words: WordSettings = field(default_factory=WordSettings)
    model: ModelSettings = field(default_factory=ModelSettings)
    pooling: Pooling | None = setting(
        None,
        "How pieces become one vector; by default mean, and in stage=documents the checkpoint's own",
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
