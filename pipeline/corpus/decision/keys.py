"""Checking that the corpus.* keys apply to the formats of the corpus."""

import logging
import re
from collections.abc import Set

from ...errors import WordtableError
from ...settings.declare import changed_keys
from ...settings.formats import FORMATS
from ...settings.schema import KEYS, CorpusSettings
from ..columns.wanted import Columns

log = logging.getLogger(__name__)

# What the user may have meant by a key that the format does not obey.
_HINTS = {
    "unit": "corpus.context has the model read several records as one text.",
    "delimiter": "For cells, set corpus.format=csv.",
    "quoted": "Give the files as corpus.path to choose.",
    "skip_rows": "It skips the lines above a CSV's header.",
    "columns": "It names the columns of a file without a header, such as corpus.format=tsv or conll.",
    "text_column": "A sentence's text is its `# text`.",
}


def check_keys(columns: Columns, formats: Set[str], is_new: bool) -> None:
    """Refuse keys that contradict each other, or that would be ignored although they are meant to change the rows.

    For an existing table, an ignored key is only logged: the table's keys cannot change, and the key may have applied
    to files that are now gone.
    """
    settings = columns.settings
    all_tagged = all(FORMATS[name].is_tagged for name in formats)
    if not (settings.text_column or settings.words_column or all_tagged):
        raise WordtableError("corpus.text_column is not set. Name the column with the text.")
    if settings.context == "newdoc" and not all_tagged:
        raise WordtableError(
            "corpus.context=newdoc needs CoNLL, CoNLL-U or vertical files.\n"
            "Use corpus.context=file, or set corpus.context to the name of a column."
        )
    if formats := formats - {"archive"}:
        _check_format_keys(settings, formats, is_new)
    if settings.span_unit and not settings.spans_column:
        log.info("corpus.span_unit changes nothing without corpus.spans_column.")
    groups = re.compile(settings.name_pattern or "").groupindex
    if groups and not any(map(columns.wants, groups)):
        log.info("corpus.name_pattern adds no column until a key, such as corpus.keep_columns, names its groups.")
    has_only_cells = formats and formats <= {"csv", "tsv", "xlsx"}
    if is_new and has_only_cells and settings.columns and not columns.find_main(settings.columns):
        raise WordtableError(f"corpus.columns has no {columns.main[0]}. Give that name to the column with the text.")
    _check_document_columns(columns, is_new)
    for name in settings.class_columns:
        if name not in (*columns.kept, *columns.kept_as):
            raise WordtableError(
                f"corpus.class_columns names {name}, which is not kept.\nAdd it to corpus.keep_columns."
            )


def _check_format_keys(settings: CorpusSettings, formats: Set[str], is_new: bool) -> None:
    """Refuse each setting that applies to none of the corpus's formats. For an existing table, only log it."""
    for key in changed_keys(settings):
        name = key.removeprefix("corpus.")
        if not KEYS[key].formats or not formats.isdisjoint(KEYS[key].formats):
            continue
        if name == "text_column" and not settings.text_column:  # any format can do without its text
            continue
        problem = f"{key} does not apply to {' or '.join(sorted(formats))}"
        is_usual = (name, getattr(settings, name)) in (("quoted", True), ("unit", "line"))
        is_harmless = is_usual or formats <= set(KEYS[key].harmless_in)
        if is_new and not is_harmless:
            raise WordtableError(f"{problem}.\nLeave it out. {_HINTS.get(name, '')}")
        log.info("%s, and changes nothing.", problem)


def _check_document_columns(columns: Columns, is_new: bool) -> None:
    for name in columns.settings.document_columns:
        if name in columns.kept:
            continue
        if is_new and columns.kept:
            raise WordtableError(
                f"corpus.document_columns names {name}, which is not kept.\n"
                f"Add it to corpus.keep_columns, or give its name in the corpus: one of {', '.join(columns.kept)}."
            )
        log.info("corpus.document_columns changes nothing for %s, which is not kept.", name)
