"""The engine's loop: prepared documents go through the model batch by batch, and the readouts make their columns."""

import copy
import gc
import logging
import threading
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import partial
from itertools import pairwise, starmap
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .checkpoint.files import ModelFiles
from .chunks import VectorChunk, shrink_results
from .errors import WordtableError, cause
from .model.device import choose_device, is_out_of_memory, running_on
from .model.encoder import Encoder, load_encoder
from .model.precision import CHOOSING
from .model.source import ModelSource
from .model.static import load_static_matrix
from .pieces.batches import Batch, BatchBudget, Requests, make_batches, split_chunks
from .pieces.preparer import Prepared, Preparer
from .projection import Projection
from .readouts.interface import Chunk, Readout, States
from .readouts.kinds import list_readouts, plan_vector_columns
from .settings.schema import OutputSettings, Settings
from .transfer import to_host
from .vector_columns import VectorColumn
from .words.selection import Selection

log = logging.getLogger(__name__)

# Told how much of the rows is done, from 0 to 1, after each batch.
Advance = Callable[[float], None]
Compute = Callable[[range, Advance], dict[str, Tensor]]

# Bytes of vectors in a chunk. Pinned memory comes in powers of two, and static vectors are quickest in the cache.
_CHUNK_BYTES = {"cuda": 256 << 20, "static": 4 << 20, "other": 128 << 20}


