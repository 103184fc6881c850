"""A corpus: its files, and how many bad records and files it may have."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice

from ..errors import WordtableError
from ..runtime.logs import list_some, one_line
from ..settings.schema import CorpusSettings
from .columns.wanted import Columns, match_names
from .decision.appearance import advise_format
from .decision.keys import check_keys
from .documents import BadFile, BadRecord, Document
from .formats.walk import Walk
from .listing.files import find_sources
from .listing.hub_files import HubListing
from .sources import Source

log = logging.getLogger(__name__)


_RECORDS_TRIED = 1000


class Corpus:
    """Lists the files as it is made, and refuses the keys that they cannot obey."""

    def __init__(
        self,
        settings: CorpusSettings,
        output_dir: str | None = None,
        extra: Mapping[str, str] | None = None,
        may_be_empty: bool = False,
        has_table: bool = False,
        hub: HubListing | None = None,
        partner: Source | None = None,
    ) -> None:
        """`has_table` says that a table with these settings exists, and so that they have been accepted before."""
        self.settings = settings
        self._output_dir = output_dir
        self._hub = hub
        self._partner = partner  # see Source
        self._extra = extra  # see Columns
        self.columns = self.new_columns()
        self.unknown: list[Source] = []  # the files whose extension names no format, which are bad files
        self.sources = self._set_aside_unknown(find_sources(settings, output_dir, may_be_empty=may_be_empty, hub=hub))
        check_keys(self.columns, {source.format for source in self.sources}, is_new=not (has_table or may_be_empty))
        for report in self.check_unknown_files():
            log.warning("Skipped %s", report)

    def new_columns(self) -> Columns:
        return Columns(self.settings, self._extra)

    def list_again(self) -> list[Source]:
        """List the files that are there by now, without logging those that are left out."""
        return self._set_aside_unknown(
            find_sources(self.settings, self._output_dir, may_be_empty=True, quiet=True, hub=self._hub)
        )

    def _set_aside_unknown(self, sources: list[Source]) -> list[Source]:
        self.unknown = [source for source in sources if not source.format]
        if partner := self._partner:
            return [
                replace(one, format="parallel", partner=partner, stamp=one.stamp + partner.stamp) for one in sources
            ]
        return [source for source in sources if source.format]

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

    def _find_readable_sources(self) -> Iterator[Source]:
        """Yield the files that corpus.max_bad_files does not skip. A file is skipped whole, so it is read first."""
        if not self.settings.max_bad_files:
            yield from self.sources
            return
        bad_files = len(self.unknown)
        for source in self.sources:
            trial = Walk(source, self.columns)
            try:
                for _ in trial:
                    pass
                trial.check_whole_file()
            except BadFile as error:
                bad_files += 1
                report = self.check_bad_file(str(error.without_detail()), bad_files)
                log.warning("Skipped %s", report)
            else:
                yield source

    def check_beginning(self, source: Source) -> None:
        """Read a file's first records, in which most mistakes show long before a model is loaded."""
        columns = self.new_columns()
        with closing(Walk(source, columns)) as walk:
            for record in islice(walk, _RECORDS_TRIED):
                if isinstance(record, BadRecord) and not self.settings.max_bad_records:
                    self.check_bad_record(record, source, 1)
                if isinstance(record, Document) and columns.seen.keys() >= set(columns.kept):
                    return
        for name in columns.kept:
            if walk.record and not match_names(name, columns.seen):
                log.warning("In the first %d records, %s.", walk.record, columns.explain_missing(name, columns.seen))

    def check_bad_record(self, record: BadRecord, source: Source, count: int) -> None:
        """Refuse the `count`th bad record, with its details, if that is one too many."""
        in_detail = record._replace(problem=record.problem + record.detail)
        self.check_bad_record_count(describe_bad_record(in_detail, source), source, count)

    def check_bad_record_count(self, report: str, source: Source, count: int) -> None:
        """Raise the report if `count` bad records are more than corpus.max_bad_records."""
        most = self.settings.max_bad_records
        if count <= most:
            return
        if not self._has_good_record(source):
            raise WordtableError(f"{report}\nNo other record there can be read either. Check the keys and the format.")
        over = f"That is more than corpus.max_bad_records={most}. " if most else ""
        raise WordtableError(f"{report}\n{over}Mend it, or let corpus.max_bad_records=N skip up to N such records.")

    def check_bad_file(self, problem: str, count: int) -> str:
        """Refuse the `count`th unreadable file if that is one too many. Else return the report on it."""
        if count > self.settings.max_bad_files:
            raise WordtableError(f"{problem}\nThat is more than corpus.max_bad_files={self.settings.max_bad_files}.")
        report, _, _advice = problem.partition("\n")
        return report

    def check_unknown_files(self) -> list[str]:
        """Refuse the files of no known format if they are too many. Else return a report on each."""
        names = [source.name for source in self.unknown]
        if len(names) > self.settings.max_bad_files:
            raise WordtableError(
                f"The extension does not say what these files hold, so they would not be read: {list_some(names)}.\n"
                f"Leave them out of corpus.path with a glob, or skip them with corpus.max_bad_files={len(names)}. "
                f"corpus.format applies to all files. {advise_format(self.unknown[0], self.settings)}"
            )
        return [f"{one_line(name)}: its extension names no format (corpus.format does)." for name in names]

    def empty(self, reports: list[str] | None = None) -> WordtableError:
        """Build the error for a corpus without a document. `reports` are those on what was skipped."""
        named = self.settings.dataset or ", ".join(self.settings.paths)
        hint = f"\n{reports[0]}" if reports else " Check corpus.path."
        return WordtableError(f"The corpus is empty: {named} holds no document that can be read.{hint}")

    def _has_good_record(self, source: Source) -> bool:
        """Tell whether a document can be read near the start of this file, or of one of the first."""
        for other in [source, *self.sources[:10]]:
            with closing(Walk(other, self.new_columns())) as walk, suppress(WordtableError):  # a bad file has none
                if any(isinstance(record, Document) for record in islice(walk, _RECORDS_TRIED)):
                    return True
        return False


def describe_bad_record(record: BadRecord, source: Source) -> str:
    """Report a bad record without anything that it holds."""
    return f"{one_line(source.name)}:{record.line}: {record.problem}."
