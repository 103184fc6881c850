"""Applying PEFT adapters to their base model, and merging them where that changes nothing."""

import contextlib
import warnings
from collections import Counter
from collections.abc import Iterable, Iterator
from importlib.util import find_spec
from typing import Any

import torch
import transformers

from ..errors import WordtableError, cause
from .config import loading
from .files import ADAPTER_CONFIG, ModelFiles

_ROOT = "base_model.model."  # what peft puts before the name of each weight
_TASK_CLASSES = {
    "CAUSAL_LM": "AutoModelForCausalLM",
    "SEQ_2_SEQ_LM": "AutoModelForSeq2SeqLM",
    "SEQ_CLS": "AutoModelForSequenceClassification",
    "TOKEN_CLS": "AutoModelForTokenClassification",
    "QUESTION_ANS": "AutoModelForQuestionAnswering",
    "FEATURE_EXTRACTION": "AutoModel",
}
_NOT_NEEDED = (".pooler.", ".ranknum.")  # no token passes the first, and AdaLoRA takes the second from its config
_ADVICE = f"Check base_model_name_or_path and target_modules in {ADAPTER_CONFIG}."


def read_adapter_config(files: ModelFiles) -> Any:
    """Read an adapter's config, and refuse a kind of adapter that cannot run."""
    if not find_spec("peft"):
        raise WordtableError(f'{files.name} has an adapter. To apply it, install the extra: pip install ".[peft]".')
    import peft

    with loading(files, "adapter"), warnings.catch_warnings(action="ignore"):
        config = peft.PeftConfig.from_pretrained(str(files.folder))
    stated = files.read_json(ADAPTER_CONFIG)
    if unknown := sorted(key for key, value in stated.items() if value and not hasattr(config, key)):
        raise WordtableError(
            f"The adapter of {files.name} sets {unknown[0]}, which peft {peft.__version__} does not know, so the "
            "vectors may not be this adapter's.\n"
            f"Upgrade peft, or delete the key from {ADAPTER_CONFIG} if it is only a note."
        )
    check_kind(config, files.name)
    if config.peft_type == "XLORA":
        raise WordtableError(
            f"The adapter of {files.name} mixes other adapters (X-LoRA), which is not supported from files.\n"
            "Load it with peft, and give the model to WordEmbedder."
        )
    return config


def check_kind(config: Any, name: str) -> None:
    """Refuse an adapter that needs more than a text's own tokens."""
    if config.is_prompt_learning:
        raise WordtableError(
            f"The adapter of {name} adds virtual tokens, which is not supported. Use a LoRA-like adapter."
        )
    if config.peft_type == "POLY":
        raise WordtableError(
            f"The adapter of {name} needs a task id with each text (Poly), which is not supported. "
            "Use a LoRA-like adapter."
        )


def find_trained_class(files: ModelFiles) -> Any:
    """Find the class of transformers into which AutoPeftModel loads an adapter. Return None if it names none."""
    config = files.read_json(ADAPTER_CONFIG)
    name = _TASK_CLASSES.get(config.get("task_type")) or (config.get("auto_mapping") or {}).get("base_model_class")
    return getattr(transformers, name or "none", None)


def count_replicated_layers(files: ModelFiles) -> int | None:
    """Count the layers of a model whose adapter repeats some of them. Return None if it repeats none."""
    stated = [adapter.read_json(ADAPTER_CONFIG).get("layer_replication") for adapter in files.adapters]
    return next((sum(end - start for start, end in spans) for spans in reversed(stated) if spans), None)


