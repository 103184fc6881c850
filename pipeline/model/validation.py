"""Checks each way of running a model against transformers' own forward pass in fp32, which is the baseline."""

import contextlib
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..arrays import Ints
from ..checkpoint.weights import Weights
from ..errors import Suggestion, WordtableError, cause
from ..readouts.classifier import check_classifier
from ..readouts.head import check_head, make_wrong_kind_error
from ..readouts.interface import ClassifierKind, Needs
from ..settings.schema import ModelSettings
from .checks import choose_layers
from .device import is_out_of_memory, running_on
from .linear import BorrowedWeights
from .placement import UpcastMode
from .precision import is_exact
from .probe import CannotRun, Prober, run_windows
from .reference import ReferenceBackend, find_input_matrix
from .tuned import TunedBackend, find_family, find_operations, has_standard_modules

log = logging.getLogger(__name__)

_REDRAWS = 3


@dataclass(frozen=True)
class ModelProfile:
    """What the probe has found. It is valid for as long as the checkpoint, settings and machine stay the same."""

    runs_whole: bool  # a multimodal model is called as a whole, and not through its text tower
    widths: list[int]  # of every layer
    causal: bool
    is_tuned: bool
    padded_to: int  # see `ReferenceBackend`


def list_layers(model: ModelSettings, needs: Needs, widths: list[int], name: str) -> tuple[int, ...]:
    """List the layers of model.layers and then those that the readouts need, counted from the start."""
    needed = (min(layer, len(widths) - 1) % len(widths) for layer in needs.layers)
    return (*choose_layers(model, widths, name), *needed)


