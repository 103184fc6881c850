"""Loading a model onto its device, in a backend and a precision that are shown to give its own vectors."""

import logging
import tempfile
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import torch
from torch import Tensor

from ..arrays import Ints
from ..checkpoint.token_modules import find_output_width
from ..errors import WordtableError, cause
from ..pieces.windows import WindowShape
from ..readouts.head import LanguageHead, load_head, make_not_causal_error
from ..readouts.interface import Needs
from ..settings.schema import Settings
from .attention import has_varlen
from .checks import choose_layers
from .device import DTYPES, choose_batch_tokens, is_out_of_memory, native_precisions, running_on
from .families.parts import Placement
from .linear import BorrowedWeights, make_linear
from .mapped_pages import MappedPages
from .placement import Widened, place_model
from .precision import is_exact, is_faithful, list_precisions
from .probe import Prober, run_windows
from .reference import ReferenceBackend, find_input_matrix
from .source import ModelSource
from .tuned import TunedBackend, find_family, has_standard_modules
from .yardstick import measure_yardstick

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Encoder:
    """A model that is ready to run batches."""

    forward: TunedBackend | ReferenceBackend  # gives the chosen layers, then those of `Needs.layers`
    precision: str
    widths: list[int]  # of the chosen layers
    shape: WindowShape
    batch_tokens: int
    pads: bool  # a batch takes as much memory as if every window were its longest
    head: LanguageHead | None = None
    scratch: Any = None  # a temporary folder that lives as long as the model
    token_modules: torch.nn.Module | None = None  # which the last layer passes before it is pooled


def load_encoder(
    source: ModelSource, settings: Settings, needs: Needs, device: torch.device, precision: str | None = None
) -> Encoder:
    """Load the model in the fastest precision that it is asked for or that passes the trial."""
    asked = precision or settings.model.precision
    spread = bool(settings.model.device_map)
    *faster, last = list_precisions(asked, source.config, device, spread=spread, keep_fp32=needs.fp32)
    for name in faster:
        encoder = _Builder(source, settings, needs, device, name).build(with_trial=True)
        if encoder:
            return encoder
        log.info("%s does not hold the fidelity limits in %s.", source.name, name)
    if last in ("bf16", "fp16"):
        log.info("model.precision=%s runs as asked, unchecked against the fidelity limits.", last)
        if last not in native_precisions(device):
            log.warning("This %s runs %s slower than fp32.", device.type, last)
    encoder = _Builder(source, settings, needs, device, last).build(with_trial=False)
    assert encoder
    return encoder


