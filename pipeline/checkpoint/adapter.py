"""Merging a PEFT adapter into its base model."""

import warnings
from importlib.util import find_spec
from typing import Any

import torch

from ..errors import WordtableError
from .config import loading
from .files import ModelFiles

_ROOT = "base_model.model."  # what peft puts before the name of each weight


def require_peft(files: ModelFiles) -> None:
    if not find_spec("peft"):
        raise WordtableError(f'{files.name} has an adapter. To apply it, install the extra: pip install ".[peft]".')
    if not files.adapter_weights():
        raise WordtableError(f"{files.name} has an adapter_config.json and no adapter_model.safetensors. Fetch it.")


def merge_adapter(model: Any, files: ModelFiles) -> None:
    """Add the adapter to the model's own weights, and refuse it unless every weight of it finds its place."""
    import peft

    with loading(files, "adapter"), warnings.catch_warnings(action="ignore"):
        config = peft.PeftConfig.from_pretrained(str(files.folder))
        if config.is_prompt_learning:
            raise WordtableError(
                f"The adapter of {files.name} adds virtual tokens, which is not supported. Use a LoRA-like adapter."
            )
        state = peft.load_peft_weights(str(files.folder), device="cpu")
        # An adapter names its weights from the model that it was trained in, with or without a task head.
        prefix, base = model.base_model_prefix, model.base_model
        if not any(name.startswith(f"{_ROOT}{prefix}.") for name in state):
            holder = base
        else:
            holder = model if base is not model else torch.nn.ModuleDict({prefix: model})
        inside = tuple(f"{_ROOT}{name}." for name, _ in holder.named_children())
        state = {name: weight for name, weight in state.items() if name.startswith(inside)}
        saved = [name for name in config.modules_to_save or () if any(f"{name}." in key for key in state)]
        config.task_type, config.modules_to_save, config.base_model_name_or_path = None, saved or None, None
        adapted = peft.PeftModel(holder, config)
        report: Any = peft.set_peft_model_state_dict(adapted, state)
        lost = [*report.unexpected_keys, *(name for name in report.missing_keys if ".default" in name)]
        if lost or not state:
            raise WordtableError(
                f"The adapter of {files.name} does not fit its base model: {(lost or ['every weight'])[0]} is in only "
                "one of them.\nCheck base_model_name_or_path and target_modules in adapter_config.json."
            )
        adapted.merge_and_unload()
