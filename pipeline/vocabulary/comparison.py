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
    specials = {token["id"]: token["content"] for token in probe.spec["added_tokens"] if token["special"]}
    total = differing = 0
    spelling_specials: list[str] = []  # the ids of documents with text such as <unk>, which would hide all others
    examples = []
    for group in in_groups(documents):
        texts = [document.text for document in group]
        total += len(group)
        for document, ours, theirs in zip(group, probe.encode(texts), source.ids(texts), strict=True):
            if (ids := ours.ids) == theirs:
                continue
            differing += 1
            at = next(at for at, (a, b) in enumerate(zip_longest(ids, theirs)) if a != b)
            if any(number in specials and specials[number] in document.text for number in ids[at : at + 2]):
                spelling_specials.append(document.id or "")
            elif len(examples) < _SHOWN:
                was, now = (_spelled(probe, side[at : at + _PIECES]) for side in (theirs, ids))
                examples.append(f"  {document.id}, from piece {at}:\n    source:    {was}\n    converted: {now}")
    lines = [f"The ids differ from those of {source.reader} in {differing:,} of {total:,} documents.", *examples]
    if more := differing - len(spelling_specials) - len(examples):
        lines.append(f"  and {more:,} more")
    if spelling_specials:
        lines.append(
            f"  In {len(spelling_specials):,} of them, such as {spelling_specials[0]}, the first difference is text "
            "that spells a special token: transformers takes it for that token, and the source does not."
        )
    return "\n".join(lines)


def _spelled(probe: Probe, ids: list[int]) -> str:
    return " ".join(f"{probe.entries.get(number)}({number})" for number in ids) or "nothing"
