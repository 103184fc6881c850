"""Inspecting the start of one file, to find its encoding, check its format and locate its text."""

import io
import logging
from collections.abc import Sequence
from contextlib import closing, suppress
from dataclasses import replace
from itertools import islice, pairwise
from typing import Any

from xxhash import xxh32_hexdigest

from ...runtime.logs import one_line
from ...settings.formats import FORMATS
from ...settings.schema import KEYS
from ..columns.lookup import match_names
from ..columns.wanted import Columns
from ..documents import BadFile, BadRecord, CorpusError, Document, Unreadable, suggest
from ..formats import subtitles
from ..formats.lines import Lines, choose_encoding
from ..formats.pairs import SEPARATOR
from ..formats.walk import Walk, explaining_failures, refuse_lfs_pointer
from ..library_errors import library_call
from ..listing.archives import open_archive
from ..listing.duplicates import check_compressed_copies
from ..reader import Corpus, describe_bad_record
from ..sources import Source, detect_format
from .existing import ExistingTable
from .format_detection import detect_from_content, is_project_file, refuse_binary
from .headers import find_delimited_header, find_sheet_and_header
from .json_layout import find_json_layout
from .wraps import is_hard_wrapped

log = logging.getLogger(__name__)

_HEAD_BYTES = 1 << 16
_OPENING_CHARS = 200
_RECORDS_TRIED = 1000
_CHARS_TRIED = 1 << 14
_AS_TEXT = suggest("If it is plain text", format="text")


class Inspector:
    """Fills in each file's `Reading` from its content, or sets its `problem` if it is a bad file."""

    def __init__(self, columns: Columns, table: ExistingTable, listed: Sequence[Source] = ()) -> None:
        self.columns = columns
        self.table = table
        self.conflicts: dict[str, BadFile] = {}  # problems found by comparing files with each other, by file name
        unchanged = {(source.name, source.hash_stamp()) for source in listed}
        # A file that has grown keeps its unit, under whichever name it has now.
        self._units = {
            one.opening: one.unit for key, one in table.readings.items() if one.opening and key not in unchanged
        }
        self._opening_lengths = {int(opening.partition(":")[0]) for opening in self._units}

    def inspect(self, source: Source) -> Source:
        if problem := self.conflicts.get(source.name):
            return replace(source, problem=problem)
        if recorded := self.table.readings.get((source.name, source.hash_stamp())):
            return replace(source, reading=replace(recorded, split=source.split))
        try:
            with explaining_failures(source):
                return source.read_as(**self._decide(source))
        except BadFile as problem:
            return replace(source, problem=problem)

    def _decide(self, source: Source) -> dict[str, Any]:
        """Return the fields of the file's `Reading` that are inferred from its content."""
        check_compressed_copies(source)
        if source.partner and source.partner.problem:
            raise source.partner.problem
        if source.format == "archive":  # an archive that could not be listed; try again to get the error
            with library_call():
                open_archive(source)
            raise BadFile(f"{one_line(source.name)} could not be listed when the run began", "Run the command again.")
        if source.format == "xlsx":
            return find_sheet_and_header(source, self.columns)
        if source.fs is None or not FORMATS[source.format].is_text:
            return {}
        encoding, head = _read_head(source, self.columns)
        source = source.read_as(encoding=encoding)
        found: dict[str, Any] = {}
        match source.format:
            case "csv" | "tsv":
                found = find_delimited_header(source, head, self.columns)
            case "json":
                found = find_json_layout(source, head, self.columns, self.table.is_legacy)
            case "subtitles":
                found = {"is_rolling": _is_rolling(head)}
            case "pairs":
                _check_pairs(source, head)
            case _ if source.format in KEYS["corpus.unit"].formats:
                self._check_plain(source, head)
                found = self._decide_unit(head)
        if self.table.is_legacy:
            found |= {"is_rolling": False, "joins_lines": False}
        return {"encoding": encoding} | found

    def _check_plain(self, source: Source, head: str) -> None:
        """Refuse a file whose extension says plain text, but whose content looks like another format."""
        if not self.columns.settings.format and (detected := detect_from_content(head, self.columns)):
            name = one_line(source.name)
            problem = f"{name} looks like {detected.kind}, and its tags, keys or ids would become words"
            if detected.is_legacy or not self.table.is_legacy:
                raise detected.explain(problem, _AS_TEXT)
            log.warning(
                "%s. The existing table keeps reading the file as before, but a new table would refuse it.", problem
            )

    def _decide_unit(self, head: str) -> dict[str, Any]:
        start = head.rstrip()[:_OPENING_CHARS]
        openings = (_hash_opening(start[:length]) for length in sorted(self._opening_lengths, reverse=True))
        recorded = next((self._units[one] for one in openings if one in self._units), None)
        unit = self.columns.settings.unit or recorded or ("paragraph" if is_hard_wrapped(head) else "line")
        return {"unit": unit, "joins_lines": unit == "paragraph", "opening": _hash_opening(start)}


