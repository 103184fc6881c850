"""Word vectors from Python."""

import os
from collections.abc import Iterable, Iterator, Sequence
from typing import Any

import pyarrow as pa

from .corpus.documents import MAX_DOCUMENT_CHARS, Document, Unreadable, check_unicode, too_long
from .corpus.given import with_words
from .engine import Engine
from .errors import WordtableError
from .model.device import choose_device
from .model.files import find_model
from .settings.declare import build
from .settings.schema import ModelSettings, Settings
from .table.columns import Occurrences
from .words.rows import in_groups


class WordEmbedder:
    """The code of `stage=extract`, for documents in memory. Each argument means what its config key means.

    >>> embedder = WordEmbedder("google-bert/bert-base-multilingual-cased", layers=[-1])
    >>> table = embedder.embed(["Running text", ["words", "of", "my own"]])
    """

    def __init__(
        self,
        model: str | os.PathLike[str] = ModelSettings.name,
        *,
        revision: str | None = None,
        layers: Sequence[int] = (-1,),
        combine: str = "mean",
        pooling: str = "mean",
        prefix: str | None = None,
        static: bool = False,
        precision: str = "auto",
        backend: str = "auto",
        rule: str = "unicode",
        window_size: int | None = None,
        window_overlap: int | None = None,
        dtype: str = "float32",
        context_chars: int = 0,
        batch_tokens: int | None = None,
        device: str | None = None,
        trust_remote_code: bool = False,
    ) -> None:
        values: dict[str, Any] = {
            "model": {
                "name": os.fspath(model),
                "revision": revision,
                "layers": layers,
                "combine": combine,
                "prefix": prefix,
                "static": static,
                "precision": precision,
                "backend": backend,
                "batch_tokens": batch_tokens,
                "device": device and str(device),
                "trust_remote_code": trust_remote_code,
            },
            "pooling": pooling,
            "words": {"rule": rule},
            "window": {"size": window_size, "overlap": window_overlap},
            "output": {"dtype": dtype, "context_chars": context_chars},
        }
        settings = build(Settings, values)
        chosen = choose_device(settings.model.device)
        self._engine = Engine(find_model(settings.model.name, revision, trust_remote_code=trust_remote_code), settings)
        self._engine.runner.start(chosen)
        self._columns = Occurrences(self._engine.runner.dim, dtype, context_chars)

    def embed(self, documents: Iterable[str | Sequence[str]]) -> pa.Table:
        """A row for each word. A document is running text, or a list of your own words; its doc_id is its index."""
        if isinstance(documents, str):
            raise WordtableError("embed takes a list of documents. For one text, call embed([text]).")
        tables = [self._columns.schema.empty_table()]
        for group in in_groups(_documents(documents)):
            prepared = self._engine.prepare(group)
            for part in self._engine.embed(prepared, self._columns.dtype):
                tables.append(prepared.occurrences(part, self._columns))
        return pa.concat_tables(tables[1:] or tables)


def _documents(items: Iterable[str | Sequence[str]]) -> Iterator[Document]:
    for index, item in enumerate(items):
        words = list(item) if isinstance(item, Iterable) and not isinstance(item, str | dict) else None
        if isinstance(item, str):
            document = Document(item)
        elif words is not None and all(isinstance(word, str) for word in words):
            document = with_words(words)
        else:
            raise WordtableError(f"Document {index} is {repr(item)[:60]}. Give a string, or a list of strings.")
        if len(document.text) > MAX_DOCUMENT_CHARS:
            raise too_long(f"Document {index}")
        try:
            check_unicode(document.text)
        except Unreadable as problem:
            raise WordtableError(f"Document {index} cannot be read: {problem}. Remove that character.") from None
        document.index, document.id = index, str(index)
        yield document
