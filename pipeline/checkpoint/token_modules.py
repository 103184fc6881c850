"""The modules that sentence-transformers applies to each token after the transformer."""

from collections.abc import Sequence
from typing import Any

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import WordtableError
from .config import loading
from .files import ModelFiles
from .layout import TOKEN_EMBEDDINGS, Module
from .library_settings import list_unknown_keys

_ADVICE = "For the transformer's own last layer, give its number from the start in model.layers, not -1."
_NORMALIZE_KEYS = {"module_input_name", "module_output_name"}
_DENSE_KEYS = {"in_features", "out_features", "bias", "activation_function", "use_residual", *_NORMALIZE_KEYS}


class Dense(nn.Module):
    def __init__(self, config: dict[str, Any], activation: nn.Module) -> None:
        super().__init__()
        sizes = config["in_features"], config["out_features"]
        self.linear = nn.Linear(*sizes, bias=config.get("bias", True))
        self.activation_function = activation
        self.residual: nn.Module | None = None
        if config.get("use_residual"):
            self.residual = nn.Identity() if sizes[0] == sizes[1] else nn.Linear(*sizes, bias=False)

    def forward(self, states: Tensor) -> Tensor:
        mapped = self.activation_function(self.linear(states))
        return mapped if self.residual is None else mapped + self.residual(states)


class Normalize(nn.Module):
    def forward(self, states: Tensor) -> Tensor:
        return nn.functional.normalize(states, dim=-1)


def build_token_modules(files: ModelFiles) -> nn.Sequential:
    """Build the modules from their configs, without weights. Refuse one that is not known."""
    with torch.device("meta"):
        return nn.Sequential(*(build_module(files, module, TOKEN_EMBEDDINGS) for module in files.token_modules))


def load_token_modules(files: ModelFiles) -> nn.Sequential:
    """Load the modules, which map [tokens, hidden] to [tokens, dim] in fp32."""
    built = build_token_modules(files)
    load_module_weights(files, files.token_modules, built)
    return built.float().eval().requires_grad_(False)


def load_module_weights(files: ModelFiles, modules: Sequence[Module], built: nn.Sequential) -> None:
    for module, layer in zip(modules, built, strict=True):
        if list(layer.parameters()):
            path = files.find_module_weights(module)
            if path is None:
                raise WordtableError(f"{files.name} lacks {module.file('model.safetensors')}. Fetch it.")
            with loading(files, f"module {module.path}"):
                state = load_file(path) if path.suffix == ".safetensors" else torch.load(path, "cpu", weights_only=True)
                layer.load_state_dict(state, assign=True)


def find_output_width(modules: nn.Sequential, width: int, name: str) -> int:
    """Follow the width of a vector through the modules."""
    for layer in modules:
        if isinstance(layer, Dense):
            if layer.linear.in_features != width:
                raise WordtableError(
                    f"A Dense module of {name} takes {layer.linear.in_features} dimensions, not {width}.\n{_ADVICE}"
                )
            width = layer.linear.out_features
    return width


def build_module(files: ModelFiles, module: Module, reads: str) -> nn.Module:
    """Build a module that `reads` the tokens' embeddings or the text's, or refuse it."""

    def make_error(what: str) -> WordtableError:
        place = f" in {module.path}" if module.path else ""
        passed = "each token" if reads == TOKEN_EMBEDDINGS else "a text's vector"
        return WordtableError(
            f"{files.name} passes {passed} through {module.type}{place}, and wordtable cannot apply {what}.\n{_ADVICE}"
        )

    if module.kind not in ("Dense", "Normalize"):
        raise make_error("it")
    config = files.read_root_json(module.file("config.json")) if module.path else {}
    source = config.get("module_input_name") or reads
    if source != reads or (config.get("module_output_name") or reads) != reads:
        raise make_error(f"it to {source}")
    extra = list_unknown_keys(config, _DENSE_KEYS if module.kind == "Dense" else _NORMALIZE_KEYS)
    if extra and not files.is_legacy:
        raise make_error(f"its option {extra[0]}")
    if module.kind == "Normalize":
        return Normalize()
    if not {"in_features", "out_features"} <= config.keys():
        raise make_error("it without the sizes in its config.json")
    activation = config.get("activation_function", "torch.nn.Tanh")
    kind = getattr(nn, activation.rpartition(".")[2], None) if activation.startswith("torch.nn.") else None
    if not isinstance(kind, type):
        raise make_error(f"its activation {activation}")
    with loading(files, f"module {module.path}"):
        return Dense(config, kind())
