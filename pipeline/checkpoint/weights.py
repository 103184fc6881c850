"""Loading a checkpoint's weights, finding the part that reads text, and refusing what would give wrong vectors."""

import contextlib
import logging
import tempfile
from collections.abc import Iterator
from copy import deepcopy
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import torch
import transformers
from safetensors import safe_open

from ..errors import WordtableError
from ..runtime.logs import list_some
from .adapter import (
    apply_adapter,
    check_kind,
    count_replicated_layers,
    find_trained_class,
    list_shared_weights,
    read_adapter_config,
)
from .config import is_masked_model, loading
from .files import ADAPTER_CONFIG, ModelFiles
from .unmerged import Unmerged, has_adapter_layers, try_merge

log = logging.getLogger(__name__)

_T5_FAMILY = ("t5", "mt5", "umt5")  # these have a class that loads the encoder alone
_TEXT_PARTS = ("language_model", "text_model", "text_encoder", "bert_model")  # transformers' names for a text side
_STORED_TYPES = {"F16": torch.float16, "BF16": torch.bfloat16, "F32": torch.float32}
_CONSTANTS = (
    "position_ids",
    "token_type_ids",
    "inv_freq",
    "masked_bias",
    "attn.bias",
    "attention.bias",
    "_float_tensor",
)


@dataclass(frozen=True)
class Weights:
    whole: Any  # as transformers loaded it
    text: Any  # the module in it that turns ids into hidden states
    skipped: tuple[str, ...] = ()  # the checkpoint's task heads
    has_tied_adapter: bool = False  # an adapter is on shared weights or unmergeable, so adding it in place is wrong

    @property
    def headless(self) -> Any:
        """Return the model with all its towers, but without its head. An unmerged adapter has no base_model."""
        return getattr(self.whole, "base_model", self.whole)


def load_weights(
    files: ModelFiles,
    config: Any,
    dtype: torch.dtype,
    *,
    head_for: str | None = None,
    classifier: str | None = None,
    **placing: Any,
) -> Weights:
    """Load a model. Weights stored in `dtype` are mapped and not copied.

    `head_for` is the key that asks for the language-model head, if one does. `classifier` is Token or Sequence, to load
    that classification head instead.
    """
    for adapter in files.adapters:
        read_adapter_config(adapter)
    refusals = []
    loaders = _list_loaders(files, config, bool(head_for))
    for loader in [getattr(transformers, f"AutoModelFor{classifier}Classification")] if classifier else loaders:
        try:
            if files.adapters:
                weights = _load_adapted(loader, files, config, head_for)
            else:
                weights = _load(loader, files, config, dtype, head_for, placing, is_classifier=bool(classifier))
        except WordtableError as refusal:
            refusals.append(refusal)
            continue
        weights.whole.eval().requires_grad_(False)
        if files.adapters and placing:
            _spread(weights.whole, dtype, placing["offload_folder"])
        return weights
    raise refusals[0]


def _load_adapted(loader: Any, files: ModelFiles, config: Any, head_for: str | None) -> Weights:
    """Load a model with its adapters, in fp32: merging in 16 bits would round most of an adapter away."""

    def load_unmerged() -> tuple[Weights, list[Any]]:
        base = _load(loader, files, config, torch.float32, head_for, {})
        applied = [apply_adapter(base.whole, base.text, adapter, head=bool(head_for)) for adapter in files.adapters]
        unmerged = Unmerged(applied[-1], base.whole, find_text_part(base.whole))
        return Weights(unmerged, unmerged, base.skipped), applied

    weights, applied = load_unmerged()
    is_tied = any(map(list_shared_weights, applied))
    if try_merge(weights.whole, applied, head=bool(head_for)):
        return Weights(weights.whole.model, find_text_part(weights.whole.model), weights.skipped, is_tied)
    log.info("The adapter of %s cannot be merged without changing the result, so it runs unmerged.", files.name)
    del weights, applied  # the attempt has changed them
    return replace(load_unmerged()[0], has_tied_adapter=True)


def _spread(whole: Any, dtype: torch.dtype, offload_folder: str) -> None:
    """Distribute a loaded model over the devices. This comes last, since adapters cannot be added after offloading."""
    import accelerate

    model = whole.model if isinstance(whole, Unmerged) else whole
    for weight in model.parameters():
        weight.data = weight.data.to(dtype) if weight.is_floating_point() else weight.data
    devices = accelerate.infer_auto_device_map(model, no_split_module_classes=list(model._no_split_modules or ()))
    accelerate.dispatch_model(model, devices, offload_dir=offload_folder)


