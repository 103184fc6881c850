"""An audit's totals, and its text for the terminal."""

from collections import Counter
from typing import NamedTuple

from ..whole_words.summary import share
from .findings import Finding
from .reasons import REMEDIES, WHOLE

_SHOWN = 20


class Figure(NamedTuple):
    label: str
    over_occurrences: str
    over_distinct: str


class CauseCount(NamedTuple):
    cause: str
    occurrences: int
    distinct: int


def compute_figures(findings: list[Finding]) -> list[Figure]:
    """Compute each summary figure over all occurrences, and over the distinct words."""
    over_occurrences = _weigh_findings(findings, [finding.count for finding in findings])
    over_distinct = _weigh_findings(findings, [1] * len(findings))
    return [Figure(label, over_occurrences[label], over_distinct[label]) for label in over_occurrences]


def _weigh_findings(findings: list[Finding], weights: list[int]) -> dict[str, str]:
    total = sum(weights)
    weighted = list(zip(findings, weights, strict=True))
    pieces = sum(finding.n_pieces * weight for finding, weight in weighted)
    return {
        "Words": f"{total:,}",
        "Pieces per word": f"{pieces / max(total, 1):.2f}",
        "Whole": share(sum(weight for finding, weight in weighted if finding.cause == WHOLE), total),
        "Unknown": share(sum(weight for finding, weight in weighted if finding.unknown), total),
    }


def count_causes(findings: list[Finding]) -> list[CauseCount]:
    """Count the words that each cause splits, the commonest cause first."""
    distinct = Counter(finding.cause for finding in findings if finding.cause != WHOLE)
    occurrences: Counter[str] = Counter()
    for finding in findings:
        occurrences[finding.cause] += finding.count
    counts = [CauseCount(cause, occurrences[cause], words) for cause, words in distinct.items()]
    return sorted(counts, key=lambda count: -count.occurrences)


def format_text(findings: list[Finding], every_word: bool) -> str:
    """Format an audit for the terminal: each word if they are few, or else the totals and the most frequent."""
    if every_word or len(findings) <= _SHOWN:
        return "\n".join(_format_finding(finding, with_remedy=True) for finding in findings)
    lines = [f"{'':<17}{'occurrences':>12}{'distinct':>12}"]
    lines += [f"{name:<17}{running:>12}{distinct:>12}" for name, running, distinct in compute_figures(findings)]
    split = [finding for finding in findings if finding.cause != WHOLE]
    if split:
        lines += ["", "Why words are not whole:"]
        for cause, _, words in count_causes(findings):
            lines += [f"  {cause} ({words:,} distinct)", f"      remedy: {REMEDIES[cause]}"]
        lines += ["", "The most frequent of them:"]
        lines += [f"{finding.count:>8,}  {_format_finding(finding, with_remedy=False)}" for finding in split[:_SHOWN]]
    return "\n".join(lines)


def reveal_invisible(text: str) -> str:
    """Escape every character that has no glyph, so that a word can neither hide nor steer the terminal.

    `one_line` lets zero-width and no-break spaces pass, as running text needs. Here they are often the very cause.
    """
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _format_finding(finding: Finding, with_remedy: bool) -> str:
    line = reveal_invisible(f"{finding.word}  ->  {' '.join(finding.pieces)}  ({finding.reason})")
    return f"{line}\n    remedy: {finding.remedy}" if with_remedy and finding.remedy else line
