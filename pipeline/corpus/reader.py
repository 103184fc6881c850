"""Walks a corpus's records in order, from its start or from any place that an earlier walk noted."""

import logging
from collections.abc import Callable, Generator, Iterator
from functools import partial
from itertools import dropwhile, islice
from typing import NamedTuple

from ..errors import WordtableError, cause
from ..settings.schema import CorpusSettings
from .arrow import read_parquet, read_saved
from .columns import Columns
from .conll import read_conll, read_conllu
from .delimited import read_delimited
from .documents import MAX_DOCUMENT_CHARS, BadRecord, Document, too_long
from .json_records import read_json, read_jsonl
from .lines import Lines
from .listing import find_sources
from .sources import Source
from .text import read_text

log = logging.getLogger(__name__)

_LINE_FORMATS: dict[str, Callable[[Lines, Columns], Iterator[Document | BadRecord]]] = {
    "text": read_text,
    "jsonl": read_jsonl,
    "csv": partial(read_delimited, delimiter=","),
    "tsv": partial(read_delimited, delimiter="\t"),
    "conllu": read_conllu,
    "conll": read_conll,
}
_ROW_FORMATS = {"parquet": read_parquet, "saved": read_saved}

Record = Document | BadRecord


class Place(NamedTuple):
    """A point between two records."""

    index: int = 0  # type: ignore[assignment]  # records before it, in the whole corpus
    source: int = 0
    line: int = 0  # lines or rows before it, in its source
    offset: int | None = None  # what `seek` takes, where the source has one


class Corpus:
    def __init__(self, settings: CorpusSettings, output_dir: str | None = None) -> None:
        self.settings = settings
        self.columns = Columns(settings)
        self.sources = find_sources(settings, output_dir)
        self.names = [source.name for source in self.sources]  # what doc_id calls them
        self.per_row: list[bool] = []  # for each kept column, once known: must it have a value for each given word?

    def documents(self) -> Iterator[Document]:
        """Every good document, once through, for a stage that needs no plan."""
        walk = Walk(self)
        bad = good = 0
        for record in islice(walk, self.settings.limit):
            if isinstance(record, Document):
                good += 1
                yield record
            else:
                bad += 1
                log.warning("Skipped %s", self.tolerate(record, walk.source, bad))
        if not good:
            raise self.empty()

    def tolerate(self, record: BadRecord, source: int, count: int) -> str:
        """The report on the `count`th bad record, raised as an error if that is one too many."""
        report = f"{self.sources[source].name}:{record.line}: {record.problem}."
        most = self.settings.max_bad_records
        if count > most:
            over = f"That is more than corpus.max_bad_records={most}. " if most else ""
            raise WordtableError(f"{report}\n{over}Mend it, or let corpus.max_bad_records=N skip up to N such records.")
        return report

    def empty(self) -> WordtableError:
        named = self.settings.dataset or ", ".join(self.settings.path or ())
        return WordtableError(f"The corpus is empty: {named} holds no document that can be read. Check corpus.path.")


class Walk:
    """An iterator over records that can say where it is."""

    def __init__(self, corpus: Corpus, start: Place | None = None) -> None:
        start = start or Place()
        self.index, self.source = start.index, start.source
        self._corpus = corpus
        self._lines: Lines | None = None
        self._row = start.line
        self._records = self._all(start)

    def __iter__(self) -> Iterator[Record]:
        return self._records

    def place(self) -> Place:
        """Just after the last record that was yielded."""
        if self._lines is None:
            return Place(self.index, self.source, self._row)
        offset = self._lines.tell() if self._corpus.sources[self.source].seeks else None
        return Place(self.index, self.source, self._lines.number, offset)

    def close(self) -> None:
        self._records.close()

    def _all(self, start: Place) -> Generator[Record, None, None]:
        for number in range(start.source, len(self._corpus.sources)):
            source, name = self._corpus.sources[number], self._corpus.names[number]
            self.source, self._lines = number, None
            try:
                for record in self._read(source, start if self.source == start.source else Place()):
                    self._row = record.line
                    if self._lines and self._lines.undecodable >= record.line:
                        record = BadRecord(self._lines.undecodable, self._lines.encoding_problem)
                    if self._corpus.per_row and isinstance(record, Document):
                        record = _with_fitting_lists(record, self._corpus)
                    if isinstance(record, Document):
                        if len(record.text) > MAX_DOCUMENT_CHARS:
                            raise too_long(f"{source.name}:{record.line}")
                        record.index = self.index
                        record.id = record.id or f"{name}:{record.line}"
                    self.index += 1
                    yield record
            except (WordtableError, MemoryError):
                raise
            except Exception as error:  # every decompressor, file system and reader has errors of its own
                raise WordtableError(
                    f"{source.name} cannot be read as {source.format}: {cause(error)}.\n"
                    "The file may be cut off, damaged or of another format. Fetch it again, or check corpus.format."
                ) from None

    def _read(self, source: Source, start: Place) -> Iterator[Record]:
        columns, kind = self._corpus.columns, source.format
        columns.types = {}
        if kind == "dataset":
            from .dataset import read_dataset

            yield from read_dataset(source.name, columns, start.line)
            return
        if kind == "json" and _has_a_record_a_line(source, columns.settings):
            kind = "jsonl"
        with source.open() as stream:
            if kind in _ROW_FORMATS:
                yield from _ROW_FORMATS[kind](stream, source.name, columns, start.line)
                return
            lines = Lines(stream, source.name, columns.settings.encoding, keep_line_ends=kind in ("csv", "tsv"))
            if kind == "json":
                yield from dropwhile(lambda record: record.line <= start.line, read_json(lines, columns))
            else:
                lines.start_at(start.line, start.offset)
                self._lines = lines
                yield from _LINE_FORMATS[kind](lines, columns)


def _with_fitting_lists(document: Document, corpus: Corpus) -> Record:
    rows = len(document.spans or ())
    for name, value, per_row in zip(corpus.columns.kept, document.kept, corpus.per_row, strict=True):
        if per_row and value is not None and len(value) != rows:
            return BadRecord(
                document.line,
                f"{name!r} has {len(value)} values for {rows} words or spans, where most records have one for each "
                f"(corpus.document_columns=[{name}] would copy the list whole)",
            )
    return document


def _has_a_record_a_line(source: Source, settings: CorpusSettings) -> bool:
    """`Dataset.to_json` and the large web corpora write JSON Lines under the name .json."""
    with source.open() as stream:
        head = stream.read(64).decode(settings.encoding, "ignore").lstrip("\ufeff \t\r\n")
    return head.startswith("{") and not head[1:].lstrip(" ").startswith(("\r", "\n"))
