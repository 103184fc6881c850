"""Loads a model's config, tokenizer and weights through transformers, and refuses what would give wrong vectors."""

import contextlib
from collections.abc import Iterator
from typing import Any

import torch
import transformers

from ..errors import WordtableError, cause
from .files import ModelFiles

_T5_FAMILY = ("t5", "mt5", "umt5")  # these have a class that loads the encoder alone


@contextlib.contextmanager
def loading(files: ModelFiles, part: str) -> Iterator[dict[str, Any]]:
    """Gives the options for `from_pretrained`, keeps it quiet, and words its failures."""
    logs = transformers.logging
    verbosity, bars = logs.get_verbosity(), logs.is_progress_bar_enabled()
    logs.set_verbosity_error()
    logs.disable_progress_bar()
    try:
        yield {"trust_remote_code": files.trust_remote_code}
    except (WordtableError, MemoryError):
        raise
    except Exception as error:
        if "trust_remote_code" in str(error):
            raise WordtableError(
                f"{files.name} needs its own Python code, which wordtable does not run unasked.\n"
                "If you have read it and trust it, set model.trust_remote_code=true."
            ) from None
        raise WordtableError(
            f"The {part} of {files.name} cannot be loaded: {cause(error)}.\n"
            "model.name must be a text model that transformers can load, with its config, tokenizer and weights."
        ) from None
    finally:
        logs.set_verbosity(verbosity)
        if bars:
            logs.enable_progress_bar()


def load_config(files: ModelFiles) -> Any:
    with loading(files, "config") as options:
        return transformers.AutoConfig.from_pretrained(files.folder, **options)


def load_tokenizer(files: ModelFiles) -> Any:
    """transformers' fast tokenizer for the model."""
    try:
        with loading(files, "fast tokenizer") as options:
            tokenizer = transformers.AutoTokenizer.from_pretrained(files.folder, **options)
    except WordtableError as error:
        if "trust_remote_code" in str(error):
            raise
        raise WordtableError(f"{str(error).splitlines()[0]}\n{_NEEDS_OFFSETS}") from None
    if not hasattr(tokenizer, "backend_tokenizer"):
        raise WordtableError(f"{files.name} has no fast tokenizer, only {type(tokenizer).__name__}.\n{_NEEDS_OFFSETS}")
    # Without its files, transformers makes a tokenizer of the special tokens alone, and every word is unknown.
    if tokenizer.backend_tokenizer.get_vocab_size() <= len(set(tokenizer.all_special_ids)) + 1:
        raise WordtableError(f"{files.name} has no vocabulary file for a fast tokenizer.\n{_NEEDS_OFFSETS}")
    return tokenizer


_NEEDS_OFFSETS = (
    "Words are aligned by the offsets that a fast tokenizer gives. Choose a model that has a tokenizer.json, "
    "or make one with stage=convert_tokenizer."
)


def load_encoder(files: ModelFiles, config: Any) -> Any:
    """The part that reads text, in fp32 whatever the checkpoint holds."""
    loader = transformers.AutoModelForTextEncoding if config.model_type in _T5_FAMILY else transformers.AutoModel
    with loading(files, "weights") as options:
        model, report = loader.from_pretrained(
            files.folder, dtype=torch.float32, output_loading_info=True, ignore_mismatched_sizes=True, **options
        )
    absent = [*report["missing_keys"], *(mismatch[0] for mismatch in report["mismatched_keys"])]
    unread = ("pooler.", "decoder.") if config.is_encoder_decoder else ("pooler.",)
    if absent := sorted(name for name in absent if not name.startswith(unread)):
        raise WordtableError(
            f"The checkpoint of {files.name} is missing {len(absent)} of the encoder's weights, or has them in another "
            f"shape, such as {absent[0]}. They would be random.\nUse a whole checkpoint that matches its config.json."
        )
    if config.is_encoder_decoder or config.model_type in _T5_FAMILY:
        model = model.get_encoder()
    return model.eval().requires_grad_(False)


def depth_of(config: Any, name: str) -> int:
    depth = getattr(config, "num_hidden_layers", None)
    if not isinstance(depth, int):
        raise WordtableError(f"{name} is a {config.model_type} model, which is not a stack of text layers.")
    return depth


def layer_indices(layers: tuple[int, ...], config: Any, name: str) -> tuple[int, ...]:
    """Indices into `hidden_states`, all counted from the start."""
    depth = depth_of(config, name)
    for layer in layers:
        if not -depth - 1 <= layer <= depth:
            raise WordtableError(
                f"model.layers asks for layer {layer}, and {name} has {depth} layers.\n"
                f"Choose from 0 (the embedding output) to {depth}, or from {-depth - 1} to -1 counting from the end."
            )
    return tuple(layer % (depth + 1) for layer in layers)


def usable_positions(encoder: Any) -> int:
    declared = getattr(encoder.config, "max_position_embeddings", None)
    if not isinstance(declared, int) or declared <= 0:
        return 512
    # RoBERTa and its kin number positions from after the padding token's id.
    table = getattr(getattr(encoder, "embeddings", None), "position_embeddings", None)
    padding = getattr(table, "padding_idx", None)
    return declared if padding is None else declared - padding - 1