def apply_adapter(model: Any, text: Any, files: ModelFiles, *, head: bool) -> Any:
    """Put an adapter's layers into a model, unmerged, and return the PeftModel.

    The adapter is refused if one of its weights is unused, or if it lacks one for the text part or a requested head.
    """
    import peft

    config = read_adapter_config(files)
    if not files.find_adapter_weights():
        raise WordtableError(
            f"{files.name} has an {ADAPTER_CONFIG} and no adapter_model.safetensors. Download or save the whole "
            "adapter again."
        )
    with loading(files, "adapter"), _fix_random_numbers():
        renamed = getattr(model, "_checkpoint_conversion_mapping", None) or {}
        state = peft.load_peft_weights(str(files.folder), device="cpu", key_mapping=renamed)
        holder = _find_holder(model, state)
        state = _drop_task_head(state, holder, model)
        new_ids = _resize_embeddings(model, holder, config, state)
        config.inference_mode = True
        config.base_model_name_or_path = None
        saved = getattr(config, "modules_to_save", None) or ()
        config.modules_to_save = [name for name in saved if any(f"{name}." in key for key in state)] or None
        is_causal = config.task_type == "CAUSAL_LM" and hasattr(holder, "prepare_inputs_for_generation")
        config.task_type = "CAUSAL_LM" if is_causal else None
        inner = {name: weight for name, weight in model.named_parameters() if ".default" in name}
        adapted = (peft.PeftModelForCausalLM if is_causal else peft.PeftModel)(holder, config)
        _check_inner_kept(inner, model, files)
        _load_state(adapted, state, model if head else text, list(inner.values()), files)
    adapted.eval()
    _check_new_rows(model, new_ids, files, head)
    return adapted


def list_shared_weights(adapted: Any) -> list[tuple[torch.nn.Module, str]]:
    """List the weights under an adapter that another module has too, as a tied head or a repeated layer does."""
    from peft.tuners.tuners_utils import BaseTunerLayer

    layers = [module.get_base_layer() for module in adapted.modules() if isinstance(module, BaseTunerLayer)]
    uses = Counter(weight.data_ptr() for module in adapted.modules() for weight in module.parameters(recurse=False))
    return [
        (layer, name)
        for layer in layers
        for name, weight in layer.named_parameters(recurse=False)
        if uses[weight.data_ptr()] > 1
    ]


def merge_adapter(adapted: Any) -> bool:
    """Add an adapter to the weights under it, and tell whether peft could. A shared weight is copied first."""
    for layer, name in list_shared_weights(adapted):
        setattr(layer, name, torch.nn.Parameter(getattr(layer, name).detach().clone(), requires_grad=False))
    try:
        with warnings.catch_warnings(action="ignore"):
            adapted.merge_and_unload()
    except MemoryError:
        raise
    except Exception:  # each kind of adapter that cannot be merged says so in a way of its own
        return False
    return True


@contextlib.contextmanager
def _fix_random_numbers() -> Iterator[None]:
    """Fix the random numbers, which some adapters draw as they load, so that every worker gets the same model."""
    with torch.random.fork_rng(devices=[]), warnings.catch_warnings(action="ignore"):
        torch.default_generator.manual_seed(0)
        yield


def _find_holder(model: Any, state: dict[str, Any]) -> Any:
    """Find the module from which the adapter names its weights: the model with a task head, or without one."""
    prefix = model.base_model_prefix
    if model.base_model is model:
        has_prefix = any(name.startswith(f"{_ROOT}{prefix}.") for name in state) and not hasattr(model, prefix)
        return torch.nn.ModuleDict({prefix: model}) if has_prefix else model
    children = tuple(f"{_ROOT}{name}." for name, _ in model.base_model.named_children())
    is_bare = any(name.startswith(children) for name in state)
    return model.base_model if is_bare and not any(name.startswith(f"{_ROOT}{prefix}.") for name in state) else model


def _drop_task_head(state: dict[str, Any], holder: Any, model: Any) -> dict[str, Any]:
    """Leave out a classifier and the like. A language-model head stays, since it may be tied to the embeddings."""
    children = [name for name, _ in holder.named_children()]
    if holder is model and model.base_model is not model and model.get_output_embeddings() is None:
        children = [model.base_model_prefix]
    inside = tuple(f"{_ROOT}{name}." for name in children)
    return {name: weight for name, weight in state.items() if name.startswith(inside) or not name.startswith(_ROOT)}


