"""A corpus whose reading has been decided: its files, and how many bad records and files it may have."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import islice

from ..errors import WordtableError
from ..runtime.logs import one_line
from ..settings.schema import CorpusSettings
from .columns.wanted import Columns
from .documents import BadFile, BadRecord, CorpusError, Document
from .formats.walk import Walk
from .listing.companions import UNFINISHED_COPY
from .sources import Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """The result of `decision.decide`."""

    settings: CorpusSettings
    extra: Mapping[str, str]  # see Columns
    sources: Sequence[Source]  # in order, each with its reading, or with the problem that makes it a bad file
    unknown: Sequence[Source]  # the files whose extension names no format, which are bad files too
    left_out: Mapping[str, str]  # the names of the files that are no part of it, each with the reason

    @cached_property
    def columns(self) -> Columns:
        return self.new_columns()

    def new_columns(self) -> Columns:
        return Columns(self.settings, self.extra)

    def documents(self) -> Iterator[Document]:
        """Yield every good document once, for a stage that needs no plan."""
        limit = self.settings.limit
        index = 0
        bad_records = 0
        for source in self._find_readable_sources():
            walk = Walk(source, self.columns)
            for record in islice(walk, None if limit is None else limit - index):
                if isinstance(record, Document):
                    record.index = index
                    yield record
                else:
                    bad_records += 1
                    self.check_bad_record(record, source, bad_records)
                    log.warning("Skipped %s", describe_bad_record(record, source))
                index += 1
            walk.check_whole_file()
        if index == bad_records:
            raise self.empty()
        self.columns.require_seen(self.columns.joined)

    def _find_readable_sources(self) -> Iterator[Source]:
        """Yield the files that corpus.max_bad_files does not skip. A file is skipped whole, so it is read first."""
        bad_files = len(self.unknown)
        for source in self.sources:
            try:
                if self.settings.max_bad_files:
                    trial = Walk(source, self.columns)
                    for _ in trial:
                        pass
                    trial.check_whole_file()
            except BadFile as error:
                bad_files += 1
                log.warning("Skipped %s", self.check_bad_file(error.describe(quotes_corpus=False), bad_files))
            else:
                yield source

    def check_bad_record(self, record: BadRecord, source: Source, count: int) -> None:
        """Refuse the `count`th bad record, with its details, if that is one too many."""
        if count > self.settings.max_bad_records:
            # Another encoding could garble the other files.
            safe = [one for one in record.suggestions if "corpus.encoding" not in one.keys or len(self.sources) == 1]
            problem = describe_bad_record(record, source).removesuffix(".")
            raise CorpusError(problem, self._advise_skipping(), record.detail, safe)

    def check_bad_record_count(self, report: str, count: int) -> None:
        """Raise the report if `count` bad records are more than corpus.max_bad_records."""
        if count > self.settings.max_bad_records:
            raise WordtableError(f"{report}\n{self._advise_skipping()}")

    def _advise_skipping(self) -> str:
        most = self.settings.max_bad_records
        over = f"That is more than corpus.max_bad_records={most}. " if most else ""
        return f"{over}Mend it, or let corpus.max_bad_records=N skip up to N such records."

    def check_bad_file(self, problem: str, count: int) -> str:
        """Refuse the `count`th unreadable file if that is one too many. Else return the report on it."""
        if count > self.settings.max_bad_files:
            raise WordtableError(f"{problem}\nThat is more than corpus.max_bad_files={self.settings.max_bad_files}.")
        report, _, _advice = problem.partition("\n")
        return report

    def list_unopened_files(self) -> list[str]:
        """Name the files that may hold documents, and that no reader takes: unfinished copies, and unknown formats."""
        copies = [name for name, reason in self.left_out.items() if reason == UNFINISHED_COPY]
        return [*copies, *(source.name for source in self.unknown)]

    def report_unknown_files(self) -> list[str]:
        return [f"{one_line(one.name)}: its extension names no format (corpus.format does)." for one in self.unknown]

    def empty(self, reports: list[str] | None = None) -> WordtableError:
        """Build the error for a corpus without a document. `reports` are those on what was skipped."""
        named = self.settings.dataset or ", ".join(self.settings.paths)
        hint = f"\n{reports[0]}" if reports else " Check corpus.path."
        return WordtableError(f"The corpus is empty: {named} holds no document that can be read.{hint}")


def describe_bad_record(record: BadRecord, source: Source) -> str:
    """Report a bad record without anything that it holds."""
    return f"{one_line(source.name)}:{record.line}: {record.problem}."
