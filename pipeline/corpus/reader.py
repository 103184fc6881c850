"""Reading a corpus's records in order, from a file's start or from any place that an earlier reading noted."""

import logging
import os
from collections.abc import Generator, Iterator, Mapping
from contextlib import closing, suppress
from itertools import islice

from ..errors import WordtableError, cause
from ..runtime.logs import list_some, one_line
from ..settings.schema import CorpusSettings
from .columns import Columns, matching
from .documents import MAX_DOCUMENT_CHARS, BadFile, BadRecord, Document, Record, too_long
from .first_bytes import refuse_lfs_pointer
from .formats.input_file import InputFile, Place, load_reader
from .keys import check_keys
from .listing import find_sources
from .sources import Source
from .spans import UnitSurvey
from .twins import refuse_unequal_twins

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


def _name_fault(error: Exception) -> str:
    """Name the kind of a library's error without its message, which may hold a path or quote the file."""
    if isinstance(error, OSError) and isinstance(error.errno, int):
        return os.strerror(error.errno)
    return "cut off" if isinstance(error, EOFError) else type(error).__name__


class Walk:
    """An iterator over one file's records that can say where it is.

    Without `start` this is the file's first reading, which also checks that it is what its name says.
    `per_row` says for each kept column whether it must have a value for each given word.
    """

    def __init__(
        self, source: Source, columns: Columns, start: Place | None = None, per_row: list[bool] | None = None
    ) -> None:
        self.source = source
        self._file = InputFile(source, columns.settings.encoding, start)
        self._reader = load_reader(source.format)
        self.record = self._file.start.record  # the number of records before the next one
        self._row = self._file.start.line
        self._columns = columns
        self._per_row = per_row or []
        self._units = UnitSurvey()
        self._group_size = 0
        self._records = self._read_checked()

    def __iter__(self) -> Iterator[Record]:
        return self._records

    def conclude(self) -> None:
        """Refuse what shows only in all the records that were read."""
        if other := self._units.result():  # never skipped, since other files may hide the same mistake
            raise WordtableError(
                f"{self._file.name}:{other.record}: {other.problem}.\n"
                f"Set corpus.span_unit={other.unit}, or corpus.span_unit=character if they are meant to cut words."
            )
        if self._columns.settings.context == "newdoc" and self.record > 1 and "newdoc" not in self._file.notes:
            raise BadFile(
                f"{self._file.name} marks no new document, which corpus.context=newdoc needs",
                "If each file is one text, set corpus.context=file. If its sentences stand alone, leave the key out.",
            )

    def place(self) -> Place:
        """Return the place just after the last record that was yielded."""
        if self._file.lines is None:
            return Place(self.record, self._row, None, dict(self._file.notes))
        offset = self._file.lines.tell() if self.source.seeks else None
        return Place(self.record, self._file.lines.number, offset, dict(self._file.notes))

    def close(self) -> None:
        self._records.close()

    def _read_checked(self) -> Generator[Record, None, None]:
        try:
            for record in self._read():
                self._row = record.line
                if self._file.lines and self._file.lines.undecodable >= record.line:
                    record = BadRecord(self._file.lines.undecodable, self._file.lines.encoding_problem)
                if self._per_row and isinstance(record, Document):
                    record = self._check_lists(record)
                if isinstance(record, Document):
                    if len(record.text) > MAX_DOCUMENT_CHARS:
                        raise too_long(f"{self._file.name}:{record.line}")
                    record.id = record.id or f"{self.source.name}:{record.line}"
                if self._columns.settings.context:
                    self._join_context(record)
                self.record += 1
                yield record
        except (WordtableError, MemoryError):
            raise
        except Exception as error:  # every decompressor, file system and reader has errors of its own
            raise BadFile(
                f"{self._file.name} cannot be read as {self.source.format} ({_name_fault(error)})",
                "The file may be cut off, damaged or of another format. Fetch it again, or check corpus.format.",
                f": {cause(error)}",
            ) from None

    def _read(self) -> Iterator[Record]:
        self._columns.types = {}
        self._columns.units = self._units
        if self._file.is_first_reading and self.source.fs is not None:  # a streamed data set is no file
            refuse_lfs_pointer(self.source)
            refuse_unequal_twins(self.source)
        with closing(self._file):
            yield from self._reader(self._file, self._columns)

    def _check_lists(self, document: Document) -> Record:
        rows = len(document.spans or ())
        for name, value, per_row in zip(self._columns.kept, document.kept, self._per_row, strict=True):
            if per_row and value is not None and len(value) != rows:
                return BadRecord(
                    document.line,
                    f"{name!r} has {len(value)} values for {rows} words or spans, where most records have one for "
                    f"each (corpus.document_columns=[{name}] would copy the list whole)",
                )
        return document

    def _join_context(self, record: Record) -> None:
        """Mark a document that belongs to the group of the one before it. A bad record ends a group."""
        context, group = self._columns.settings.context, None
        if isinstance(record, Document):
            if context in ("file", "newdoc"):
                group = self._file.notes.get("newdoc", 0) if context == "newdoc" else 0
            elif (value := record.kept[self._columns.kept_as.index(context or "")]) not in (None, ""):
                group = repr(value)
            record.continues = group is not None and group == self._file.notes.get("group")
            self._group_size = (self._group_size + 1 if record.continues else 0) + len(record.text)
            if self._group_size > MAX_DOCUMENT_CHARS:
                raise BadFile(
                    f"{self._file.name}:{record.line}: a group of corpus.context={context} is longer than the limit of "
                    f"{MAX_DOCUMENT_CHARS:,} characters",
                    "Group by something smaller.",
                )
        self._file.notes["group"] = group
