"""The figures that end a run: how many words stay whole, and how many a new entry changed."""

from collections.abc import Mapping, Sequence

from tokenizers import Tokenizer

from ..inspector import TokenizerInspector


def share(part: int, whole: int) -> str:
    """Format a percentage, in which 0.0% means none and 100.0% means all."""
    shown = f"{part / whole if whole else 0:.1%}"
    return {"0.0%": "<0.1%", "100.0%": ">99.9%"}.get(shown, shown) if 0 < part < whole else shown


def describe_whole_share(tokenizer: Tokenizer, counts: Mapping[str, int]) -> str:
    inspector = TokenizerInspector(tokenizer)
    pieces = dict(zip(counts, inspector.tokenize_words(list(counts)), strict=True))
    whole = [count for word, count in counts.items() if inspector.is_whole(word, pieces[word])]
    unknown = sum(count for word, count in counts.items() if inspector.unknown in pieces[word])
    total = sum(counts.values())
    return (
        f"Words kept whole: {share(sum(whole), total)} of {total:,} in the corpus, and "
        f"{share(len(whole), len(counts))} of the {len(counts):,} distinct ones. Unknown: {share(unknown, total)}."
    )


def describe_reserved_ids(tokenizer: Tokenizer, reserved: Sequence[str]) -> str:
    """List the reserved ids, with each entry as the normaliser and byte-level BPE spell it."""
    spelled = [pieces[0] for pieces in TokenizerInspector(tokenizer).tokenize_words(reserved)]
    shown = ", ".join(f"{entry} = {tokenizer.token_to_id(entry)}" for entry in spelled[:10])
    return f"Reserved ids: {shown}" + (f", and {len(spelled) - 10:,} more." if len(spelled) > 10 else ".")


def describe_side_effects(before: Tokenizer, after: Tokenizer, counts: Mapping[str, int], listed: Sequence[str]) -> str:
    """Count the unlisted words whose pieces the new entries changed, and show the most frequent."""
    old = TokenizerInspector(before)
    new = TokenizerInspector(after)
    kept = set(map(new.normalize, listed))
    others = sorted((word for word in counts if new.normalize(word) not in kept), key=lambda word: -counts[word])
    compared = zip(others, old.tokenize_words(others), new.tokenize_words(others), strict=True)
    changed = [(word, was, now) for word, was, now in compared if was != now]
    unknown = sum(new.unknown in now and old.unknown not in was for _, was, now in changed)
    lines = [
        f"tokenizer.keep_whole: {len(listed):,} listed. {len(changed):,} of {len(others):,} other words changed "
        f"their pieces, and {unknown:,} became unknown."
    ]
    return "\n".join(lines + [f"  {word}: {' '.join(was)} -> {' '.join(now)}" for word, was, now in changed[:5]])
