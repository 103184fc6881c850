"""A model and a tokenizer to a model folder."""

from ..errors import WordtableError
from ..model.files import find_model
from ..settings.schema import Settings
from ..vocabulary.adapting import adapted
from ..vocabulary.destination import Destination
from ..vocabulary.roles import completed
from ..vocabulary.sources import load_source, of_model
from ..vocabulary.summary import side_effects
from ..vocabulary.tally import has_corpus, tally
from ..vocabulary.whole import extended, listed_words


def run(settings: Settings) -> None:
    wanted, model = settings.tokenizer, settings.model
    if not (wanted.path or wanted.keep_whole or wanted.reserved):
        raise WordtableError(
            "There is nothing to adapt the model to.\n"
            "Name a file of words in tokenizer.keep_whole, or a new tokenizer in tokenizer.path."
        )
    destination = Destination(settings.output, "a model")
    words = listed_words(wanted)
    files = find_model(model.name, model.revision, trust_remote_code=model.trust_remote_code)
    old = new = of_model(files).bundle
    notes: list[str] = []
    if wanted.path:
        source = load_source(settings)
        new, taken = completed(source.bundle, wanted.template)
        notes += source.notes + taken
    result = extended(new, words, wanted.reserved)
    if words and has_corpus(settings):
        notes.append(side_effects(new.tokenizer, result.tokenizer, tally(settings).words, words))
    elif words:
        notes.append("Other words may use the new entries as pieces. With corpus.path, this run counts how many do.")
    folder, said = adapted(files, old, result, wanted.max_length)
    destination.write(folder)
    print(f"Saved the model in {destination.url}.", *said, *notes, sep="\n")
