"""Makes listed words entries of a tokenizer's own vocabulary, each of which comes out as one piece."""

import logging
from collections.abc import Sequence
from dataclasses import replace

from tokenizers import Tokenizer

from ...corpus.word_list import read_word_list
from ...errors import WordtableError
from ...pieces.markers import Spec, steps
from ...runtime.logs import list_some
from ...settings.tokenizers import TokenizerSettings
from ..bundle import Bundle, from_spec
from ..inspector import TokenizerInspector
from ..unigram import score_best_split
from .protect_words import protect_words

log = logging.getLogger(__name__)

_MARGIN = 1e-3  # by which a Unigram entry outscores its best split: enough to win, and too little to upset others
_SURROUNDINGS = (("", ""), ("a ", " a"), ("a ", ","), ("", "."), ("a (", ")"), ("a ", "!?"), ("a ", "'s"))
_NO_MODEL = {"model": {"type": "WordLevel", "vocab": {}, "unk_token": ""}, "added_tokens": []}  # quick to load


def read_keep_whole(settings: TokenizerSettings) -> list[str]:
    return read_word_list("tokenizer.keep_whole", settings.keep_whole) if settings.keep_whole else []


def refuse_erased(inspector: TokenizerInspector, key: str, words: Sequence[str]) -> None:
    """Refuse a listed word of which the normaliser leaves nothing."""
    for word in words:
        if not inspector.split_word(word):
            raise WordtableError(
                f"{key} lists {word!a}, which the tokenizer's normaliser erases: nothing is left to keep.\n"
                "Take it off the list."
            )


def extend_vocabulary(bundle: Bundle, words: Sequence[str], reserved: Sequence[str]) -> Bundle:
    """Add the words and reserved entries to a bundle. A special token with a role stays one, even if reserved."""
    if not words and not reserved:
        return bundle
    inspector = TokenizerInspector(bundle.tokenizer)
    reserved = [entry for entry in reserved if entry not in bundle.roles.values()]
    # An added token is matched before the model runs, so one inside a listed word has to become an entry too.
    whole = [*reserved, *(word for word in words if word not in inspector.added)]
    text = "\n".join([*whole, *map(inspector.normalize, whole)])
    cutting = [one["content"] for one in inspector.spec["added_tokens"] if not one["single_word"]]
    others = [one for one in cutting if one not in (*reserved, *bundle.roles.values())]
    if inside := [one for one in others if one.strip() and (one in text or (inspector.normalize(one) or one) in text)]:
        log.info("These added tokens would cut a listed word, so they become entries too: %s.", list_some(inside))
    return replace(bundle, tokenizer=keep_whole(bundle.tokenizer, words, [*reserved, *inside]))


def keep_whole(tokenizer: Tokenizer, words: Sequence[str], reserved: Sequence[str] = ()) -> Tokenizer:
    """Return a copy with the new entries after the old ones, the reserved first. No old entry changes its id."""
    if not words and not reserved:
        return tokenizer
    before = TokenizerInspector(tokenizer)
    phrases: list[str] = []
    if before.kind == "WordLevel" and len(before.split_units("a a")) == 1:
        log.info("The tokenizer does not split text into words, so a step that splits at whitespace is added.")
        phrases = [entry for entry in before.vocabulary if len(entry.split()) > 1]
        splitting = {
            "type": "Sequence",
            "pretokenizers": [*steps(before.spec["pre_tokenizer"]), {"type": "WhitespaceSplit"}],
        }
        before = TokenizerInspector(from_spec(before.spec | {"pre_tokenizer": splitting}))
    refuse_erased(before, "tokenizer.keep_whole", words)
    refuse_erased(before, "tokenizer.reserved", reserved)
    added = [token for token in before.spec["added_tokens"] if token["content"] not in reserved]
    matched_first = {token["content"] for token in added}
    words = [word for word in words if word not in matched_first and word not in reserved]

    spec = before.spec | {"added_tokens": added}
    cut_words, cut_entries = _choose_protected(before, [*words, *phrases], reserved)
    if cut_words or cut_entries:
        spec |= protect_words(before, cut_words, cut_entries)

    cutter = TokenizerInspector(from_spec(spec | _NO_MODEL))
    # A word needs an entry with the space before it, and one without for the start of a text or after a bracket.
    spaced = {word: "".join(cutter.split_word(word)) for word in (*reserved, *words)}
    entries = [spaced[word] for word in reserved]
    entries += [entry for word in words for entry in (spaced[word], spaced[word].removeprefix(cutter.marker))]
    spec["model"] = _extend_model(before, list(dict.fromkeys(entries)))
    result = from_spec(spec)
    _require_whole(TokenizerInspector(result), [*reserved, *words])
    return result


