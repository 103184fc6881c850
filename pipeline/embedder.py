"""Word vectors from Python."""

import os
import threading
from collections.abc import Iterable, Sequence
from dataclasses import replace
from importlib.resources import files as package_files
from typing import Any, Literal

import pyarrow as pa
import torch
import yaml

from .checkpoint.defaults import resolve_model_keys
from .checkpoint.files import ModelFiles, find_checkpoint, find_model
from .checkpoint.library_settings import Task
from .checkpoint.prompts import choose_query_prefix
from .corpus.in_memory import iterate, read_documents
from .corpus.word_list import read_word_list
from .engine import Engine, build_engine
from .errors import WordtableError
from .job.plan.projections import ProjectionChooser, compare_vectors
from .job.plan.recipe import list_recipe_keys, require_same_model
from .model.source import ModelSource
from .pieces.preparer import Prepared
from .projection import Projection
from .readouts.classifier import find_classifier_kind
from .readouts.kinds import list_readouts
from .runtime.logs import safe
from .settings.declare import set_keys
from .settings.schema import (
    KEYS,
    Backend,
    Combine,
    DocumentSettings,
    Dtype,
    ModelSettings,
    NamedLayers,
    OutputSettings,
    Pooling,
    Precision,
    Score,
    Settings,
    SpanUnit,
    TextUnit,
    WordRule,
)
from .storage.hub import Hub, NotOnHub
from .table.occurrences import Occurrences
from .table.reader import open_table, projection_of, record_of
from .table.records import ModelRecord
from .words.rows import group_documents
from .words.sampling import Sample, Sampler
from .words.selection import Selection
from .words.targets import Targets

Path = str | os.PathLike[str]

# An argument of `WordEmbedder` is named like the last part of its key. `only` is left out, since it may be a list.
_ARGUMENT_OF_KEY = {
    name: name.rpartition(".")[2]
    for name, key in KEYS.items()
    if key.section in ("model", "pooling", "words", "window", "output") and name != "words.only"
} | {"model.name": "model", "window.size": "window_size", "window.overlap": "window_overlap"}
_KEY_OF_ARGUMENT = {argument: name for name, argument in _ARGUMENT_OF_KEY.items()}

_is_forked = threading.Event()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_is_forked.set)


