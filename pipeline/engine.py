"""The engine's loop: prepared documents go through the model batch by batch, and come out as a vector for each row."""

import gc
import logging
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .errors import WordtableError, cause
from .model.checks import check_surprisal
from .model.device import is_out_of_memory, running_on
from .model.encoder import Encoder, load_encoder, load_static_matrix
from .model.source import ModelSource
from .pieces.batches import Batch, BatchBudget, index_static_pieces, make_batches, split_chunks
from .pieces.preparer import Prepared, Preparer
from .projection import INT8_STEPS, Projection
from .readouts.pooling import PooledVectors, combine, pool
from .settings.schema import Settings
from .transfer import to_device, to_host
from .words.selection import Selection

log = logging.getLogger(__name__)

# Told how much of the rows is done, from 0 to 1, after each batch.
Advance = Callable[[float], None]

# Bytes of vectors in a chunk. Pinned memory comes in powers of two, and static vectors are quickest in the cache.
_CHUNK_BYTES = {"cuda": 256 << 20, "static": 4 << 20, "other": 128 << 20}


@dataclass(frozen=True)
class VectorChunk:
    """The results for a run of rows, which may still be on their way from the device."""

    prepared: Prepared
    rows: range
    precision: str
    nbytes: int
    _wait: Callable[[], dict[str, np.ndarray]]

    def arrays(self) -> dict[str, np.ndarray]:
        """Wait for `embedding`, and for `scale` and `surprisal` if asked for. Refuse values that are not finite."""
        arrays = dict(self._wait())
        if not np.isfinite(arrays.pop("extremes")).all():
            finite = [np.isfinite(array).reshape(len(array), -1).all(axis=1) for array in arrays.values()]
            ways = ["output.dtype=float32"] if arrays["embedding"].dtype == np.float16 else []
            if self.precision != "fp32":
                ways.append("model.precision=fp32")
            advice = f"Try {' and '.join(ways)}." if ways else "The model's weights may be damaged."
            word = self.prepared.name_row(self.rows[int(np.argmin(np.all(finite, axis=0)))])
            raise WordtableError(f"The vector of {word} is NaN or infinite, so it was not written.\n{advice}")
        return arrays


