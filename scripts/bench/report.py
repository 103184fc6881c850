"""The figures as Markdown tables and a plot."""

from pathlib import Path
from statistics import median
from typing import Any

from .race import FAST, INT8, OURS

_LIMITS = {"auto": (0.9999, 0.999, 0.98), "fast": (0.999, 0.995, 0.95)}
_LEADERS = {OURS: "auto's lead", FAST: "fast's lead", INT8: "int8's lead"}


def table(header: list[str], rows: list[list[str]]) -> str:
    return "\n".join("| " + " | ".join(row) + " |" for row in [header, ["---"] * len(header), *rows]) + "\n"


def format_lead(race: dict[str, Any], ours: str, name: str) -> str:
    """Say how many times as fast as a contestant one of ours was: the median of the rounds, and their range."""
    results = race["results"]
    if ours == name or ours not in results:
        return ""
    each = [own / theirs for theirs, own in zip(results[name]["speeds"], results[ours]["speeds"], strict=True)]
    return f"{median(each):.2f} ({min(each):.2f} to {max(each):.2f})"


def name_limits(cosine: list[float]) -> str | None:
    """Name the strictest limits that some cosines hold."""
    return next((name for name, bars in _LIMITS.items() if all(map(float.__ge__, cosine, bars))), None)


def race_text(race: dict[str, Any]) -> str:
    leaders = {name: title for name, title in _LEADERS.items() if name in race["results"]}
    rows = []
    profiles = []
    for name, result in race["results"].items():
        budget, padding = result["batching"]
        rows.append(
            [
                name,
                f"{median(result['speeds']):,.0f}",
                *(format_lead(race, ours, name) for ours in leaders),
                " / ".join(f"{cosine:.5f}" for cosine in result["cosine"]),
                name_limits(result["cosine"]) or "none",
                result["precision"] or f"{budget:,} tokens, padded to {padding:.2f}",
                f"{result['memory'] / 1e6:,.0f}",
                f"{result['start_up']:.1f}",
                f"{min(result['seconds']):.1f}",
                f"{result['fixed_cost']:.3f}",
            ]
        )
        if result["steps"]:
            total = sum(result["seconds"])
            shares = ", ".join(f"{step} {seconds / total:.1%}" for step, seconds in result["steps"].items())
            profiles.append(f"- Of the time of {name}: {shares}.\n")
    header = ["", "tokens/s", *leaders.values(), "cosine: mean / 99% / least", "limits held", "ran with"]
    header += ["peak MB", "start-up, s", "shortest round, s", "fixed cost in a round, s"]
    title = f"### {_format_title(race)}\n\nA text has {race['length']:.0f} tokens on average."
    return f"{title}\n\n{table(header, rows)}\n{''.join(profiles)}"


def format_figures(title: str, figures: dict[str, dict[str, float]]) -> str:
    rows = [
        [group, name, f"{value:,.{0 if value > 100 else 2}f}"]
        for group, found in figures.items()
        for name, value in found.items()
    ]
    return table([title, "", ""], rows)


def plot(races: list[dict[str, Any]], path: Path) -> None:
    from matplotlib.figure import Figure

    figure = Figure(figsize=(10, 3.2 * -(-len(races) // 2) + 0.3), layout="constrained")
    for axes, race in zip(figure.subplots(-(-len(races) // 2), 2).flat, races, strict=False):
        speeds = {name: median(result["speeds"]) for name, result in race["results"].items()}
        names = sorted(speeds, key=speeds.__getitem__)
        colours = ["#1f6fb2" if name.startswith(OURS) else "#b5bcc4" for name in names]
        bars = axes.barh(names, [speeds[name] for name in names], color=colours)
        for bar, name in zip(bars, names, strict=True):
            if name_limits(race["results"][name]["cosine"]) != "auto":
                bar.set(facecolor="white", edgecolor="#b5bcc4", hatch="////")
        axes.margins(x=0.12)
        axes.bar_label(bars, fmt="{:,.0f}", padding=3, fontsize=8)
        axes.set_title(_format_title(race), fontsize=10)
        axes.spines[["top", "right"]].set_visible(False)
    figure.supxlabel("tokens a second; hatched bars miss the limits of auto", fontsize=10)
    figure.savefig(path, dpi=100)


def _format_title(race: dict[str, Any]) -> str:
    return f"{race['model'].rpartition('/')[2]}, {race['corpus']}"
