"""A loaded model on its device: its shape, its backend and its precision."""

import logging
from collections.abc import Callable
from functools import cached_property
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..errors import WordtableError, cause
from ..pieces.tokenizer import Splitter
from ..pieces.windows import WindowShape
from ..pooling.pool import combine
from ..settings.schema import ModelSettings, WindowSettings
from ..words.text import Ints, Text
from . import backends, precision
from .device import default_batch_tokens, is_out_of_memory, native_precisions
from .files import ModelFiles
from .load import layer_indices, load_config, load_encoder, load_tokenizer, usable_positions

log = logging.getLogger(__name__)

# Given a question's name and a way to answer it, gives the answer that all workers go by.
Agree = Callable[[str, Callable[[], bool]], bool]


class Runner:
    """Making one loads and checks everything. `start` then picks the precision and moves the weights."""

    def __init__(self, files: ModelFiles, model: ModelSettings, window: WindowSettings, static: bool) -> None:
        self._files, self._settings, self.static = files, model, static
        self._config = load_config(files)
        self.layers = (0,) if static else layer_indices(model.layers, self._config, files.name)
        self.tokenizer = load_tokenizer(files)
        entries = self.tokenizer.backend_tokenizer.get_vocab_size(with_added_tokens=False)
        self.splitter = Splitter(self.tokenizer, None if static else model.prefix)
        self._family = backends.tuned_family(self._config) if model.backend == "auto" else None
        self.backend = "static" if static else "tuned" if self._family else "reference"
        self.precision = "fp32"
        self.matrix: Tensor = self._embedding_matrix(entries)
        self.shape: WindowShape | None = None
        self.dim = self.matrix.shape[1]
        if not static:
            causal, widths = self._examine()
            self.dim = sum(widths) if model.combine == "concat" else widths[0]
            self.shape = self._window_shape(window, causal)

    def start(self, device: torch.device, agree: Agree = lambda _, answer: answer()) -> None:
        self.device = device
        asked = self._settings.precision
        if self.static:
            self.matrix = self.matrix.to(device)
        elif asked == "auto":
            self._choose_precision(agree)
        else:
            self._use(asked)
            if asked != "fp32":
                slow = (
                    "" if asked in native_precisions(device) else f" This {device.type} also runs it slower than fp32."
                )
                log.warning("model.precision=%s runs as asked, unchecked against the fidelity limits.%s", asked, slow)
        self.batch_tokens = self._settings.batch_tokens or default_batch_tokens(device, self.matrix.shape[1])
        del self._encoder  # the backend holds what it needs

    def states(self, ids: Ints, lengths: Ints) -> Tensor:
        """[tokens, dim]: the chosen layers, combined."""
        return combine(self._forward(ids, lengths), self._settings.combine)

    @property
    def may_overflow(self) -> bool:
        return self.precision == "fp16" and self._settings.precision == "auto"

    def fall_back(self) -> None:
        log.warning("The model overflowed in fp16, so it goes on in fp32.")
        self._use("fp32")
        del self._encoder

    @cached_property
    def _encoder(self) -> Any:
        return load_encoder(self._files, self._config)

    def _use(self, name: str) -> None:
        self.precision = name
        build = backends.tuned if self._family else backends.reference
        self._forward = build(self._encoder, self.layers, name, self.device)

    def _choose_precision(self, agree: Agree) -> None:
        for name in native_precisions(self.device):
            if not precision.is_ruled_out(self._config, name):
                self._use(name)
                if agree(name, self._passes_trial):
                    return
            log.info("%s is not known to hold the fidelity limits in %s.", self._files.name, name)
        self._use("fp32")

    @torch.inference_mode()
    def _passes_trial(self) -> bool:
        assert self.shape
        pieces = self.splitter.split(precision.TRIAL_TEXTS, Text(precision.TRIAL_TEXTS))
        windows = [
            np.array([*self.splitter.head, *ids[: self.shape.capacity], *self.splitter.tail], np.int64)
            for ids in np.split(pieces.ids, pieces.edges[1:-1])
            if len(ids)
        ]
        exact = backends.reference(self._encoder, self.layers, "fp32", self.device)
        right = torch.cat([combine(exact(ids, np.array([len(ids)])), self._settings.combine) for ids in windows])
        try:
            found = self.states(np.concatenate(windows), np.array([len(ids) for ids in windows]))
        except RuntimeError as error:  # some families have an operation that does not run in 16 bits
            if is_out_of_memory(error):
                raise
            return False
        return precision.holds(found, right, self.precision)

    def _embedding_matrix(self, entries: int) -> Tensor:
        encoder = self._encoder
        try:
            matrix = encoder.get_input_embeddings().weight.detach()
        except (NotImplementedError, AttributeError):
            matrix = None
        if matrix is None or matrix.ndim != 2 or encoder.main_input_name != "input_ids":
            raise WordtableError(f"{self._files.name} is a {self._config.model_type} model, which does not read text.")
        added = self.tokenizer.backend_tokenizer.get_added_tokens_decoder()
        needed = max([entries, *(number + 1 for number, token in added.items() if not token.special)])
        if needed > len(matrix):
            raise WordtableError(
                f"The tokenizer of {self._files.name} has {needed:,} entries, and its model only {len(matrix):,}.\n"
                "They do not belong together. stage=adapt_model fits a model to a tokenizer."
            )
        return matrix

    @torch.inference_mode()
    def _examine(self) -> tuple[bool, list[int]]:
        """Whether the model reads only leftwards, and each chosen layer's width. An unknown family is tried."""
        if self._family:
            return self._family.is_causal(self._config), [self._config.hidden_size] * len(self.layers)
        forward = backends.reference(self._encoder, (*self.layers, -1), "fp32", torch.device("cpu"))
        last = len(self.matrix) - 1
        try:
            *states, top = forward(np.minimum([11, 12, 13, 11, 12, 14], last), np.array([3, 3]))
        except Exception as error:
            raise WordtableError(
                f"{self._files.name} does not give a state for each token of a text: {cause(error)}.\n"
                "Choose a text encoder or a language model."
            ) from None
        widths = [state.shape[1] for state in states]
        if len(set(widths)) > 1 and self._settings.combine != "concat":
            raise WordtableError(f"model.layers differ in width ({widths}). Set model.combine=concat.")
        return bool((top[0] - top[3]).norm() <= 1e-6 * top[0].norm()), widths

    def _window_shape(self, window: WindowSettings, causal: bool) -> WindowShape:
        limit = usable_positions(self._encoder)
        size = window.size or min(limit, 2048)
        if size > limit:
            raise WordtableError(f"window.size={size} is more than {self._files.name} takes. Its limit is {limit}.")
        frame = len(self.splitter.head) + len(self.splitter.tail)
        if size <= frame:
            raise WordtableError(
                f"A window of {size} tokens has no room beside the {frame} of the special tokens and model.prefix.\n"
                "Raise window.size, or shorten the prefix."
            )
        capacity = size - frame
        if window.overlap is not None and window.overlap >= capacity:
            raise WordtableError(
                f"window.overlap={window.overlap} leaves no room: a window holds {capacity} pieces of text. Lower it."
            )
        overlap = min(size // 4, capacity // 2) if window.overlap is None else window.overlap
        return WindowShape(capacity, overlap, causal)