def explain_unknown_format(source: Source, columns: Columns) -> BadFile:
    """Build the error for a file with an unknown extension, suggesting a format if the content shows one."""
    problem = f"{one_line(source.name)}: its extension names no format"
    if is_project_file(source.name):
        return BadFile(problem)
    try:
        with explaining_failures(source):
            detected = detect_from_content(_read_head(source, columns)[1], columns)
    except BadFile as error:
        return error
    if detected:
        return detected.explain(f"{problem}, and it looks like {detected.kind}")
    return BadFile(problem, "Give it the extension of its format.", suggestions=[_AS_TEXT])


def _read_head(source: Source, columns: Columns) -> tuple[str, str]:
    """Return a file's encoding, and its first lines with their line ends."""
    with library_call(), source.open(_HEAD_BYTES) as stream:
        head = stream.read(_HEAD_BYTES)
        while len(head) % _HEAD_BYTES == 0 < len(head) < 16 * _HEAD_BYTES and b"\n" not in head:  # a wide header
            head += stream.read(_HEAD_BYTES) or b"\n"
    refuse_lfs_pointer(source, head)
    refuse_binary(source, head)
    encoding = choose_encoding(head, columns.settings.encoding)
    text = head.decode(encoding, "replace").lstrip("\ufeff")
    return encoding, text[: text.rfind("\n") + 1] or text if len(head) >= _HEAD_BYTES else text


def _check_pairs(source: Source, head: str) -> None:
    if detect_format(source.path) not in ("", "text") and head.strip() and SEPARATOR not in head:
        raise BadFile(
            f"{one_line(source.name)} is a {detect_format(source.path)} file, and align.target is not set",
            "Name the column of the sentences in corpus.text_column, and that of the translations in align.target.",
        )


def _hash_opening(start: str) -> str:
    return start and f"{len(start)}:{xxh32_hexdigest(start.encode())}"


def _is_rolling(head: str) -> bool:
    """Recognise captions that scroll, as YouTube's do: most cues start with the lines that ended the one before."""
    cues = []
    for _, block in subtitles.read_cues(Lines(io.BytesIO(head.encode()), "", "utf-8")):
        with suppress(Unreadable):
            cues.append(subtitles.hash_lines(subtitles.parse_cue(block)["text"]))
    repeats = [(subtitles.count_repeated_lines(before, now), len(now)) for before, now in pairwise(cues)]
    scrolls = any(0 < count < lines for count, lines in repeats)  # a line that is only sung twice does not
    return scrolls and 2 * sum(count > 0 for count, _ in repeats) > len(repeats)


def try_reading(corpus: Corpus, source: Source) -> CorpusError | None:
    """Read a file's first records and return any error, so that most mistakes show before a model is loaded."""
    bad: list[BadRecord] = []
    size = 0
    columns = corpus.new_columns()
    try:
        with closing(Walk(source, columns)) as walk:
            for record in islice(walk, min(corpus.settings.limit or _RECORDS_TRIED, _RECORDS_TRIED)):
                if isinstance(record, BadRecord):
                    bad.append(record)
                elif (size := size + record.size) > _CHARS_TRIED:
                    break
        if len(bad) > corpus.settings.max_bad_records and not size:
            problem = describe_bad_record(bad[0], source).removesuffix(".")
            suggestions = [*bad[0].suggestions, *bad[0].suggestions_if_typical]
            return BadFile(problem, "No other record there can be read either.", bad[0].detail, suggestions)
        for count, record in enumerate(bad, 1):
            replace(corpus, sources=[source]).check_bad_record(record, source, count)
    except CorpusError as problem:
        return problem
    if size and source is corpus.sources[0]:  # only a warning, since later records may have the column
        for name in (name for name in columns.kept if not match_names(name, columns.seen)):
            log.warning("In the first records of the corpus, %s.", columns.explain_missing(name, ()).problem)
    return None


def read_first_documents(source: Source, columns: Columns, most: int) -> list[Document]:
    """Return the good documents among a file's first records. A bad file has none."""
    with suppress(BadFile), closing(Walk(source, columns)) as walk:
        return [record for record in islice(walk, most) if isinstance(record, Document)]
    return []