class Engine:
    """A model that is loaded, proved and ready on its device."""

    def __init__(self, source: ModelSource, settings: Settings, device: torch.device) -> None:
        self.source, self.device, self._settings = source, device, settings
        check_surprisal(settings, source.config, source.name)
        self.matrix = load_static_matrix(source, device) if settings.static else None
        self.encoder: Encoder | None = None if settings.static else load_encoder(source, settings, device)
        self.widths = self.encoder.widths if self.encoder else [0 if self.matrix is None else self.matrix.shape[1]]
        self.dim = sum(self.widths) if settings.model.combine == "concat" else self.widths[0]
        self.backend = self.encoder.forward.name if self.encoder else "static"
        self.shape = self.encoder.shape if self.encoder else None
        self.batch_tokens = self.encoder.batch_tokens if self.encoder else 1

    @property
    def precision(self) -> str:
        return self.encoder.precision if self.encoder else "fp32"

    def make_preparer(self, selection: Selection) -> Preparer:
        return Preparer(self.source.splitter, self.shape, selection, bool(self.encoder and self.encoder.head))

    def embed(
        self,
        prepared: Prepared,
        dtype: str = "float32",
        projection: Projection | None = None,
        *,
        advance: Advance = lambda _: None,
        poolings: Sequence[str] = (),
        pinned: bool = False,
    ) -> Iterator[VectorChunk]:
        """Yield the rows' vectors chunk by chunk. Several poolings are joined end to end."""
        poolings, total = poolings or [self._settings.pooling], len(prepared.rows)
        kind = "cuda" if self.device.type == "cuda" else "other" if self.encoder else "static"
        most_rows = max(_CHUNK_BYTES[kind] // (4 * self.dim * len(poolings)), 256)
        most_tokens = 131_072 if kind == "cuda" else max(32_768, 8 * self.batch_tokens)  # many batches sort well
        for rows in split_chunks(prepared.layout, most_tokens, most_rows):

            def advance_within(share: float, rows: range = rows) -> None:
                advance((rows.start + share * len(rows)) / total)

            while True:
                try:
                    with running_on(self.device, self.precision):
                        found = self._pool(prepared, rows, poolings, advance_within)
                        found = self._shrink(
                            found, prepared.layout.alignment.count[rows.start : rows.stop], dtype, projection
                        )
                except RuntimeError as error:
                    if not is_out_of_memory(error):
                        raise
                    self._halve_batch()
                    continue
                if (
                    self.precision != "fp16"
                    or self._settings.model.precision != "auto"
                    or found["extremes"].isfinite().all()
                ):
                    break
                self._fall_back()
            advance_within(1.0)
            size = sum(tensor.nbytes for tensor in found.values())
            yield VectorChunk(prepared, rows, self.precision, size, to_host(found, pinned))

    def _pool(self, prepared: Prepared, rows: range, poolings: Sequence[str], advance: Advance) -> dict[str, Tensor]:
        layout, encoder, splitter = prepared.layout, self.encoder, self.source.splitter
        if encoder is None:
            assert self.matrix is not None
            index = index_static_pieces(layout, rows)
            return {"embedding": combine([pool(self.matrix, index, pooling) for pooling in poolings], "concat")}
        pooled = [PooledVectors(len(rows), self.dim, pooling, self.device) for pooling in poolings]
        found = {"surprisal": torch.zeros(len(rows), device=self.device)} if encoder.head else {}
        pieces, done = max(int(layout.alignment.count[rows.start : rows.stop].sum()), 1), 0
        for batch in make_batches(
            layout, rows, splitter.head, splitter.tail, BatchBudget(self.batch_tokens, encoder.pads)
        ):
            try:
                layers = encoder.forward(batch.ids, batch.lengths, batch.wanted)
            except (RuntimeError, IndexError, ValueError) as error:
                if is_out_of_memory(error):
                    raise
                word = prepared.name_row(rows[_find_failing_row(encoder, batch)])
                raise WordtableError(
                    f"{self.source.name} fails on the window around {word}: {cause(error)}.\n"
                    "Lower window.size if that text is long, or choose another model."
                ) from error
            states = combine(layers[: len(encoder.widths)], self._settings.model.combine)
            states = encoder.token_modules(states.float()) if encoder.token_modules else states
            for vectors in pooled:
                vectors.add(states, batch.index)
            if encoder.head:
                scored, tokens, ids = (to_device(array, self.device) for array in vars(batch.scored).values())
                found["surprisal"].index_add_(0, scored, encoder.head.surprisal(layers[-1], tokens, ids))
            done += len(batch.index.tokens)
            advance(done / pieces)
        return found | {"embedding": combine([vectors.values for vectors in pooled], "concat")}

    def _shrink(
        self, found: dict[str, Tensor], pieces: np.ndarray, dtype: str, projection: Projection | None
    ) -> dict[str, Tensor]:
        """Project and narrow the vectors on the device, so that less has to be copied from it."""
        vectors = found.pop("embedding")
        if projection:
            mean, components = (to_device(array, self.device) for array in (projection.mean, projection.components))
            vectors = (vectors.sub_(mean) @ components).mul_(to_device(pieces > 0, self.device)[:, None])
        extremes = [edge for tensor in found.values() for edge in tensor.aminmax()]  # NaN shows here
        if dtype == "int8":
            scale = found["scale"] = vectors.abs().amax(dim=1) / INT8_STEPS
            extremes.append(scale.amax())
            vectors = vectors.div_(torch.where(scale > 0, scale, 1)[:, None]).round_()
        else:
            extremes += [edge.to(getattr(torch, dtype)).float() for edge in vectors.aminmax()]
        return found | {"embedding": vectors.to(getattr(torch, dtype)), "extremes": torch.stack(extremes)}

    def _halve_batch(self) -> None:
        if self.batch_tokens == 1:
            raise WordtableError(
                f"{self.device} is out of memory even for one window.\n"
                "Lower window.size, ask for fewer layers, free the device, or set model.device=cpu."
            )
        self.batch_tokens //= 2
        log.warning("Out of memory on %s: going on with model.batch_tokens=%d.", self.device, self.batch_tokens)

    def _fall_back(self) -> None:
        """Load the model again in fp32, after freeing the copy that overflowed."""
        log.warning("The model overflowed in fp16, so it goes on in fp32.")
        self.encoder = None
        gc.collect()
        self.encoder = load_encoder(self.source, self._settings, self.device, "fp32")


def _find_failing_row(encoder: Encoder, batch: Batch) -> int:
    """Find a row in the first window that fails alone. If none does, give the batch's first row."""
    tokens = batch.index.tokens if batch.wanted is None else batch.wanted[batch.index.tokens]
    rows = np.repeat(batch.index.rows, np.diff(batch.index.edges))
    for length, end in zip(batch.lengths, np.cumsum(batch.lengths), strict=True):
        try:
            encoder.forward(batch.ids[end - length : end], np.array([length]))
        except (RuntimeError, IndexError, ValueError):
            if len(inside := rows[(end - length <= tokens) & (tokens < end)]):
                return int(inside[0])
    return int(rows[0]) if len(rows) else 0
