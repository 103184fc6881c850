"""An audit as an HTML page, with no script and no outside request."""

import math
from collections import Counter, defaultdict
from typing import NamedTuple

from ...pages.render import render_page
from ..whole_words.summary import share
from .findings import Finding
from .reasons import REMEDIES, WHOLE
from .summary import compute_figures, count_causes, reveal_invisible

_MOST_BANDS = 7  # so that their ranges fit below them


class _BarPart(NamedTuple):
    kind: str  # whole, split or unknown
    share: float
    top: float  # its share and those of the parts below it
    caption: str


class _Band(NamedTuple):
    """The words whose counts lie in one range, which the plot shows as a stacked bar."""

    label: str
    pieces_per_word: float
    parts: list[_BarPart]


def make_page(findings: list[Finding], name: str, unknown: str | None) -> bytes:
    return render_page(
        "audit.html",
        name=name,
        figures=compute_figures(findings),
        bands=_group_by_frequency(findings),
        causes=count_causes(findings),
        remedies=REMEDIES,
        split=[finding for finding in findings if finding.cause != WHOLE],
        unknown=unknown,
        reveal=reveal_invisible,
    )


def _group_by_frequency(findings: list[Finding]) -> list[_Band]:
    """Group the words into bands of counts. Bands double, or grow faster where there would be too many."""
    most = max(finding.count for finding in findings)
    doublings = max(math.ceil(most.bit_length() / _MOST_BANDS), 1)
    members = defaultdict(list)
    for finding in findings:
        members[(finding.count.bit_length() - 1) // doublings].append(finding)
    bands = []
    for number, words in sorted(members.items()):
        low = int(2 ** (number * doublings))
        high = 2 ** ((number + 1) * doublings) - 1
        label = f"{low:,}" if high == low else f"{low:,}–{high:,}"
        bands.append(_Band(label, sum(word.n_pieces for word in words) / len(words), _stack_bar(words)))
    return bands


def _stack_bar(words: list[Finding]) -> list[_BarPart]:
    counts = Counter("unknown" if word.unknown else "whole" if word.cause == WHOLE else "split" for word in words)
    parts = []
    stacked = 0
    for kind in ("whole", "split", "unknown"):
        count = counts[kind]
        if count:
            stacked += count
            caption = f"{share(count, len(words))} of {len(words):,}"
            parts.append(_BarPart(kind, count / len(words), stacked / len(words), caption))
    return parts
