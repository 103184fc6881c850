"""Every layer and every pooling from one pass of the model."""

import logging
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from ..checkpoint.defaults import resolve_model_keys
from ..checkpoint.files import find_checkpoint
from ..chunks import VectorChunk
from ..corpus.documents import Document
from ..engine import build_engine
from ..readouts.interface import Readout
from ..readouts.pooling import Pooling
from ..runtime.progress import Progress
from ..settings.recorded import shorten_location
from ..settings.schema import Pooling as PoolingMethod
from ..settings.schema import Settings
from ..words.rows import group_documents
from ..words.selection import Selection
from ..words.targets import Targets

log = logging.getLogger(__name__)

POOLINGS: tuple[str, ...] = get_args(PoolingMethod)


@dataclass(frozen=True)
class Scores:
    measure: str
    values: np.ndarray  # [poolings, layers]
    lower_is_better: bool
    basis: str  # what was scored
    methods: tuple[str, ...] = ()  # of stage=align. `values` has a row for each, after those of the poolings

    @property
    def names(self) -> tuple[str, ...]:
        return (*POOLINGS, *self.methods)


class AllLayersEmbedder:
    def __init__(self, settings: Settings, more: Sequence[Readout] = ()) -> None:
        model = replace(settings.model, layers="all", combine="concat", static=False)
        files = find_checkpoint(model)
        settings = resolve_model_keys(replace(settings, model=model), files)
        self._settings = settings
        readouts = [Pooling(method, column=method) for method in POOLINGS]
        engine = build_engine(files, settings, readouts=[*readouts, *more])
        self._engine = engine
        self.prefix = settings.model.prefix
        self.model_name = shorten_location(model.name)
        self.layers = len(engine.widths)
        self.hidden = max(engine.widths)
        log.info("%s runs on %s: %s backend, %s.", model.name, engine.device, engine.backend, engine.precision)

    def embed(self, documents: Iterable[Document], targets: Targets | None = None) -> Iterator[tuple[str, np.ndarray]]:
        """Yield each row's word and its vectors, [poolings, layers, hidden]. A narrower layer is padded with zeros."""
        total = sum(document.size for document in documents) if isinstance(documents, list) else None
        for chunk in self.read_chunks(group_documents(documents, 20_000), total, targets):
            words = chunk.prepared.rows.words[chunk.rows.start : chunk.rows.stop].to_pylist()
            arrays = chunk.arrays()
            vectors = np.zeros((len(words), len(POOLINGS), self.layers, self.hidden), np.float32)
            for layer, states in enumerate(self.split_layers(np.stack([arrays[name] for name in POOLINGS], axis=1))):
                vectors[:, :, layer, : states.shape[-1]] = states
            yield from zip(words, vectors, strict=True)

    def read_chunks(
        self, groups: Iterable[list[Document]], total: int | None, targets: Targets | None = None
    ) -> Iterator[VectorChunk]:
        """Run the model on groups of documents, which have `total` bytes."""
        preparer = self._engine.make_preparer(Selection(self._settings.words, targets))
        with closing(Progress("Embedding", total, bar=True)) as progress:
            for group in groups:
                prepared = preparer.prepare(group)
                yield from self._engine.embed(prepared)
                progress.words += len(prepared.rows)
                progress.advance(sum(document.size for document in group))

    def split_layers(self, vectors: np.ndarray) -> list[np.ndarray]:
        return np.split(vectors, np.cumsum(self._engine.widths)[:-1], axis=-1)


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scale to length 1 along the last axis. Zeros stay zeros."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