def _choose_protected(
    inspector: TokenizerInspector, words: Sequence[str], reserved: Sequence[str]
) -> tuple[list[str], list[str]]:
    """List what the pre-tokenizer must be kept from cutting, as the words and the entries of `protect_words`."""
    if inspector.kind == "WordLevel":
        unmarked = inspector.added if inspector.marker else []  # with the mark of a space, each would get a new id
        return [], [word for word in (*words, *reserved) if _is_cut(inspector, word) or word in unmarked]
    cut_words = [word for word in words if _is_cut(inspector, word)]
    if inspector.marker:
        return cut_words, list(reserved)
    return cut_words, [word for word in reserved if _is_cut(inspector, word)]


def _is_cut(inspector: TokenizerInspector, word: str) -> bool:
    """Tell whether the pre-tokenizer cuts the word, or joins it to a neighbour, in some surroundings."""
    units = inspector.split_word(word)
    if len(units) != 1:
        return True
    bare = units[0].removeprefix(inspector.marker)
    return not all(
        any(unit.removeprefix(inspector.marker) == bare for unit in inspector.split_units(left + word + right))
        for left, right in _SURROUNDINGS[: 2 if inspector.kind == "WordLevel" else None]
    )


def _extend_model(inspector: TokenizerInspector, entries: list[str]) -> Spec:
    """Return the model's part of tokenizer.json, with each of the entries in it and reachable."""
    model = dict(inspector.model)
    # Added tokens are numbered from the end of the vocabulary. To keep their ids as it grows, they must join it.
    outside = [entry for _, entry in sorted(inspector.entries.items()) if entry not in inspector.vocabulary]
    ids = {entry: number for number, entry in inspector.entries.items()}
    new = [entry for entry in entries if entry not in ids]
    if inspector.kind == "Unigram":
        scores = dict(model["vocab"])
        lowest = min(scores.values())
        scores |= dict.fromkeys(outside + new, lowest)
        for entry in sorted(entries, key=len):  # a longer one must also beat the splits that use a shorter one
            scores[entry] = max(scores[entry], round(score_best_split(entry, scores) + _MARGIN, 6))
        model["vocab"] = [[entry, scores[entry]] for entry in [old for old, _ in model["vocab"]] + outside + new]
        return model
    model["vocab"] = ids | {entry: number for number, entry in enumerate(new, max(inspector.entries) + 1)}
    if inspector.kind == "BPE" and (
        new or any(len(inspector.tokenizer.model.tokenize(entry)) != 1 for entry in entries)
    ):
        model["ignore_merges"] = True  # no merge leads to these entries, so a unit must be looked up whole first
    if inspector.kind == "WordPiece":
        model["max_input_chars_per_word"] = max([model["max_input_chars_per_word"], *map(len, entries)])
    return model


def _require_whole(inspector: TokenizerInspector, words: list[str]) -> None:
    """Refuse a word that the finished tokenizer still cuts."""
    for left, right in _SURROUNDINGS[: 2 if inspector.kind == "WordLevel" else 4]:
        for word, encoding in zip(words, inspector.encode([left + word + right for word in words]), strict=True):
            start, end = len(left), len(left) + len(word)
            places = zip(encoding.ids, encoding.offsets, strict=True)
            pieces = [inspector.entries[number] for number, (first, last) in places if first < end and last > start]
            pieces = [piece for piece in pieces if piece != inspector.marker]
            if not inspector.is_whole(word, pieces) and word != inspector.unknown:
                inside = [token for token in inspector.added if token in word]
                why = f"the added token {inside[0]} matches inside it" if inside else "a step before the model cuts it"
                raise WordtableError(
                    f"{word!r} cannot be one piece in this tokenizer: {why}, which gives {' '.join(pieces)}.\n"
                    "Take it out of tokenizer.keep_whole or tokenizer.reserved."
                )