class Engine:
    """A model that is loaded on its device, and has been checked against transformers."""

    def __init__(
        self, source: ModelSource, settings: Settings, device: torch.device, readouts: Sequence[Readout] | None = None
    ) -> None:
        """By default the readouts are those that the settings ask for."""
        self.source = source
        self.device = device
        self.readouts = list_readouts(settings, source.layers) if readouts is None else tuple(readouts)
        self._settings = settings
        self._needs = source.check_readouts(self.readouts, settings)
        self._tools = {readout: readout.equip(source, settings, device) for readout in self.readouts}
        self.encoder: Encoder | None = None
        if settings.static:
            self._matrix = load_static_matrix(source, device)
            self.widths = [self._matrix.shape[1]]
        else:
            self.encoder = load_encoder(source, settings, self._needs, device)
            self.widths = self.encoder.widths
        if len(self.widths) > 1 and settings.model.combine != "concat" and settings.output.vectors:
            _log_combined_layers(len(self.widths), settings)
        self._width = sum(self.widths) if settings.model.combine == "concat" else self.widths[0]
        self.dim = self._width  # of the default column
        for readout in self.readouts:
            self.dim = readout.find_dim(self._tools[readout], self.dim)
        self.backend = self.encoder.forward.name if self.encoder else "static"
        self.shape = self.encoder.shape if self.encoder else None
        self.batch_tokens = self.encoder.batch_tokens if self.encoder else 1
        self.precision = self.encoder.precision if self.encoder else "fp32"
        self._lock = threading.RLock()  # a chunk that has overflowed is computed again by the thread that reads it

    def make_preparer(self, selection: Selection) -> Preparer:
        return Preparer(self.source.splitter, self.shape, selection, self.readouts, not self._settings.model.is_legacy)

    def share_weights(self, source: ModelSource, settings: Settings) -> "Engine":
        """Return an engine that runs this one's weights with another prompt. Its windows are no longer than these."""
        other = copy.copy(self)
        other.source = source
        other._settings = settings
        other._tools = {readout: readout.equip(source, settings, self.device) for readout in self.readouts}
        if self.shape:
            size = self.shape.capacity + len(self.source.splitter.head) + len(self.source.splitter.tail)
            other.shape = replace(source.fit_windows(settings, size), causal=self.shape.causal)
        return other

    def embed(
        self,
        prepared: Prepared,
        dtype: str = "float32",
        projection: Projection | None = None,
        *,
        advance: Advance = lambda _: None,
        pinned: bool = False,
    ) -> Iterator[VectorChunk]:
        """Yield the readouts' columns for the rows, chunk by chunk."""
        output = OutputSettings(dtype=dtype, dim=projection.components.shape[1] if projection else None)  # type: ignore[arg-type]
        columns = plan_vector_columns(output, self.readouts, output.dim or self.dim)

        def advance_within(rows: range, share: float) -> None:
            advance((rows.start + share * len(rows)) / len(prepared.rows))

        def compute(rows: range, advance: Advance) -> dict[str, Tensor]:
            return self._compute_chunk(prepared, rows, columns, projection, advance)

        for rows in self._split_chunks(prepared):
            chunk = self._start_chunk(prepared, rows, compute, pinned, partial(advance_within, rows))
            advance_within(rows, 1.0)
            yield chunk

    def _start_chunk(
        self, prepared: Prepared, rows: range, compute: Compute, pinned: bool, advance: Advance | None = None
    ) -> VectorChunk:
        """Compute a chunk, and begin its copy to the host. Without `advance`, it is a retry after an fp16 overflow."""
        if advance is None:
            self._leave_fp16()
        with self._lock:
            results = compute(rows, advance or (lambda _: None))
            precision = self.precision
        may_overflow = precision == "fp16" and self._settings.model.precision in CHOOSING
        redo = partial(self._start_chunk, prepared, rows, compute, pinned) if may_overflow else None
        size = sum(tensor.nbytes for tensor in results.values())
        return VectorChunk(prepared, rows, precision, size, to_host(results, pinned), redo)

    def _split_chunks(self, prepared: Prepared) -> list[range]:
        if self.device.type == "cuda":
            chunk_bytes = _CHUNK_BYTES["cuda"]
            most_tokens = 131_072
        else:
            chunk_bytes = _CHUNK_BYTES["other" if self.encoder else "static"]
            most_tokens = max(32_768, 8 * self.batch_tokens)  # many batches sort well
        row_bytes = sum(column.row_bytes for column in plan_vector_columns(OutputSettings(), self.readouts, self.dim))
        most_rows = min([max(chunk_bytes // (row_bytes or 1), 256), *(readout.most_rows for readout in self.readouts)])
        chunks = split_chunks(prepared.layout, most_tokens, most_rows)
        for readout in self.readouts:
            if chunks and (allowed := readout.list_chunk_starts(prepared.layout)) is not None:
                edges = allowed[np.searchsorted(allowed, [0, *(chunk.stop for chunk in chunks)])]
                chunks = list(starmap(range, pairwise(np.unique(edges).tolist())))
        return chunks

    def _compute_chunk(
        self,
        prepared: Prepared,
        rows: range,
        columns: Sequence[VectorColumn],
        projection: Projection | None,
        advance: Advance,
    ) -> dict[str, Tensor]:
        """Compute one chunk. Start it over with smaller batches if memory runs out."""
        has_pieces = prepared.layout.alignment.count[rows.start : rows.stop] > 0
        while True:
            try:
                with running_on(self.device, self.precision):
                    return shrink_results(self._read(prepared, rows, advance), columns, projection, has_pieces)
            except RuntimeError as error:
                if not is_out_of_memory(error):
                    raise
                self._halve_batch()

    def _read(self, prepared: Prepared, rows: range, advance: Advance) -> dict[str, Tensor]:
        """Run the windows that the readouts ask for, and return their columns."""
        chunk = Chunk(prepared.layout, rows, self._width, self.device, self._tools)
        if self._settings.static or not self.readouts:
            found = [readout.look_up(chunk, self._matrix) for readout in self.readouts]
            return {name: values for columns in found for name, values in columns.items()}
        if self.encoder is None:
            raise WordtableError(f"{self.source.name} overflowed in fp16, and did not load in another precision.")
        readings = [readout.start(chunk) for readout in self.readouts]
        requests = [reading.requests for reading in readings]
        splitter = self.source.splitter
        budget = BatchBudget(self.batch_tokens, self.encoder.pads)
        total = sum(len(one.window) for one in requests)
        done = 0
        for batch in make_batches(requests, splitter.head, splitter.tail, budget):
            try:
                layers = self.encoder.forward(batch.ids, batch.lengths, batch.wanted)
            except (RuntimeError, IndexError, ValueError) as error:
                if is_out_of_memory(error):
                    raise
                word = prepared.name_row(rows[_find_failing_row(self.encoder, batch, requests)])
                raise WordtableError(
                    f"{self.source.name} fails on the window around {word}: {cause(error)}.\n"
                    "Lower window.size if that text is long, or choose another model."
                ) from error
            states = self._make_states(self.encoder, batch, layers)
            for reading, answers in zip(readings, batch.answers, strict=True):
                if len(answers.requests):
                    reading.add(states, answers)
                    done += len(answers.requests)
            advance(done / total)
        return {name: values for reading in readings for name, values in reading.finish().items()}

    def _make_states(self, encoder: Encoder, batch: Batch, layers: list[Tensor]) -> States:
        chosen = len(encoder.widths)
        combined = _combine_layers(layers[:chosen], self._settings.model.combine)
        if encoder.token_modules:
            combined = encoder.token_modules(combined.float())
        needed = dict(zip(self._needs.layers, layers[chosen:], strict=True))
        ids = batch.ids if batch.wanted is None else batch.ids[batch.wanted]
        return States(combined, needed, ids, encoder.head, encoder.classifier)

    def _halve_batch(self) -> None:
        if self.batch_tokens == 1:
            raise WordtableError(
                f"{self.device} is out of memory even for one window.\n"
                "Lower window.size, ask for fewer layers, free the device, or set model.device=cpu."
            )
        self.batch_tokens //= 2
        log.warning("Out of memory on %s: continuing with model.batch_tokens=%d.", self.device, self.batch_tokens)

    def _leave_fp16(self) -> None:
        """Load the model in the next precision that passes, after freeing the copy that overflowed."""
        with self._lock:
            if self.precision == "fp16":
                self.encoder = None
                gc.collect()
                self.encoder = load_encoder(self.source, self._settings, self._needs, self.device, ruled_out=["fp16"])
                self.precision = self.encoder.precision
                log.warning("The model overflowed in fp16, so it continues in %s.", self.precision)


def build_engine(
    model: ModelSource | ModelFiles | torch.nn.Module,
    settings: Settings,
    *,
    tokenizer: Any = None,
    local_rank: int | None = None,
    readouts: Sequence[Readout] | None = None,
) -> Engine:
    """Load a model onto the device that the settings name, and check it. `tokenizer` replaces the model's own."""
    device = choose_device(settings.model.device, local_rank)
    source = model if isinstance(model, ModelSource) else ModelSource(model, settings, tokenizer)
    log.info("Loading the model %s on %s.", source.name, device)
    return Engine(source, settings, device, readouts)


def _log_combined_layers(count: int, settings: Settings) -> None:
    """Say that several layers become one vector, since a user who lists them may expect a vector for each."""
    how = "averaged" if settings.model.combine == "mean" else "summed"
    advice = "list them in output.extra_vectors" if settings.unit == "word" else "set model.combine=concat"
    log.info("The %d layers of model.layers are %s into one vector. To keep each layer, %s.", count, how, advice)


def _combine_layers(layers: list[Tensor], how: str) -> Tensor:
    """Combine [tokens, hidden] of each layer into [tokens, dim]."""
    if len(layers) == 1:
        return layers[0]
    if how == "concat":
        return torch.cat(layers, dim=1)
    total = sum(layers[1:], layers[0])
    return total / len(layers) if how == "mean" else total


def _find_failing_row(encoder: Encoder, batch: Batch, requests: Sequence[Requests]) -> int:
    """Find a row in the first window that fails alone. If none does, give the batch's first row."""
    rows = np.concatenate([one.row[answers.requests] for one, answers in zip(requests, batch.answers, strict=True)])
    tokens = np.concatenate([answers.tokens for answers in batch.answers])
    if batch.wanted is not None:
        tokens = batch.wanted[tokens]
    for length, end in zip(batch.lengths, np.cumsum(batch.lengths), strict=True):
        try:
            encoder.forward(batch.ids[end - length : end], np.array([length]))
        except (RuntimeError, IndexError, ValueError):
            return int(rows[(end - length <= tokens) & (tokens < end)][0])
    return int(rows[0])
