"""The formats of a corpus, each declared once. To add one, write its reader and give it an entry in `FORMATS`.

The choices of corpus.format come from here, so this module lies below `corpus/`, and names each reader without
importing it. That also keeps `wordtable --help` quick.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class Format:
    """All that is known of a format outside its reader."""

    reader: str  # `module.function` in corpus/formats/; see `Reader` in corpus/formats/input_file.py
    extensions: tuple[str, ...] = ()
    # The corpus.* keys that only some formats obey. One that is in neither list is refused.
    obeys: tuple[str, ...] = ()
    unaffected_by: tuple[str, ...] = ()  # keys that could not change its rows
    is_tagged: bool = False  # it gives its own words, and may mark new documents for corpus.context=newdoc
    seeks: bool = True  # the reader can start at a record without reading those before it
    seek_cost: int = 0  # the number of records that are quicker to read past than to seek over
    needs_random_access: bool = False  # it cannot be read as one stream from start to end
    is_selectable: bool = True  # corpus.format takes its name

    @property
    def is_text(self) -> bool:
        return "encoding" in self.obeys


_CELL_KEYS = ("encoding", "text_column", "delimiter", "quoted", "escape", "skip_rows", "columns")

FORMATS = {
    "text": Format(
        "text.read_text",
        extensions=(".txt", ".text", ".md", ".markdown"),
        obeys=("encoding", "text_column", "unit"),
        unaffected_by=("quoted",),
    ),
    "jsonl": Format(
        "json_records.read_jsonl",
        extensions=(".jsonl", ".ndjson"),
        obeys=("encoding", "text_column"),
        unaffected_by=("delimiter", "quoted"),
    ),
    "json": Format(
        "json_records.read_json",
        extensions=(".json",),
        obeys=("encoding", "text_column", "json_key", "columns"),
        unaffected_by=("delimiter", "quoted"),
        seeks=False,
    ),
    "csv": Format("delimited.read_delimited", extensions=(".csv",), obeys=_CELL_KEYS),
    "tsv": Format("delimited.read_delimited", extensions=(".tsv", ".tab"), obeys=_CELL_KEYS),
    "parquet": Format(
        "arrow.read_parquet",
        extensions=(".parquet", ".pq"),
        obeys=("text_column",),
        unaffected_by=("encoding", "delimiter", "quoted"),
        seek_cost=50_000,  # a seek starts again at the top of a row group
        needs_random_access=True,
    ),
    "conllu": Format(
        "conllu.read_conllu",
        extensions=(".conllu",),
        obeys=("encoding",),
        unaffected_by=("delimiter", "quoted"),
        is_tagged=True,
    ),
    "conll": Format(
        "conll.read_conll",
        extensions=(".conll", ".iob", ".bio"),
        obeys=("encoding", "delimiter", "columns"),
        unaffected_by=("quoted",),
        is_tagged=True,
    ),
    "vertical": Format(
        "markup.read_vertical",
        extensions=(".vrt", ".vert"),
        obeys=("encoding", "columns"),
        unaffected_by=("quoted",),
        is_tagged=True,
    ),
    "tagged": Format("markup.read_tagged", obeys=("encoding",), unaffected_by=("quoted",)),
    "subtitles": Format(
        "subtitles.read_subtitles", extensions=(".srt", ".vtt"), obeys=("encoding",), unaffected_by=("quoted",)
    ),
    "xlsx": Format(
        "workbook.read_workbook",
        extensions=(".xlsx", ".xlsm"),
        obeys=("text_column", "skip_rows", "columns", "sheet"),
        unaffected_by=("encoding", "delimiter", "quoted"),
        seeks=False,
        needs_random_access=True,
    ),
    "pairs": Format("pairs.read_pairs", obeys=("encoding", "text_column"), unaffected_by=("quoted",)),
    # A file of sentences, with a second of their translations.
    "parallel": Format("pairs.read_parallel", obeys=("encoding",), seeks=False, is_selectable=False),
    # An archive that cannot be listed. It is a bad file, and so has no reader.
    "archive": Format("", seeks=False, is_selectable=False),
    # A folder from Dataset.save_to_disk, which is known by its state.json.
    "saved": Format(
        "arrow.read_saved",
        obeys=("text_column",),
        unaffected_by=("encoding", "delimiter", "quoted"),
        seeks=False,
    ),
    # What corpus.dataset streams through the datasets library.
    "dataset": Format(
        "dataset.read_dataset",
        obeys=("encoding", "text_column", "delimiter"),
        seeks=False,
        is_selectable=False,
    ),
}

if TYPE_CHECKING:  # a type checker cannot follow a Literal that is computed
    FormatName = str
else:
    FormatName = Literal[tuple(name for name, declared in FORMATS.items() if declared.is_selectable)]
