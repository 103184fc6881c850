"""Finding the translations of a parallel corpus: in a column, after ||| on each line, or in a second file."""

from dataclasses import replace
from typing import NamedTuple

from ...errors import WordtableError
from ...settings.schema import CorpusSettings
from ...storage.locations import locate
from ..formats.pairs import TARGET
from ..sources import Source, detect_format
from .files import list_files


class Parallel(NamedTuple):
    corpus: CorpusSettings
    column: str  # the column that has the translations
    partner: Source | None = None


def find_translations(corpus: CorpusSettings, target: str | None) -> Parallel:
    """Interpret align.target as a file if the corpus is one plain text file, and otherwise as a column name."""
    if not target:
        if corpus.dataset or corpus.format not in (None, "text", "pairs"):
            raise WordtableError("align.target is not set. Name the column with the translations.")
        return Parallel(replace(corpus, format="pairs"), TARGET)
    is_plain = len(corpus.paths) == 1 and detect_format(corpus.paths[0], corpus.format) in ("", "text")
    if not (is_plain and _is_file("corpus.path", corpus.paths[0], corpus)):
        return Parallel(corpus, target)
    corpus = replace(corpus, format="pairs")
    if not _is_file("align.target", target, corpus):
        raise WordtableError(f"align.target={target} is not a file, and plain text has no columns.")
    found = [list_files(replace(corpus, path=(path,), splits=None)).sources for path in (*corpus.paths, target)]
    if any(len(sources) != 1 for sources in found):
        raise WordtableError("corpus.path and align.target must each be one file of text. Unpack the archive.")
    return Parallel(corpus, TARGET, found[1][0])


def _is_file(key: str, url: str, corpus: CorpusSettings) -> bool:
    fs, path = locate(key, url, corpus.storage_options)
    return bool(fs.isfile(path))