class WordEmbedder:
    """Embeds texts in memory, and returns a pyarrow.Table with a row for each word, as `stage=extract` does.

    >>> embedder = WordEmbedder("google-bert/bert-base-multilingual-cased", layers=[8])
    >>> rows = embedder.embed(["Running text", ["words", "of", "my own"]])

    Args:
        model: A name on the Hugging Face Hub, a folder, or a loaded model. A loaded model is not changed.
        tokenizer: The tokenizer to use in place of the model's own. A loaded model needs it.
        revision: The model's branch, tag or commit on the Hub.
        layers: Indices into `hidden_states`, where 0 is the embedding output and -1 is the last layer.
        combine: How several `layers` are combined into one vector.
        pooling: How a word's pieces are pooled, by default "mean". If given, it also applies to whole texts.
        prefix: Text that the model reads before each window. By default it is the checkpoint's default prompt.
        prompts: Prompts named "query", "document" or "default", which replace the checkpoint's own.
        bos: Whether each window starts with the BOS token. By default it does for a causal model.
        special_tokens: Read text such as "[MASK]" as that special token, and not as ordinary text.
        tokenizer_options: Arguments for loading the tokenizer.
        static: Pool rows of the input embedding matrix, without running the model.
        precision: The number type in which the model runs. "auto" is the fastest that stays close to fp32.
        backend: "reference" runs the forward pass of transformers in place of wordtable's faster one.
        rule: How a text is divided into words. "record" makes each whole text one row.
        only: The words and phrases that get rows, as a list, or as a file with one on each line.
        ignore_case: Match `only` and `pattern` in any letter case.
        pattern: A regular expression. Only words that match it in full get rows.
        max_per_word: Keep a random sample of at most this many rows for each word, within each call.
        seed: The random seed for `max_per_word`.
        window_size: The most tokens that the model reads at once. Longer texts are read in overlapping windows.
        window_overlap: The number of tokens that consecutive windows share, by default a quarter of the size.
        words_before: Limit each word's context to this many words before it.
        words_after: Limit each word's context to this many words after it.
        dtype: The type of the returned vectors, by default "float32". "int8" adds a `scale` column.
        projection: A table that was made with `output.dim`. Its PCA projection is applied to the vectors.
        vectors: False leaves the vectors out, if you only need scores or predictions.
        extra_vectors: Further vector columns. Each item is a layer, "all", or "LAYER:POOLING".
        scores: Score columns to add, in bits. "pseudo_surprisal" needs a masked model, and the others a causal one.
        surprisal: Short for scores=["surprisal"].
        predictions: Add the label and the logits of the checkpoint's classification head.
        context_chars: Add a `context` column with this many characters on each side of the word.
        batch_tokens: The number of tokens in a batch. The default depends on the device.
        device: A device such as "cpu" or "cuda:1". By default it is this process's GPU, if there is one.
        device_map: "auto" spreads a large model over all devices.
        trust_remote_code: For a checkpoint with its own code, True runs that code, and False uses transformers' class.
        rules: 1 reads the checkpoint as release 0.3 did, to match a table of that release. The default is 2.
    """

    def __init__(
        self,
        model: Path | torch.nn.Module = ModelSettings.name,
        *,
        tokenizer: Any = None,
        revision: str | None = None,
        layers: Sequence[int] | NamedLayers = (-1,),
        combine: Combine = "mean",
        pooling: Pooling | None = None,
        prefix: str | None = None,
        prompts: dict[str, str] | None = None,
        bos: bool | None = None,
        special_tokens: bool = False,
        tokenizer_options: dict[str, Any] | None = None,
        static: bool = False,
        precision: Precision = "auto",
        backend: Backend = "auto",
        rule: WordRule = "unicode",
        only: Path | Iterable[str] | None = None,
        ignore_case: bool = False,
        pattern: str | None = None,
        max_per_word: int | None = None,
        seed: int = 0,
        window_size: int | None = None,
        window_overlap: int | None = None,
        words_before: int | None = None,
        words_after: int | None = None,
        dtype: Dtype | None = None,
        projection: Path | None = None,
        vectors: bool = True,
        extra_vectors: Sequence[int | str] = (),
        scores: Sequence[Score] = (),
        surprisal: bool = False,
        predictions: bool = False,
        context_chars: int = 0,
        batch_tokens: int | None = None,
        device: str | None = None,
        device_map: Literal["auto"] | None = None,
        trust_remote_code: bool | None = None,
        rules: int | None = None,
    ) -> None:
        values = {_KEY_OF_ARGUMENT[name]: value for name, value in locals().items() if name in _KEY_OF_ARGUMENT}
        self._model = model if isinstance(model, torch.nn.Module) else None
        self._tokenizer = tokenizer
        _check_objects(model, tokenizer, revision=revision, device_map=device_map, tokenizer_options=tokenizer_options)
        device = device or getattr(self._model, "device", None)
        values["model.name"] = type(model).__name__ if isinstance(model, torch.nn.Module) else os.fspath(model)
        values["model.device"] = device and str(device)
        values["output.projection"] = os.fspath(projection) if isinstance(projection, os.PathLike) else projection
        settings = set_keys(Settings(), values)
        self._only = _list_entries(only)
        self._asked = settings  # as given, before the checkpoint fills in the unset keys
        self._for_texts: dict[tuple[Task, bool], Engine] = {}  # by the task and documents.in_context
        self._text_defaults = DocumentSettings()
        self._text_projection: Projection | None = None
        self._has_legacy_sentences = False
        self._files: ModelFiles | None = None
        if self._model is None:
            self._files = _find_named_checkpoint(settings.model)
        self._settings: Settings = resolve_model_keys(settings, self._files or self._model, tokenizer)  # type: ignore[arg-type]
        self._digests: dict[str, str] | None = None
        self._loaded: tuple[Engine, list[Any]] | None = None
        engine = self._load()
        projections = ProjectionChooser(self._settings)
        self._dim = projections.find_dim(engine.dim)
        self._projection = None
        if projection:
            projections.check_source_table(self._hash_checkpoint(), engine.source.config)
            self._projection = projections.borrow()

    @classmethod
    def preset(cls, name: str, **changes: Any) -> "WordEmbedder":
        """Make an embedder from a preset of the command's `model=`, such as "bert", "mbert" or "gpt2".

        A preset chooses a model together with suitable layers and prompts. `changes` are further arguments.
        """
        presets = _read_presets()
        if name not in presets:
            raise WordtableError(
                f"There is no preset {name!r}. The presets are {', '.join(sorted(presets))}.\n"
                f"For any other model, call WordEmbedder({name!r})."
            )
        return cls(**{_ARGUMENT_OF_KEY[f"model.{key}"]: value for key, value in presets[name].items()} | changes)

    @classmethod
    def from_table(cls, path: Path, *, storage_options: dict[str, Any] | None = None, **changes: Any) -> "WordEmbedder":
        """Make an embedder that gives a table's vectors. A model whose files have changed since is refused.

        `changes` are further arguments, such as `device`, or `model` for a copy of the model in another place.
        """
        table = open_table(path, storage_options=storage_options)
        record = record_of(table)
        keys = list_recipe_keys(record)
        arguments = {_ARGUMENT_OF_KEY[key]: value for key, value in keys.items() if key in _ARGUMENT_OF_KEY}
        if "model" in changes:
            del arguments["revision"]
        embedder = cls(**arguments | {"dtype": record.settings["output.dtype"]} | changes)
        if record.unit == "text":
            embedder._text_defaults = set_keys(Settings(), keys).documents
            files = embedder._load_for_texts(embedder._text_defaults).source.files
            require_same_model(
                record, files or ModelRecord(name=embedder._settings.model.name, revision=None, files={})
            )
            embedder._has_legacy_sentences = record.is_legacy
            embedder._text_projection = None if "projection" in changes else projection_of(table)
            return embedder
        digests = embedder._hash_checkpoint()
        require_same_model(record, ModelRecord(name=embedder._settings.model.name, revision=None, files=digests))
        if "projection" not in changes and (projection := projection_of(table)):
            engine = embedder._load()
            if problem := compare_vectors(record, embedder._settings, digests, engine.source.config):
                raise WordtableError(f"The table's projection is for {problem}. Add projection=None to go without it.")
            embedder._projection = projection
            embedder._dim = projection.components.shape[1]
            embedder._settings = set_keys(embedder._settings, {"output.dim": embedder._dim})
        return embedder

    def __repr__(self) -> str:
        model = self._settings.model
        layers = (
            "static"
            if model.static
            else f"layers {list(model.layers) if isinstance(model.layers, tuple) else model.layers}"
        )
        parts = [layers, f"{self._settings.pooling or 'mean'} pooling", f"{self._dim} dimensions"]
        if self._loaded:
            engine, _ = self._loaded
            parts.append(f"{engine.precision} on {engine.device}")
        return safe(f"<WordEmbedder {model.name!r}: {', '.join(parts)}>")

    @property
    def classes(self) -> dict[str, list[str]]:
        """Give the names of the numbers in the `prediction` column, as a table's `classes` does."""
        readouts = list_readouts(self._settings, self._load().source.layers)
        return Occurrences(self._settings.output, readouts, self._dim).classes

    def embed(
        self,
        documents: Iterable[str | Sequence[str]],
        *,
        spans: Iterable[Sequence[tuple[int, int]]] | None = None,
        span_unit: SpanUnit | None = None,
        ids: Iterable[Any] | None = None,
        only: Path | Iterable[str] | None = None,
    ) -> pa.Table:
        """Return a pyarrow.Table with a row for each word. `wordtable.vectors` turns it into a NumPy array.

        Args:
            documents: Each document is a string, or a list of your own words, which get one row each.
            spans: For each document, the (start, end) pairs that get the rows in place of its words.
            span_unit: What the offsets in `spans` count. By default they are Python string indices.
            ids: The `doc_id` of each document. By default it is the document's index.
            only: The words and phrases that get rows, in place of the embedder's own `only`.
        """
        words = self._settings.words
        engine = self._load()
        if self._settings.output.predictions:
            engine.source.require_classifier("Token")
        entries = self._only if only is None else _list_entries(only)
        selection = Selection(words, None if entries is None else Targets(entries, words.ignore_case))
        columns = Occurrences(self._settings.output, engine.readouts, self._dim, selection.target_entries)
        groups: Iterable[Any] = group_documents(read_documents(documents, spans, ids, span_unit))
        sample = None
        if words.max_per_word:
            groups = list(groups)
            sampler = Sampler(selection)
            for group in groups:
                sampler.add_documents(group)
            sample = Sample.of(sampler.result())
        preparer = engine.make_preparer(selection)
        return _collect_rows(engine, (preparer.prepare(group, sample) for group in groups), columns, self._projection)

    def embed_documents(
        self,
        texts: Iterable[str | Sequence[str]],
        *,
        unit: TextUnit | None = None,
        chunk_size: int | None = None,
        chunk_overlap: int | None = None,
        in_context: bool | None = None,
        text: bool | None = None,
        ids: Iterable[Any] | None = None,
    ) -> pa.Table:
        """Return a pyarrow.Table with a row for each document, sentence or chunk, as `stage=documents` does.

        Args:
            texts: The documents.
            unit: What gets a row, by default "document".
            chunk_size: The most pieces in a chunk, by default 256.
            chunk_overlap: The number of pieces that consecutive chunks share, by default 0.
            in_context: Let the model read the whole document, and average over each sentence or chunk.
            text: Add a `text` column.
            ids: The `doc_id` of each document. By default it is the document's index.
        """
        chunking = {"chunk_size": chunk_size, "chunk_overlap": chunk_overlap}
        given = {"unit": unit, **chunking, "in_context": in_context, "text": text}
        parts = replace(self._text_defaults, **{name: value for name, value in given.items() if value is not None})  # type: ignore[arg-type]
        for name, value in chunking.items():
            if value and parts.unit != "chunk":
                raise WordtableError(f'{name} applies only to chunks. Add unit="chunk".')
        parts.check_overlap()
        return self._embed_texts(texts, ids, parts, "document")

    def embed_queries(self, texts: Iterable[str | Sequence[str]], *, ids: Iterable[Any] | None = None) -> pa.Table:
        """Return a row for each text, which is read whole and with the checkpoint's query prompt."""
        return self._embed_texts(texts, ids, replace(self._text_defaults, unit="document"), "query")

    def _embed_texts(
        self, texts: Iterable[str | Sequence[str]], ids: Iterable[Any] | None, parts: DocumentSettings, task: Task
    ) -> pa.Table:
        if self._projection:
            raise WordtableError(
                "This embedder's projection was fitted on word vectors, so it cannot be applied to documents.\n"
                "Call from_table on a table that stage=documents made."
            )
        engine = self._load_for_texts(parts, task)
        projection = self._text_projection
        dim = projection.components.shape[1] if projection else engine.dim
        columns = Occurrences(OutputSettings(dtype=self._settings.output.dtype), engine.readouts, dim, parts=parts)
        preparer = engine.make_preparer(
            Selection(self._settings.words, parts=parts, is_legacy=self._has_legacy_sentences)
        )
        groups = group_documents(read_documents(texts, ids=ids))
        return _collect_rows(engine, map(preparer.prepare, groups), columns, projection)

    def _load_for_texts(self, parts: DocumentSettings, task: Task = "document") -> Engine:
        """Return an engine for whole texts. Documents and queries share one copy of the weights; words have another."""
        self._load()
        key = task, parts.in_context
        if key in self._for_texts:
            return self._for_texts[key]
        window = replace(self._asked.window, words_before=None, words_after=None)
        model = replace(self._settings.model, bos=self._asked.model.bos, prefix=self._asked.model.prefix)
        if self._files and self._files.revision:
            model = replace(model, revision=self._files.revision)
        files = find_checkpoint(model, for_texts=True) if self._model is None else None
        checkpoint = files or self._model
        assert checkpoint is not None
        settings = Settings(stage="documents", model=model, pooling=self._asked.pooling, window=window, documents=parts)
        if self._asked.output.predictions:
            settings = replace(settings, output=OutputSettings(predictions=True, vectors=self._asked.output.vectors))
        settings = resolve_model_keys(settings, checkpoint, self._tokenizer)
        if task == "query":
            settings = set_keys(settings, {"model.prefix": choose_query_prefix(files, settings.model)})
            source = ModelSource(checkpoint, settings, self._tokenizer, task)
            engine = self._load_for_texts(parts).share_weights(source, settings)
            self._for_texts[key] = engine
        else:
            self._for_texts = {key: build_engine(checkpoint, settings, tokenizer=self._tokenizer)}
        return self._for_texts[key]

    def __getstate__(self) -> dict[str, Any]:
        """Pickle without the weights. Their digests stay, so a cache keyed on the pickle notices a changed model."""
        if self._files and not self._digests:
            self._digests = self._files.digests()
        model = replace(self._settings.model, revision=self._files.revision) if self._files else self._settings.model
        if self._files and not self._files.revision:
            model = replace(model, name=str(self._files.folder.absolute()))
        return vars(self) | {
            "_settings": replace(self._settings, model=model),
            "_files": None,
            "_loaded": None,
            "_for_texts": {},
        }

    def _hash_checkpoint(self) -> dict[str, str]:
        """Hash the model's files. For a loaded model, use the files that it came from, if they are on this machine."""
        if self._files:
            return self._files.digests()
        origin = getattr(self._model, "name_or_path", None)
        if not origin:
            return {}
        try:
            return replace(find_model(origin, hub=Hub("model", download=False)), text_modules=()).digests()
        except WordtableError:
            return {}

    def _load(self) -> Engine:
        """Return the engine. It is made anew after unpickling, and after a caller's model has changed."""
        if _is_forked.is_set():  # OpenMP's threads do not survive a fork, and a second one would wait for them
            torch.set_num_threads(1)
        state = [] if self._model is None else _describe_state(self._model)
        if not self._loaded or self._loaded[1] != state:
            self._loaded = None
            self._for_texts = {}
            settings = self._settings
            if self._model is None and not self._files:
                self._files = find_checkpoint(settings.model)
                if self._files.digests() != self._digests:
                    raise WordtableError(
                        f"The files of {settings.model.name} have changed since this embedder was pickled.\n"
                        "Make a new one."
                    )
            model = self._files or self._model
            assert model is not None
            source = ModelSource(model, settings, self._tokenizer)
            if settings.output.predictions and find_classifier_kind(source.architectures) == "Sequence":
                source.require_classifier("Sequence")  # the engine for texts will run it
                settings = set_keys(settings, {"output.predictions": False})
            self._loaded = build_engine(source, settings), state
        return self._loaded[0]


