"""Rewrites a checkpoint for another vocabulary, tensor by tensor, so that every head and dtype stays as it is."""

import copy
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import safetensors.torch
import torch
import transformers

from ...checkpoint.config import loading
from ...checkpoint.files import ModelFiles
from ...checkpoint.weights import position_offset
from ...errors import WordtableError, cause
from ..save.folder import encode_json

_BLOCK = 8192  # rows averaged at a time, so that no fp32 copy of a whole large matrix is held


class Checkpoint:
    """A model's weight files, and which axes of their tensors run over the vocabulary."""

    def __init__(self, files: ModelFiles, config: Any) -> None:
        self._name = files.name
        self._paths = files.weights()
        if files.has_adapter:
            raise WordtableError(f"{files.name} has an adapter. Merge it with peft's merge_and_unload, and save that.")
        if not self._paths:
            raise WordtableError(f"{files.name} has no model.safetensors or pytorch_model.bin. Check model.name.")
        self.rows = getattr(config.get_text_config(), "vocab_size", 0)
        if not self.rows or getattr(config, "quantization_config", None):
            raise WordtableError(
                f"{files.name} is quantized or has no vocabulary. Use a text model that is not quantized."
            )
        # A tensor has an axis over the vocabulary if it grows with it. Its size alone could be a coincidence.
        model = _build_without_weights(files, config, self.rows)
        grown = _build_without_weights(files, config, self.rows + 1)
        self._prefix = model.base_model_prefix + "."
        shapes = {name: tensor.shape for name, tensor in grown.state_dict().items()}
        self._axes = {
            name.removeprefix(self._prefix): [axis for axis, n in enumerate(tensor.shape) if n != shapes[name][axis]]
            for name, tensor in model.state_dict().items()
        }
        self.positions_follow_padding = position_offset(model.base_model) > 0

    def rewrite(self, origins: list[list[int]], shift: int) -> Iterator[tuple[str, bytes]]:
        """Yield new weight files. Row i is the mean of the rows `origins[i]`, or of all; positions move by `shift`."""
        count = len(self._paths)
        size = 0
        resized = 0
        places: dict[str, str] = {}
        for number, path in enumerate(self._paths, 1):
            tensors = _read_tensors(path)
            for name, tensor in list(tensors.items()):
                # A head that the config does not name is judged by its shape.
                axes_by_shape = [0] if tensor.shape[:1] == (self.rows,) else []
                for axis in self._axes.get(name.removeprefix(self._prefix), axes_by_shape):
                    if tensor.shape[axis] != self.rows:
                        raise WordtableError(
                            f"{name} in {path} does not have the {self.rows} rows that config.json states."
                        )
                    tensors[name] = _average_rows(tensors[name].movedim(axis, 0), origins).movedim(0, axis).contiguous()
                    resized += 1
                if shift and name.endswith("embeddings.position_embeddings.weight"):
                    added = tensor.new_zeros(max(shift, 0), tensor.shape[1])
                    tensors[name] = torch.cat([added, tensor[max(-shift, 0) :]])
                elif shift and name.endswith("embeddings.position_ids"):
                    del tensors[name]
            file = "model.safetensors" if count == 1 else f"model-{number:05d}-of-{count:05d}.safetensors"
            places |= dict.fromkeys(tensors, file)
            size += sum(tensor.nbytes for tensor in tensors.values())
            yield file, safetensors.torch.save(tensors, {"format": "pt"})
        if not resized:
            raise WordtableError(f"The checkpoint of {self._name} has no embedding matrix. Use a complete one.")
        if count > 1:
            yield "model.safetensors.index.json", encode_json({"metadata": {"total_size": size}, "weight_map": places})


def _build_without_weights(files: ModelFiles, config: Any, rows: int) -> Any:
    """Build the model with its head and without weights."""
    config = copy.deepcopy(config)
    config.get_text_config().vocab_size = rows
    with loading(files, "architecture") as options, torch.device("meta"):
        named = getattr(transformers, (config.architectures or [""])[0], None)
        if named and isinstance(config, named.config_class):
            return named(config)
        return transformers.AutoModel.from_config(config, **options)


def _read_tensors(path: Path) -> dict[str, torch.Tensor]:
    if path.suffix == ".safetensors":
        try:
            return safetensors.torch.load_file(path)
        except (safetensors.SafetensorError, OSError) as error:
            raise _refuse_file(path, cause(error)) from None
    try:
        tensors = torch.load(path, "cpu", weights_only=True)
    except MemoryError:
        raise
    except Exception as error:  # a damaged pickle can raise any error, KeyError and IndexError among them
        raise _refuse_file(path, cause(error)) from None
    if not isinstance(tensors, dict) or not all(map(torch.is_tensor, tensors.values())):
        raise _refuse_file(path, "it holds something other than named tensors")
    # Tied tensors share their memory in a pickle, and safetensors refuses that.
    return {name: tensor.clone(memory_format=torch.contiguous_format) for name, tensor in tensors.items()}


def _refuse_file(path: Path, problem: str) -> WordtableError:
    return WordtableError(f"{path} cannot be read: {problem}.\nFetch or save it again.")


def _average_rows(old: torch.Tensor, origins: list[list[int]]) -> torch.Tensor:
    """Average [old rows, ...] into [len(origins), ...]. A row with one origin is copied bit for bit."""
    new = old[torch.tensor([rows[0] if rows else 0 for rows in origins])]
    overall = sum(block.double().sum(0) for block in old.split(_BLOCK)) / len(old)
    for number, rows in enumerate(origins):
        if len(rows) != 1:
            new[number] = old[rows].double().mean(0) if rows else overall
    return new
