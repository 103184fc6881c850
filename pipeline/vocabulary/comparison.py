"""Where a converted tokenizer's ids differ from its source's."""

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
    total = differing = 0
    lines = []
    for group in in_groups(documents):
        texts = [document.text for document in group]
        total += len(group)
        for document, ours, theirs in zip(group, probe.encode(texts), source.ids(texts), strict=True):
            if ours.ids == theirs:
                continue
            differing += 1
            if differing <= _SHOWN:
                at = next(at for at, (a, b) in enumerate(zip_longest(ours.ids, theirs)) if a != b)
                was, now = (
                    " ".join(f"{probe.entries.get(number)}({number})" for number in ids[at : at + _PIECES]) or "nothing"
                    for ids in (theirs, ours.ids)
                )
                lines.append(f"  {document.id}, from piece {at}:\n    source:    {was}\n    converted: {now}")
    more = [f"  and {differing - _SHOWN:,} more"] * (differing > _SHOWN)
    return "\n".join([f"The ids differ from the source's in {differing:,} of {total:,} documents.", *lines, *more])
