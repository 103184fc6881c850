"""Which words a tokenizer splits, and why."""

import logging
import os

from ..corpus.word_list import read_word_list
from ..errors import WordtableError
from ..runtime.logs import say
from ..settings.schema import Settings
from ..storage.output_folder import OutputFolder
from ..tokenizer_tools.audit.findings import explain_words, write_parquet
from ..tokenizer_tools.audit.reasons import ABSENT
from ..tokenizer_tools.audit.report import make_page
from ..tokenizer_tools.audit.summary import format_text
from ..tokenizer_tools.audit.training import count_training, read_stored_training
from ..tokenizer_tools.inspector import TokenizerInspector
from ..tokenizer_tools.load.sources import load_source
from ..tokenizer_tools.train.corpus_counts import count_corpus, has_corpus

log = logging.getLogger(__name__)


def run(settings: Settings) -> None:
    asked = [word.strip() for word in settings.audit.ask]
    if settings.audit.words:
        asked += read_word_list("audit.words", settings.audit.words)
    if not asked and not has_corpus(settings):
        raise WordtableError(
            "There is nothing to audit. Set corpus.path, audit.words=FILE or 'audit.ask=[some,words]'."
        )
    destination = OutputFolder(settings.output, "audit") if settings.output.dir else None
    source = load_source(settings)
    if source.is_bare:
        for note in source.notes:
            log.info(note)
    inspector = TokenizerInspector(source.bundle.tokenizer)
    record = source.bundle.training

    counts = dict.fromkeys(asked, 1)
    min_frequency = settings.tokenizer.min_frequency
    training = read_stored_training(source.folder)
    if has_corpus(settings):
        counted = count_corpus(settings, inspector)
        counts = {word: counted.words[word] for word in asked} or counted.words
        training = count_training(inspector, record, counted, min_frequency) or training
    elif min_frequency and not (record or training):
        raise WordtableError(
            "tokenizer.min_frequency needs the text that the tokenizer was trained on. Name it in corpus.path."
        )
    findings = explain_words(inspector, counts, training, is_ours=record is not None)
    if not training and any(finding.cause == ABSENT for finding in findings):
        log.info(
            "Only the tokenizer's training text can show why a word is not in the vocabulary. %s",
            "This corpus is not that text." if has_corpus(settings) else "If you have it, give it as corpus.path.",
        )
    if any(finding.n_pieces > 1 for finding in findings):
        log.info(
            "Splitting is normal, and stage=extract pools a word's pieces into one vector. "
            "You need a remedy only if a word must be a single piece."
        )

    if destination:
        page = make_page(findings, _drop_folders(settings.tokenizer.path or settings.model.name), inspector.unknown)
        destination.write([("words.parquet", lambda file: write_parquet(findings, file)), ("report.html", page)])
    say(format_text(findings, every_word=bool(asked) and not destination))
    if destination:
        say(f"\nSaved words.parquet and report.html in {destination.url}.")


def _drop_folders(name: str) -> str:
    """Reduce a local path to its last part, because people share the report. A hub name stays."""
    path = os.path.expanduser(name)
    return os.path.basename(os.path.abspath(path)) if os.path.exists(path) else name
