"""Word vectors from any transformer. The names in `__all__` are the whole public Python interface."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from .errors import WordtableError

if TYPE_CHECKING:
    from .embedder import WordEmbedder
    from .running import run
    from .table.reader import open_table
    from .table.vectors import vectors

__all__ = ["WordEmbedder", "WordtableError", "open_table", "run", "vectors"]

# Imported on first use, so that `wordtable --help` does not wait for torch.
_MODULES = {"WordEmbedder": ".embedder", "open_table": ".table.reader", "run": ".running", "vectors": ".table.vectors"}


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)