def _resize_embeddings(model: Any, holder: Any, config: Any, state: dict[str, Any]) -> range:
    """Give the model as many entries as the adapter was trained with. Return the new ids, whose rows are NaN."""
    table = model.get_input_embeddings()
    path = next((name for name, module in holder.named_modules() if module is table), None)
    forms = [f"{_ROOT}{path}.{part}weight" for part in ("", "base_layer.", "token_adapter.base_layer.")]
    before = len(table.weight)
    rows = next((len(state[form]) for form in forms if form in state), None)
    rows = rows or max([before - 1, *list_trained_tokens(config)]) + 1
    if rows != before:
        model.resize_token_embeddings(rows, mean_resizing=False)
        for layer in filter(None, (model.get_input_embeddings(), model.get_output_embeddings())):
            layer.weight.data[before:] = torch.nan
    return range(before, rows)


def list_trained_tokens(config: Any) -> list[int]:
    """List the ids whose embeddings an adapter trains one by one."""
    ids = getattr(config, "trainable_token_indices", None) or getattr(config, "token_indices", None) or []
    return [one for some in ids.values() for one in some] if isinstance(ids, dict) else list(ids)


def _check_new_rows(model: Any, new_ids: range, files: ModelFiles, head: bool) -> None:
    if not new_ids:
        return
    with torch.no_grad():
        rows = model.get_input_embeddings()(torch.tensor([new_ids]))
        if head and rows.isfinite().all():
            rows = model(input_ids=torch.tensor([[new_ids[0]]])).logits
    if not rows.isfinite().all():
        raise WordtableError(
            f"The adapter of {files.name} adds {len(new_ids)} tokens, and does not hold all their weights. They would "
            "be random.\nSave it with save_embedding_layers=True."
        )


def _check_inner_kept(inner: dict[str, Any], model: Any, files: ModelFiles) -> None:
    """Refuse two adapters on one module: peft would drop the inner one there, which training may not have done."""
    weights = dict(model.named_parameters())
    if lost := [name for name, weight in inner.items() if weights.get(name) is not weight]:
        raise WordtableError(
            f"The adapter of {files.name} is stacked on another adapter, and both change "
            f"{lost[0].replace('.default', '')}. "
            "The files do not say whether the outer adapter adds to the inner one or replaces it.\n"
            f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to a saved merge_and_unload() of the inner adapter "
            "if it adds, or to that adapter's own base if it replaces."
        )


def _load_state(adapted: Any, state: dict[str, Any], used: Any, inner: list[Any], files: ModelFiles) -> None:
    """Load an adapter's weights. `used` is the module that will run, and `inner` the weights of adapters below."""
    import peft

    try:
        report: Any = peft.set_peft_model_state_dict(adapted, dict(state))
    except (RuntimeError, KeyError) as error:
        # torch lists the weights that do not fit only in its message. This chooses the line to show.
        reason = next((line.strip() for line in str(error).splitlines() if "size mismatch" in line), cause(error))
        raise WordtableError(
            f"The adapter of {files.name} does not fit its base model: {reason.rstrip('.')}.\n{_ADVICE}"
        ) from None
    weights = dict(adapted.named_parameters(remove_duplicate=False))
    missing = set(report.missing_keys)
    loaded = [weight for name, weight in weights.items() if name not in missing]
    needed = {id(weight) for weight in used.parameters()} - {id(weight) for weight in [*loaded, *inner]}
    unset = [name for name in report.missing_keys if ".default" in name and id(weights.get(name)) in needed]
    # peft saves some weights under a second name too, which it does not read.
    unused = [name for name in report.unexpected_keys if not _is_among(state.get(name), weights.values())]
    lost = [*unused, *(name for name in unset if not any(part in name for part in _NOT_NEEDED))]
    if lost or not state:
        raise WordtableError(
            f"The adapter of {files.name} does not fit its base model: {lost[0] if state else 'every weight'} is in "
            f"only one of them.\n{_ADVICE}"
        )


def _is_among(tensor: torch.Tensor | None, weights: Iterable[torch.Tensor]) -> bool:
    return tensor is not None and any(
        torch.equal(tensor.to(weight.dtype), weight) for weight in weights if weight.shape == tensor.shape
    )
