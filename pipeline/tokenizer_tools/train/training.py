"""Trains each kind of tokenizer from counts, so that the result depends on nothing else."""

import logging
from collections.abc import Mapping

from tokenizers import AddedToken, Tokenizer

from ...errors import WordtableError
from ...runtime.logs import pluralize
from ...settings.tokenizers import TokenizerSettings
from .. import layouts
from ..bundle import BERT_ROLES, Bundle, TrainingRecord, from_spec, to_spec
from ..inspector import TokenizerInspector
from ..patterns import GPT2_WITH_MARKS
from ..whole_words.keep_whole import keep_whole, refuse_erased
from ..whole_words.protect_words import protect_words
from .corpus_counts import CorpusCounts
from .learning import learn_vocabulary

log = logging.getLogger(__name__)

SPECIALS = list(BERT_ROLES.values())
_LONGEST_UNIT = 5000  # the time to merge within one grows with its square
_LONGEST_UNITS = {"wordpiece": 100}  # a longer one is always unknown


def build_untrained(settings: TokenizerSettings, words: list[str]) -> TokenizerInspector:
    """Build the steps before the model, and check the word lists before any corpus is read."""
    inspector = TokenizerInspector(_build_blank(settings))
    refuse_erased(inspector, "tokenizer.keep_whole", words)
    refuse_erased(inspector, "tokenizer.reserved", settings.reserved)
    spellings: dict[str, str] = {}
    for entry in settings.reserved:
        spelling = inspector.normalize(entry)
        if spelling in spellings:
            raise WordtableError(
                f"tokenizer.reserved has {spellings[spelling]!r} and {entry!r}, which this tokenizer normalises to "
                "the same entry.\nList it once."
            )
        spellings[spelling] = entry
    return inspector


def train(settings: TokenizerSettings, counted: CorpusCounts, words: list[str], rule: str) -> tuple[Bundle, Tokenizer]:
    """Train a tokenizer on the counts, with the listed words kept whole. Also return one trained without them."""
    # The plainer pre-tokenizer will do for BPE where no letter has marks, and for words that all end at whitespace.
    if settings.kind == "bpe":
        is_plain = not counted.has_marks
    else:
        is_plain = not counted.has_touching_words if counted.has_given_words else rule == "whitespace"
    counts: Mapping[str, int] = counted.units
    if settings.kind == "wordlevel":
        counts = counted.count_entries(TokenizerInspector(_build_blank(settings, is_plain)))
    total = sum(counts.values())
    longest = _LONGEST_UNITS.get(settings.kind, _LONGEST_UNIT)
    counts = {unit: count for unit, count in counts.items() if len(unit) <= longest}
    if skipped := total - sum(counts.values()):
        log.warning("Training leaves out %s, too long for %s.", pluralize(skipped, "word"), settings.kind)
    if not counts:
        raise WordtableError("The corpus has no word that this kind of tokenizer can use. Check corpus.path.")
    plain = _fit(settings, counts, [], is_plain)
    tokenizer = _fit(settings, counts, words, is_plain) if words else plain
    full = tokenizer.get_vocab_size() >= settings.vocab_size
    training = TrainingRecord(settings.least_count, full, counted.words.total(), len(counted.words))
    return Bundle(tokenizer, dict(BERT_ROLES), {}, training), plain


def _fit(settings: TokenizerSettings, counts: Mapping[str, int], words: list[str], is_plain: bool) -> Tokenizer:
    """Train until the size fits. Listed entries count too, and only training shows which it finds anyway."""
    reserved = [entry for entry in settings.reserved if entry not in SPECIALS]
    blank = _build_blank(settings, is_plain)
    spelled = keep_whole(blank, [], reserved).get_vocab()
    fixed = sorted(spelled.keys() - blank.get_vocab().keys(), key=spelled.__getitem__)

    def finish(learned: dict[str, float], merges: list[tuple[str, str]]) -> Tokenizer:
        lowest = min(learned.values(), default=0.0)
        entries = dict.fromkeys(SPECIALS, 0.0) | dict.fromkeys(fixed, lowest) | learned
        tokenizer = _assemble(settings, entries, merges, is_plain)
        if settings.kind == "wordlevel":
            tokenizer = _protect_entries(tokenizer)
        return keep_whole(tokenizer, words, reserved)

    room = settings.vocab_size - len(SPECIALS)
    larger: dict[str, float] = {}
    while True:
        learned, merges = learn_vocabulary(settings, counts, max(room, 0))
        tokenizer = finish(learned, merges)
        excess = tokenizer.get_vocab_size() - settings.vocab_size
        if excess < 0 and larger:  # only in Unigram, where a smaller vocabulary may learn more of the listed entries
            dropped = [entry for entry in larger if tokenizer.token_to_id(entry) is None]
            return finish(learned | {entry: larger[entry] for entry in dropped[:-excess]}, merges)
        if excess <= 0 or len(learned) > room or not learned:
            return tokenizer
        room = len(learned) - excess
        larger = learned


def _protect_entries(tokenizer: Tokenizer) -> Tokenizer:
    """Keep the pre-tokenizer from cutting word-level entries such as U.S. or 東京."""
    inspector = TokenizerInspector(tokenizer)
    cut = [word for word in inspector.vocabulary if word not in SPECIALS and len(inspector.split_units(word)) > 1]
    return from_spec(inspector.spec | protect_words(inspector, [], cut)) if cut else tokenizer


def _build_blank(settings: TokenizerSettings, is_plain: bool = False) -> Tokenizer:
    """Build a tokenizer of the wanted kind that has learned nothing."""
    entries = [*SPECIALS, "▁"] if settings.kind == "unigram" else SPECIALS
    return _assemble(settings, dict.fromkeys(entries, -1.0), [], is_plain)


def _assemble(
    settings: TokenizerSettings, entries: dict[str, float], merges: list[tuple[str, str]], is_plain: bool
) -> Tokenizer:
    """Build a tokenizer of the wanted kind from its entries, with BERT's special tokens and template."""
    ids = {entry: number for number, entry in enumerate(entries)}
    lowercase = bool(settings.lowercase)
    strip_accents = bool(settings.strip_accents)
    match settings.kind:
        case "wordpiece":
            tokenizer = layouts.build_wordpiece(ids, lowercase, strip_accents)
        case "bpe":
            tokenizer = layouts.build_bpe(ids, merges, lowercase, strip_accents)
            if not is_plain:
                tokenizer.pre_tokenizer = layouts.build_byte_splitter(GPT2_WITH_MARKS)
        case "unigram":
            tokenizer = layouts.build_unigram(entries, lowercase, strip_accents)
        case "wordlevel":
            tokenizer = layouts.build_wordlevel(ids, lowercase, strip_accents, is_plain)
    # In a byte-level tokenizer the space before [MASK] belongs to the word that is masked.
    takes_space = "[MASK]" if settings.kind == "bpe" else None
    tokenizer.add_special_tokens([AddedToken(s, lstrip=s == takes_space, normalized=False) for s in SPECIALS])
    tokenizer.post_processor = layouts.build_bert_template(tokenizer, "[CLS]", "[SEP]")
    return from_spec(to_spec(tokenizer))
