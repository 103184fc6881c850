"""The line by which a page says how its results were made."""

from collections.abc import Mapping
from typing import Any

from ..table.manifest import list_versions
from ..table.reader import Table, public_record_of, record_of


def describe_provenance(table: Table, method: str) -> str:
    """Name the model, its layer, the method and wordtable's version. A local model is named without its path."""
    record = public_record_of(table)
    revision = f" (revision {record.model.revision[:7]})" if record.model.revision else ""
    layers = _describe_layers(record_of(table).settings)  # those of table.column
    projection = f", reduced to {table.dim} dimensions by PCA" if record.projection else ""
    version = list_versions()["wordtable"]
    return f"Model: {record.model.name}{revision}, {layers}{projection}. Method: {method}. wordtable {version}."


def _describe_layers(settings: Mapping[str, Any]) -> str:
    if settings.get("model.static"):
        return "static embeddings"
    combined = {"mean": "the mean", "sum": "the sum", "concat": "the concatenation"}[settings["model.combine"]]
    match settings["model.layers"]:
        case "all":
            return f"{combined} of all layers"
        case "two_thirds":
            return "the layer at two thirds of its depth"
        case [-1]:
            return "last layer"
        case [layer]:
            return f"layer {layer}"
        case layers:
            return f"{combined} of layers {', '.join(map(str, layers))}"
