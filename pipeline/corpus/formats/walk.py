"""Reading one file's records in order, from its start or from a place that an earlier reading noted."""

import os
from collections.abc import Generator, Iterator, Sized
from contextlib import closing

from ...errors import WordtableError, cause
from ...storage.hub import explain_outage, is_passing
from ..columns.span_units import UnitSurvey
from ..columns.wanted import Columns
from ..decision.appearance import refuse_binary
from ..documents import MAX_DOCUMENT_CHARS, BadFile, BadRecord, Document, Record, explain_too_long
from ..library_errors import LibraryError
from ..listing.twins import refuse_unequal_twins
from ..sources import Source
from .input_file import InputFile, Place, load_reader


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

    def check_whole_file(self) -> None:
        """Refuse what shows only in all the records that were read."""
        if other := self._units.find_other_unit():  # never skipped, since other files may hide the same mistake
            raise WordtableError(
                f"{self._file.name}:{other.record}: {other.problem}.\n"
                f"Set corpus.span_unit={other.unit}, or corpus.span_unit=character if they are meant to cut words."
            )
        if self._columns.settings.context == "newdoc" and self.record > 1 and "newdoc" not in self._file.notes:
            raise BadFile(
                f"{self._file.name} marks no new document, which corpus.context=newdoc needs",
                "If each file is one text, set corpus.context=file. If its sentences stand alone, leave the key out.",
            )

    def get_place(self) -> Place:
        """Return the place just after the last record that was yielded."""
        if self._file.lines is None:
            return Place(self.record, self._row, None, dict(self._file.notes))
        offset = self._file.lines.tell() if self.source.seeks else None
        return Place(self.record, self._file.lines.number, offset, dict(self._file.notes))

    def close(self) -> None:
        self._records.close()

    def _read_checked(self) -> Generator[Record, None, None]:
        """Yield the reader's records, with the checks and the defaults that hold for every format."""
        file = self._file
        try:
            for record in self._read():
                self._row = record.line
                if file.lines and file.lines.last_undecodable >= record.line:
                    record = BadRecord(file.lines.last_undecodable, file.lines.encoding_problem)
                if self._per_row and isinstance(record, Document):
                    record = self._check_lists(record)
                if isinstance(record, Document):
                    if len(record.text) > MAX_DOCUMENT_CHARS:
                        raise explain_too_long(f"{file.name}:{record.line}")
                    if record.words is None and record.count_span_chars() > MAX_DOCUMENT_CHARS:
                        raise BadFile(
                            f"{file.name}:{record.line}: its spans together are longer than the limit of "
                            f"{MAX_DOCUMENT_CHARS:,} characters",
                            "Divide them among several records.",
                        )
                    record.id = record.id or f"{self.source.name}:{record.line}"
                if self._columns.settings.context:
                    self._join_context(record)
                self.record += 1
                yield record
        except LibraryError as failure:
            raise self._explain(failure.error) from None
        except RecursionError as error:  # a list in a cell that could only just be parsed
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> WordtableError:
        if is_passing(error):
            return explain_outage(self._file.name, error)
        return BadFile(
            f"{self._file.name} cannot be read as {self.source.format} ({_name_fault(error)})",
            "The file may be cut off, damaged or of another format. Fetch it again, or check corpus.format.",
            f": {cause(error)}",
        )

    def _read(self) -> Iterator[Record]:
        self._columns.types = {}
        self._columns.classes = {}
        self._columns.units = self._units
        self._columns.take_name(self.source.name)
        if self._file.is_first_reading and self.source.fs is not None:  # a streamed data set is no file
            refuse_binary(self.source)
            refuse_unequal_twins(self.source)
        with closing(self._file):
            yield from self._reader(self._file, self._columns)

    def _check_lists(self, document: Document) -> Record:
        """Return the document, or a bad record if it lacks a kept value for each given word or span."""
        rows = len(document.spans or ())
        for name, value, per_row in zip(self._columns.kept, document.kept, self._per_row, strict=True):
            if per_row and isinstance(value, Sized) and len(value) != rows:
                return BadRecord(
                    document.line,
                    f"{name!r} has {len(value)} values for {rows} words or spans, where most records have one for "
                    f"each (corpus.document_columns=[{name}] would copy the list whole)",
                )
        return document

    def _join_context(self, record: Record) -> None:
        """Mark a document that belongs to the group of the one before it. A bad record ends a group."""
        notes = self._file.notes
        if isinstance(record, BadRecord):
            notes["group"] = None
            return
        group = self._identify_group(record)
        record.continues = group is not None and group == notes.get("group")
        notes["group"] = group
        if record.continues:
            self._group_size += 1 + len(record.text)  # with the space that joins them
        else:
            self._group_size = len(record.text)
        if self._group_size > MAX_DOCUMENT_CHARS:
            raise BadFile(
                f"{self._file.name}:{record.line}: a group of corpus.context={self._columns.settings.context} is "
                f"longer than the limit of {MAX_DOCUMENT_CHARS:,} characters",
                "Group by something smaller.",
            )

    def _identify_group(self, document: Document) -> int | str | None:
        """Return what the documents of one context group share, or None for one that stands alone."""
        context = self._columns.settings.context
        if context == "file":
            return 0
        if context == "newdoc":
            return self._file.notes.get("newdoc", 0)
        value = document.kept[self._columns.kept_as.index(context or "")]
        return None if value in (None, "") else repr(value)
