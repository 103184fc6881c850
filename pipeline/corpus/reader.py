"""A corpus: its files, and how many bad records and files it may have."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice

from ..errors import WordtableError
from ..runtime.logs import list_some, one_line
from ..settings.schema import CorpusSettings
from .columns import Columns, matching
from .documents import BadFile, BadRecord, Document
from .keys import check_keys
from .listing import find_sources
from .sources import Source
from .walk import Walk

log = logging.getLogger(__name__)


_RECORDS_TRIED = 1000


class Corpus:
    def __init__(
        self,
        settings: CorpusSettings,
        output_dir: str | None = None,
        extra: Mapping[str, str] | None = None,
        may_be_empty: bool = False,
        has_table: bool = False,
    ) -> None:
        """`has_table` says that a table with these settings exists, and so that they have been accepted before."""
        self.settings, self._output_dir, self._extra = settings, output_dir, extra
        self.columns = self.new_columns()
        self.unknown: list[str] = []  # the files whose extension names no format, which are bad files
        self.sources = self._keep_known(find_sources(settings, output_dir, may_be_empty=may_be_empty))
        check_keys(self.columns, {source.format for source in self.sources}, is_new=not (has_table or may_be_empty))
        for report in self.tolerate_unknown():
            log.warning("Skipped %s", report)

    def new_columns(self) -> Columns:
        return Columns(self.settings, self._extra)

    def list_again(self) -> list[Source]:
        return self._keep_known(find_sources(self.settings, self._output_dir, may_be_empty=True, quiet=True))

    def _keep_known(self, sources: list[Source]) -> list[Source]:
        self.unknown = [source.name for source in sources if not source.format]
        return [source for source in sources if source.format]

    def documents(self) -> Iterator[Document]:
        """Yield every good document once, for a stage that needs no plan."""
        index = bad = 0
        bad_files = len(self.unknown)
        for source in self.sources:
            walk = Walk(source, self.columns)
            try:
                if self.settings.max_bad_files:  # a file is skipped whole, so it is read through first
                    trial = Walk(source, self.columns)
                    sum(1 for _ in trial)
                    trial.conclude()
            except BadFile as error:
                bad_files += 1
                log.warning("Skipped %s", self.tolerate_file(str(error.without_detail()), bad_files))
                continue
            for record in islice(walk, self.settings.limit and self.settings.limit - index):
                if isinstance(record, Document):
                    record.index = index
                    yield record
                else:
                    bad += 1
                    log.warning("Skipped %s", self.tolerate_record(record, source, bad))
                index += 1
            walk.conclude()
        if index == bad:
            raise self.empty()

    def check_beginning(self, source: Source) -> None:
        """Read a file's first records, in which most mistakes show long before a model is loaded."""
        columns = self.new_columns()
        with closing(Walk(source, columns)) as walk:
            for record in islice(walk, _RECORDS_TRIED):
                if isinstance(record, BadRecord) and not self.settings.max_bad_records:
                    self.tolerate_record(record, source, 1)
                if isinstance(record, Document) and columns.seen.keys() >= set(columns.kept):
                    return
        unseen = [name for name in columns.kept if not matching(name, columns.seen)] if walk.record else []
        for name in unseen:
            log.warning("In the first %d records, %s.", walk.record, columns.missing(name, columns.seen))

    def tolerate_record(self, record: BadRecord, source: Source, count: int) -> str:
        """Return the report on the `count`th bad record, or refuse it, with its details, if that is one too many."""
        self.tolerate(describe_bad(record._replace(problem=record.problem + record.detail), source), source, count)
        return describe_bad(record, source)

    def tolerate(self, report: str, source: Source, count: int) -> str:
        """Return the report on the `count`th bad record, or raise it if that is one too many."""
        most = self.settings.max_bad_records
        if count <= most:
            return report
        if not self._has_good_record(source):
            raise WordtableError(f"{report}\nNo other record there can be read either. Check the keys and the format.")
        over = f"That is more than corpus.max_bad_records={most}. " if most else ""
        raise WordtableError(f"{report}\n{over}Mend it, or let corpus.max_bad_records=N skip up to N such records.")

    def tolerate_file(self, problem: str, count: int) -> str:
        """Return the report on the `count`th unreadable file, or raise it if that is one too many."""
        if count > self.settings.max_bad_files:
            raise WordtableError(f"{problem}\nThat is more than corpus.max_bad_files={self.settings.max_bad_files}.")
        return problem.partition("\n")[0]

    def tolerate_unknown(self) -> list[str]:
        """Return a report on each file of no known format, or refuse them if they are too many."""
        if len(self.unknown) > self.settings.max_bad_files:
            raise WordtableError(
                f"The extension does not say what these files hold, so they would not be read: "
                f"{list_some(self.unknown)}.\n"
                "Set corpus.format if all files have one format, or leave these out of corpus.path with a glob. "
                f"corpus.max_bad_files={len(self.unknown)} skips them."
            )
        return [f"{one_line(name)}: its extension names no format (corpus.format does)." for name in self.unknown]

    def empty(self, reports: list[str] | None = None) -> WordtableError:
        named = self.settings.dataset or ", ".join(self.settings.path or ())
        hint = f"\n{reports[0]}" if reports else " Check corpus.path."
        return WordtableError(f"The corpus is empty: {named} holds no document that can be read.{hint}")

    def _has_good_record(self, source: Source) -> bool:
        for other in [source, *self.sources[:10]]:
            with suppress(WordtableError), closing(Walk(other, self.new_columns())) as walk:
                if any(isinstance(record, Document) for record in islice(walk, _RECORDS_TRIED)):
                    return True
        return False


def describe_bad(record: BadRecord, source: Source) -> str:
    """Report a bad record without anything that it holds."""
    return f"{one_line(source.name)}:{record.line}: {record.problem}."
