"""A corpus to a tokenizer folder."""

from ..settings.schema import Settings
from ..settings.tokenizers import TokenizerSettings
from ..vocabulary.destination import Destination
from ..vocabulary.folder import folder_files
from ..vocabulary.summary import reserved_ids, side_effects, whole_share
from ..vocabulary.tally import tally
from ..vocabulary.training import train, untrained
from ..vocabulary.whole import listed_words


def run(settings: Settings) -> None:
    wanted = settings.tokenizer
    destination = Destination(settings.output, "a tokenizer")
    words = listed_words(wanted)
    counted = tally(settings, untrained(wanted, words))
    bundle, plain = train(wanted, counted, words, settings.words.rule)
    files, notes = folder_files(bundle, wanted.max_length)
    destination.write(files.items())

    print(f"Saved a {wanted.kind} tokenizer in {destination.url}.", *notes, sep="\n")
    if wanted.reserved:
        print(reserved_ids(bundle.tokenizer, wanted.reserved))
    if words:
        print(side_effects(plain, bundle.tokenizer, counted.words, words))
    print(_size(bundle.tokenizer.get_vocab_size(), wanted))
    print(whole_share(bundle.tokenizer, counted.words))


def _size(size: int, wanted: TokenizerSettings) -> str:
    line = f"Vocabulary size: {size}."
    if size < wanted.vocab_size:
        lower = " or a lower tokenizer.min_frequency" * (wanted.least_count > 1)
        return (
            f"{line} tokenizer.vocab_size={wanted.vocab_size} could not be reached: nothing else was seen often "
            f"enough. More text{lower} gives more entries."
        )
    if size > wanted.vocab_size:
        alphabet = "" if wanted.kind == "wordlevel" else "the alphabet and "
        return (
            f"{line} tokenizer.vocab_size={wanted.vocab_size} is too small for {alphabet}the special and listed "
            f"entries, which are always kept. Raise it to {size} or more."
        )
    return line
