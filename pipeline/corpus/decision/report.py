"""Logging how a corpus is read. The log never contains text from the corpus."""

import logging
import sys
from collections import defaultdict

from ...runtime.logs import has_terminal, list_some, one_line, pluralize, safe
from ..reader import Corpus
from ..sources import Reading
from .inspection import read_first_documents

log = logging.getLogger(__name__)

_MAX_LINES = 10
_SHOWN_CHARS = 100


def log_decision(corpus: Corpus) -> None:
    """Log the files, grouped by how they are read, and the excluded files. On a terminal, show the first document."""
    has_splits = len({source.split for source in corpus.sources}) > 1
    groups = defaultdict(list)
    for source in (one for one in corpus.sources if not one.problem):
        groups[_describe(source.reading, has_splits)].append(source.name)
    for description, names in list(groups.items())[:_MAX_LINES]:
        log.info("Reading %s as %s: %s", pluralize(len(names), "file"), description, list_some(names, 3))
    if others := sum(map(len, list(groups.values())[_MAX_LINES:])):
        log.info("Reading %s in other ways, which the manifest's inputs list.", pluralize(others, "file"))
    for reason in dict.fromkeys(corpus.left_out.values()):
        names = sorted(name for name, own in corpus.left_out.items() if own == reason)
        log.info("Not read, because %s: %s", reason, list_some(names))
    for report in corpus.report_unknown_files():
        log.warning("Skipped %s", report)
    if has_terminal() and corpus.sources:  # bypass logging, so that no handler stores the text
        for first in read_first_documents(corpus.sources[0], corpus.new_columns(), 1):
            print(safe(one_line(f"The first document, {first.id}: {first.text[:_SHOWN_CHARS]}")), file=sys.stderr)


def _describe(reading: Reading, has_splits: bool) -> str:
    choices = {
        f"by {reading.unit}": reading.unit,
        f"in {reading.encoding}": reading.encoding not in ("", "utf-8"),
        f"from the sheet {reading.sheet!r}": reading.sheet,
        f"divided by {reading.delimiter!r}": reading.delimiter,
        f"from line {reading.skip_rows + 1}": reading.skip_rows,
        f"with the text in {reading.text_column!r}": reading.text_column,
        f"with the records under {'.'.join(reading.json_path)!r}": reading.json_path,
        "with each line of its rolling captions once": reading.is_rolling,
        f"into the split {reading.split}": has_splits,
    }
    return ", ".join([reading.format, *(text for text, applies in choices.items() if applies)])
