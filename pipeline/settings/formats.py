"""The formats of a corpus, each declared once. To add one, write its reader and give it an entry in `FORMATS`.

The choices of corpus.format come from here, so this module lies below `corpus/`, and names each reader without
importing it. That also keeps `wordtable --help` quick. A key that only some formats obey names them in schema.py.
"""

from dataclasses import dataclass
from typing import TYPE_CHECKING, Literal


@dataclass(frozen=True)
class Format:
    """The properties of a corpus format that code outside its reader needs."""

    reader: str  # `module.function` in corpus/formats/; see `Reader` in corpus/formats/input_file.py
    extensions: tuple[str, ...] = ()
    is_text: bool = True  # its files are decoded with corpus.encoding
    is_tagged: bool = False  # it gives its own words, and may mark new documents for corpus.context=newdoc
    seeks: bool = True  # the reader can start at a record without reading those before it
    seek_cost: int = 0  # the number of records that are quicker to read past than to seek over
    needs_random_access: bool = False  # it cannot be read as one stream from start to end
    is_selectable: bool = True  # corpus.format takes its name


FORMATS = {
    "text": Format("text.read_text", extensions=(".txt", ".text", ".md", ".markdown")),
    "jsonl": Format("json_records.read_jsonl", extensions=(".jsonl", ".ndjson")),
    "json": Format("json_records.read_json", extensions=(".json",), seeks=False),
    "csv": Format("delimited.read_delimited", extensions=(".csv",)),
    "tsv": Format("delimited.read_delimited", extensions=(".tsv", ".tab")),
    # A seek in Parquet starts again at the top of a row group.
    "parquet": Format(
        "arrow.read_parquet", extensions=(".parquet", ".pq"), is_text=False, seek_cost=50_000, needs_random_access=True
    ),
    "conllu": Format("conllu.read_conllu", extensions=(".conllu",), is_tagged=True),
    "conll": Format("conll.read_conll", extensions=(".conll", ".iob", ".bio"), is_tagged=True),
    "vertical": Format("markup.read_vertical", extensions=(".vrt", ".vert"), is_tagged=True),
    "tagged": Format("markup.read_tagged"),
    "subtitles": Format("subtitles.read_subtitles", extensions=(".srt", ".vtt")),
    "xlsx": Format(
        "workbook.read_workbook", extensions=(".xlsx", ".xlsm"), is_text=False, seeks=False, needs_random_access=True
    ),
    "pairs": Format("pairs.read_pairs"),
    # A file of sentences, with a second of their translations.
    "parallel": Format("pairs.read_parallel", seeks=False, is_selectable=False),
    # An archive whose members cannot be listed. It is reported as unreadable, so it has no reader.
    "archive": Format("", is_text=False, seeks=False, is_selectable=False),
    # A folder from Dataset.save_to_disk, which is known by its state.json.
    "saved": Format("arrow.read_saved", is_text=False, seeks=False),
    # What corpus.dataset streams through the datasets library.
    "dataset": Format("dataset.read_dataset", seeks=False, is_selectable=False),
}
TEXT_FORMATS = [name for name, declared in FORMATS.items() if declared.is_text]

if TYPE_CHECKING:  # a type checker cannot follow a Literal that is computed
    FormatName = str
else:
    FormatName = Literal[tuple(name for name, declared in FORMATS.items() if declared.is_selectable)]
