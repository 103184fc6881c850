"""Loads a model onto its device, with a backend and a precision that were checked against transformers."""

import logging
import tempfile
from collections.abc import Callable, Collection
from dataclasses import dataclass, replace
from functools import cached_property, partial
from importlib.metadata import version
from importlib.util import find_spec
from typing import Any

import numpy as np
import torch
from torch import Tensor

from ..checkpoint.token_modules import find_output_width
from ..checkpoint.weights import Weights
from ..errors import WordtableError
from ..pieces.windows import WindowShape
from ..readouts.classifier import Classifier
from ..readouts.head import CausalHead, LanguageHead, load_head
from ..readouts.interface import Needs
from ..settings.schema import Settings
from ..storage.hub import recall, remember
from .attention import has_varlen
from .checks import choose_layers
from .device import DTYPES, choose_batch_tokens, running_on
from .environment import describe_environment
from .linear import make_linear
from .mapped_pages import MappedPages
from .placement import place_model
from .precision import (
    CHOOSING,
    TOO_COARSE_FOR_LABELS,
    TRIAL_TEXTS,
    is_faithful,
    list_precisions,
    list_trial_texts,
    log_if_unchecked,
)
from .probe import Forward, Prober, run_windows
from .reference import ReferenceBackend
from .rounded_head import choose_head, gains_from_rounding
from .source import ModelSource
from .timing import order_by_speed
from .tuned import TunedBackend, find_operations
from .validation import ModelProfile, Validator, list_layers

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoder:
    """A model that is ready to run batches."""

    forward: TunedBackend | ReferenceBackend  # returns the layers of model.layers, then those of `Needs.layers`
    precision: str
    widths: list[int]  # of the chosen layers
    shape: WindowShape
    batch_tokens: int
    pads: bool  # a batch takes as much memory as if every window were its longest
    head: LanguageHead | None = None
    scratch: Any = None  # a temporary folder that lives as long as the model
    token_modules: torch.nn.Module | None = None  # applied to the last layer's states before pooling
    classifier: Classifier | None = None


def load_encoder(
    source: ModelSource, settings: Settings, needs: Needs, device: torch.device, ruled_out: Collection[str] = ()
) -> Encoder:
    """Load the model in the requested precision, or else in the fastest one whose sample vectors match fp32."""
    listed = list_precisions(settings.model, source.config, device, keep_fp32=bool(needs.head_for))
    if needs.classifier and settings.model.precision in CHOOSING:
        listed = [precision for precision in listed if precision not in TOO_COARSE_FOR_LABELS]
    if device.type == "cpu":
        listed = order_by_speed(listed[::-1], getattr(source.config.get_text_config(), "hidden_size", 0))
    precisions = [precision for precision in listed if precision not in ruled_out]
    key = _make_cache_key(source, settings, needs, device, precisions)
    transient_errors: list[str] = []  # see `Prober`
    open_builder = partial(_Builder, source, settings, needs, device, transient_errors)
    try:
        if key and (known := recall("models/", key)):
            encoder = open_builder(known["precision"]).build(ModelProfile(**known["profile"]), known["precision"])
        else:
            profile, encoder = _build_first_that_passes(open_builder, precisions, source.name)
            if key and not transient_errors:
                remember("models/", key, {"profile": vars(profile), "precision": encoder.precision})
    except torch.OutOfMemoryError:
        raise WordtableError(
            f"{source.name} does not fit on {device} with model.precision={settings.model.precision}.\n"
            "Set model.precision=bf16, or model.device_map=auto to spread it."
        ) from None
    log_if_unchecked(settings.model.precision, encoder.precision, device)
    return encoder


def _make_cache_key(
    source: ModelSource, settings: Settings, needs: Needs, device: torch.device, precisions: list[str]
) -> list[Any] | None:
    """List all that the probe's result depends on. A caller's own model, or one with a device_map, is never cached."""
    if not source.files or settings.model.device_map:
        return None
    libraries = [version("peft")] if source.files.adapters and find_spec("peft") else []
    model = replace(settings.model, name="", device=None, batch_tokens=None)
    return [describe_environment(device), source.files.stamps(), libraries, model, settings.window, needs, precisions]


