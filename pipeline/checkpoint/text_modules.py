"""How sentence-transformers makes one vector of a text: its pooling, and the modules after that."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn

from ..errors import WordtableError
from .files import ModelFiles
from .layout import TEXT_EMBEDDING, Module
from .library_settings import list_unknown_keys
from .token_modules import build_module, find_output_width, load_module_weights

# The library's names for its modes, in its order, each with the flag that older checkpoints have for it.
_MODES = {
    "cls": "cls_token",
    "max": "max_tokens",
    "mean": "mean_tokens",
    "mean_sqrt_len_tokens": "mean_sqrt_len_tokens",
    "weightedmean": "weightedmean_tokens",
    "lasttoken": "lasttoken",
}
_POOLING_KEYS = {"word_embedding_dimension", "embedding_dimension", "pooling_mode", "include_prompt"}
_POOLING_KEYS |= {f"pooling_mode_{flag}" for flag in _MODES.values()}


@dataclass(frozen=True)
class TextPooling:
    modes: tuple[str, ...] = ("mean",)  # their vectors are joined end to end
    includes_prompt: bool = True


class LayerNorm(nn.Module):
    def __init__(self, dimension: int) -> None:
        super().__init__()
        self.norm = nn.LayerNorm(dimension)

    def forward(self, vectors: Tensor) -> Tensor:
        return self.norm(vectors)


class Truncate(nn.Module):
    def __init__(self, dimensions: int) -> None:
        super().__init__()
        self.dimensions = dimensions

    def forward(self, vectors: Tensor) -> Tensor:
        return vectors[:, : self.dimensions].contiguous()


def read_pooling(files: ModelFiles | None, model_config: Any) -> TextPooling:
    """Read the checkpoint's pooling. Without one, the library takes a causal LM's last token, and else the mean."""
    if not (files and files.text_modules):
        architecture = (getattr(model_config, "architectures", None) or [""])[0]
        is_causal_lm = architecture.endswith("ForCausalLM") and getattr(model_config, "is_causal", True)
        return TextPooling(("lasttoken" if is_causal_lm else "mean",))
    module = files.text_modules[0]
    if module.kind != "Pooling":
        raise WordtableError(
            f"{files.name} has the pooling module {module.type}, which wordtable does not support.\n"
            "Choose another model."
        )
    config = files.read_root_json(module.file("config.json"))
    if not config:
        raise WordtableError(
            f"The files of {files.name} lack {module.file('config.json')}, which says how a text is pooled.\n"
            "Copy the whole model. For a model on the Hub, run this command once with a network and "
            "worker.dry_run=true, which downloads the file."
        )
    stated = config.get("pooling_mode") or [mode for mode, flag in _MODES.items() if config.get(f"pooling_mode_{flag}")]
    modes = (stated,) if isinstance(stated, str) else tuple(stated or ["mean"])
    if unknown := sorted(set(modes) - _MODES.keys()) or list_unknown_keys(config, _POOLING_KEYS):
        raise WordtableError(
            f"The sentence-transformers pooling module of {files.name} has the mode or setting {unknown[0]}, which "
            "wordtable does not support.\nChoose another model."
        )
    return TextPooling(modes, config.get("include_prompt", True))


def build_text_modules(files: ModelFiles | None, *, weights: bool) -> nn.Sequential:
    """Build the modules that follow the pooling. Refuse one that is not known."""
    if not (files and files.text_modules):
        return nn.Sequential()
    modules = [module for module in files.text_modules[1:] if module.kind != "Dropout"]
    with torch.device("meta"):
        built = nn.Sequential(*(_build(files, module) for module in modules))
    if weights:
        load_module_weights(files, modules, built)
    if dimensions := files.read_json("config_sentence_transformers.json").get("truncate_dim"):
        built.append(Truncate(dimensions))
    return built.float().eval().requires_grad_(False)


def find_text_width(modules: nn.Sequential, width: int, name: str) -> int:
    """Follow the width of the pooled vector through the modules."""
    width = find_output_width(modules, width, name)
    return min([width, *(layer.dimensions for layer in modules if isinstance(layer, Truncate))])


def _build(files: ModelFiles, module: Module) -> nn.Module:
    if module.kind == "LayerNorm":
        config = files.read_root_json(module.file("config.json"))
        if (unknown := list_unknown_keys(config, {"dimension"})) and not files.is_legacy:
            raise WordtableError(
                f"The sentence-transformers LayerNorm module of {files.name} has the setting {unknown[0]}, which "
                "wordtable does not support.\nChoose another model."
            )
        return LayerNorm(config["dimension"])
    return build_module(files, module, TEXT_EMBEDDING)
