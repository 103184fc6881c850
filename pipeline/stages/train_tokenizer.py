"""A corpus to a tokenizer folder."""

from ..runtime.logs import say
from ..settings.schema import Settings
from ..settings.tokenizers import TokenizerSettings
from ..storage.output_folder import OutputFolder
from ..tokenizer_tools.save.folder import make_folder_files
from ..tokenizer_tools.train.corpus_counts import count_corpus
from ..tokenizer_tools.train.training import build_untrained, train
from ..tokenizer_tools.whole_words.keep_whole import read_keep_whole
from ..tokenizer_tools.whole_words.summary import describe_reserved_ids, describe_side_effects, describe_whole_share


def run(settings: Settings) -> None:
    wanted = settings.tokenizer
    destination = OutputFolder(settings.output, "tokenizer")
    words = read_keep_whole(wanted)
    counted = count_corpus(settings, build_untrained(wanted, words))
    bundle, plain = train(wanted, counted, words, settings.words.rule)
    files, notes = make_folder_files(bundle, wanted.max_length)
    destination.write(files.items())

    say(f"Saved a {wanted.kind} tokenizer in {destination.url}.", *notes)
    if wanted.reserved:
        say(describe_reserved_ids(bundle.tokenizer, wanted.reserved))
    if words:
        say(describe_side_effects(plain, bundle.tokenizer, counted.words, words))
    say(_describe_size(bundle.tokenizer.get_vocab_size(), wanted))
    say(describe_whole_share(bundle.tokenizer, counted.words))


def _describe_size(size: int, wanted: TokenizerSettings) -> str:
    line = f"Vocabulary size: {size}."
    if size < wanted.vocab_size:
        lower = " or a lower tokenizer.min_frequency" if wanted.least_count > 1 else ""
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