def _read_presets() -> dict[str, dict[str, Any]]:
    """Read the model.* keys of each config file in conf/model."""
    paths = (path for path in (package_files("wordtable.conf") / "model").iterdir() if path.name.endswith(".yaml"))
    return {path.name.removesuffix(".yaml"): yaml.safe_load(path.read_bytes()) for path in paths}


def _find_named_checkpoint(model: ModelSettings) -> ModelFiles:
    try:
        return find_checkpoint(model)
    except NotOnHub as error:
        if model.name not in _read_presets():
            raise
        raise NotOnHub(f"{error}\nFor the preset of that name, call WordEmbedder.preset({model.name!r}).") from None


def _collect_rows(
    engine: Engine, groups: Iterable[Prepared], columns: Occurrences, projection: Projection | None
) -> pa.Table:
    tables = [
        table.cast(columns.schema)
        for prepared in groups
        for chunk in engine.embed(prepared, columns.output.stored_dtype, projection)
        for table in columns.make_tables(prepared, chunk.rows, chunk.arrays())
    ]
    return pa.concat_tables(tables or [columns.schema.empty_table()])


def _describe_state(model: torch.nn.Module) -> list[Any]:
    """Describe a caller's model so that training it, or switching its adapters, gives another description."""
    weights = [(one.data_ptr(), one.is_inference() or one._version) for one in model.parameters()]
    adapted: list[Any] = [one for one in model.modules() if hasattr(one, "base_layer")]
    return [*weights, *((list(layer.active_adapters), layer.disable_adapters) for layer in adapted)]


