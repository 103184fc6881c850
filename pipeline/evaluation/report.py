"""Scores as a table, a plot and the overrides that they recommend."""

from typing import IO, Any

import numpy as np
from matplotlib.figure import Figure

from .all_layers import POOLINGS, Scores


def find_best(scores: Scores) -> tuple[int, int]:
    """Return the best pooling and layer. Of equals, the default pooling and the cheaper layer win."""
    values = np.round(scores.values, 4) * (-1 if scores.lower_is_better else 1)
    pooling, layer = np.unravel_index(np.nan_to_num(values, nan=-np.inf).argmax(), values.shape)
    return int(pooling), int(layer)


def list_overrides(scores: Scores) -> list[str]:
    pooling, layer = find_best(scores)
    return [f"model.layers=[{layer}]", f"pooling={POOLINGS[pooling]}"]


def format_text(scores: Scores) -> str:
    """Format the scores as a table with the best one starred, and end with the overrides to use."""
    chosen = find_best(scores)
    lines = [
        f"{_describe_measure(scores)}: {scores.basis}",
        "layer" + "".join(f"{pooling:>9} " for pooling in POOLINGS),
    ]
    for layer, row in enumerate(scores.values.T):
        cells = (f"{value:9.4f}{'*' if (pooling, layer) == chosen else ' '}" for pooling, value in enumerate(row))
        lines.append(f"{layer:5}" + "".join(cells))
    layers, pooling = list_overrides(scores)
    return "\n".join([*map(str.rstrip, lines), f"Use: '{layers}' {pooling}"])


def make_record(scores: Scores, model: str) -> dict[str, Any]:
    """Build the content of scores.json."""
    rows = [
        {"layer": layer, "pooling": POOLINGS[pooling], "score": None if np.isnan(value) else round(float(value), 6)}
        for (layer, pooling), value in np.ndenumerate(scores.values.T)
    ]
    facts = {"measure": scores.measure, "lower_is_better": scores.lower_is_better, "basis": scores.basis}
    return {"model": model, **facts, "overrides": list_overrides(scores), "scores": rows}


def draw_plot(scores: Scores, title: str, file: IO[bytes]) -> None:
    figure = Figure(figsize=(6.4, 3.8), layout="constrained")
    axes = figure.subplots()
    for name, values, marker in zip(POOLINGS, scores.values, "o^vsx", strict=True):
        axes.plot(values, marker=marker, markersize=4, linestyle=":" if name == "sum" else "-", label=name)
    pooling, layer = find_best(scores)
    axes.plot(layer, scores.values[pooling, layer], "o", markersize=13, fillstyle="none", color="black", label="best")
    axes.set(xlabel="layer", ylabel=_describe_measure(scores))
    axes.xaxis.get_major_locator().set_params(integer=True)
    axes.set_title(f"{title}\n{scores.basis}", fontsize=10, parse_math=False)
    axes.grid(alpha=0.3)
    axes.legend(fontsize=8)
    figure.savefig(file, format="png", dpi=110)


def _describe_measure(scores: Scores) -> str:
    return f"{scores.measure} ({'lower' if scores.lower_is_better else 'higher'} is better)"
