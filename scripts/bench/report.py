"""The figures as Markdown tables and a plot."""

from pathlib import Path
from statistics import median
from typing import Any

from .race import LIMIT, OURS


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def ratios(race: dict[str, Any], name: str) -> list[float]:
    """How many times as fast as this contestant wordtable was, in each round."""
    results = race["results"]
    return [theirs / ours for theirs, ours in zip(results[name]["seconds"], results[OURS]["seconds"], strict=True)]


def race_text(race: dict[str, Any]) -> str:
    rows = []
    for name, result in race["results"].items():
        each, cosine = ratios(race, name), result["cosine"]
        rows.append(
            [
                name,
                f"{race['tokens'] / median(result['seconds']):,.0f}",
                "" if name == OURS else f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})",
                f"{cosine[0]:.5f} / {cosine[1]:.4f}" if cosine else "",
                "" if name == LIMIT else f"{result['memory'] / 1e6:,.0f}",
                "" if name == LIMIT else f"{result['start_up']:.1f}",
            ]
        )
    header = ["", "tokens/s", "wordtable's speed-up", "cosine: mean / least", "peak MB", "start-up, s"]
    total = sum(race["results"][OURS]["seconds"])
    steps = ", ".join(f"{step} {seconds / total:.1%}" for step, seconds in race["steps"].items())
    title = f"### {_title(race)}\n\n{race['texts']:,} texts, {race['tokens']:,} tokens."
    return f"{title}\n\n{table(header, rows)}\nOf wordtable's time: {steps}.\n"


def by_model(title: str, figures: dict[str, dict[str, float]], form: str) -> str:
    rows = [[row, *(form.format(one[row]) for one in figures.values())] for row in next(iter(figures.values()))]
    return table([title, *(model.rpartition("/")[2] for model in figures)], rows)


def plot(races: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.3 * -(-len(races) // 2) + 0.3), layout="constrained")
    for axes, race in zip(figure.subplots(-(-len(races) // 2), 2).flat, races, strict=False):
        speeds = {name: race["tokens"] / median(result["seconds"]) for name, result in race["results"].items()}
        limit = speeds.pop(LIMIT)
        names = sorted(speeds, key=speeds.__getitem__)
        colours = ["#1f6fb2" if name.startswith(OURS) else "#b5bcc4" for name in names]
        bars = axes.barh(names, [speeds[name] for name in names], color=colours)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
        axes.axvline(limit, color="black", linestyle=":", linewidth=1)
        axes.set_title(_title(race), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("tokens a second; the dotted line is the model's matrix products alone", fontsize=10)
    figure.savefig(path, dpi=100)


def _title(race: dict[str, Any]) -> str:
    return f"{race['model'].rpartition('/')[2]}, {race['corpus']}"
