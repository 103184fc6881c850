"""The figures as Markdown tables and a plot."""

from pathlib import Path
from statistics import median
from typing import Any

from .race import OURS


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def ratios(race: dict[str, Any], name: str) -> list[float]:
    """Return how many times as fast as this contestant wordtable was, in each round."""
    results = race["results"]
    return [theirs / ours for theirs, ours in zip(results[name]["seconds"], results[OURS]["seconds"], strict=True)]


def holds_limits(cosine: list[float]) -> bool:
    return cosine[0] >= 0.9999 and cosine[1] >= 0.99 and cosine[2] >= 0.98


def race_text(race: dict[str, Any]) -> str:
    rows = []
    for name, result in race["results"].items():
        each = ratios(race, name)
        cosine = result["cosine"]
        rows.append(
            [
                name,
                f"{race['tokens'] / median(result['seconds']):,.0f}",
                "" if name == OURS else f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})",
                f"{cosine[0]:.5f} / {cosine[1]:.1%} / {cosine[2]:.4f}",
                "yes" if holds_limits(cosine) else "no",
                f"{result['memory'] / 1e6:,.0f}",
                f"{result['start_up']:.1f}",
            ]
        )
    header = [
        "",
        "tokens/s",
        "wordtable's speed-up",
        "cosine: mean / over 0.999 / least",
        "faithful",
        "peak MB",
        "start-up, s",
    ]
    total = sum(race["results"][OURS]["seconds"])
    steps = ", ".join(f"{step} {seconds / total:.1%}" for step, seconds in race["steps"].items())
    title = (
        f"### {_format_title(race)}\n\n{race['texts']:,} texts and {race['tokens']:,} tokens, "
        f"which the baseline pads to {race['padding']:.2f} times as many; auto is {race['precision']}."
    )
    return f"{title}\n\n{table(header, rows)}\nOf wordtable's time: {steps}.\n"


def format_figures(title: str, figures: dict[str, dict[str, float]]) -> str:
    rows = [
        [group, name, f"{value:,.{0 if value > 100 else 2}f}"]
        for group, found in figures.items()
        for name, value in found.items()
    ]
    return table([title, "", ""], rows)


def plot(races: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 2.7 * -(-len(races) // 2) + 0.3), layout="constrained")
    for axes, race in zip(figure.subplots(-(-len(races) // 2), 2).flat, races, strict=False):
        speeds = {name: race["tokens"] / median(result["seconds"]) for name, result in race["results"].items()}
        names = sorted(speeds, key=speeds.__getitem__)
        colours = ["#1f6fb2" if name.startswith(OURS) else "#b5bcc4" for name in names]
        bars = axes.barh(names, [speeds[name] for name in names], color=colours)
        for bar, name in zip(bars, names, strict=True):
            if not holds_limits(race["results"][name]["cosine"]):
                bar.set(facecolor="white", edgecolor="#b5bcc4", hatch="////")
        axes.margins(x=0.12)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
        axes.set_title(_format_title(race), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("tokens a second; hatched bars miss the fidelity limits", fontsize=10)
    figure.savefig(path, dpi=100)


def _format_title(race: dict[str, Any]) -> str:
    return f"{race['model'].rpartition('/')[2]}, {race['corpus']}"
