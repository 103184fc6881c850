"""An audit as one HTML file, with no script and no outside request."""

import math
from collections import defaultdict
from collections.abc import Iterable
from html import escape

from ..whole_words.summary import share
from .findings import Finding, causes, figures, visible
from .reasons import REMEDIES, WHOLE

_SHOWN = 200
_MOST_PIECES = 40
_MOST_BANDS = 7  # so that their ranges fit below them
_KINDS = {"whole": "#4477aa", "split": "#eeaa44", "unknown": "#bb3355"}
_STYLE = """
body { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff; max-width: 62rem; margin: 2rem auto;
  min-width: 46rem; padding: 0 1rem }
h1 { font-size: 1.5rem; overflow-wrap: anywhere } h2 { font-size: 1.15rem; margin: 2rem 0 .5rem }
table { border-collapse: collapse } .wide { width: 100% } p { color: #57606a; margin: .3rem 0 }
th, td { text-align: left; vertical-align: top; padding: .3rem .7rem; border-bottom: 1px solid #e1e4e8 }
td { overflow-wrap: break-word; max-width: 24rem } .n { text-align: right; font-variant-numeric: tabular-nums }
.piece { display: inline-block; font-family: ui-monospace, monospace; padding: 0 .3em; margin: 1px; border-radius: 3px;
  white-space: pre-wrap; overflow-wrap: anywhere }
.piece:nth-child(4n+1) { background: #cfe3fa } .piece:nth-child(4n+2) { background: #fde3b4 }
.piece:nth-child(4n+3) { background: #cdeccf } .piece:nth-child(4n) { background: #e6d8f7 }
.piece.unknown { background: #bb3355; color: #fff } svg { width: 100%; height: auto; font-size: 12px }
"""


def as_html(findings: list[Finding], name: str, unknown: str | None) -> str:
    totals = [(label, *map(escape, values)) for label, values in figures(findings).items()]
    why = [(cause, f"{count:,}", f"{words:,}", escape(REMEDIES[cause])) for cause, count, words in causes(findings)]
    split = [found for found in findings if found.cause != WHOLE]
    rows = [(_text(f.word), f"{f.count:,}", _pieces(f.pieces, unknown), _text(f.reason)) for f in split[:_SHOWN]]
    details = f"""<h2>Why words are not whole</h2>
{_table(("Reason", "#Occurrences", "#Distinct", "Remedy"), why)}
<h2>The most frequent split words</h2>
<p>{len(rows):,} of {len(split):,}. All are in words.parquet.</p>
{_table(("Word", "#Count", "Pieces", "Reason"), rows)}"""
    return f"""<!doctype html>
<html lang="en">
<meta charset="utf-8">
<meta http-equiv="Content-Security-Policy" content="default-src 'none'; style-src 'unsafe-inline'">
<title>Audit of {escape(name)}</title>
<style>{_STYLE}</style>
<h1>How {_text(name)} splits words</h1>
{_table(("", "#Occurrences", "#Distinct words"), totals, wide=False)}
<h2>By word frequency</h2>
<p>Shares of the distinct words in each band. Above each bar: pieces per word.</p>
{_plot(findings)}
{details if split else "<h2>Every word is whole</h2>"}
</html>
"""


def _text(text: str) -> str:
    return f"<bdi>{escape(visible(text))}</bdi>"


def _pieces(pieces: list[str], unknown: str | None) -> str:
    shown = [
        f'<span class="piece{" unknown" if p == unknown else ""}">{_text(p)}</span>' for p in pieces[:_MOST_PIECES]
    ]
    return "".join(shown) + (" …" if len(pieces) > _MOST_PIECES else "")


def _table(headings: tuple[str, ...], rows: Iterable[tuple[str, ...]], wide: bool = True) -> str:
    """Build a table from cells that are markup already. A heading that starts with # is over numbers."""
    styles = [' class="n"' if heading.startswith("#") else "" for heading in headings]

    def row(tag: str, cells: Iterable[str]) -> str:
        return "<tr>" + "".join(f"<{tag}{s}>{cell}</{tag}>" for s, cell in zip(styles, cells, strict=True)) + "</tr>"

    lines = [row("th", (heading.lstrip("#") for heading in headings)), *(row("td", cells) for cells in rows)]
    return ('<table class="wide">' if wide else "<table>") + "\n".join(lines) + "</table>"


def _plot(findings: list[Finding]) -> str:
    """Draw a stacked bar for each band of counts. Bands double, or grow faster where there would be too many."""
    doublings = max(math.ceil(findings[0].count.bit_length() / _MOST_BANDS), 1)
    bands = defaultdict(list)
    for found in findings:
        bands[(found.count.bit_length() - 1) // doublings].append(found)
    left, top, width, height = 50, 50, 900, 200
    step = min(width / len(bands), 150)
    parts = []
    for place, (kind, colour) in enumerate(_KINDS.items()):
        x = left + 90.0 * place
        parts.append(
            f'<rect x="{x:.0f}" y="5" width="12" height="12" fill="{colour}"/>{_label(x + 17, 15, kind, "start")}'
        )
    parts += [_label(left - 8, top + height * (1 - tick / 100) + 4, f"{tick}%", "end") for tick in range(0, 101, 25)]
    for place, (band, members) in enumerate(sorted(bands.items())):
        x, y = left + place * step, float(top + height)
        kinds = ["unknown" if found.unknown else "whole" if found.cause == WHOLE else "split" for found in members]
        for kind, colour in _KINDS.items():
            if kind not in kinds:
                continue
            tall = height * kinds.count(kind) / len(members)
            y -= tall
            parts.append(
                f'<rect x="{x + 4:.1f}" y="{y:.1f}" width="{step - 8:.1f}" height="{tall:.1f}" fill="{colour}">'
                f"<title>{kind}: {escape(share(kinds.count(kind), len(members)))} of {len(members):,}</title></rect>"
            )
        low, high = (int(2 ** (edge * doublings)) for edge in (band, band + 1))
        middle, counts = x + step / 2, f"{low:,}" if high == low + 1 else f"{low:,}–{high - 1:,}"
        parts.append(_label(middle, top - 6, f"{sum(found.n_pieces for found in members) / len(members):.2f}"))
        parts.append(_label(middle, top + height + 16, counts))
    parts.append(_label(left + step * len(bands) / 2, top + height + 38, "occurrences of a word"))
    about = "Shares of whole, split and unknown words by frequency"
    return f'<svg viewBox="0 0 960 300" role="img" aria-label="{about}">{"".join(parts)}</svg>'


def _label(x: float, y: float, text: str, anchor: str = "middle") -> str:
    return f'<text x="{x:.1f}" y="{y:.1f}" text-anchor="{anchor}">{text}</text>'
