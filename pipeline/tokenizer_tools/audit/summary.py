"""An audit's totals, and its text for the terminal."""

from collections import Counter

from ..whole_words.summary import share
from .findings import Finding
from .reasons import REMEDIES, WHOLE

_SHOWN = 20


def compute_figures(findings: list[Finding]) -> dict[str, tuple[str, str]]:
    """Compute each summary figure over all occurrences, and over the distinct words."""

    def column(weights: list[int]) -> list[str]:
        total = sum(weights)
        pairs = list(zip(findings, weights, strict=True))
        return [
            f"{total:,}",
            f"{sum(found.n_pieces * weight for found, weight in pairs) / max(total, 1):.2f}",
            share(sum(weight for found, weight in pairs if found.cause == WHOLE), total),
            share(sum(weight for found, weight in pairs if found.unknown), total),
        ]

    both = zip(column([found.count for found in findings]), column([1] * len(findings)), strict=True)
    return dict(zip(("Words", "Pieces per word", "Whole", "Unknown"), both, strict=True))


def count_causes(findings: list[Finding]) -> list[tuple[str, int, int]]:
    """List each cause with its occurrences and distinct words, the commonest first."""
    distinct = Counter(found.cause for found in findings if found.cause != WHOLE)
    occurrences: Counter[str] = Counter()
    for found in findings:
        occurrences[found.cause] += found.count
    return sorted(((cause, occurrences[cause], words) for cause, words in distinct.items()), key=lambda row: -row[1])


def format_text(findings: list[Finding], every_word: bool) -> str:
    if every_word or len(findings) <= _SHOWN:
        return "\n".join(_format_finding(found, with_remedy=True) for found in findings)
    lines = [f"{'':<17}{'occurrences':>12}{'distinct':>12}"]
    lines += [
        f"{name:<17}{running:>12}{distinct:>12}" for name, (running, distinct) in compute_figures(findings).items()
    ]
    if split := [found for found in findings if found.cause != WHOLE]:
        lines += ["", "Why words are not whole:"]
        for cause, _, words in count_causes(findings):
            lines += [f"  {cause} ({words:,} distinct)", f"      remedy: {REMEDIES[cause]}"]
        lines += ["", "The most frequent of them:"]
        lines += [f"{found.count:>8,}  {_format_finding(found, with_remedy=False)}" for found in split[:_SHOWN]]
    return "\n".join(lines)


def reveal_invisible(text: str) -> str:
    """Control characters as escapes, so that a word can neither hide nor steer the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def _format_finding(found: Finding, with_remedy: bool) -> str:
    line = reveal_invisible(f"{found.word}  ->  {' '.join(found.pieces)}  ({found.reason})")
    return f"{line}\n    remedy: {found.remedy}" if with_remedy and found.remedy else line