def _build_first_that_passes(
    open_builder: Callable[[str], "_Builder"], precisions: list[str], name: str
) -> tuple[ModelProfile, Encoder]:
    """Probe the model, and try the precisions in order. The last one is the fallback, and has no trial."""
    builder = None
    for precision in precisions:
        if not (builder and builder.can_build(precision)):
            builder = None  # frees its weights before the next are loaded
            builder = open_builder(precision)
        is_fallback = precision == precisions[-1]
        encoder = builder.build_fallback(precision) if is_fallback else builder.build_if_accurate(precision)
        if encoder:
            return builder.validator.profile, encoder
        log.info("%s is not accurate enough in %s.", name, precision)
    raise AssertionError("the last precision is always taken")


class _Builder:
    """Holds a model's memory-mapped weights, and builds an `Encoder` from them in a given precision."""

    def __init__(
        self,
        source: ModelSource,
        settings: Settings,
        needs: Needs,
        device: torch.device,
        transient_errors: list[str],
        precision: str,
    ) -> None:
        self._transient_errors = transient_errors
        self._source = source
        self._settings = settings
        self._device = device
        self._needs = needs
        self._token_modules = source.load_token_modules(settings)
        if self._token_modules:
            self._token_modules.to(device)
        keeps_stored_dtype = DTYPES[precision] != torch.float32 or settings.model.device_map
        self._weights = source.load(None if keeps_stored_dtype else torch.float32, needs)
        self._is_untouched = True
        self._pages = MappedPages(source.list_weight_files())
        self._shape = source.shape_windows(settings, self._weights.text)

    @cached_property
    def validator(self) -> Validator:
        return Validator(self._prober, self._weights, self._settings.model, self._needs)

    @cached_property
    def _prober(self) -> Prober:
        source = self._source
        size = self._shape.capacity + len(source.splitter.head) + len(source.splitter.tail)
        return Prober(self._weights.text, source, size, self._device, self._pages.count, self._transient_errors)

    def can_build(self, precision: str) -> bool:
        """Tell whether the loaded weights suit `precision`. A 16-bit load may have rounded buffers that fp32 needs."""
        is_fp32 = all(weight.dtype == torch.float32 for weight in self._weights.text.parameters())
        return self._is_untouched and (is_fp32 or DTYPES[precision] != torch.float32)

    def build_if_accurate(self, precision: str) -> Encoder | None:
        """Build the encoder, and compare it with fp32 on the trial texts. Return None if they differ too much."""

        def agree(found: Tensor, exact: Tensor) -> bool:
            if self._token_modules:
                found, exact = self._token_modules(found.float()), self._token_modules(exact)
            return is_faithful(found, exact, precision, self._settings.model.precision)

        windows, exact = self.validator.run_trial(list_trial_texts(precision))  # before `build` converts the weights
        encoder = self.build(self.validator.profile, precision)
        return encoder if self.validator.agrees(encoder.forward, windows, exact, agree, precision) else None

    def build_fallback(self, precision: str) -> Encoder:
        """Build the encoder without a trial. In fp32, check the tuned backend as built, with its own products."""
        validator = self.validator
        encoder = self.build(validator.profile, precision)
        if precision != "fp32" or not validator.profile.is_tuned or validator.is_exact(encoder.forward):
            return encoder
        del encoder  # frees its weights before the next are placed
        validator.reject_tuned()
        return self.build(validator.profile, precision)

    def build(self, profile: ModelProfile, precision: str) -> Encoder:
        name = self._source.name
        wanted = self._settings.model
        layers = list_layers(wanted, self._needs, profile.widths, name)
        widths = [profile.widths[layer] for layer in choose_layers(wanted, profile.widths, name)]
        hidden = profile.widths[-1]
        _check_layers(self._source, self._needs, profile.widths)
        if self._token_modules:
            widths = [find_output_width(self._token_modules, hidden, name)]
        head = load_head(self._weights.whole, self._needs, self._device) if self._needs.head_for else None
        classifier = Classifier(self._weights.whole, self._device) if self._needs.classifier else None
        model = _choose_module(self._weights, profile)
        scratch = None
        forward: TunedBackend | ReferenceBackend
        if profile.is_tuned:
            linear = partial(make_linear, precision=precision, device=self._device, on_reading=self._pages.count)
            ops = find_operations(self._device)(self._device, linear, self._device, precision)
            forward = TunedBackend(model, layers, ops)
            if precision == "int8":  # int8 layers calibrate themselves on the first text that they read
                with running_on(self._device, precision):
                    run_windows(forward, self._prober.make_windows(TRIAL_TEXTS))
        elif wanted.device_map:
            scratch = tempfile.TemporaryDirectory(prefix="wordtable-offload-")
            forward = self._load_with_device_map(profile, precision, layers, scratch.name)
        else:
            self._is_untouched = False
            place_model(model, precision, self._device, self._pages.count)
            autocast = None if DTYPES[precision] == torch.float32 else DTYPES[precision]
            forward = ReferenceBackend(model, layers, self._device, profile.padded_to, autocast)
        if isinstance(head, CausalHead) and wanted.precision != "fp32" and gains_from_rounding(head, self._device):
            head = self._try_rounding(head, forward, precision, layers.index(len(profile.widths) - 1))
        self._pages.release()
        tokens = wanted.batch_tokens or choose_batch_tokens(self._device, hidden)
        shape = replace(self._shape, causal=profile.causal)
        pads = not profile.is_tuned or self._pads_attention(model.config, precision, profile.causal)
        return Encoder(forward, precision, widths, shape, tokens, pads, head, scratch, self._token_modules, classifier)

    def _try_rounding(self, head: CausalHead, forward: Forward, precision: str, last_layer: int) -> LanguageHead:
        windows = self._prober.make_windows(TRIAL_TEXTS)
        with running_on(self._device, precision):
            return choose_head(head, run_windows(forward, windows)[last_layer], np.concatenate(windows))

    def _load_with_device_map(
        self, profile: ModelProfile, precision: str, layers: tuple[int, ...], offload_folder: str
    ) -> ReferenceBackend:
        """Reload the model with model.device_map. In fp32, check it here, since only lower precisions get a trial."""
        spread = self._source.load(DTYPES[precision], self._needs, device_map="auto", offload_folder=offload_folder)
        forward = ReferenceBackend(_choose_module(spread, profile), layers, self._device, profile.padded_to)
        if precision == "fp32" and not self.validator.is_exact(forward):
            raise WordtableError(
                f"{self._source.name} gives different vectors when it is spread over devices. Leave model.device_map "
                "out."
            )
        return forward

    def _pads_attention(self, config: Any, precision: str, causal: bool) -> bool:
        """Tell whether the tuned backend's attention takes as much memory as if every window were the longest."""
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        is_packed = config.model_type != "mpnet" and has_varlen(self._device, DTYPES[precision], size, causal)
        return self._device.type != "cpu" and not is_packed


def _check_layers(source: ModelSource, needs: Needs, widths: list[int]) -> None:
    """Refuse output.extra_vectors if the real layers differ from the config, from which the columns were named."""
    if any(layer >= 0 for layer in needs.layers) and widths != [source.layers.width] * (source.layers.depth + 1):
        raise WordtableError(
            f"output.extra_vectors is not supported for {source.name}, whose layers differ in kind or width.\n"
            "Make a table for each layer, with model.layers."
        )


def _choose_module(weights: Weights, profile: ModelProfile) -> Any:
    return weights.headless if profile.runs_whole else weights.text
