"""Trains each kind of tokenizer from counts, so that the result depends on nothing else."""

from collections import Counter
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from tokenizers import AddedToken, Tokenizer, models, pre_tokenizers, trainers

from ..errors import WordtableError
from ..settings.tokenizers import TokenizerSettings
from . import layouts
from .bundle import BERT_ROLES, Bundle, Training, from_spec, spec_of
from .probe import Probe
from .shield import shielded
from .tally import Tally
from .unigram import train_unigram
from .whole import keep_whole, refuse_erased

SPECIALS = list(BERT_ROLES.values())
_CANDIDATES = 2  # for each entry that a Unigram vocabulary has room for


class Trained(NamedTuple):
    bundle: Bundle
    plain: Tokenizer  # what the same settings give without keep_whole


def untrained(settings: TokenizerSettings, words: list[str]) -> Probe:
    """The steps before the model. Faults in the lists show here, before any corpus is read."""
    probe = Probe(_blank(settings))
    refuse_erased(probe, "tokenizer.keep_whole", words)
    refuse_erased(probe, "tokenizer.reserved", settings.reserved)
    spellings: dict[str, str] = {}
    for entry in settings.reserved:
        spelling = probe.normalized(entry)
        if spelling in spellings:
            raise WordtableError(
                f"tokenizer.reserved has {spellings[spelling]!r} and {entry!r}, which are one entry to this "
                "tokenizer.\nList it once."
            )
        spellings[spelling] = entry
    return probe


def train(settings: TokenizerSettings, tally: Tally, words: list[str], rule: str) -> Trained:
    at_spaces = not tally.touching if tally.given else rule == "whitespace"
    counts = _word_counts(settings, tally, at_spaces) if settings.kind == "wordlevel" else tally.units
    if not counts:
        raise WordtableError("The corpus is empty once the normaliser has been over it. Check corpus.path.")
    plain = _fitted(settings, counts, [], at_spaces)
    tokenizer = _fitted(settings, counts, words, at_spaces) if words else plain
    full = tokenizer.get_vocab_size() >= settings.vocab_size
    seen = counts if settings.kind == "wordlevel" else tally.seen()
    training = Training(settings.least_count, full, dict(sorted(seen.items())))
    return Trained(Bundle(tokenizer, dict(BERT_ROLES), {}, training), plain)


def _fitted(settings: TokenizerSettings, counts: Mapping[str, int], words: list[str], at_spaces: bool) -> Tokenizer:
    """Listed entries count towards vocab_size, but only training shows which of them it would have found anyway."""
    reserved = [entry for entry in settings.reserved if entry not in SPECIALS]
    blank = _blank(settings, at_spaces)
    spelled = keep_whole(blank, [], reserved).get_vocab()
    fixed = sorted(spelled.keys() - blank.get_vocab().keys(), key=spelled.__getitem__)

    def finished(learned: dict[str, float], merges: list[tuple[str, str]]) -> Tokenizer:
        lowest = min(learned.values(), default=0.0)
        entries = dict.fromkeys(SPECIALS, 0.0) | dict.fromkeys(fixed, lowest) | learned
        tokenizer = _assembled(settings, entries, merges, at_spaces)
        return keep_whole(_uncut(tokenizer) if settings.kind == "wordlevel" else tokenizer, words, reserved)

    room = settings.vocab_size - len(SPECIALS)
    larger: dict[str, float] = {}
    while True:
        learned, merges = _learned(settings, counts, max(room, 0))
        tokenizer = finished(learned, merges)
        excess = tokenizer.get_vocab_size() - settings.vocab_size
        if excess < 0 and larger:  # only in Unigram, where a smaller vocabulary may learn more of the listed entries
            dropped = [entry for entry in larger if tokenizer.token_to_id(entry) is None]
            return finished(learned | {entry: larger[entry] for entry in dropped[:-excess]}, merges)
        if excess <= 0 or len(learned) > room or not learned:
            return tokenizer
        room, larger = len(learned) - excess, learned


def _uncut(tokenizer: Tokenizer) -> Tokenizer:
    """A word-level entry such as U.S. or 東京 is of no use unless the pre-tokenizer lets it pass."""
    probe = Probe(tokenizer)
    cut = [word for word in probe.vocabulary if word not in SPECIALS and len(probe.units(word)) > 1]
    return from_spec(probe.spec | shielded(probe, [], cut)) if cut else tokenizer


