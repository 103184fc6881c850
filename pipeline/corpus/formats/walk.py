"""Iterating over the records of one file, from its start or from a `Place` that an earlier pass reported."""

import os
import re
from collections.abc import Generator, Iterator, Sized
from contextlib import closing, contextmanager, suppress
from unicodedata import normalize

from ...errors import cause
from ...runtime.logs import one_line
from ...storage.hub import explain_outage, is_passing
from ..columns.wanted import Columns
from ..documents import MAX_DOCUMENT_CHARS, BadFile, BadRecord, CorpusError, Document, Record, explain_too_long, suggest
from ..library_errors import LibraryError, library_call
from ..sources import Source
from .input_file import InputFile, Place, load_reader
from .json_records import TOO_DEEP

_LFS_POINTER = re.compile(
    rb"version https://git-lfs\.github\.com/spec/v1\r?\n(ext-.*\n)*oid sha256:[0-9a-f]{64}\r?\nsize \d+\s*"
)


def refuse_lfs_pointer(source: Source, head: bytes) -> None:
    if _LFS_POINTER.fullmatch(head):
        raise BadFile(
            f"{one_line(source.name)} is a Git LFS pointer, not the file that it stands for",
            "Fetch the file: run `git lfs pull` in its repository.",
        )


@contextmanager
def explaining_failures(source: Source) -> Iterator[None]:
    """Convert a LibraryError to a BadFile, or to a temporary error if a retry may succeed."""
    name = one_line(source.name)
    try:
        yield
    except RecursionError:
        raise BadFile(f"{name}:1: {TOO_DEEP}") from None
    except LibraryError as failure:
        error = failure.error
        if is_passing(error):
            raise explain_outage(name, error) from None
        with suppress(LibraryError), library_call(), source.open_raw(1024) as file:
            refuse_lfs_pointer(source, file.read(1024))
        # The library's own message may hold a path or quote the file, so the problem names only the kind of error.
        kind = "cut off" if isinstance(error, EOFError) else type(error).__name__
        kind = os.strerror(error.errno) if isinstance(error, OSError) and isinstance(error.errno, int) else kind
        raise BadFile(
            f"{name} cannot be read as {source.format} ({kind})",
            "The file may be cut off, damaged or of another format. Fetch it again, or check corpus.format.",
            f": {cause(error)}",
        ) from None


class Walk:
    """An iterator over one file's records that can report its position, so that a later pass can resume there.

    `per_row` has a flag for each kept column. A flagged column must have one value for each given word or span.
    """

    def __init__(
        self, source: Source, columns: Columns, start: Place | None = None, per_row: list[bool] | None = None
    ) -> None:
        self.source = source
        self._file = InputFile(source, start)
        self.record = self._file.start.record  # the number of records before the next one
        self.has_place = True  # false inside a record that gives several documents, where no pass can resume
        self._row = self._file.start.line
        self._columns = columns
        self._per_row = per_row or []
        self._group_size = 0
        self._records = self._read_checked()

    def __iter__(self) -> Iterator[Record]:
        return self._records

    def check_whole_file(self) -> None:
        """Run the checks that need all of the file's records. Call this after the iteration."""
        # Not a BadFile: other files may have the same mistake undetected.
        if other := self._columns.units.find_other_unit():
            suggestions = [
                suggest("If they stand for whole words", span_unit=other.unit),
                suggest("If they are meant to cut words", span_unit="character"),
            ]
            raise CorpusError(f"{self._file.name}:{other.record}: {other.problem}", "", other.detail, suggestions)
        if self._columns.settings.context == "newdoc" and self.record > 1 and "newdoc" not in self._file.notes:
            suggestions = [
                suggest("If each file is one text", context="file"),
                suggest("If the sentences stand alone", context=None),
            ]
            problem = f"{self._file.name} marks no new document, which corpus.context=newdoc needs"
            raise BadFile(problem, suggestions=suggestions)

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
        with explaining_failures(self.source), closing(file):
            for record in self._read():
                self._row = record.line
                if file.lines and file.lines.last_undecodable >= record.line:
                    record = file.lines.report_encoding(file.lines.last_undecodable)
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
                elif file.lines:
                    record = record._replace(raw_line=file.lines.last_line.strip())
                if self._columns.settings.context:
                    self._join_context(record)
                self.record += 1
                yield record

    def _read(self) -> Iterator[Record]:
        if self.source.problem:
            raise self.source.problem
        self._columns.start_file(self.source.name)
        for found in load_reader(self.source.format)(self._file, self._columns):
            if not isinstance(found, list):
                yield found
                continue
            for number, item in enumerate(found):
                if isinstance(item, Document):
                    item.id = f"{item.id or f'{self.source.name}:{item.line}'}#{number}"
                    item.item = number + 1
                self.has_place = number == len(found) - 1
                yield item

    def _check_lists(self, document: Document) -> Record:
        """Return the document, or a bad record if it lacks a kept value for each given word or span."""
        rows = len(document.spans or ())
        for name, value, per_row in zip(self._columns.kept, document.kept, self._per_row, strict=True):
            if per_row and isinstance(value, Sized) and len(value) != rows:
                whole = [*self._columns.settings.document_columns, name]
                problem = (
                    f"{name!r} has {len(value)} values for {rows} words or spans, where most records have one each"
                )
                return BadRecord(
                    document.line, problem, "", [suggest("To copy each list whole", document_columns=whole)]
                )
        return document

    def _join_context(self, record: Record) -> None:
        """Mark whether a document continues the previous document's corpus.context group. A bad record ends a group."""
        notes = self._file.notes
        if isinstance(record, BadRecord):
            notes["group"] = None
            return
        group = self._identify_group(record)
        record.in_group = True
        record.continues = group is not None and group == notes.get("group")
        notes["group"] = group
        if record.continues:
            self._group_size += 1 + len(record.text)  # with the space that joins them
        else:
            self._group_size = len(record.text)
        if self._group_size > MAX_DOCUMENT_CHARS:
            raise BadFile(
                f"{self._file.name}:{record.line}: a group of corpus.context is longer than the limit of "
                f"{MAX_DOCUMENT_CHARS:,} characters",
                "Group by something smaller.",
            )

    def _identify_group(self, document: Document) -> int | str | None:
        """Return the key of a document's context group, or None if the document is in no group."""
        context = self._columns.settings.context
        if context == "file":
            return 0
        if context == "newdoc":
            return self._file.notes.get("newdoc", 0)
        values = [document.kept[number] for number in self._columns.grouping]
        if len(values) > 1:  # a single column is compared exactly, because existing tables were grouped so
            values = [normalize("NFC", value.strip()) if isinstance(value, str) else value for value in values]
        # A missing value agrees with another missing one, as for a filler item that has no condition.
        spelled = ["" if value in (None, "") else repr(value) for value in values]
        return ",".join(spelled) if any(spelled) else None
