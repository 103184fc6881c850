"""Scores as a table, a plot and the overrides that they recommend."""

from typing import IO, Any

import numpy as np
from matplotlib.figure import Figure

from .all_layers import POOLINGS, Scores


def find_best(scores: Scores) -> list[tuple[int, int]]:
    """Return the row and layer of the best pooling, and of any best method. Of equals, the default and cheaper win."""
    values = np.nan_to_num(np.round(scores.values, 4) * (-1 if scores.lower_is_better else 1), nan=-np.inf)
    best = []
    for rows in filter(len, np.split(np.arange(len(values)), [len(POOLINGS)])):
        row, layer = np.unravel_index(values[rows].argmax(), values[rows].shape)
        best.append((int(rows[row]), int(layer)))
    return best


def list_overrides(scores: Scores) -> list[list[str]]:
    """List the keys for a table of vectors, and then any for stage=align."""
    return [
        [f"model.layers=[{layer}]", f"{key}={scores.names[row]}"]
        for key, (row, layer) in zip(("pooling", "align.method"), find_best(scores), strict=False)
    ]


def format_text(scores: Scores) -> str:
    """Format the scores as a table with the best starred, and end with the overrides to use."""
    chosen = find_best(scores)
    lines = [
        f"{_describe_measure(scores)}: {scores.basis}",
        "layer" + "".join(f"{name:>9} " for name in scores.names),
    ]
    for layer, row in enumerate(scores.values.T):
        cells = (f"{value:9.4f}{'*' if (number, layer) in chosen else ' '}" for number, value in enumerate(row))
        lines.append(f"{layer:5}" + "".join(cells))
    (layers, pooling), *for_links = list_overrides(scores)
    lines += [f"For stage=align: '{layer}' {method}" for layer, method in for_links]
    return "\n".join([*map(str.rstrip, lines), f"Use: '{layers}' {pooling}"])


def make_record(scores: Scores, model: str) -> dict[str, Any]:
    """Build the content of scores.json."""
    ways: list[dict[str, str | None]] = [{"pooling": name} for name in POOLINGS]
    ways += [{"pooling": None, "method": name} for name in scores.methods]
    rows = [
        {"layer": layer, **ways[number], "score": None if np.isnan(value) else round(float(value), 6)}
        for (layer, number), value in np.ndenumerate(scores.values.T)
    ]
    facts = {"measure": scores.measure, "lower_is_better": scores.lower_is_better, "basis": scores.basis}
    overrides = dict(zip(("overrides", "align_overrides"), list_overrides(scores), strict=False))
    return {"model": model, **facts, **overrides, "scores": rows}


def draw_plot(scores: Scores, title: str, file: IO[bytes]) -> None:
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, values, marker in zip(scores.names, scores.values, "o^vsxDP*", strict=False):
        axes.plot(values, marker=marker, markersize=4, linestyle=":" if name == "sum" else "-", label=name)
    rows, layers = zip(*find_best(scores), strict=True)
    axes.plot(layers, scores.values[rows, layers], "o", markersize=13, fillstyle="none", color="black", label="best")
    axes.set(xlabel="layer", ylabel=_describe_measure(scores))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set_title(f"{title}\n{scores.basis}", fontsize=10, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    figure.savefig(file, format="png", dpi=110)


def _describe_measure(scores: Scores) -> str:
    return f"{scores.measure} ({'lower' if scores.lower_is_better else 'higher'} is better)"
