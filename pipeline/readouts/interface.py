"""The interface between the engine and what it reads from a model's states.

A readout's module must be importable without torch: a finished table is recognised by its columns, and the processes
that tokenize only plan. So it imports torch inside the functions that compute.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any, Literal

import numpy as np
import pyarrow as pa

from ..arrays import Ints
from ..errors import WordtableError
from ..pieces.batches import Answers, Requests
from ..pieces.layout import Layout, Tokenized
from ..settings.schema import Settings

if TYPE_CHECKING:
    import torch
    from torch import Tensor

    from .classifier import Classifier
    from .head import LanguageHead

ClassifierKind = Literal["Token", "Sequence"]  # as in AutoModelForTokenClassification


@dataclass(frozen=True)
class Layers:
    """A model's layers, as its config has them."""

    depth: int  # the number of the last one
    width: int
    labels: tuple[str, ...] = ()  # the names of a classifier's outputs
    chooses_label: bool = False  # they are classes that exclude each other


@dataclass(frozen=True)
class Needs:
    """What a readout needs of the model, beside the layers of model.layers."""

    layers: tuple[int, ...] = ()  # indices into `hidden_states`, from either end
    head_for: str | None = None  # the key that asks for the language-model head, which a refusal names
    masks: bool = False  # that is a masked model's head, and not a causal one's
    classifier: ClassifierKind | None = None

    @staticmethod
    def join(needs: Iterable["Needs"]) -> "Needs":
        needs = list(needs)
        return Needs(
            layers=tuple(dict.fromkeys(layer for one in needs for layer in one.layers)),
            head_for=next((one.head_for for one in needs if one.head_for), None),
            masks=any(one.masks for one in needs),
            classifier=next((one.classifier for one in needs if one.classifier), None),
        )


@dataclass(frozen=True)
class Chunk:
    """A run of rows whose results are held on the device at one time."""

    layout: Layout
    rows: range
    dim: int  # of `States.combined`
    device: "torch.device"
    tools: Mapping["Readout", Any] = field(default_factory=dict)  # see `Readout.equip`


@dataclass(frozen=True)
class States:
    """What the model gave for one batch. `Answers.tokens` index the tensors."""

    combined: "Tensor"  # [tokens, dim], the layers of model.layers after model.combine
    layers: Mapping[int, "Tensor"]  # [tokens, hidden], for each of `Needs.layers`
    ids: Ints  # [tokens]
    head: "LanguageHead | None"
    classifier: "Classifier | None"


@dataclass(frozen=True)
class Reading:
    """One readout's work on one chunk."""

    requests: Requests
    add: Callable[[States, Answers], None]  # called for each batch that answers some of the requests
    finish: Callable[[], dict[str, "Tensor"]]  # returns the readout's columns, with a value for each row of the chunk


class Readout(ABC):
    """Something that is read from the states. A subclass is a frozen dataclass, since it is pickled and hashed."""

    most_rows = 1 << 62  # of a chunk

    @classmethod
    @abstractmethod
    def from_settings(cls, settings: Settings, layers: Layers | None) -> Sequence["Readout"]:
        """Return the readouts of this kind that the settings ask for, if any."""

    @property
    def vector_names(self) -> Sequence[str]:
        """Name its vector columns. The engine projects them, and narrows them to output.dtype."""
        return ()

    @property
    def own_width(self) -> int | None:
        """Give the width of its vectors, if they are not made from model.layers."""
        return None

    @property
    def value_fields(self) -> Sequence[pa.Field]:
        """List its other columns."""
        return ()

    @property
    def classes(self) -> Mapping[str, list[str]]:
        """Give the names of the classes, for each of those columns that is a ClassLabel."""
        return {}

    @property
    def needs(self) -> Needs:
        return Needs()

    def check_model(self, settings: Settings, config: Any, name: str) -> None:
        """Refuse a model whose config shows that it cannot give this. No weights are loaded yet."""
        return

    def equip(self, source: Any, settings: Settings, device: "torch.device | None") -> Any:
        """Load this readout's extra resources from a `ModelSource`. The engine passes them as `chunk.tools[self]`.

        Without a device, only check that they could be loaded.
        """
        return None

    def find_dim(self, tools: Any, width: int) -> int:
        """Give the dimensions of the default column, if the states of model.layers have this width."""
        return width

    def plan(self, text: Tokenized) -> Any:
        """Precompute this readout's own arrays on the CPU. The result becomes `layout.plans[self]`."""
        return None

    def list_chunk_starts(self, layout: Layout) -> Ints | None:
        """List the rows at which a chunk may start, and the end of all, if some rows must stay together."""
        return None

    @abstractmethod
    def start(self, chunk: Chunk) -> Reading:
        """Say which states a chunk needs, and how to make its columns from them."""

    def look_up(self, chunk: Chunk, matrix: "Tensor") -> dict[str, "Tensor"]:
        """Make a chunk's columns from the input embedding matrix, for a static run."""
        names = [*self.vector_names, *(field.name for field in self.value_fields)]
        raise WordtableError(f"The column {names[0]} needs the model to run. Leave model.static out.")

    def make_column(self, name: str, values: np.ndarray, layout: Layout, rows: range) -> pa.Array:
        """Turn some rows' values of one of `value_fields` into Arrow."""
        return pa.array(values)
