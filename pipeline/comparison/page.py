"""A comparison as an HTML page: the ranking, and scatter plots of the usages of the top-ranked keys."""

import random
from collections.abc import Mapping, Sequence
from itertools import cycle
from typing import Any, NamedTuple

from ..pages.render import flatten, render_page
from .distances import MAX_SCORES
from .ranking import Comparison
from .significance import FALSE_DISCOVERY_RATE
from .usages import MOST_IN_A_GROUP, Usage

_MOST_LINES = 2000
# After Okabe and Ito.
_COLOURS = ("#0072b2", "#e69f00", "#009e73", "#cc79a7", "#56b4e9", "#d55e00", "#555555", "#b8a900")


class _Plot(NamedTuple):
    anchor: str
    colours: dict[Any, str]  # of the groups that it shows
    dots: list[Usage]


def make_page(
    comparison: Comparison, usages: Mapping[Any, Sequence[Usage]], key: str, by: str, has_text: bool
) -> bytes:
    colours = dict(zip(comparison.groups, cycle(_COLOURS)))
    return render_page(
        "comparison.html",
        comparison=comparison,
        lines=comparison.ranking[:_MOST_LINES].to_pylist(),
        plots={name: _make_plot(number, usages[name], colours) for number, name in enumerate(usages)},
        key=key,
        by=by,
        has_text=has_text,
        false_discovery_rate=FALSE_DISCOVERY_RATE,
        most_in_a_group=MOST_IN_A_GROUP,
        flatten=flatten,
        scores=[name for name in comparison.ranking.column_names if name in MAX_SCORES],
    )


def _make_plot(number: int, usages: Sequence[Usage], colours: Mapping[Any, str]) -> _Plot:
    present = {usage.group for usage in usages}
    return _Plot(
        anchor=f"plot-{number}",
        colours={group: colour for group, colour in colours.items() if group in present},
        dots=random.Random(0).sample(usages, len(usages)),  # shuffled, so that no group lies on top
    )
