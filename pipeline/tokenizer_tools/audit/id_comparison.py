"""Comparing a converted tokenizer's ids with its source's."""

import re
from collections.abc import Iterable
from itertools import zip_longest

from tokenizers import Tokenizer

from ...corpus.documents import Document
from ...words.rows import group_documents
from ..inspector import TokenizerInspector
from ..load.sources import Source

_SHOWN = 10
_SHOWN_PIECES = 6


def compare_ids(source: Source, converted: Tokenizer, documents: Iterable[Document]) -> str:
    """Tokenize the documents with both tokenizers, and describe those whose ids differ."""
    inspector = TokenizerInspector(converted)
    specials = re.compile("|".join(re.escape(t["content"]) for t in inspector.spec["added_tokens"] if t["special"]))
    total = 0
    differing = 0
    spelling_specials: list[str] = []  # the ids of documents with text such as <unk>, which would hide all others
    examples: list[str] = []
    for group in group_documents(documents):
        texts = [document.text for document in group]
        total += len(group)
        for document, ours, theirs in zip(group, inspector.encode(texts), source.ids(texts), strict=True):
            ids = ours.ids
            if ids == theirs:
                continue
            differing += 1
            name = document.id or ""
            rest = specials.sub("", document.text)
            if rest != document.text:
                ids = inspector.encode([rest])[0].ids
                theirs = source.ids([rest])[0]
                if ids == theirs:
                    spelling_specials.append(name)
                    continue
                name += " without its special tokens"
            if len(examples) < _SHOWN:
                at = next(at for at, (a, b) in enumerate(zip_longest(ids, theirs)) if a != b)
                was = _format_pieces(inspector, theirs[at : at + _SHOWN_PIECES])
                now = _format_pieces(inspector, ids[at : at + _SHOWN_PIECES])
                examples.append(f"  {name}, from piece {at}:\n    source:    {was}\n    converted: {now}")
    lines = [f"The ids differ from those of {source.reader} in {differing:,} of {total:,} documents.", *examples]
    more = differing - len(spelling_specials) - len(examples)
    if more:
        lines.append(f"  and {more:,} more")
    if spelling_specials:
        lines.append(
            f"  In {len(spelling_specials):,} of them, such as {spelling_specials[0]}, the only difference is text "
            "that spells a special token: transformers takes it for that token, and the source does not."
        )
    return "\n".join(lines)


def _format_pieces(inspector: TokenizerInspector, ids: list[int]) -> str:
    return " ".join(f"{inspector.entries.get(number)}({number})" for number in ids) or "nothing"