class _Builder:
    """Probes a model while its weights still lie in the checkpoint's files, and then moves them to the device once."""

    def __init__(
        self, source: ModelSource, settings: Settings, needs: Needs, device: torch.device, precision: str
    ) -> None:
        self._source = source
        self._settings = settings
        self._device = device
        self._precision = precision
        self._needs = needs
        self._token_modules = source.load_token_modules(settings)
        if self._token_modules:
            self._token_modules.to(device)
        is_narrow = DTYPES[precision] != torch.float32 or settings.model.device_map
        self._weights = source.load(None if is_narrow else torch.float32, head_for=needs.head_for)
        self._pages = MappedPages(source.list_weight_files() if is_narrow else [])
        frame = len(source.splitter.head) + len(source.splitter.tail)
        self._shape = source.shape_windows(settings, self._weights.text)
        size = self._shape.capacity + frame
        entries = source.list_ordinary_ids()
        prober = Prober(self._weights.text, source.name, source.splitter, entries, size, device, self._pages.count)
        yardstick = measure_yardstick(prober, self._weights)
        self._prober = yardstick.prober
        self._windows = yardstick.windows
        self._exact = yardstick.states
        self._chosen = choose_layers(settings.model, [state.shape[1] for state in self._exact], source.name)
        self._layers = (*self._chosen, *(range(len(self._exact))[layer] for layer in needs.layers))

    def build(self, with_trial: bool) -> Encoder | None:
        """Return the encoder, or None if it fails the trial."""
        causal = self._prober.is_causal(self._windows, self._exact)
        if causal:
            self._check_bos()
        head = None
        if self._needs.head_for:
            head = self._load_head(self._needs.head_for, causal)
        trial = self._prober.make_trial_windows() if with_trial else []
        widths = [self._exact[layer].shape[1] for layer in self._chosen]
        hidden = self._exact[-1].shape[1]
        if self._token_modules:
            widths = [find_output_width(self._token_modules, hidden, self._source.name)]
        scratch = None
        if self._settings.model.device_map:
            scratch = tempfile.TemporaryDirectory(prefix="wordtable-offload-")
        forward: TunedBackend | ReferenceBackend
        try:
            tuned = self._prove_tuned()
            right = self._run_in_fp32(tuned, trial)
            if tuned:  # noqa: SIM108 - each branch moves the weights
                forward = self._narrow(tuned)
            else:
                forward = self._build_reference(scratch)
        except torch.OutOfMemoryError:
            raise WordtableError(
                f"{self._source.name} does not fit on {self._device} in {self._precision}.\n"
                "Set model.precision=bf16, or model.device_map=auto to spread it."
            ) from None
        self._pages.release()
        if trial and not self._agrees(forward, trial, right, self._is_faithful):
            return None
        tokens = self._settings.model.batch_tokens or choose_batch_tokens(self._device, hidden)
        shape = replace(self._shape, causal=causal)
        pads = self._needs_padding(forward, causal)
        return Encoder(forward, self._precision, widths, shape, tokens, pads, head, scratch, self._token_modules)

    def _is_faithful(self, found: Tensor, exact: Tensor) -> bool:
        """Judge a trial, after the modules that each token passes."""
        if self._token_modules:
            found, exact = self._token_modules(found.float()), self._token_modules(exact)
        return is_faithful(found, exact, self._precision)

    def _prove_tuned(self) -> TunedBackend | None:
        """Build the packed path in fp32, if the model has one and it agrees with transformers.

        A narrow precision would hide a small fault. So even then the proof is in fp32, on borrowed weights.
        """
        model = self._prober.model
        device = self._device
        wanted = self._settings.model
        if wanted.backend != "auto" or wanted.device_map or not find_family(model):
            return None

        def borrow(layers: Any) -> BorrowedWeights:
            return BorrowedWeights(layers, self._pages.count)

        final = Placement(device, self._make_linear, device)
        borrowed = Placement(device, borrow, find_input_matrix(model).device)
        try:
            tuned = TunedBackend(model, self._layers, final if self._precision == "fp32" else borrowed)
        except AttributeError as error:
            if has_standard_modules(model):  # so the fault is the family's
                error.add_note("The tuned backend is at fault. model.backend=reference runs without it.")
                raise
            log.info("%s has modules that are not transformers' own, so it cannot run tuned.", self._source.name)
            return None
        if not self._agrees(tuned, self._windows, [self._exact[layer] for layer in self._layers], is_exact, "fp32"):
            log.info("The tuned backend does not agree with transformers for %s.", self._source.name)
            return None
        return tuned

    def _run_in_fp32(self, proved: TunedBackend | None, windows: list[Ints]) -> list[Tensor]:
        """Return the chosen layers. The packed path reads the weights once, and not once for each window."""
        if not windows:
            return []
        if proved is None:
            exact = self._prober.run_exactly(windows)
            return [exact[layer] for layer in self._layers]
        with running_on(self._device, "fp32"):
            return run_windows(proved, windows)

    def _narrow(self, proved: TunedBackend) -> TunedBackend:
        """Build the tuned backend in the precision that will run."""
        if self._precision == "fp32":
            return proved
        return TunedBackend(self._prober.model, self._layers, Placement(self._device, self._make_linear, self._device))

    def _make_linear(self, layers: Any) -> Any:
        self._pages.count(sum(layer.weight.nbytes for layer in layers))
        return make_linear(layers, self._precision, self._device)

    def _build_reference(self, scratch: tempfile.TemporaryDirectory[str] | None) -> ReferenceBackend:
        """Prove transformers' forward pass, and place it. With a folder to offload to, it is spread over devices."""
        model = self._prober.model
        dtype = DTYPES[self._precision]
        again = self._prober.run_exactly(self._windows)
        if not all(is_exact(found, exact) for found, exact in zip(again, self._exact, strict=True) if found.shape[1]):
            raise WordtableError(f"{self._source.name} gives other vectors each time that it reads the same text.")
        padded_to = self._prober.find_padding_limit(self._windows, self._exact, self._layers)
        if not padded_to:
            log.info("Batching changes the vectors of %s, so each window runs alone.", self._source.name)
        if scratch:
            return self._build_spread(scratch.name, padded_to)
        place_model(model, self._precision, self._device, self._pages.count)
        return ReferenceBackend(model, self._layers, self._device, padded_to, None if dtype == torch.float32 else dtype)

    def _build_spread(self, offload_folder: str, padded_to: int) -> ReferenceBackend:
        """Load the model again over several devices. In fp32 no trial follows, so the second copy is proved here."""
        dtype = DTYPES[self._precision]
        spread = self._source.load(
            dtype, head_for=self._needs.head_for, device_map="auto", offload_folder=offload_folder
        )
        model = spread.text if self._prober.model is self._weights.text else spread.whole.base_model
        forward = ReferenceBackend(model, self._layers, self._device, padded_to)
        exact = [self._exact[layer] for layer in self._layers]
        if self._precision == "fp32" and not self._agrees(forward, self._windows, exact, is_exact):
            raise WordtableError(
                f"{self._source.name} gives other vectors when it is spread over devices. Leave model.device_map out."
            )
        return forward

    def _agrees(
        self,
        forward: Any,
        windows: list[Ints],
        exact: list[Tensor],
        agree: Callable[[Tensor, Tensor], bool],
        precision: str | None = None,
    ) -> bool:
        """Run the windows as one batch, and compare each chosen layer."""
        failures: tuple[type[Exception], ...] = (RuntimeError, ValueError)  # some operations do not run in 16 bits
        if isinstance(forward, ReferenceBackend):  # in the tuned one, a TypeError is a mistake of ours
            failures += (TypeError,)
        precision = precision or self._precision
        try:
            with running_on(self._device, precision):
                found = run_windows(forward, windows)
        except failures as error:
            if is_out_of_memory(error):
                raise
            log.info("The %s backend fails in %s: %s.", forward.name, precision, cause(error))
            return False
        return all(agree(state, right) for state, right in zip(found, exact, strict=True))

    def _load_head(self, key: str, causal: bool) -> LanguageHead:
        name = self._source.name
        whole = self._weights.whole
        ids = self._windows[0]
        if not causal:
            raise make_not_causal_error(key, name)
        with running_on(self._device, "fp32"):
            window = torch.from_numpy(ids).to(self._device)
            with Widened(whole, self._device, self._pages.count):
                logits = getattr(whole(input_ids=window[None]), "logits", None)
            if logits is None or logits.ndim != 3:
                raise WordtableError(f"{key} needs a language-model head, and {name} has none.")
            return load_head(whole, key, name, window, self._exact[-1][: len(ids)], logits[0])

    def _check_bos(self) -> None:
        """Refuse to guess for a causal model that its config did not show to be one."""
        if self._settings.model.bos is None and not self._source.splitter.head:
            raise WordtableError(
                f"{self._source.name} reads only to the left, and no token stands before its windows. The first word "
                "of each would get nearly the same vector, whatever it is.\n"
                "Set model.bos=true to put a token there, or model.bos=false to go without."
            )

    def _needs_padding(self, forward: TunedBackend | ReferenceBackend, causal: bool) -> bool:
        """Tell whether a batch takes as much memory as if every window were its longest."""
        config = self._prober.model.config
        if isinstance(forward, ReferenceBackend):
            return True
        size = getattr(config, "head_dim", None) or config.hidden_size // config.num_attention_heads
        is_packed = config.model_type != "mpnet" and has_varlen(self._device, DTYPES[self._precision], size, causal)
        return self._device.type != "cpu" and not is_packed
