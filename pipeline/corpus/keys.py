"""Keys that the formats of a corpus cannot obey."""

import logging
from collections.abc import Set

from ..errors import WordtableError
from ..settings.declare import changed_keys
from .columns import Columns

log = logging.getLogger(__name__)

_CONLL = {"conll", "conllu"}
_BINARY = {"parquet", "saved"}
_RECORDS = {"jsonl", "json", *_BINARY}
_TABLES = {"csv", "tsv"}
# For each key: the formats that obey it, those in which it could change nothing, and what else may be meant.
_READ_BY: dict[str, tuple[set[str], set[str], str]] = {
    "corpus.unit": ({"text"}, set(), "corpus.context has the model read several records as one text."),
    "corpus.delimiter": ({*_TABLES, "conll", "dataset"}, {*_RECORDS, "conllu"}, "For cells, set corpus.format=csv."),
    "corpus.quoted": (_TABLES, {*_RECORDS, *_CONLL, "text"}, "Give the files as corpus.path to choose."),
    "corpus.skip_rows": (_TABLES, set(), "It skips the lines above a CSV's header."),
    "corpus.columns": ({"conll"}, set(), "It names the columns of corpus.format=conll."),
    "corpus.encoding": ({*_TABLES, *_CONLL, "text", "jsonl", "json", "dataset"}, _BINARY, ""),
    "corpus.text_column": ({*_TABLES, *_RECORDS, "dataset", "text"}, set(), "A sentence's text is its `# text`."),
}


def check_keys(columns: Columns, formats: Set[str], is_new: bool) -> None:
    """Refuse a key that would change the rows if it were obeyed, and is not.

    Only a table that `is_new` is refused. Another must keep its keys, which may be there for files that have gone.
    """
    settings = columns.settings
    if not (settings.text_column or settings.words_column or formats <= _CONLL):
        raise WordtableError("corpus.text_column is not set. Name the column with the text.")
    if settings.context == "newdoc" and not formats <= _CONLL:
        raise WordtableError("corpus.context=newdoc needs CoNLL or CoNLL-U files. Give file, or a column's name.")
    for key in changed_keys(settings) if formats else ():
        if key not in _READ_BY or (key == "corpus.text_column" and not settings.text_column):
            continue
        obeying, unaffected, hint = _READ_BY[key]
        if formats & obeying:
            continue
        problem = f"{key} does not apply to {' or '.join(sorted(formats))}"
        if is_new and not formats <= unaffected and not (key == "corpus.quoted" and settings.quoted):
            raise WordtableError(f"{problem}.\nLeave it out. {hint}")
        log.info("%s, and changes nothing.", problem)
    if settings.span_unit and not settings.spans_column:
        log.info("corpus.span_unit changes nothing without corpus.spans_column.")
    for name in settings.document_columns:
        if name in columns.kept:
            continue
        if is_new and columns.kept:
            raise WordtableError(
                f"corpus.document_columns names {name}, which is not kept.\n"
                f"Add it to corpus.keep_columns, or give its name in the corpus: one of {', '.join(columns.kept)}."
            )
        log.info("corpus.document_columns changes nothing for %s, which is not kept.", name)
