"""The senses as an HTML page: for each key, its senses' shares, keywords and concordances, and a scatter plot."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..pages.provenance import describe_provenance
from ..pages.render import render_page
from ..pages.scatter import Scatter, Series, choose_colour, make_scatter
from ..settings.schema import SenseSettings
from ..table.contexts import Contexts, InContext
from ..table.reader import Table
from .clustering import make_directions
from .keywords import find_keywords
from .order import sort_naturally
from .sense_report import Sense
from .senses import Senses
from .usages import Usage, sample_usages

_MOST_IN_A_SENSE = 100  # the sample for the keywords, the concordance and the plot
_CONCORDANCE_LINES = 6
_MOST_GROUPS_SHOWN = 30


class _ShownSense(NamedTuple):
    counts: Sense
    colour: str
    keywords: list[str]
    concordance: list[tuple[InContext, str]]  # each line with its doc_id


class _ShownKey(NamedTuple):
    senses: list[_ShownSense]
    group_totals: dict[Any, int]
    plot: Scatter


def make_sense_page(table: Table, wanted: SenseSettings, senses: Senses, found: Mapping[Any, list[Sense]]) -> bytes:
    """Show the most frequent keys. Those with several senses come first, and those that follow their documents last."""

    def rank(key: Any) -> tuple[bool, bool, int]:
        return key in senses.follows_documents, len(found[key]) == 1, -sum(sense.count for sense in found[key])

    shown = sorted((key for key in found if key in senses.centres), key=rank)[: wanted.top]
    samples = sample_usages(table, wanted.key, shown, senses, _MOST_IN_A_SENSE)
    return render_page(
        "senses.html",
        keys={key: _describe_key(found[key], usages) for key, usages in samples},
        follows_documents=senses.follows_documents,
        count=len(found),
        key=wanted.key,
        by=wanted.by,
        has_text=bool(Contexts(table).column),
        most_groups=_MOST_GROUPS_SHOWN,
        most_in_a_sense=_MOST_IN_A_SENSE,
        provenance=describe_provenance(table, f"Ward's method and k-means, with {senses.method}"),
    )


def _describe_key(senses: list[Sense], usages: Mapping[int, list[Usage]]) -> _ShownKey:
    samples = [usages[sense.centre] for sense in senses]
    all_keywords = find_keywords([[usage.text for usage in sample] for sample in samples])
    shown, series = [], []
    for number, (sense, sample, keywords) in enumerate(zip(senses, samples, all_keywords, strict=True)):
        directions = make_directions(np.stack([usage.vector for usage in sample]))
        colour = choose_colour(number)
        name = f"sense {number}: {', '.join(keywords[:3])}" if keywords else f"sense {number}"
        shown.append(_ShownSense(sense, colour, keywords, _choose_lines(sample, directions)))
        series.append(Series(name, colour, directions))
    return _ShownKey(shown, _total_groups(senses), make_scatter(series))


def _choose_lines(sample: Sequence[Usage], directions: np.ndarray) -> list[tuple[InContext, str]]:
    """Choose distinct lines at even steps from the centre outwards. The nearest alone would flatter the sense."""
    lines: dict[InContext | str, tuple[InContext, str]] = {}
    for at in np.argsort(-directions @ directions.mean(axis=0), kind="stable").tolist():
        _, text, doc_id = sample[at]
        lines.setdefault(text if text.before or text.after else doc_id, (text, doc_id))
    ranked = list(lines.values())
    count = min(len(ranked), _CONCORDANCE_LINES)
    return [ranked[step * len(ranked) // count] for step in range(count)]


def _total_groups(senses: list[Sense]) -> dict[Any, int]:
    """Count a key's usages in its largest groups, in their natural order."""
    totals = dict(sum((sense.in_groups for sense in senses), Counter()).most_common(_MOST_GROUPS_SHOWN))
    return {group: totals[group] for group in (sort_naturally(totals) if totals else None) or sorted(totals)}
