"""One vector for each word of a text, from any transformer.

>>> rows = wordtable.WordEmbedder().embed(["The river bank"])  # a pyarrow.Table with a row for each word
>>> matrix = wordtable.vectors(rows)  # a NumPy array of [words, dimensions]

`WordEmbedder` embeds texts in memory. `run` runs any stage of the `wordtable` command, and `open_table` reads the table
that a stage has written. Errors that you can fix raise `WordtableError`. These names are the whole public interface.
"""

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
    if name == "__version__":
        return import_module("importlib.metadata").version("wordtable")
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(_MODULES[name], __name__), name)


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
