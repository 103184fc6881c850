"""The model in one process: its files, its config and tokenizer, and its engine. Each is loaded once, when needed.

The settings are those of one job, with their unset keys resolved.
"""

import logging
from collections.abc import Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from ...checkpoint.files import ModelFiles, find_checkpoint
from ...runtime.cores import threads_are_fixed
from ...runtime.logs import pluralize
from ...settings.recorded import record_settings
from ...settings.schema import Settings, WorkerSettings
from ...storage.hub import Hub
from ..protocol.tasks import CACHED_RESULTS, Workspace

if TYPE_CHECKING:  # these import torch, which a finished table does not need
    from ...engine import Engine
    from ...model.source import ModelSource

log = logging.getLogger(__name__)

# A worker that is slower than these rates counts as hung. They are several times below those of old hardware.
_LEAST_BYTES_READ = 50e6  # a second
_LEAST_FLOPS = {"cuda": 1e12, "core": 5e9}
_TOKENS_IN_CHECKS = 2048  # about so many run while a model is loaded


def open_hub(workspace: Workspace) -> Hub:
    """Open the hub, with a cache of responses that all workers of the job share."""
    return Hub("model.name", notes=(workspace.cache, CACHED_RESULTS))


def find_files(workspace: Workspace, settings: Settings) -> ModelFiles:
    """Find the model's files, and fetch them if need be. worker.plan_only leaves the weights on the hub."""
    by_revision = workspace.loaded.setdefault("legacy files" if settings.model.is_legacy else "files", {})
    if settings.model.revision not in by_revision:
        weights = workspace.needs_weights and not settings.worker.plan_only
        files = find_checkpoint(
            settings.model, weights=weights, hub=open_hub(workspace), for_texts=settings.unit == "text"
        )
        by_revision[settings.model.revision] = files
        by_revision[files.revision] = files
    return by_revision[settings.model.revision]


def open_model(workspace: Workspace, settings: Settings) -> "ModelSource":
    """Load the config and the tokenizer."""
    from ...model.source import ModelSource

    loaded = _find_loaded(workspace, settings)
    if "source" not in loaded:
        loaded["source"] = ModelSource(find_files(workspace, settings), settings)
    return loaded["source"]


def load_engine(workspace: Workspace, settings: Settings) -> "Engine":
    """Load the weights onto this process's device, and check sample vectors against transformers."""
    from ...engine import build_engine

    loaded = _find_loaded(workspace, settings)
    if "engine" not in loaded:
        set_threads(workspace, settings.worker)
        source = open_model(workspace, settings)
        size = sum(path.stat().st_size for path in source.list_weight_files())
        cpu_flops = _LEAST_FLOPS["core"] * workspace.count_cores()
        workspace.allow_steps_of(bound_seconds(size, _TOKENS_IN_CHECKS, cpu_flops))
        engine = loaded["engine"] = build_engine(source, settings, local_rank=workspace.role.local_rank)
        tokens = max(engine.batch_tokens, engine.shape.capacity if engine.shape else 0)
        workspace.allow_steps_of(bound_seconds(size, tokens, _LEAST_FLOPS.get(engine.device.type, cpu_flops)))
    return loaded["engine"]


def bound_seconds(size: int, tokens: int, flops: float) -> float:
    """Bound the time to read a model of `size` bytes and run so many tokens through it.

    A weight takes two operations for each token and at least two bytes. An offloaded model is read for every batch.
    """
    return size / _LEAST_BYTES_READ + size * tokens / flops


def set_threads(workspace: Workspace, worker: WorkerSettings) -> None:
    """Give the model this process's share of the cores, unless the user has fixed its threads."""
    import torch

    threads = worker.threads or (None if threads_are_fixed() else workspace.count_cores())
    if threads and threads != torch.get_num_threads():
        torch.set_num_threads(threads)
        log.info("The model now has %s.", pluralize(threads, "CPU thread"))


@dataclass(frozen=True)
class ModelFacts:
    """The facts about a model that are only known for sure once its weights are loaded."""

    dim: int
    window: dict[str, int] | None = None
    measures: Sequence[str] = ()  # see `ModelSource`


def check_model(settings: Settings, workspace: Workspace) -> ModelFacts:
    """Load the model and return its facts. Loading refuses any setting that would give wrong results."""
    engine = load_engine(workspace, settings)
    window = {"pieces": engine.shape.capacity, "overlap": engine.shape.overlap} if engine.shape else None
    return ModelFacts(engine.dim, window, sorted(engine.source.measures))


def stamp_model(settings: Settings, workspace: Workspace) -> dict[str, str]:
    """Fetch the model's files, and return the sizes and times that show whether they have changed."""
    return find_files(workspace, settings).stamps()


def hash_model(settings: Settings, workspace: Workspace) -> dict[str, str]:
    return find_files(workspace, settings).digests()


def _find_loaded(workspace: Workspace, settings: Settings) -> dict[str, Any]:
    """Return the cache of objects loaded for these settings. Drop a model with other settings, to free its memory."""
    kind = (find_files(workspace, settings).folder, record_settings(settings, "shapes_rows"))
    if workspace.loaded.get("model", {}).get("kind") != kind:
        workspace.loaded["model"] = {"kind": kind}
    return workspace.loaded["model"]
