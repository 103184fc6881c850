"""A corpus that is ready to be read, and the limits on its bad records and bad files."""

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
from .sources import UNFINISHED_COPY, Source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Corpus:
    """The files of a corpus and how each is read, as `decision.decide` returns them."""

    settings: CorpusSettings
    extra: Mapping[str, str]  # columns that keys outside corpus.* ask for, each with its key
    sources: Sequence[Source]  # in order, each with its reading, or with the problem that makes it a bad file
    unknown: Sequence[Source]  # the files whose extension names no format, which are bad files too
    left_out: Mapping[str, str]  # the names of the excluded files, each with the reason

    @cached_property
    def columns(self) -> Columns:
        return self.new_columns()

    def new_columns(self) -> Columns:
        return Columns(self.settings, self.extra)

    def documents(self) -> Iterator[Document]:
        """Yield each good document in order. Stages that do not divide the corpus into shards use this."""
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
        """Yield the files to read. With corpus.max_bad_files, read each through first, to skip it as a whole."""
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
        """Raise an error with the record's details if `count` bad records exceed corpus.max_bad_records."""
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
        return f"{over}Fix it, or set corpus.max_bad_records=N to skip up to N such records."

    def check_bad_file(self, problem: str, count: int) -> str:
        """Raise `problem` if `count` bad files exceed corpus.max_bad_files. Otherwise return it without its advice."""
        if count > self.settings.max_bad_files:
            raise WordtableError(f"{problem}\nThat is more than corpus.max_bad_files={self.settings.max_bad_files}.")
        report, _, _advice = problem.partition("\n")
        return report

    def list_unopened_files(self) -> list[str]:
        """List the files that may hold documents but are not read: unfinished copies, and unknown formats."""
        copies = [name for name, reason in self.left_out.items() if reason == UNFINISHED_COPY]
        return [*copies, *(source.name for source in self.unknown)]

    def report_unknown_files(self) -> list[str]:
        return [
            f"{one_line(one.name)}: its extension names no format. Set corpus.format to read it."
            for one in self.unknown
        ]

    def empty(self, reports: list[str] | None = None) -> WordtableError:
        """Build the error for a corpus without documents. `reports` describe the skipped records and files."""
        named = self.settings.dataset or ", ".join(self.settings.paths)
        hint = f"\n{reports[0]}" if reports else " Check corpus.path."
        return WordtableError(f"The corpus is empty: {named} holds no document that can be read.{hint}")


def describe_bad_record(record: BadRecord, source: Source) -> str:
    """Describe a bad record without quoting it."""
    return f"{one_line(source.name)}:{record.line}: {record.problem}."
