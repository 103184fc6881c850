"""Where a converted tokenizer's ids differ from its source's."""

import re
from collections.abc import Iterable
from itertools import zip_longest

from tokenizers import Tokenizer

from ..corpus.documents import Document
from ..words.rows import in_groups
from .probe import Probe
from .sources import Source

_SHOWN = 10
_PIECES = 6


def differences(source: Source, converted: Tokenizer, documents: Iterable[Document]) -> str:
    probe = Probe(converted)
    specials = re.compile("|".join(re.escape(t["content"]) for t in probe.spec["added_tokens"] if t["special"]))
    total = differing = 0
    spelling_specials: list[str] = []  # the ids of documents with text such as <unk>, which would hide all others
    examples: list[str] = []
    for group in in_groups(documents):
        texts = [document.text for document in group]
        total += len(group)
        for document, ours, theirs in zip(group, probe.encode(texts), source.ids(texts), strict=True):
            if (ids := ours.ids) == theirs:
                continue
            differing += 1
            name = document.id or ""
            if (rest := specials.sub("", document.text)) != document.text:
                ids, theirs = probe.encode([rest])[0].ids, source.ids([rest])[0]
                if ids == theirs:
                    spelling_specials.append(name)
                    continue
                name += " without its special tokens"
            if len(examples) < _SHOWN:
                at = next(at for at, (a, b) in enumerate(zip_longest(ids, theirs)) if a != b)
                was, now = (_spelled(probe, side[at : at + _PIECES]) for side in (theirs, ids))
                examples.append(f"  {name}, from piece {at}:\n    source:    {was}\n    converted: {now}")
    lines = [f"The ids differ from those of {source.reader} in {differing:,} of {total:,} documents.", *examples]
    if more := differing - len(spelling_specials) - len(examples):
        lines.append(f"  and {more:,} more")
    if spelling_specials:
        lines.append(
            f"  In {len(spelling_specials):,} of them, such as {spelling_specials[0]}, the only difference is text "
            "that spells a special token: transformers takes it for that token, and the source does not."
        )
    return "\n".join(lines)


def _spelled(probe: Probe, ids: list[int]) -> str:
    return " ".join(f"{probe.entries.get(number)}({number})" for number in ids) or "nothing"
