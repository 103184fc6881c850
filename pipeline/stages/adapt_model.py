"""A model and a tokenizer to a model folder."""

import logging
from dataclasses import replace

from ..checkpoint.defaults import require_stated_trust
from ..checkpoint.files import find_checkpoint
from ..errors import WordtableError
from ..runtime.logs import say
from ..settings.schema import Settings
from ..settings.tokenizers import TokenizerSettings
from ..storage.output_folder import OutputFolder
from ..tokenizer_tools.adapt.model_folder import adapt_model
from ..tokenizer_tools.load.sources import load_from_model, load_source
from ..tokenizer_tools.load.special_tokens import complete_special_tokens
from ..tokenizer_tools.train.corpus_counts import count_corpus, has_corpus
from ..tokenizer_tools.whole_words.keep_whole import extend_vocabulary, read_keep_whole
from ..tokenizer_tools.whole_words.summary import describe_side_effects

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    wanted = settings.tokenizer
    model = settings.model
    if not (wanted.path or wanted.keep_whole or wanted.reserved):
        raise WordtableError(
            "There is nothing to adapt the model to.\n"
            "Name a file of words in tokenizer.keep_whole, or a new tokenizer in tokenizer.path."
        )
    destination = OutputFolder(settings.output, "model")
    words = read_keep_whole(wanted)
    files = find_checkpoint(model)
    require_stated_trust(files, model)
    # With a new tokenizer, the keys under tokenizer are about that one, and model.tokenizer_options about the old.
    own = replace(settings, tokenizer=TokenizerSettings()) if wanted.path else settings
    old = load_from_model(files, own).bundle
    new = old
    notes: list[str] = []
    if wanted.path:
        source = load_source(replace(settings, model=replace(model, tokenizer_options=None)))
        new, template_notes = complete_special_tokens(source.bundle, wanted.template)
        notes += source.notes + template_notes
    result = extend_vocabulary(new, words, wanted.reserved)
    if words and has_corpus(settings):
        notes.append(describe_side_effects(new.tokenizer, result.tokenizer, count_corpus(settings).words, words))
    elif words:
        notes.append("Other words may use the new entries as pieces. With corpus.path, this run counts how many do.")
    log.info("Loading the model %s.", model.name)
    folder, model_notes = adapt_model(files, old, result, wanted.max_length)
    destination.write(folder)
    say(f"Saved the model in {destination.url}.", *model_notes, *notes)