def _blank(settings: TokenizerSettings, at_spaces: bool = False) -> Tokenizer:
    entries = SPECIALS + ["▁"] * (settings.kind == "unigram")
    return _assembled(settings, dict.fromkeys(entries, -1.0), [], at_spaces)


def _assembled(
    settings: TokenizerSettings, entries: dict[str, float], merges: list[tuple[str, str]], at_spaces: bool
) -> Tokenizer:
    ids = {entry: number for number, entry in enumerate(entries)}
    normalizing = settings.lowercase, bool(settings.strip_accents)
    match settings.kind:
        case "wordpiece":
            tokenizer = layouts.wordpiece(ids, *normalizing)
        case "bpe":
            tokenizer = layouts.bpe(ids, merges, *normalizing)
        case "unigram":
            tokenizer = layouts.unigram(entries, *normalizing)
        case "wordlevel":
            tokenizer = layouts.wordlevel(ids, *normalizing, at_spaces)
    # In a byte-level tokenizer the space before [MASK] belongs to the word that is masked.
    takes_space = "[MASK]" if settings.kind == "bpe" else None
    tokenizer.add_special_tokens([AddedToken(s, lstrip=s == takes_space, normalized=False) for s in SPECIALS])
    tokenizer.post_processor = layouts.bert_template(tokenizer, "[CLS]", "[SEP]")
    return from_spec(spec_of(tokenizer))


def _learned(
    settings: TokenizerSettings, counts: Mapping[str, int], room: int
) -> tuple[dict[str, float], list[tuple[str, str]]]:
    """The entries in order, with a score where the kind has one, and the merges. Only an alphabet exceeds the room."""
    least = settings.least_count
    if settings.kind == "wordlevel":
        frequent = sorted((word for word in counts if counts[word] >= least), key=lambda word: (-counts[word], word))
        return dict.fromkeys(frequent[:room], 0.0), []
    alphabet = sorted({char for unit in counts for char in unit})
    if settings.kind == "unigram":
        candidates, _ = _merged(counts, sorted({"▁", *alphabet}), room * _CANDIDATES, least)
        return train_unigram(candidates, counts, room), []
    if settings.kind == "bpe":
        entries, merges = _merged(counts, sorted(pre_tokenizers.ByteLevel.alphabet()), room, least)
    else:
        inner = sorted({"##" + char for unit in counts for char in unit[1:]})
        entries, merges = _merged(counts, alphabet + inner, room, least, continuing_subword_prefix="##")
    return dict.fromkeys(entries, 0.0), merges


def _merged(
    counts: Mapping[str, int], alphabet: list[str], size: int, least: int, **options: str
) -> tuple[list[str], list[tuple[str, str]]]:
    """Byte-pair merging, which is also how the library trains WordPiece."""
    tokenizer = Tokenizer(models.BPE())
    tokenizer.pre_tokenizer = pre_tokenizers.CharDelimiterSplit(" ")
    # Ties between merges go by id, and the trainer numbers ## pieces in hash order unless it gets them as specials.
    trainer = trainers.BpeTrainer(
        vocab_size=size, min_frequency=least, special_tokens=alphabet, show_progress=False, **options
    )
    tokenizer.train_from_iterator(_repeated(counts), trainer)
    model = spec_of(tokenizer)["model"]
    return sorted(model["vocab"], key=model["vocab"].get), [(left, right) for left, right in model["merges"]]


def _repeated(counts: Mapping[str, int], most: int = 10_000) -> Iterator[str]:
    """The trainer takes text, not counts."""
    for unit, count in counts.items():
        for done in range(0, count, most):
            yield (unit + " ") * min(most, count - done)


def _word_counts(settings: TokenizerSettings, tally: Tally, at_spaces: bool) -> Counter[str]:
    probe = Probe(_blank(settings, at_spaces))
    counts: Counter[str] = Counter()
    for word, count in tally.words.items():
        entry = probe.normalized(word).strip()
        if probe.units(entry) and not any(special in word for special in SPECIALS):
            counts[entry] += count
    # A treebank gives `do` and `n't`, and a model that reads its text meets `don't`.
    return counts | tally.units if tally.given and tally.touching else counts