class Validator:
    """Probes a model while its weights are still memory-mapped, and compares backends with the baseline."""

    def __init__(self, prober: Prober, weights: Weights, model: ModelSettings, needs: Needs) -> None:
        self._prober, self._windows, self._exact = _run_baseline(prober, weights)
        self._weights = weights
        self._name = prober.source.name
        self._device = prober.device
        widths = [state.shape[1] for state in self._exact]
        self._layers = list_layers(model, needs, widths, self._name)
        causal = self._prober.is_causal(self._windows, self._exact)
        if causal:
            self._check_bos(model)
        if needs.head_for:
            self._check_head(needs, causal)
        if needs.classifier:
            self._check_classifier(needs.classifier)
        self._tuned = self._validate_tuned() if model.backend == "auto" and not model.device_map else None
        padded_to = 0 if self._tuned else self._validate_reference()
        self.profile = ModelProfile(
            self._prober.model is not weights.text, widths, causal, bool(self._tuned), padded_to
        )

    def is_exact(self, forward: Any) -> bool:
        """Tell whether a backend in fp32 gives the same states as transformers on the probe's windows."""
        return self.agrees(forward, self._windows, [self._exact[layer] for layer in self._layers], is_exact, "fp32")

    def reject_tuned(self) -> None:
        """Change the profile to the reference backend, after the tuned one has failed with its converted weights."""
        log.warning("The tuned backend does not agree with transformers for %s in fp32 here.", self._name)
        self._tuned = None
        self.profile = replace(self.profile, is_tuned=False, padded_to=self._validate_reference())

    def run_trial(self, texts: Sequence[str]) -> tuple[list[Ints], list[Tensor]]:
        """Return windows made from `texts`, and their fp32 states. The tuned backend is used if possible, for speed."""
        windows = self._prober.make_windows(texts)
        if not self._tuned:
            exact = self._prober.run_exactly(windows)
            return windows, [exact[layer] for layer in self._layers]
        with running_on(self._device, "fp32"):
            return windows, run_windows(self._tuned, windows)

    def _validate_tuned(self) -> TunedBackend | None:
        """Build the tuned backend, if the model's family has one and it agrees with transformers.

        The comparison is in fp32, because the rounding of a lower precision would hide a small bug. It runs the
        device's own operations, except that the products borrow the model's weights.
        """
        model = self._prober.model
        if not find_family(model):
            return None

        def borrow(layers: Any) -> BorrowedWeights:
            return BorrowedWeights(layers, self._prober.after_each)

        ops = find_operations(self._device)(self._device, borrow, find_input_matrix(model).device)
        try:
            tuned = TunedBackend(model, self._layers, ops)
        except AttributeError as error:
            if has_standard_modules(model):  # so the bug is in our code for the family
                error.add_note("The tuned backend is at fault. model.backend=reference runs without it.")
                raise
            log.info("%s has modules that are not transformers' own, so it cannot run tuned.", self._name)
            return None
        if not self.is_exact(tuned):
            log.info("The tuned backend does not agree with transformers for %s.", self._name)
            return None
        return tuned

    def _validate_reference(self) -> int:
        """Check that the model is deterministic, and return the length up to which its windows may be padded."""
        again = self._prober.run_exactly(self._windows)
        if not all(is_exact(found, exact) for found, exact in zip(again, self._exact, strict=True) if found.shape[1]):
            raise WordtableError(f"{self._name} gives different vectors each time that it reads the same text.")
        padded_to = self._prober.find_padding_limit(self._windows, self._exact, self._layers)
        if not padded_to:
            log.info("Batching fails or changes the vectors of %s, so each window runs alone.", self._name)
        return padded_to

    def agrees(
        self,
        forward: Any,
        windows: list[Ints],
        exact: list[Tensor],
        agree: Callable[[Tensor, Tensor], bool],
        precision: str,
    ) -> bool:
        """Tell whether the backend `forward` reproduces `exact`, the fp32 states of `windows` at each chosen layer.

        The backend runs in `precision`, and `agree` compares two layers' states. Return False if the backend fails.
        """
        failures: tuple[type[Exception], ...] = (RuntimeError, ValueError)  # some operations do not run in 16 bits
        if isinstance(forward, ReferenceBackend):  # in the tuned one, a TypeError is a mistake of ours
            failures += (TypeError,)
        try:
            with running_on(self._device, precision):
                found = run_windows(forward, windows)
        except failures as error:
            if is_out_of_memory(error):
                raise
            self._prober.note_failure(error)
            log.info("The %s backend fails in %s: %s.", forward.name, precision, cause(error))
            return False
        return all(agree(state, right) for state, right in zip(found, exact, strict=True))

    def _check_head(self, needs: Needs, causal: bool) -> None:
        whole = self._weights.whole
        ids = self._windows[0]
        if causal == needs.masks:
            raise make_wrong_kind_error(needs, self._name)
        with running_on(self._device, "fp32"):
            window = torch.from_numpy(ids).to(self._device)
            with UpcastMode(whole, self._device, self._prober.after_each):
                logits = getattr(whole(input_ids=window[None]), "logits", None)
            if logits is None or logits.ndim != 3:
                raise WordtableError(f"{needs.head_for} needs a language-model head, and {self._name} has none.")
            check_head(whole, needs, self._name, ids, self._exact[-1][: len(ids)], logits[0])

    def _check_classifier(self, kind: ClassifierKind) -> None:
        whole = self._weights.whole
        ids = self._windows[0]
        with running_on(self._device, "fp32"):
            window = torch.from_numpy(ids).to(self._device)[None]
            with UpcastMode(whole, self._device, self._prober.after_each):
                logits = whole(input_ids=window, attention_mask=torch.ones_like(window)).logits
            check_classifier(whole, kind, self._name, ids, self._exact[-1][: len(ids)], logits)

    def _check_bos(self, model: ModelSettings) -> None:
        """Require model.bos for a model that turned out to be causal, although its config did not show that."""
        if model.bos is None and not self._prober.source.splitter.head:
            raise WordtableError(
                f"{self._name} is a causal model, and its windows do not start with a BOS token. Every word at the "
                "start of a window would get nearly the same vector.",
                suggestions=[
                    Suggestion("To put a token there", {"model.bos": True}),
                    Suggestion("To go without one", {"model.bos": False}),
                ],
            )


def _run_baseline(prober: Prober, weights: Weights) -> tuple[Prober, list[Ints], list[Tensor]]:
    """Run transformers in fp32 on random windows. Return the prober, the windows and each layer's states.

    `prober` runs the model's text tower. For a multimodal model, the returned one runs the whole model instead if
    the tower cannot be called alone, or if the whole model gives other states for the same text.
    """
    is_encoder_decoder = getattr(getattr(weights.headless, "config", None), "is_encoder_decoder", False)
    is_multimodal = weights.headless is not weights.text and not is_encoder_decoder
    whole = replace(prober, model=weights.headless)
    windows = prober.make_probe_windows()
    try:
        states = prober.run_exactly(windows)
    except CannotRun as error:
        if not is_multimodal:
            raise
        try:
            prober, states = whole, whole.run_exactly(windows)
        except CannotRun:
            raise error from None
    # One damaged embedding must not stop the job here. It is reported later, with the word that has it.
    for seed in range(1, _REDRAWS + 1):
        if not states[-1].isfinite().all():
            windows = prober.make_probe_windows(2 * seed)
            states = prober.run_exactly(windows)
    if not states[-1].isfinite().all():
        raise WordtableError(f"{prober.source.name} gives NaN or infinite vectors in fp32. Its weights may be damaged.")
    if is_multimodal:
        with contextlib.suppress(CannotRun):
            other = whole.run_exactly(windows)
            if other[-1].shape == states[-1].shape and not is_exact(other[-1], states[-1]):
                return whole, windows, other
    return prober, windows, states
