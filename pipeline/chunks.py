"""A chunk's results on their way to the host: projected and narrowed on the device, and checked on arrival."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .arrays import Flags
from .errors import Suggestion, WordtableError
from .pieces.preparer import Prepared
from .projection import INT8_STEPS, Projection
from .transfer import to_device
from .vector_columns import VectorColumn

EXTREMES = "extremes"  # a few numbers that are all finite only if every result is


@dataclass(frozen=True)
class VectorChunk:
    """The results for a run of rows, which may still be on their way from the device."""

    prepared: Prepared
    rows: range
    precision: str
    nbytes: int
    _wait: Callable[[], dict[str, np.ndarray]]
    _redo: Callable[[], "VectorChunk"] | None = None  # in a wider precision, should this one have overflowed

    def settle(self) -> "VectorChunk":
        """Wait for the results. Return this chunk, or if it has overflowed, one that was computed again."""
        if self._redo and not np.isfinite(self._wait()[EXTREMES]).all():
            return self._redo()
        return self

    def arrays(self) -> dict[str, np.ndarray]:
        """Wait for the readouts' columns, and the scales of int8 vectors. Refuse values that are not finite."""
        chunk = self.settle()
        arrays = dict(chunk._wait())
        if not np.isfinite(arrays.pop(EXTREMES)).all():
            raise chunk._make_not_finite_error(list(arrays.values()))
        return arrays

    def _make_not_finite_error(self, arrays: Sequence[np.ndarray]) -> WordtableError:
        arrays = [array for array in arrays if len(array) == len(self.rows)]
        is_finite = np.all([np.isfinite(array).reshape(len(array), -1).all(axis=1) for array in arrays], axis=0)
        word = self.prepared.name_row(self.rows[int(np.argmin(is_finite))])
        wider: dict[str, str | bool] = {}
        if any(array.dtype == np.float16 for array in arrays):
            wider["output.dtype"] = "float32"
        if self.precision != "fp32":
            wider["model.precision"] = "fp32"
        problem = f"The vector of {word} is NaN or infinite, so it was not written."
        if not wider:
            return WordtableError(f"{problem}\nThe model's weights may be damaged.")
        again = Suggestion("To remake the whole table with a wider number type", wider | {"output.overwrite": True})
        return WordtableError(problem, suggestions=[again])


def shrink_results(
    results: Mapping[str, Tensor], columns: Sequence[VectorColumn], projection: Projection | None, has_pieces: Flags
) -> dict[str, Tensor]:
    """Project and narrow the vector columns, so that less is copied from the device. It overwrites their tensors."""
    shrunk = dict(results)
    vector_names = {column.name for column in columns}
    others = [values for name, values in results.items() if name not in vector_names and values.numel()]
    extremes = [edge.float() for values in others for edge in values.aminmax()]
    for column in columns:
        vectors = results[column.name]
        dtype = getattr(torch, column.dtype)
        if projection:
            vectors = _project(vectors, projection.choose(column.name), has_pieces)
        if column.scale:
            scale = vectors.abs().amax(dim=1) / INT8_STEPS
            shrunk[column.scale] = scale
            extremes.append(scale.amax())
            vectors = vectors.div_(torch.where(scale > 0, scale, 1)[:, None]).round_()
        else:
            extremes += [edge.to(dtype).float() for edge in vectors.aminmax()]
        shrunk[column.name] = vectors.to(dtype)
    return shrunk | {EXTREMES: torch.stack(extremes) if extremes else torch.zeros(1)}


def _project(vectors: Tensor, projection: Projection, has_pieces: Flags) -> Tensor:
    """Project [rows, dim]. The vector of a word without pieces stays zeros."""
    mean = to_device(projection.mean, vectors.device)
    components = to_device(projection.components, vectors.device)
    return (vectors.sub_(mean) @ components).mul_(to_device(has_pieces, vectors.device)[:, None])
