"""The input embedding matrix, from which static vectors are looked up without a forward pass."""

import torch
from torch import Tensor

from ..checkpoint.unmerged import Unmerged
from .reference import find_input_matrix
from .source import ModelSource


def load_static_matrix(source: ModelSource, device: torch.device) -> Tensor:
    text = source.load(torch.float32).text
    matrix = find_input_matrix(text)
    if isinstance(text, Unmerged):  # its adapter may change what is looked up
        table = text.get_input_embeddings()
        scale = next((one.embed_scale for one in table.modules() if hasattr(one, "embed_scale")), 1)
        with torch.no_grad():
            matrix = table(torch.arange(len(matrix), device=matrix.device)[None])[0] / scale
    return matrix.detach().to(device, torch.float32)
