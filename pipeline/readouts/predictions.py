"""The labels and logits of a checkpoint's own classifier: for each word, or for each text."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import pyarrow as pa

from ..arrays import ranges
from ..errors import Suggestion, WordtableError
from ..pieces.batches import Answers, request_pieces
from ..pieces.layout import Layout, Tokenized
from ..pieces.windows import CUT
from ..settings.schema import Settings
from ..transfer import to_device
from ..vector_columns import LOGITS
from .interface import Chunk, ClassifierKind, Layers, Needs, Reading, Readout, States
from .texts import TextPlan, list_text_windows, plan_text_windows

if TYPE_CHECKING:
    import torch
    from torch import Tensor

PREDICTION = "prediction"


@dataclass(frozen=True)
class Predictions(Readout):
    kind: ClassVar[ClassifierKind]
    labels: tuple[str, ...] = ()  # the name of each logit
    chooses_label: bool = True

    @classmethod
    def from_settings(cls, settings: Settings, layers: Layers | None) -> Sequence["Predictions"]:
        if not settings.output.predictions or (settings.unit == "text") != (cls.kind == "Sequence"):
            return []
        return [cls(layers.labels, layers.chooses_label) if layers else cls()]

    @property
    def value_fields(self) -> Sequence[pa.Field]:
        logits = pa.field(LOGITS, pa.list_(pa.float32(), len(self.labels)))
        return [pa.field(PREDICTION, pa.int64()), logits] if self.chooses_label else [logits]

    @property
    def classes(self) -> Mapping[str, list[str]]:
        return {PREDICTION: list(self.labels)} if self.chooses_label else {}

    @property
    def needs(self) -> Needs:
        return Needs(layers=(-1,), classifier=self.kind)

    def check_model(self, settings: Settings, config: Any, name: str) -> None:
        if settings.static:
            raise WordtableError("output.predictions needs the model to run. Leave model.static out.")
        if settings.unit == "text" and settings.documents.in_context:
            raise WordtableError(
                "output.predictions classifies each text alone, so it cannot be combined with "
                "documents.in_context=true.",
                suggestions=[Suggestion("To read each part alone", {"documents.in_context": False})],
            )
        if self.chooses_label and len(set(self.labels)) < len(self.labels):
            raise WordtableError(
                f"output.predictions needs a name for each class, and {name} gives several classes the same one.\n"
                "Correct id2label in its config.json."
            )

    def make_column(self, name: str, values: np.ndarray, layout: Layout, rows: range) -> pa.Array:
        if name == LOGITS:  # these stay zeros in a row without pieces, since Parquet loses a null fixed-size list
            return pa.FixedSizeListArray.from_arrays(pa.array(values.reshape(-1)), len(self.labels))
        return pa.array(values, mask=layout.alignment.count[rows.start : rows.stop] == 0)

    def _name_columns(self, logits: "Tensor") -> dict[str, "Tensor"]:
        return {PREDICTION: logits.argmax(1), LOGITS: logits} if self.chooses_label else {LOGITS: logits}


@dataclass(frozen=True)
class WordPredictions(Predictions):
    """Reads a token classifier at each word's first piece."""

    kind = "Token"

    def start(self, chunk: Chunk) -> Reading:
        import torch

        alignment, windows = chunk.layout.alignment, chunk.layout.windows
        assert windows
        span = slice(chunk.rows.start, chunk.rows.stop)
        row = np.flatnonzero(alignment.count[span])
        piece = alignment.solid[alignment.first[span][row]]
        window = windows.of_row[span][row]
        is_cut = window == CUT
        window[is_cut] = windows.choose_for_pieces(piece[is_cut])
        logits = torch.zeros(len(chunk.rows), len(self.labels), device=chunk.device)

        def add(states: States, answers: Answers) -> None:
            assert states.classifier
            found = states.classifier.classify(states.layers[-1], states.ids, answers.tokens[None])
            logits[to_device(row[answers.requests], chunk.device)] = found[0]

        return Reading(request_pieces(chunk.layout, row, window, piece), add, lambda: self._name_columns(logits))


@dataclass(frozen=True)
class TextPredictions(Predictions):
    """Runs a sequence classifier on each window of a text, and averages the windows' logits by their pieces."""

    kind = "Sequence"

    def equip(self, source: Any, settings: Settings, device: "torch.device | None") -> tuple[int, int]:
        return len(source.splitter.head), len(source.splitter.tail)

    def plan(self, text: Tokenized) -> TextPlan:
        return plan_text_windows(text)

    def start(self, chunk: Chunk) -> Reading:
        import torch

        windows = list_text_windows(chunk, chunk.layout.plans[self], *chunk.tools[self])
        owner = np.repeat(np.arange(len(windows.lengths)), windows.lengths)
        logits = torch.zeros(len(chunk.rows), len(self.labels), device=chunk.device)

        def add(states: States, answers: Answers) -> None:
            assert states.classifier
            mine = owner[answers.requests]  # a window is never divided between batches
            for length in np.unique(windows.lengths[mine]):  # windows of one length need no padding
                is_chosen = windows.lengths[mine] == length
                tokens = answers.tokens[is_chosen].reshape(-1, length)
                chosen = mine[is_chosen][::length]
                found = states.classifier.classify(states.layers[-1], states.ids, tokens)
                share = to_device(windows.share[chosen], chunk.device)
                logits.index_add_(0, to_device(windows.row[chosen], chunk.device), found * share[:, None])

        position = ranges(np.zeros_like(windows.lengths), windows.lengths)
        return Reading(windows.request(chunk, owner, position), add, lambda: self._name_columns(logits))
