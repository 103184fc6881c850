"""Deciding how each file of a corpus is read, before any record is planned.

Each question, such as a file's encoding, has one of three outcomes. A setting or the file states the answer. Or the
content makes the answer clear, and it is logged and stored in the table. Or the run is refused, and the error suggests
the settings that answer the question.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial
from typing import NamedTuple, TypeVar

from ...errors import WordtableError
from ...settings.schema import CorpusSettings
from ...storage.locations import is_local
from ..columns.wanted import Columns
from ..documents import BadFile, CorpusError
from ..listing.archives import Archive
from ..listing.files import Listing, list_files
from ..reader import Corpus
from ..sources import Source, strip_compression
from .copies import find_equal_texts, find_unpacked_copies
from .existing import ExistingTable
from .inspection import Inspector, explain_unknown_format, read_first_documents, try_reading
from .keys import check_keys
from .refusal import explain_problems
from .report import log_decision
from .splits import assign_splits, choose_split

T = TypeVar("T")

_FILES_TRIED = 100  # the number of local files that get a trial read. Of remote files, only one does
_REQUESTS_AT_ONCE = 16


class Decision(NamedTuple):
    corpus: Corpus
    refusal: WordtableError | None  # lists every problem, or is None if the corpus can be read

    def require(self) -> Corpus:
        if self.refusal:
            raise self.refusal
        return self.corpus


def open_corpus(settings: CorpusSettings, output_dir: str | None = None) -> Corpus:
    """List a corpus and decide how it is read, for a stage that does not store a list of its inputs."""
    corpus = decide(list_files(settings, output_dir), replace(settings, splits=False), {}, None).require()
    log_decision(corpus)
    return corpus


def decide(
    listing: Listing,
    settings: CorpusSettings,
    extra: Mapping[str, str],
    table: ExistingTable | None,
    partner: Source | None = None,
) -> Decision:
    """Decide how the listed files are read. Unchanged files that `table` already has are not opened.

    `extra` is passed to `Columns`. In a parallel corpus, `partner` is the file with the translation of each line.
    """
    columns = Columns(settings, extra)
    known = table or ExistingTable()
    sources = listing.sources
    if known.is_legacy and not settings.format:  # release 0.3 did not know the extension .md
        sources = [one.read_as(format="") if strip_compression(one.path).endswith(".md") else one for one in sources]
    if partner:
        partner = Inspector(columns, known).inspect(partner)
        paired = (one.read_as(format="parallel") for one in sources)
        sources = [replace(one, partner=partner, stamp=one.stamp + partner.stamp) for one in paired]
    check_keys(columns, {source.format for source in sources} - {""}, is_new=not table)

    inspector = Inspector(columns, known, sources)
    left_out = dict(listing.left_out) | choose_split(sources, settings, known)
    left_out |= find_unpacked_copies([source for source in sources if source.name not in left_out], known)
    if not known.is_legacy:
        left_out |= find_equal_texts([source for source in sources if source.name not in left_out], inspector)
    unknown = [source for source in sources if not source.format and source.name not in left_out]
    sources = [source for source in sources if source.format and source.name not in left_out]
    sources, split_problem = assign_splits(sources, settings, table)
    if settings.limit:
        inspected = list(_inspect_up_to(settings.limit, sources, inspector))
        left_out |= {source.name: "they lie beyond corpus.limit" for source in sources[len(inspected) :]}
    else:
        inspected = _map_files(inspector.inspect, sources)
    corpus, problems = _try_files(Corpus(settings, extra, inspected, unknown, left_out), known)
    if not (problems or split_problem):
        return Decision(corpus, None)
    return Decision(corpus, explain_problems(corpus, problems, split_problem, is_new=not table))


def _inspect_up_to(limit: int, sources: Sequence[Source], inspector: Inspector) -> Iterator[Source]:
    """Inspect files in order, and stop once they are known to contain `limit` records."""
    for number, source in enumerate(map(inspector.inspect, sources), 1):
        yield source
        limit -= len(read_first_documents(source, inspector.columns, min(limit, 1000))) if number < len(sources) else 0
        if limit <= 0:
            return


def _try_files(corpus: Corpus, table: ExistingTable) -> tuple[Corpus, dict[str, CorpusError]]:
    """Read the first records of some new files. If that leads to a refusal, read the others too, to list all problems.

    If corpus.max_bad_files allows the bad files, return the corpus with those files marked, and no problems: planning
    deals with single bad records. Otherwise return every problem, keyed by file name.
    """
    new = [source for source in corpus.sources if source.name not in table.splits and not source.problem]
    problems: dict[str, CorpusError] = {source.name: source.problem for source in corpus.sources if source.problem}
    count = 1 if any(map(_is_remote, new)) else _FILES_TRIED
    for tried in (new[:count], new[count:]):
        results = zip(tried, _map_files(partial(try_reading, corpus), tried), strict=True)
        problems |= {source.name: problem for source, problem in results if problem}
        bad_files = {name: problem for name, problem in problems.items() if isinstance(problem, BadFile)}
        is_few = len(bad_files) + len(corpus.unknown) <= corpus.settings.max_bad_files
        if is_few and (corpus.sources or table.splits or not corpus.unknown):
            marked = [replace(source, problem=bad_files.get(source.name)) for source in corpus.sources]
            return replace(corpus, sources=marked), {}
    explain_unknown = partial(explain_unknown_format, columns=corpus.columns)
    names = [source.name for source in corpus.unknown]
    return corpus, problems | dict(zip(names, _map_files(explain_unknown, corpus.unknown), strict=True))


def _map_files(function: Callable[[Source], T], sources: Sequence[Source]) -> list[T]:
    """Apply a function to each file. Use threads if all files are remote, to overlap the requests."""
    if not all(map(_is_remote, sources)):
        return list(map(function, sources))
    with ThreadPoolExecutor(_REQUESTS_AT_ONCE) as pool:
        return list(pool.map(function, sources))


def _is_remote(source: Source) -> bool:
    return source.fs is not None and not is_local(source.fs) and not isinstance(source.fs, Archive)
