"""Tokenizer files to a folder that loads everywhere."""

import logging

from ..errors import WordtableError
from ..settings.schema import Settings
from ..vocabulary.comparison import differences
from ..vocabulary.destination import Destination
from ..vocabulary.folder import folder_files
from ..vocabulary.roles import completed
from ..vocabulary.sources import load_source
from ..vocabulary.summary import reserved_ids, side_effects, whole_share
from ..vocabulary.tally import documents, has_corpus, tally
from ..vocabulary.whole import extended, listed_words

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    wanted = settings.tokenizer
    if not wanted.path:
        raise WordtableError("tokenizer.path is not set. Name a file, a folder or a tokenizer on the hub.")
    destination = Destination(settings.output, "a tokenizer")
    words = listed_words(wanted)
    source = load_source(settings)
    if not source.is_bare and (wanted.lowercase or wanted.strip_accents or wanted.add_prefix_space):
        log.warning("This source has its own normaliser: lowercase, strip_accents and add_prefix_space are not used.")
    bundle, taken = completed(source.bundle, wanted.template)
    result = extended(bundle, words, wanted.reserved)
    tokenizer = result.tokenizer
    files, notes = folder_files(result, wanted.max_length)
    if wanted.reserved:
        notes.append(reserved_ids(tokenizer, wanted.reserved))
    if has_corpus(settings):
        counts = tally(settings).words
        if words:
            notes.append(side_effects(bundle.tokenizer, tokenizer, counts, words))
        notes += [whole_share(tokenizer, counts), differences(source, tokenizer, documents(settings))]
    destination.write(files.items())

    kind, size = type(tokenizer.model).__name__, tokenizer.get_vocab_size()
    print(*source.notes, *taken, f"Saved a {kind} tokenizer of {size} entries in {destination.url}.", *notes, sep="\n")
