"""Finding files that duplicate others: unpacked members of an archive, and the same text in two formats."""

import posixpath
import re
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing, suppress
from itertools import combinations

from xxhash import xxh3_128

from ...runtime.logs import one_line
from ...settings.schema import CorpusSettings
from ..columns.wanted import Columns
from ..documents import BadFile, Document
from ..formats.walk import Walk
from ..listing.archives import Archive
from ..listing.duplicates import starts_with
from ..sources import Source, strip_compression
from .existing import ExistingTable
from .inspection import Inspector

_LETTERS_COMPARED = 100  # files that start with this many equal letters count as versions of one text
_NOT_LETTER = re.compile(r"[\W_]+")


def find_unpacked_copies(sources: Sequence[Source], table: ExistingTable) -> dict[str, str]:
    """Find archive members that are also in the corpus unpacked, with the same base name and the same bytes."""
    loose = defaultdict(list)
    for source in (one for one in sources if one.fs is not None and not isinstance(one.fs, Archive)):
        loose[posixpath.basename(source.path)].append(source)
    copies = {}
    for member in (one for one in sources if isinstance(one.fs, Archive)):
        for file in loose[posixpath.basename(member.path)]:
            copy, _ = _order_pair(member, file, table)
            is_new = copy.name not in table.splits
            if is_new and member.fs.size(member.path) == file.fs.size(file.path) and starts_with(file, member):
                copies[copy.name] = "they are in an archive and also unpacked"
                break
    return copies


def find_equal_texts(sources: Sequence[Source], inspector: Inspector) -> dict[str, str]:
    """Find files that have the same stem and text as a file in another format, such as the .txt beside a treebank.

    If two such files start with the same text and then differ, one of them is added to `inspector.conflicts`.
    """
    by_stem = defaultdict(list)
    for source in (one for one in sources if one.format):
        by_stem[posixpath.splitext(strip_compression(source.path))[0]].append(source)
    copies = {}
    for first, second in (pair for group in by_stem.values() for pair in combinations(group, 2)):
        copy, original = _order_pair(*((first, second) if first.format == "text" else (second, first)), inspector.table)
        if first.format == second.format or copy.name in inspector.table.splits:
            continue
        with suppress(BadFile):  # inspection reports a bad file later
            start = _hash_letters(copy, inspector, _LETTERS_COMPARED)
            if start != _hash_letters(original, inspector, _LETTERS_COMPARED):
                continue
            if _hash_letters(copy, inspector) == _hash_letters(original, inspector):
                copies[copy.name] = "their text is also there in another format"
            else:
                problem = f"{one_line(copy.name)} starts with the text of {one_line(original.name)}, and then differs"
                inspector.conflicts[copy.name] = BadFile(problem, "Remove one of them, or rename one to read both.")
    return copies


def _order_pair(copy: Source, original: Source, table: ExistingTable) -> tuple[Source, Source]:
    """Return the file to exclude and the file to keep. A file that the table already has is kept."""
    return (original, copy) if copy.name in table.splits else (copy, original)


def _hash_letters(source: Source, inspector: Inspector, most: int | None = None) -> str:
    """Hash a file's letters and digits, or the first `most` of them, ignoring spacing, quoting and punctuation."""
    digest = xxh3_128()
    settings = CorpusSettings() if source.format == "text" else inspector.columns.settings
    with closing(Walk(inspector.inspect(source), Columns(settings))) as walk:
        for letters in (_NOT_LETTER.sub("", record.text) for record in walk if isinstance(record, Document)):
            digest.update(letters[:most].encode())
            if most is not None and (most := most - len(letters)) <= 0:
                break
    return digest.hexdigest()
