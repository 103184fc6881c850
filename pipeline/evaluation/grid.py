"""Every layer and every pooling from one pass of the model."""

import logging
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass, replace
from typing import get_args

import numpy as np

from ..corpus.documents import Document
from ..engine import Engine
from ..job.progress import Progress
from ..model.device import choose_device
from ..model.files import find_model
from ..model.load import depth_of, load_config
from ..settings.schema import Pooling, Settings
from ..words.rows import in_groups
from ..words.targets import Targets

log = logging.getLogger(__name__)

POOLINGS: tuple[str, ...] = get_args(Pooling)


@dataclass(frozen=True)
class Scores:
    measure: str
    values: np.ndarray  # [poolings, layers]
    lower_is_better: bool
    basis: str  # what was scored


class Grid:
    def __init__(self, settings: Settings) -> None:
        model = settings.model
        files = find_model(model.name, model.revision, trust_remote_code=model.trust_remote_code)
        self.layers = depth_of(load_config(files), files.name) + 1
        every_layer = replace(model, layers=tuple(range(self.layers)), combine="concat", static=False)
        self._engine = Engine(files, replace(settings, model=every_layer))
        runner = self._engine.runner
        runner.start(choose_device(model.device))
        self.hidden = runner.dim // self.layers
        log.info("%s runs on %s: %s backend, %s.", model.name, runner.device, runner.backend, runner.precision)

    def words(self, documents: Iterable[Document], targets: Targets | None = None) -> Iterator[tuple[str, np.ndarray]]:
        """Each row's word and its vectors, [poolings, layers, hidden], in order."""
        total = sum(document.size for document in documents) if isinstance(documents, list) else None
        with closing(Progress("Embedding", total, bar=True)) as progress:
            for group in in_groups(documents, 20_000):
                prepared = self._engine.prepare(group, targets)
                for part in self._engine.embed(prepared, "float32", poolings=POOLINGS):
                    vectors = np.stack(prepared.vectors(part), axis=1).reshape(
                        len(part.rows), len(POOLINGS), self.layers, -1
                    )
                    yield from zip(prepared.rows.words[part.rows.start : part.rows.stop], vectors, strict=True)
                progress.words += len(prepared.rows.words)
                progress.advance(sum(document.size for document in group))


def unit(vectors: np.ndarray) -> np.ndarray:
    """Scaled to length 1 along the last axis. Zeros stay zeros."""
    return vectors / np.maximum(np.linalg.norm(vectors, axis=-1, keepdims=True), 1e-30)
