"""One vector for a document, a sentence or a chunk, as sentence-transformers makes it."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from ..arrays import Ints, ranges
from ..errors import WordtableError
from ..pieces.batches import Answers, Requests
from ..pieces.layout import Tokenized
from ..settings.schema import Settings
from ..transfer import to_device
from ..vector_columns import VECTORS
from .interface import Chunk, Layers, Reading, Readout, States
from .pooling import Pooling, pool_runs

if TYPE_CHECKING:
    import torch
    from torch import Tensor

_MODE_OF_POOLING = {"first": "cls", "last": "lasttoken"}  # the library's names, where they differ from the key's


@dataclass(frozen=True)
class _Recipe:
    modes: tuple[str, ...]
    skipped: int  # the first tokens of a window, which are not pooled
    head: int  # tokens before a window's pieces
    tail: int
    modules: "torch.nn.Sequential"
    name: str


@dataclass(frozen=True)
class TextPlan:
    windows: Ints  # [2, rows]: each row's first window, and the one past its last
    replaced: Ints | None  # see `Requests`


@dataclass(frozen=True)
class TextWindows:
    """Each window of each row of a chunk, in the order of the rows."""

    window: Ints
    row: Ints  # within the chunk
    share: np.ndarray  # of its row's pieces
    head: Ints  # tokens before its pieces
    lengths: Ints  # in tokens
    replaced: Ints | None  # see `Requests`

    def request(self, chunk: Chunk, owner: Ints, position: Ints) -> Requests:
        """Ask for the token at `position[i]` of window `owner[i]`. Positions count the special tokens too."""
        layout = chunk.layout
        assert layout.windows
        place = position - self.head[owner]
        start, end = layout.windows.start, layout.windows.end
        return Requests(layout.ids, start, end, self.window[owner], place, self.row[owner], self.replaced)


@dataclass(frozen=True)
class TextVectors(Readout):
    in_context: bool
    pooling: str | None = None  # the key, where it is stated

    @classmethod
    def from_settings(cls, settings: Settings, layers: Layers | None) -> Sequence["TextVectors"]:
        is_wanted = settings.unit == "text" and settings.output.vectors
        return [cls(settings.documents.in_context, settings.pooling)] if is_wanted else []

    @property
    def vector_names(self) -> Sequence[str]:
        return [VECTORS]

    def equip(self, source: Any, settings: Settings, device: "torch.device | None") -> _Recipe:
        from ..checkpoint.files import reads_token_modules
        from ..checkpoint.text_modules import build_text_modules, read_pooling

        files = None if settings.static else source.files
        is_legacy = settings.model.is_legacy
        pooling = read_pooling(files, None if is_legacy else source.config)
        modes = (_MODE_OF_POOLING.get(self.pooling, self.pooling),) if self.pooling else pooling.modes
        if self.in_context and len(modes) > 1:
            raise WordtableError(
                f"{source.name} concatenates several poolings, and documents.in_context=true supports only mean "
                "pooling."
            )
        # The modules are trained on the last layer alone.
        modules = build_text_modules(files if reads_token_modules(settings.model) else None, weights=bool(device))
        skipped = 0 if pooling.includes_prompt else source.prompt_tokens
        if source.added_bos is not None and not is_legacy:  # its state is the same for every text, and very long
            skipped += 1
        frame = len(source.splitter.head), len(source.splitter.tail)
        return _Recipe(modes, skipped, *frame, modules.to(device) if device else modules, source.name)

    def find_dim(self, tools: _Recipe, width: int) -> int:
        from ..checkpoint.text_modules import find_text_width

        return find_text_width(tools.modules, width * len(tools.modes), tools.name)

    def plan(self, text: Tokenized) -> TextPlan:
        return plan_text_windows(text)

    def start(self, chunk: Chunk) -> Reading:
        recipe: _Recipe = chunk.tools[self]
        pooled = Pooling(self.pooling or "mean").start(chunk) if self.in_context else self._pool_windows(chunk, recipe)
        has_pieces = chunk.layout.alignment.count[chunk.rows.start : chunk.rows.stop] > 0

        def finish() -> dict[str, "Tensor"]:
            return {VECTORS: recipe.modules(pooled.finish()[VECTORS]) * to_device(has_pieces, chunk.device)[:, None]}

        return replace(pooled, finish=finish)

    def look_up(self, chunk: Chunk, matrix: "Tensor") -> dict[str, "Tensor"]:
        return Pooling(self.pooling or "mean").look_up(chunk, matrix)

    def _pool_windows(self, chunk: Chunk, recipe: _Recipe) -> Reading:
        """Pool each window of a row, and average them by their pieces."""
        import torch

        windows = list_text_windows(chunk, chunk.layout.plans[self], recipe.head, recipe.tail)
        lengths = windows.lengths
        low = np.minimum(recipe.skipped, lengths - 1)
        if recipe.modes == ("lasttoken",):
            low = lengths - 1
        counts = np.ones_like(low) if recipe.modes == ("cls",) else lengths - low
        owner = np.repeat(np.arange(len(lengths)), counts)
        position = ranges(low, counts)
        vectors = torch.zeros(len(chunk.rows), chunk.dim * len(recipe.modes), device=chunk.device)

        def add(states: States, answers: Answers) -> None:
            mine = owner[answers.requests]  # a window is never divided between batches
            starts = np.flatnonzero(np.diff(mine, prepend=-1))
            found = []
            for mode in recipe.modes:
                weights = _weigh(mode, position[answers.requests], low[mine], lengths[mine])
                found.append(pool_runs(states.combined, answers.tokens, starts, weights))
            weighted = torch.cat(found, dim=1) * to_device(windows.share[mine[starts]], chunk.device)[:, None]
            vectors.index_add_(0, to_device(windows.row[mine[starts]], chunk.device), weighted)

        return Reading(windows.request(chunk, owner, position), add, lambda: {VECTORS: vectors})


def plan_text_windows(text: Tokenized) -> TextPlan:
    edges = np.searchsorted(text.windows.start[: text.windows.regular], text.pieces.edges)
    first = edges[text.text_of_row]
    windows = np.stack([first, np.where(text.alignment.count > 0, edges[text.text_of_row + 1], first)])
    if text.pieces.replaced is None or not text.pieces.replaced.any():
        return TextPlan(windows, None)
    replaced = np.zeros((len(text.windows.start), 2), np.int64)
    texts = np.flatnonzero(np.diff(edges))
    replaced[edges[texts], 0] = text.pieces.replaced[texts, 0]
    replaced[edges[texts + 1] - 1, 1] = text.pieces.replaced[texts, 1]
    return TextPlan(windows, replaced)


def list_text_windows(chunk: Chunk, plan: TextPlan, head: int, tail: int) -> TextWindows:
    """List the windows of a chunk's rows. `head` and `tail` count the tokens around a window's pieces."""
    windows = chunk.layout.windows
    assert windows
    first, end = plan.windows[:, chunk.rows.start : chunk.rows.stop]
    window = ranges(first, end - first)
    row = np.repeat(np.arange(len(first)), end - first)
    pieces = (windows.end - windows.start)[window]
    share = (pieces / np.bincount(row, pieces)[row]).astype(np.float32)
    replaced = np.zeros((len(window), 2), np.int64) if plan.replaced is None else plan.replaced[window]
    heads = head - replaced[:, 0]
    return TextWindows(window, row, share, heads, heads + pieces + tail - replaced[:, 1], plan.replaced)


def _weigh(mode: str, position: Ints, low: Ints, length: Ints) -> np.ndarray | None:
    """Return each token's pooling weight, or None for `max`. Only a window's tokens from `low` on are pooled."""
    match mode:
        case "mean":
            return 1 / (length - low)
        case "mean_sqrt_len_tokens":
            return 1 / np.sqrt(length - low)
        case "weightedmean":
            return 2 * (position + 1) / (length * (length + 1) - low * (low + 1))
        case "sum":
            return np.ones(len(position))
        case "cls":
            return position == low
        case "lasttoken":
            return position == length - 1
    return None
