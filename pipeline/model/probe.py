"""Finding out how a model behaves, by running transformers' forward pass in fp32 on a few made-up windows."""

import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..arrays import Ints
from ..errors import WordtableError, cause
from .device import is_out_of_memory, running_on
from .placement import Widened
from .precision import is_exact
from .reference import ReferenceBackend
from .source import ModelSource

log = logging.getLogger(__name__)

# Windows end to end and their lengths, to the states [tokens, hidden] of some layers.
Forward = Callable[[Ints, Ints], list[Tensor]]

_PIECES = 24
_PADDED_ON_A_CPU = 96  # longer windows gain nothing there from sharing a batch


class CannotRun(WordtableError):
    """The model fails on some windows, for a reason other than a lack of memory."""


def run_windows(forward: Forward, windows: Sequence[Ints]) -> list[Tensor]:
    return forward(np.concatenate(windows), np.array([len(window) for window in windows]))


@dataclass(frozen=True)
class Prober:
    """Runs one model as transformers would in fp32, wherever and in whatever type its weights are held."""

    model: Any
    source: ModelSource
    size: int  # tokens in a window
    device: torch.device
    after_each: Callable[[int], None]
    # The errors that may not happen again, such as those of a device. What is found after one must not be cached.
    incidents: list[str]

    def note_failure(self, error: Exception) -> None:
        """Note a failure, unless it is of a kind by which a model rejects its arguments."""
        if isinstance(error, RuntimeError | MemoryError | OSError):
            self.incidents.append(cause(error))

    def run_exactly(self, windows: Sequence[Ints], padded_to: int = 0) -> list[Tensor]:
        """Return every layer's states. By default each window runs alone."""
        forward = ReferenceBackend(self.model, None, self.device, padded_to)
        try:
            with running_on(self.device, "fp32"), Widened(self.model, self.device, self.after_each):
                return run_windows(forward, windows)
        except Exception as error:  # a model that cannot read text alone fails in a way of its own
            self.note_failure(error)
            if is_out_of_memory(error):
                raise WordtableError(
                    f"{self.device} is out of memory for {self.source.name}. Set model.device_map=auto."
                ) from None
            raise CannotRun(
                f"{self.source.name} does not give a state for each token of a text: {cause(error)}.\n"
                "Choose a text encoder or a language model."
            ) from None

    def make_window(self, pieces: int, seed: int = 0) -> Ints:
        """Draw a window from the model's own vocabulary. With the same seed, a shorter one is its beginning."""
        ids = self.source.ordinary_ids
        drawn = ids[(np.random.default_rng(seed).random(pieces) * len(ids)).astype(np.int64)]
        return self._add_special_tokens(drawn)

    def make_probe_windows(self, seed: int = 0) -> list[Ints]:
        """Make a window that passes the reach of any local attention, and a short one that begins alike."""
        reach = getattr(self.model.config, "local_attention", None)
        longest = self.make_window(_PIECES + (reach // 2 if isinstance(reach, int) else 0), seed)
        other = self.make_window(5, seed + 1)
        other[: len(self.source.splitter.head) + 1] = longest[: len(self.source.splitter.head) + 1]
        return [longest, other]

    def make_windows(self, texts: Sequence[str]) -> list[Ints]:
        """Tokenize built-in texts. Where the tokenizer knows little of them, add windows of its own entries."""
        windows = []
        known = 0
        for text in texts:
            try:
                ids = self.source.splitter.split([text], np.zeros(1, np.int64)).ids
            except WordtableError:  # it has no unknown token
                continue
            if len(ids):
                windows.append(self._add_special_tokens(ids))
            known += int((ids != self.source.splitter.unknown_id).sum())
        if known < 100:
            windows += [self.make_window(50, seed) for seed in range(3)]
        return sorted(windows, key=len, reverse=True)

    def is_causal(self, windows: Sequence[Ints], exact: list[Tensor]) -> bool:
        """Tell whether the first piece has the same last state in two windows that then go on differently."""
        first = len(self.source.splitter.head)
        one, other = exact[-1][first], exact[-1][len(windows[0]) + first]
        return bool((one - other).norm() <= 2e-5 * one.norm())

    def find_padding_limit(self, windows: Sequence[Ints], exact: list[Tensor], layers: Sequence[int]) -> int:
        """Return the length up to which a window's states do not depend on its neighbours in a padded batch."""
        length = min(self.size, _PADDED_ON_A_CPU) if self.device.type == "cpu" else self.size
        longest = self.make_window(length, seed=2)[:length]
        for _ in range(2):  # another process may have held the memory for a moment
            try:
                found = self.run_exactly([longest, *windows], padded_to=length)
            except WordtableError as error:  # some models take no batch at all
                log.info("A batch of windows fails in the probe: %s.", cause(error))
            else:
                return length if all(is_exact(found[layer][length:], exact[layer]) for layer in layers) else 0
        return 0

    def _add_special_tokens(self, ids: Ints) -> Ints:
        head, tail = self.source.splitter.head, self.source.splitter.tail
        return np.array([*head, *ids[: self.size - len(head) - len(tail)], *tail], np.int64)