def build_skeleton(files: ModelFiles, config: Any, *, head_for: str | None) -> Any:
    """Build the model's text part without weights. Return None if only the weights can tell its class."""
    for adapter in files.adapters:
        read_adapter_config(adapter)
    config = deepcopy(config)
    if layers := count_replicated_layers(files):
        config.num_hidden_layers = layers
    loader = _list_loaders(files, config, bool(head_for))[0]
    try:
        with loading(files, "weights") as trust, torch.device("meta"):
            if hasattr(loader, "from_config"):
                model = loader.from_config(config, dtype=torch.bfloat16, **trust).eval()  # experts trace only so
            else:
                model = loader(config).eval()
            text = find_text_part(model)
    except WordtableError:
        return None
    if head_for:
        missing = _find_missing_head(files, model)
        if missing:
            raise _make_no_head_error(head_for, files, missing)
    return text


def _find_missing_head(files: ModelFiles, model: Any) -> str | None:
    """Name the weight of the language-model head, if the checkpoint was saved without it and it is not tied."""
    head = model.get_output_embeddings()
    if files.adapters or head is None or getattr(model.config.get_text_config(), "tie_word_embeddings", True):
        return None
    name = next(f"{name}.weight" for name, module in model.named_modules() if module is head)
    stored = set(files.read_json("model.safetensors.index.json").get("weight_map", ()))
    for path in files.weights():
        if path.suffix == ".safetensors":
            with loading(files, "weights"), safe_open(path, "pt") as file:
                stored.update(file.keys())
    classes = [getattr(transformers, saved, None) for saved in model.config.architectures or ()]
    is_headless = bool(classes) and all(saved and not saved.can_generate() for saved in classes)
    return name if is_headless and name not in stored else None


def _make_no_head_error(key: str, files: ModelFiles, lacking: str) -> WordtableError:
    return WordtableError(
        f"{key} needs a language-model head, and the checkpoint of {files.name} lacks {lacking}.\n"
        "Choose a language model with its head: a causal one such as model=gpt2, or a masked one such as model=bert."
    )


def borrow_weights(model: Any) -> Weights:
    """Copy the modules of a caller's model and share its tensors, so that the original stays as it is."""
    shared: dict[int, Any] = {id(one): torch.nn.Parameter(one.detach(), False) for one in model.parameters()}
    if hasattr(model.base_model, "layers_are_rescaled"):  # RWKV's forward rewrites its own weights
        shared = {}
    whole = deepcopy(model, shared).eval()
    if not has_adapter_layers(whole):
        return Weights(whole, find_text_part(whole))
    for config in getattr(whole, "peft_config", {}).values():
        check_kind(config, type(model).__name__)
    inner = next(module for module in whole.modules() if isinstance(module, transformers.PreTrainedModel))
    unmerged = Unmerged(whole, inner, find_text_part(inner))
    return Weights(unmerged, unmerged)


def find_stored_dtype(files: ModelFiles, config: Any) -> torch.dtype:
    """Find the narrowest type that holds every weight exactly. A config may name another than its files hold."""
    types: set[Any] = set()
    for path in files.weights():
        if path.suffix == ".safetensors":
            with loading(files, "weights"), safe_open(path, "pt") as file:
                names = {name: file.get_slice(name).get_dtype() for name in file.keys()}  # noqa: SIM118 - no mapping
            found = {name: _STORED_TYPES.get(kind) for name, kind in names.items()}
        elif getattr(config, "dtype", None) in (torch.float16, torch.bfloat16):
            with loading(files, "weights"):
                found = {name: one.dtype for name, one in torch.load(path, "meta", weights_only=True).items()}
        else:
            return torch.float32
        types |= {
            kind for name, kind in found.items() if kind in _STORED_TYPES.values() and not name.endswith(_CONSTANTS)
        }
    return types.pop() if len(types) == 1 else torch.float32


def find_text_part(model: Any) -> Any:
    """Find the text side of a model with several, then the stack under its head, then an encoder-decoder's encoder."""
    part = next((module for name, module in model.named_modules() if name.rpartition(".")[2] in _TEXT_PARTS), model)
    part = getattr(part, "base_model", part)
    config = getattr(part, "config", model.config)
    if getattr(config, "is_encoder_decoder", False) or config.model_type in _T5_FAMILY:
        part = part.get_encoder()
    if not hasattr(part, "config"):  # some encoders are plain modules
        part.config = config
    return part