def _check_objects(model: Any, tokenizer: Any, **for_names: Any) -> None:
    is_loaded = isinstance(model, torch.nn.Module)
    if not (hasattr(model, "config") if is_loaded else isinstance(model, str | os.PathLike)):
        raise WordtableError(f"model is a {type(model).__name__}. Give a name, a folder or a model of transformers.")
    if is_loaded and tokenizer is None:
        raise WordtableError("A loaded model needs its tokenizer: WordEmbedder(model, tokenizer=tokenizer).")
    for name, value in for_names.items():
        if value and (tokenizer is not None if name == "tokenizer_options" else is_loaded):
            raise WordtableError(
                f"{name} only applies to loading by name, and you passed an object that is already loaded. Leave it "
                "out."
            )
    if is_loaded and any(one.is_meta for one in model.parameters()):
        raise WordtableError('Some weights of the model are offloaded. Give its name instead, with device_map="auto".')


def _list_entries(only: Path | Iterable[str] | None) -> list[str] | None:
    if only is None:
        return None
    if isinstance(only, str | os.PathLike):
        if isinstance(only, str) and "://" not in only and not os.path.exists(os.path.expanduser(only)):
            raise WordtableError(f"only={only!r} is not a file. For one word, give only=[{only!r}].")
        return read_word_list("only", os.fspath(only))
    entries = list(iterate("only", only))
    if not all(isinstance(entry, str) and entry.strip() for entry in entries):
        raise WordtableError("only takes words and phrases, each a string that is not blank.")
    return list(dict.fromkeys(entry.strip() for entry in entries))
