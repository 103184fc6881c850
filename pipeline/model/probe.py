"""The probe: finds out how a model behaves, by running transformers' fp32 forward pass on a few random windows."""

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
from .placement import UpcastMode
from .precision import is_exact
from .reference import ReferenceBackend
from .source import ModelSource

log = logging.getLogger(__name__)

# Takes concatenated token ids and the windows' lengths. Returns the states, [tokens, hidden], of some layers.
Forward = Callable[[Ints, Ints], list[Tensor]]

_PIECES = 24
_PADDED_ON_A_CPU = 96  # on a CPU, padding longer windows into one batch gains no speed


class CannotRun(WordtableError):
    """The model fails on some windows, for a reason other than a lack of memory."""


def run_windows(forward: Forward, windows: Sequence[Ints]) -> list[Tensor]:
    return forward(np.concatenate(windows), np.array([len(window) for window in windows]))


@dataclass(frozen=True)
class Prober:
    """Runs a model through transformers in fp32, whatever the device and dtype of its weights."""

    model: Any
    source: ModelSource
    size: int  # tokens in a window
    device: torch.device
    after_each: Callable[[int], None]
    # Errors that may not recur, such as a device's. If there was one, the probe's result must not be cached.
    transient_errors: list[str]

    def note_failure(self, error: Exception) -> None:
        """Append the error to `transient_errors`, unless its type shows that a retry would fail in the same way."""
        if isinstance(error, RuntimeError | MemoryError | OSError):
            self.transient_errors.append(cause(error))

    def run_exactly(self, windows: Sequence[Ints], padded_to: int = 0) -> list[Tensor]:
        """Run transformers in fp32 and return every layer's states. By default each window is its own batch."""
        forward = ReferenceBackend(self.model, None, self.device, padded_to)
        try:
            with running_on(self.device, "fp32"), UpcastMode(self.model, self.device, self.after_each):
                return run_windows(forward, windows)
        except Exception as error:  # a model that needs other inputs than text can raise any error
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
        """Draw a window of random tokens. With the same seed, a shorter window is a prefix of a longer one."""
        ids = self.source.ordinary_ids
        drawn = ids[(np.random.default_rng(seed).random(pieces) * len(ids)).astype(np.int64)]
        return self._add_special_tokens(drawn)

    def make_probe_windows(self, seed: int = 0) -> list[Ints]:
        """Make a window longer than any local attention's reach, and a short one that has the same first token."""
        reach = getattr(self.model.config, "local_attention", None)
        longest = self.make_window(_PIECES + (reach // 2 if isinstance(reach, int) else 0), seed)
        other = self.make_window(5, seed + 1)
        other[: len(self.source.splitter.head) + 1] = longest[: len(self.source.splitter.head) + 1]
        return [longest, other]

    def make_windows(self, texts: Sequence[str]) -> list[Ints]:
        """Tokenize the built-in texts. If most of their tokens are unknown, add windows of random tokens."""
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
        """Tell whether the model is causal: the first token then has the same final state in both probe windows."""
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