def position_offset(model: Any) -> int:
    """Return the first row of the position table. RoBERTa and its kin start after the padding token's id."""
    table = getattr(getattr(model, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


def count_usable_positions(model: Any) -> int:
    declared = getattr(model.config.get_text_config(), "max_position_embeddings", None)
    declared = getattr(model.config, "max_position_embeddings", None) or declared
    return declared - position_offset(model) if isinstance(declared, int) and declared > 0 else 512


def _list_loaders(files: ModelFiles, config: Any, head: bool) -> list[Any]:
    """List the classes to try: an adapter's, the general one, then the one that the checkpoint was saved from."""
    if head:
        classes = getattr(config, "auto_map", None) or {}
        is_masked = "AutoModelForMaskedLM" in classes or (
            is_masked_model(config) and "AutoModelForCausalLM" not in classes
        )
        return [transformers.AutoModelForMaskedLM if is_masked else transformers.AutoModelForCausalLM]
    trained = list(filter(None, [find_trained_class(files)]))
    own = [name for name in getattr(config, "auto_map", None) or () if name.startswith("AutoModel")]
    if own and files.trust_remote_code:
        return [*(one for one in trained if one.__name__ in own), getattr(transformers, min(own, key=len))]
    general = transformers.AutoModelForTextEncoding if config.model_type in _T5_FAMILY else transformers.AutoModel
    saved_as = (config.architectures or ["none"])[0]
    try:
        return [*trained, general, getattr(transformers, saved_as)]
    except (ImportError, AttributeError):  # transformers has no such class, or cannot import it
        return [*trained, general]


def _load(
    loader: Any,
    files: ModelFiles,
    config: Any,
    dtype: torch.dtype,
    head_for: str | None,
    placing: Any,
    is_classifier: bool = False,
) -> Weights:
    with loading(files, "weights") as trust, _hide_adapter(files.base or files) as folder:
        options = {"dtype": dtype, "output_loading_info": True, "ignore_mismatched_sizes": True}
        model, report = loader.from_pretrained(folder, **options, **placing, **trust)
        text = find_text_part(model)
    absent = sorted([*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])])
    tensors = model.state_dict(keep_vars=True)
    used = {id(tensor) for name, tensor in text.state_dict(keep_vars=True).items() if "pooler." not in name}
    if missing := [name for name in absent if id(tensors.get(name)) in used]:
        raise WordtableError(
            f"The checkpoint of {files.name} is missing {len(missing)} of the encoder's weights, or has them in "
            f"another shape, such as {missing[0]}. They would be random.\n"
            "Use a whole checkpoint that matches its config.json."
        )
    if is_classifier and absent:
        raise WordtableError(
            f"output.predictions needs a trained classifier, and the checkpoint of {files.name} lacks {absent[0]}, "
            "or has it in another shape. It would be random.\nUse a whole checkpoint that matches its config.json."
        )
    headless = [name for name in absent if "pooler." not in name]
    if head_for and headless:
        raise _make_no_head_error(head_for, files, headless[0])
    unused = sorted(name for name in report["unexpected_keys"] if not name.endswith(_CONSTANTS))
    if inside := [name for name in unused if _lies_in(name, model, text)]:
        raise WordtableError(
            f"The checkpoint of {files.name} has {len(inside)} weights inside the encoder that transformers "
            f"{transformers.__version__} does not use, such as {inside[0]}, so the vectors would not be this model's.\n"
            "Its config.json does not match its weights, or transformers no longer has this variant of the model."
        )
    return Weights(model, text, tuple(sorted({name.rpartition(".")[0] or name for name in unused})))


def report_skipped(weights: Weights, name: str) -> None:
    if weights.skipped:
        log.info(
            "The vectors do not need these weights of %s, which are outside its encoder: %s.",
            name,
            list_some(weights.skipped, 3),
        )


def _lies_in(name: str, model: Any, text: Any) -> bool:
    """Tell whether a weight's name leads into one of the text part's own modules."""
    path = next(path for path, module in model.named_modules() if module is text)
    inside = tuple(f"{path}.{child}.".lstrip(".") for child, _ in text.named_children() if child != "pooler")
    prefix = f"{model.base_model_prefix}."
    return any(form.startswith(inside) for form in (name, name.removeprefix(prefix), prefix + name))


@contextlib.contextmanager
def _hide_adapter(files: ModelFiles) -> Iterator[Path]:
    """Yield a view of the folder without its adapter, which transformers would apply whenever peft is installed."""
    if not files.has_adapter:
        yield files.folder
        return
    with tempfile.TemporaryDirectory() as name:
        for path in files.folder.absolute().iterdir():
            if path.name != ADAPTER_CONFIG:
                Path(name, path.name).symlink_to(path)
        yield Path(name)
