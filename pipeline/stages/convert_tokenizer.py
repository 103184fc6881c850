"""Tokenizer files to a folder that loads everywhere."""

from ..errors import WordtableError
from ..runtime.logs import say
from ..settings.schema import Settings
from ..storage.output_folder import OutputFolder
from ..tokenizer_tools.audit.id_comparison import compare_ids
from ..tokenizer_tools.load.sources import load_source
from ..tokenizer_tools.load.special_tokens import complete_special_tokens
from ..tokenizer_tools.save.folder import make_folder_files
from ..tokenizer_tools.train.corpus_counts import count_corpus, has_corpus, read_documents
from ..tokenizer_tools.whole_words.keep_whole import extend_vocabulary, read_keep_whole
from ..tokenizer_tools.whole_words.summary import describe_reserved_ids, describe_side_effects, describe_whole_share


def run(settings: Settings) -> None:
    wanted = settings.tokenizer
    if not wanted.path:
        raise WordtableError("tokenizer.path is not set. Name a file, a folder or a tokenizer on the hub.")
    destination = OutputFolder(settings.output, "tokenizer")
    words = read_keep_whole(wanted)
    source = load_source(settings)
    bundle, template_notes = complete_special_tokens(source.bundle, wanted.template)
    result = extend_vocabulary(bundle, words, wanted.reserved)
    tokenizer = result.tokenizer
    files, notes = make_folder_files(result, wanted.max_length)
    if wanted.reserved:
        notes.append(describe_reserved_ids(tokenizer, wanted.reserved))
    if has_corpus(settings):
        counts = count_corpus(settings).words
        if words:
            notes.append(describe_side_effects(bundle.tokenizer, tokenizer, counts, words))
        notes += [describe_whole_share(tokenizer, counts), compare_ids(source, tokenizer, read_documents(settings))]
    destination.write(files.items())

    kind = type(tokenizer.model).__name__
    size = tokenizer.get_vocab_size()
    say(
        *source.notes,
        *template_notes,
        f"Saved a {kind} tokenizer of {size} entries in {destination.url}.",
        *notes,
    )
