"""A comparison as one HTML page that needs no other file. Every value from the table is escaped."""

import base64
import hashlib
import random
import re
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from ..runtime.logs import one_line
from .ranking import Comparison
from .significance import FALSE_DISCOVERY_RATE
from .usages import MOST_IN_A_GROUP, Usage

_MOST_RANKED = 2000
_SPACES = re.compile(r"\s+")
_COLOURS = (
    "#0072b2",
    "#e69f00",
    "#009e73",
    "#cc79a7",
    "#56b4e9",
    "#d55e00",
    "#555555",
    "#b8a900",
)  # after Okabe and Ito
_STYLE = """
body { font: 15px/1.45 system-ui, sans-serif; color: #222; background: #fff }
body { max-width: 78rem; margin: 2rem auto; padding: 0 1rem }
main { display: flex; flex-wrap: wrap; gap: 2rem; align-items: flex-start }
#ranking { max-height: 85vh; overflow: auto; position: sticky; top: 1rem }
#plots { flex: 1; min-width: 20rem; display: grid; gap: 1.5rem }
#plots { grid-template-columns: repeat(auto-fill, minmax(18rem, 1fr)) }
@media (max-width: 60rem) { #ranking { position: static } }
table { border-collapse: collapse; font-variant-numeric: tabular-nums }
th, td { padding: .1rem .5rem; text-align: right; white-space: nowrap; border-bottom: 1px solid #eee }
th { position: sticky; top: 0; background: #fff }
th:first-child, td:first-child { text-align: left; white-space: normal }
.beyond-chance { font-weight: 600; background: #fff6dd }
h2 { font-size: 1.1rem; margin: 0 }
svg { width: 100%; border: 1px solid #ddd }
circle { fill-opacity: .65 }
circle:hover { fill-opacity: 1; stroke: #000 }
.legend { margin: 0 0 .3rem } .legend span { margin-right: .8rem }
.usage { height: 9.5rem; overflow: auto; margin: .3rem 0 0; overflow-wrap: anywhere }
small { color: #666 }
"""
_SCRIPT = """
document.addEventListener("pointerover", ({target}) => {
  if (target.tagName !== "circle") return;
  const make = (tag, text) => Object.assign(document.createElement(tag), {textContent: text});
  const {before, word, after, source} = target.dataset;
  const shown = target.closest("section").querySelector(".usage");
  shown.replaceChildren(before, make("mark", word), after, " ", make("small", source));
});
"""


def make_page(
    comparison: Comparison, usages: Mapping[Any, Sequence[Usage]], key: str, by: str, has_text: bool
) -> bytes:
    anchors = {name: f"plot-{number}" for number, name in enumerate(usages)}
    colours = {value: _COLOURS[number % len(_COLOURS)] for number, value in enumerate(comparison.groups)}
    ranking = comparison.ranking
    cut = f" The first {_MOST_RANKED:,} of {len(ranking):,} lines are shown." if len(ranking) > _MOST_RANKED else ""
    hint = (
        "Point at a dot to read it." if has_text else "A table made with output.context_chars also shows the sentences."
    )
    digest = base64.b64encode(hashlib.sha256(_SCRIPT.encode()).digest()).decode()
    return f"""<!doctype html>
<html lang="en"><head><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; style-src 'unsafe-inline'; script-src 'sha256-{digest}'">
<title>{_text(key)} by {_text(by)}</title><style>{_STYLE}</style></head>
<body><h1>How each {_text(key)} differs by {_text(by)}</h1>
<p><b>{_text(comparison.describe_findings())}</b> Such lines are starred and come first, by apd. The others follow by
<b>p</b>: how often a random split of the documents differs as much. Allowing for the number of lines, about
{FALSE_DISCOVERY_RATE:.0%} of those with a star may be chance all the same.</p>
<p><b>apd</b> is the mean cosine distance over all pairs of one usage from each group, and <b>prototype</b> the cosine
distance of the two means.{cut} A plot shows up to {MOST_IN_A_GROUP} usages from each group, on their first two
principal components. {hint}</p>
<main><div id="ranking"><table>
<tr><th>{_text(key)}</th><th>groups</th><th>usages</th><th>apd</th><th>prototype</th><th>p</th></tr>
{"".join(_make_line(line, anchors, comparison.is_ordered) for line in ranking[:_MOST_RANKED].to_pylist())}</table></div>
<div id="plots">{"".join(_make_plot(name, usages[name], anchors[name], colours) for name in usages)}</div></main>
<script>{_SCRIPT}</script></body></html>
""".encode()


def _text(value: Any) -> str:
    return escape(one_line(str(value)))


def _make_line(line: dict[str, Any], anchors: Mapping[Any, str], is_ordered: bool) -> str:
    name = f"<bdi>{_text(line['key'])}</bdi>"
    cells = [
        f'<a href="#{anchors[line["key"]]}">{name}</a>' if line["key"] in anchors else name,
        f"<bdi>{_text(line['first'])}</bdi> {'→' if is_ordered else '·'} <bdi>{_text(line['second'])}</bdi>",
        f"{line['count_first']:,} · {line['count_second']:,}",
        f"{line['apd']:.3f}",
        f"{line['prototype']:.3f}",
        f"{line['p_value']:.2g}{' ★' if line['beyond_chance'] else ''}",
    ]
    row = '<tr class="beyond-chance">' if line["beyond_chance"] else "<tr>"
    return f"{row}<td>{'</td><td>'.join(cells)}</td></tr>\n"


def _make_plot(name: Any, usages: Sequence[Usage], anchor: str, colours: Mapping[Any, str]) -> str:
    present = {usage.group for usage in usages}
    legend = (
        f'<span><b style="color:{colour}">●</b> <bdi>{_text(value)}</bdi></span>'
        for value, colour in colours.items()
        if value in present
    )
    dots = []
    for usage in random.Random(0).sample(usages, len(usages)):  # so that no group lies on top
        parts = {
            "before": usage.before,
            "word": usage.word,
            "after": usage.after,
            "source": f"{usage.group}, {usage.doc_id}",
        }
        data = " ".join(f'data-{part}="{_text(re.sub(_SPACES, " ", text))}"' for part, text in parts.items())
        dots.append(
            f'<circle cx="{100 * usage.x:.1f}" cy="{100 * usage.y:.1f}" r="2.6" fill="{colours[usage.group]}" {data}/>'
        )
    return (
        f'<section id="{anchor}"><h2><bdi>{_text(name)}</bdi></h2><p class="legend">{"".join(legend)}</p>'
        f'<svg viewBox="-106 -106 212 212" role="img" aria-label="usages of {_text(name)}">{"".join(dots)}</svg>'
        '<p class="usage" dir="auto"></p></section>\n'
    )
