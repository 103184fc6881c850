"""Shrinking vectors: projection onto principal components, and rounding to 8 bits."""

from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
from safetensors.numpy import load, save
from xxhash import xxh3_128_hexdigest

from .errors import WordtableError
from .vector_columns import VECTORS

INT8_STEPS = 127
_ROUNDING = 5e-6


@dataclass(frozen=True)
class Projection:
    """Maps a vector v to `(v - mean) @ components`."""

    mean: np.ndarray  # [model's dim]
    components: np.ndarray  # [model's dim, dim], the one with the most variance first
    variance_kept: float
    fitted_rows: int
    distinct_rows: int | None = None  # among those, where the file says
    others: Mapping[str, "Projection"] = field(default_factory=dict)  # for the columns of output.extra_vectors

    def to_bytes(self) -> bytes:
        parts = {"": self} | {f"{column}.": other for column, other in self.others.items()}
        arrays = {prefix + name: value for prefix, part in parts.items() for name, value in vars(part).items()}
        kept = {name: value for name, value in arrays.items() if not (value is None or name.endswith("others"))}
        return save({name: np.ascontiguousarray(value) for name, value in kept.items()})

    @staticmethod
    def from_bytes(content: bytes) -> "Projection":
        parts: dict[str, dict[str, Any]] = {}
        for key, array in load(content).items():
            column, _, name = key.rpartition(".")
            parts.setdefault(column, {})[name] = array if name in ("mean", "components") else array.item()
        return Projection(**parts.pop(""), others={column: Projection(**part) for column, part in parts.items()})

    def choose(self, column: str) -> "Projection":
        """Return the projection of one column."""
        if column != VECTORS and column not in self.others:
            raise WordtableError(
                f"output.projection has no PCA for the column {column}. Leave that column out of output.extra_vectors "
                "or derive.columns."
            )
        return self.others.get(column, self)

    def describe(self) -> dict[str, Any]:
        """Return what a manifest says of it."""
        facts = {"variance_kept": round(self.variance_kept, 4), "fitted_rows": self.fitted_rows}
        if self.distinct_rows is not None:
            facts["distinct_rows"] = self.distinct_rows
        return {"from_dim": len(self.mean), **facts, "digest": xxh3_128_hexdigest(self.to_bytes())}

    def then(self, second: "Projection") -> "Projection":
        """Return the projection that has the effect of this one followed by `second`."""
        others = {name: self.choose(name).then(other) for name, other in second.others.items()}
        mean = self.mean + second.mean @ self.components.T
        kept = self.variance_kept * second.variance_kept
        return replace(
            second, mean=mean, components=self.components @ second.components, variance_kept=kept, others=others
        )

    def after(self, first: "Projection") -> "Projection":
        """Undo `first.then`: return the projection that takes the results of `first` to those of this one."""
        others = {name: other.after(first.choose(name)) for name, other in self.others.items()}
        mean = (self.mean - first.mean) @ first.components
        return replace(self, mean=mean, components=first.components.T @ self.components, others=others)

    def apply(self, vectors: np.ndarray) -> np.ndarray:
        """Project [rows, model's dim] on the host. Zeros, the vector of a word without pieces, stay zeros."""
        return (vectors - self.mean) @ self.components * vectors.any(axis=1, keepdims=True)


class Moments:
    """The running mean and scatter of a sample. Of each row it keeps one number, to count the distinct ones."""

    def __init__(self, dim: int) -> None:
        self.rows = 0
        self._sum = np.zeros(dim)
        self._scatter = np.zeros((dim, dim))
        self._direction = np.random.default_rng(0).normal(size=dim)
        self._places = [np.zeros(0)]  # of the rows along that direction

    def add(self, vectors: np.ndarray) -> None:
        vectors = vectors[vectors.any(axis=1)].astype(np.float64)
        self.rows += len(vectors)
        self._sum += vectors.sum(axis=0)
        self._scatter += vectors.T @ vectors
        self._places.append(vectors @ self._direction)

    def count_distinct(self) -> int:
        """Count the rows that differ by more than rounding. The same text gives other last digits in another batch."""
        if not self.rows:
            return 0
        length = np.sqrt(self._scatter.trace() / self.rows)
        return 1 + int(np.count_nonzero(np.diff(np.sort(np.concatenate(self._places))) > _ROUNDING * length))

    def fit(self, dim: int) -> Projection:
        mean = self._sum / max(self.rows, 1)
        variances, axes = np.linalg.eigh(self._scatter / max(self.rows, 1) - np.outer(mean, mean))
        variances = variances[::-1].clip(0)
        axes = axes[:, ::-1][:, :dim]
        axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(dim)])  # the sign is otherwise arbitrary
        kept = float(variances[:dim].sum() / variances.sum()) if variances.any() else 1.0
        return Projection(mean.astype(np.float32), axes.astype(np.float32), kept, self.rows, self.count_distinct())


def round_to_int8(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return [rows, dim] as int8, and for each row the scale that restores it."""
    scale = (np.abs(vectors).max(axis=1, initial=0) / INT8_STEPS).astype(np.float32)
    return np.rint(vectors / np.where(scale > 0, scale, 1)[:, None]).astype(np.int8), scale
