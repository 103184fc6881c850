"""A comparison as an HTML page: the ranking, and scatter plots of the usages of the top-ranked keys."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ..pages.provenance import describe_provenance
from ..pages.render import render_page
from ..pages.scatter import Scatter, Series, choose_colour, make_scatter
from ..settings.schema import CompareSettings
from ..table.contexts import Contexts
from ..table.reader import Table
from .groups import Groups
from .ranking import Comparison
from .significance import FALSE_DISCOVERY_RATE
from .usages import Usage, sample_usages

_MOST_LINES = 2000
_MOST_IN_A_GROUP = 200


def make_page(table: Table, by: Groups, wanted: CompareSettings, comparison: Comparison) -> bytes:
    top = list(dict.fromkeys(comparison.ranking["key"].to_pylist()))[: wanted.top]
    samples = sample_usages(table, wanted.key, top, by, _MOST_IN_A_GROUP)
    method = (
        f"{', '.join(wanted.scores)}; a permutation test over documents, "
        f"with the Benjamini-Hochberg correction at {FALSE_DISCOVERY_RATE:.0%}"
    )
    if comparison.sense_method:
        method += f"; senses with {comparison.sense_method}"
    return render_page(
        "comparison.html",
        comparison=comparison,
        lines=comparison.ranking[:_MOST_LINES].to_pylist(),
        plots={name: _plot_groups(usages, comparison.groups) for name, usages in samples},
        anchors={name: f"plot-{number}" for number, name in enumerate(top)},
        key=wanted.key,
        by=by.column,
        has_text=bool(Contexts(table).column),
        false_discovery_rate=FALSE_DISCOVERY_RATE,
        most_in_a_group=_MOST_IN_A_GROUP,
        scores=list(wanted.scores),
        provenance=describe_provenance(table, method),
    )


def _plot_groups(usages: Mapping[Any, Sequence[Usage]], groups: Sequence[Any]) -> Scatter:
    """Plot one key's usages. A group has the same colour in every plot."""
    series = []
    for number, group in enumerate(groups):
        if own := usages.get(group):
            tips = [usage.text._asdict() | {"source": f"{group}, {usage.doc_id}"} for usage in own]
            series.append(Series(group, choose_colour(number), np.stack([usage.vector for usage in own]), tips))
    return make_scatter(series)
