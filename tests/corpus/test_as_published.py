"""Corpora in the forms in which they are published. Where one is refused, the test follows the advice."""

import csv
import datetime
import gzip
import io
import json
import pickle
import random
import tarfile
import zipfile

import openpyxl
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from tests.advice import read_advice
from tests.corpus.files import ids, planned, put, read, refusal, texts
from tests.running import parse_settings
from wordtable import WordtableError
from wordtable.corpus.formats import json_stream
from wordtable.corpus.sources import zstd
from wordtable.settings.declare import changed_keys, get_value

TEXTS = ["The ferry left before dawn.", "Café owners counted the chairs."]
RECORDS = [{"n": str(number), "text": text} for number, text in enumerate(TEXTS)]


def first_advice(path, **keys):
    """Return these keys with those of the refusal's first suggestion."""
    with pytest.raises(WordtableError) as refused:
        read(path, **keys)
    corpus = parse_settings(*read_advice(refused.value)[0]).corpus
    return keys | {key.removeprefix("corpus."): get_value(corpus, key) for key in changed_keys(corpus)}


def kept(path, *columns, **keys):
    """Read with a shard for each record, so that every one is also sought."""
    return [(document.text, *document.kept) for document in read(path, keep_columns=columns, shard_bytes=1, **keys)]


def pack(path, files):
    if path.suffix == ".zip":
        with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
            for name, content in files.items():
                archive.writestr(name, content)
        return path
    packed = io.BytesIO()
    with tarfile.open(fileobj=packed, mode="w:gz" if path.suffix == ".tgz" else "w") as archive:
        for name, content in files.items():
            entry = tarfile.TarInfo(f"./{name}")
            entry.size = len(content)
            archive.addfile(entry, io.BytesIO(content))
    return put(path, packed.getvalue())


@pytest.mark.parametrize("name", ["in.zip", "in.tar", "in.tar.gz", "in.tgz", "in.tar.xz", "in.tar.zst"])
@pytest.mark.parametrize("order", [1, -1])
def test_an_archive_is_read_as_its_folder_is(name, order, tmp_path):
    pq.write_table(pa.Table.from_pylist(RECORDS), tmp_path / "c.parquet")
    files = {
        "README.md": b"About",
        "__MACOSX/texts/._a.txt": b"\0\5",
        "texts/a.txt": "\n".join(TEXTS * 3).encode(),
        "texts/b.jsonl.gz": put(tmp_path / "b.gz", json.dumps(RECORDS[0])).read_bytes(),
        "texts/c.parquet": (tmp_path / "c.parquet").read_bytes(),
    }
    for inside, content in files.items():
        (tmp_path / "folder" / inside).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "folder" / inside).write_bytes(content)
    archive = pack(tmp_path / name, dict(list(files.items())[::order]))
    assert read(archive, shard_bytes=40) == read(tmp_path / "folder", shard_bytes=40)
    source = pickle.loads(pickle.dumps(planned(archive)[0].sources[0]))
    with source.open() as stream:
        assert stream.read() == files["texts/a.txt"]


@pytest.mark.parametrize("ending", ["txt", "json", "parquet"])
@pytest.mark.parametrize("order", [1, -1])
def test_a_compressed_tar_is_read_in_linear_time(ending, order, tmp_path, monkeypatch):
    """Count the bytes that are decompressed. The readers of JSON and Parquet go back in a file."""
    draw = random.Random(0)
    files = {}
    for number in range(30):
        rows = [{"text": draw.randbytes(200).hex()} for _ in range(200)]
        path = tmp_path / f"{number:03}.{ending}"
        pq.write_table(pa.Table.from_pylist(rows), path)
        if ending != "parquet":
            put(path, json.dumps({"data": rows}) if ending == "json" else "\n".join(row["text"] for row in rows))
        files[path.name] = path.read_bytes()
    archive = pack(tmp_path / "in.tar.gz", dict(list(files.items())[::order]))
    sizes = []
    read_more = gzip._GzipReader.read
    monkeypatch.setattr(gzip._GzipReader, "read", lambda *given: sizes.append(len(got := read_more(*given))) or got)
    assert len(read(archive)) == 30 * 200
    assert sum(sizes) < 6 * sum(map(len, files.values()))


def test_an_archive_in_a_folder_and_its_unpacked_copy_are_read_once(tmp_path):
    pack(tmp_path / "news.zip", {"a.txt": b"One.", "b.txt": b"Two."})
    put(tmp_path / "news/a.txt", "One.")
    assert ids(tmp_path) == ["news.zip/b.txt:1", "news/a.txt:1"]


@pytest.mark.parametrize(("name", "size"), [("in.zip", 60), ("in.tar.gz", 60), ("in.tar", 1024), ("in.tar", 1100)])
def test_a_cut_archive_is_a_bad_file(name, size, tmp_path):
    archive = pack(tmp_path / name, {"a.txt": b"One.", "b.txt": b"Two."})
    archive.write_bytes(archive.read_bytes()[:size])
    put(tmp_path / "c.txt", "Three.")
    assert f"{name} cannot be read as archive" in refusal(tmp_path)
    assert texts(tmp_path, max_bad_files=1) == ["Three."]


def test_an_archive_under_another_name_never_becomes_words(tmp_path):
    path = pack(tmp_path / "in.tar", {"a.txt": b"One."}).rename(tmp_path / "dump")
    for keys in ({}, {"format": "text"}):
        assert "Give it the extension .tar" in refusal(path, **keys)
    assert texts(path.rename(tmp_path / "dump.tar")) == ["One."]


def test_zstd_with_a_long_window(tmp_path):
    compressor = zstd.ZstdCompressor(options={zstd.CompressionParameter.window_log: 28})
    (tmp_path / "in.txt.zst").write_bytes(compressor.compress("\n".join(TEXTS).encode()) + compressor.flush())
    assert texts(tmp_path) == TEXTS


JSON_SHAPES = {
    "under a key": {"version": "1", "labels": ["a", "b"], "data": RECORDS},
    "deep": {"response": {"count": 2, "docs": RECORDS}},
    "through arrays": {"data": [{"title": "t", "paragraphs": [record]} for record in RECORDS]},
    "by id": {f"d{record['n']}": record for record in RECORDS},
    "lists": {"n": ["0", "1"], "text": TEXTS},
    **{
        f"pandas {orient}": json.loads(pd.DataFrame(RECORDS).to_json(orient=orient))
        for orient in ("columns", "index", "split", "table", "records")
    },
}


@pytest.mark.parametrize("shape", JSON_SHAPES)
@pytest.mark.parametrize("indent", [None, 1])
def test_json_in_the_shapes_that_people_dump(shape, indent, tmp_path, monkeypatch):
    monkeypatch.setattr(json_stream, "_MIN_READ", 3)
    path = put(tmp_path / "in.json", json.dumps(JSON_SHAPES[shape], indent=indent))
    assert kept(path, "n") == list(zip(TEXTS, "01", strict=True))


def test_json_of_bare_texts_and_of_rows(tmp_path):
    assert texts(put(tmp_path / "a.json", json.dumps(TEXTS))) == TEXTS
    assert ids(put(tmp_path / "b.json", pd.Series(TEXTS, [7, 9]).to_json()), id_column="id") == ["7", "9"]
    assert ids(put(tmp_path / "c.json", json.dumps(JSON_SHAPES["by id"])), id_column="id") == ["d0", "d1"]
    rows = put(tmp_path / "d.json", pd.DataFrame(RECORDS).to_json(orient="values"))
    assert "corpus.columns" in refusal(rows)
    assert texts(rows, columns=("n", "text")) == TEXTS
    assert "no column 'text'" in refusal(put(tmp_path / "e.json", '{"title": "A", "body": "B"}'))


def test_json_with_records_under_two_keys(tmp_path):
    path = put(tmp_path / "in.json", json.dumps({"train": RECORDS, "test": RECORDS[:1]}))
    assert "train, test" in refusal(path)
    assert texts(path, **first_advice(path)) == TEXTS


@pytest.mark.parametrize("seed", range(30))
def test_a_json_stream_gives_what_the_decoder_gives(seed, tmp_path, monkeypatch):
    draw = random.Random(seed)
    monkeypatch.setattr(json_stream, "_MIN_READ", draw.randrange(1, 9))
    values = [1e-7, -12345678901234567890, float("inf"), True, None, 'a"\\😀\n', [], {}, [[1.5], {"": "]"}]]
    records = [{"x": draw.choice(values), "text": draw.choice(TEXTS), "y": draw.choice(values)} for _ in range(9)]
    path = put(tmp_path / "in.json", json.dumps({"z": draw.choice(values), "data": records}, indent=seed % 2 or None))
    assert texts(path) == [record["text"] for record in records]


def test_json_keeps_nan_and_long_integers_and_reports_a_lone_surrogate(tmp_path):
    content = '[{"id": 123456789012345678901234567890, "text": "first", "text": "last", "score": NaN}]'
    [document] = read(put(tmp_path / "a.json", content), id_column="id")
    assert (document.id, document.text) == ("123456789012345678901234567890", "last")
    broken = put(tmp_path / "b.json", json.dumps([{"text": "whole"}, {"text": "cut \ud83d here"}]))
    assert "b.json:2: it holds a lone surrogate" in refusal(broken)


def test_label_studios_full_export(tmp_path):
    result = [{"value": {"start": 4, "end": 9, "text": "ferry", "labels": ["SHIP"]}}]
    tasks = [{"data": {"text": TEXTS[0]}, "annotations": [{"result": result}]}]
    path = put(tmp_path / "in.json", json.dumps([*tasks, {"data": {"text": TEXTS[1]}, "annotations": []}]))
    keys = first_advice(path, text_column="data.text", spans_column="annotations.result.value")
    documents = read(path, keep_columns=("annotations.0.result.value.labels.0 as label",), **keys)
    assert [(document.spans, document.kept) for document in documents] == [([(4, 9)], (["SHIP"],)), ([], (None,))]


def test_parquet_with_text_as_bytes(tmp_path):
    pq.write_table(pa.table({"text": [text.encode() for text in TEXTS], "id": [b"a", b"b"]}), tmp_path / "a.parquet")
    assert [(one.text, one.id) for one in read(tmp_path, id_column="id")] == list(zip(TEXTS, "ab", strict=True))


@pytest.mark.parametrize("extension", ["parquet", "jsonl", "csv", "txt", "conll"])
def test_a_files_name_gives_columns(extension, tmp_path):
    for year, genre in (("2020", "news"), ("2021", "fic")):
        path = tmp_path / f"year={year}" / f"{genre}_1.{extension}"
        put(path, {"jsonl": '{"text": "A"}', "csv": "text\nA"}.get(extension, "A"))
        if extension == "parquet":
            pq.write_table(pa.table({"text": ["A"]}), path)
    assert kept(tmp_path, "year", "genre", "file", name_pattern=r"(?P<genre>[a-z]+)_") == [
        ("A", "2020", "news", f"year=2020/news_1.{extension}"),
        ("A", "2021", "fic", f"year=2021/fic_1.{extension}"),
    ]
    assert f"fic_1.{extension}: corpus.name_pattern" in refusal(tmp_path, name_pattern="(?P<genre>news)")


def test_a_corpus_own_column_named_file_wins(tmp_path):
    assert kept(put(tmp_path / "a.csv", "file,text\nmine,A"), "file") == [("A", "mine")]


@pytest.mark.parametrize("row", ["{n}\t{text}\n", "{n}\teng\t{text}\n"], ids=["Leipzig", "Tatoeba"])
def test_sentences_without_a_header(row, tmp_path):
    sentences = [*TEXTS, '"Wait," she said.', '"Go."', "Well, yes; no | maybe"]
    content = "".join(row.format(n=number, text=text) for number, text in enumerate(sentences, 1))
    path = put(tmp_path / "sentences.txt", content)
    keys = first_advice(path)
    assert kept(path, "id", **keys) == [(text, str(number)) for number, text in enumerate(sentences, 1)]
    named = put(tmp_path / "sentences.csv", content)
    assert texts(named, **first_advice(named, columns=keys["columns"])) == sentences


def test_a_csv_without_a_header_or_under_a_title(tmp_path):
    rows = "".join(f"{record['n']},{record['text']}\n" for record in RECORDS)
    path = put(tmp_path / "bare.csv", rows)
    assert [(one.text, one.line) for one in read(path, **first_advice(path))] == list(zip(TEXTS, (1, 2), strict=True))
    assert kept(put(tmp_path / "title.csv", f"Harbour notes,\n\nn,text\n{rows}")) == [(text,) for text in TEXTS]
    path = put(tmp_path / "unclear.csv", f"Notes,May\nn,text\n{rows}")
    assert texts(path, **first_advice(path)) == TEXTS


def test_a_csv_with_backslashes_before_its_quotes(tmp_path):
    path = put(tmp_path / "in.csv", 'id,text\n1,"She said \\"wait\\", \\\\ and left."\n2,C:\\new\n')
    assert texts(path, **first_advice(path)) == ['She said "wait", \\ and left.', "C:\\new"]


@pytest.mark.parametrize(
    "content", ["n,text\r\n{n},{text}\r\n", "text\n{text}\n", '{{"text": "{text}"}}\n', "{text}\n"]
)
def test_files_that_were_joined_with_their_marks(content, tmp_path):
    name = {"{{": "in.jsonl", "{t": "in.txt"}.get(content[:2], "in.csv")
    assert texts(put(tmp_path / name, "".join("\ufeff" + content.format(**record) for record in RECORDS))) == TEXTS


def test_a_joined_file_with_other_columns_is_refused(tmp_path):
    assert "another header" in refusal(put(tmp_path / "in.csv", "\ufeffn,text\n1,A\n\ufefftext,n\nB,2\n"))


@pytest.mark.parametrize(("name", "header"), [("in.txt", ""), ("in.tsv", "text\n")])
def test_a_lone_cr_ends_a_line_only_where_no_lf_does(name, header, tmp_path):
    documents = read(put(tmp_path / name, f"{header}Rain\rfell.\nCider sold.\r\n"), shard_bytes=1)
    assert [(one.text, one.line - bool(header)) for one in documents] == [("Rain\rfell.", 1), ("Cider sold.", 2)]
    assert texts(put(tmp_path / name, f"{header}A\nB\n".replace("\n", "\r"))) == ["A", "B"]


@pytest.mark.parametrize("marker", ["-DOCSTART- O", "# newdoc_id = b"])
@pytest.mark.parametrize("layout", ["{}\n\n\n", "{}\n", "\n{}\n"])
def test_a_new_document_begins_after_its_mark(marker, layout, tmp_path):
    path = put(tmp_path / "in.conll", f"Rain O\n\nIt O\n{layout.format(marker)}Cider O\n\nWell O\n")
    documents = read(path, context="newdoc", shard_bytes=1)
    assert [(one.text, one.continues) for one in documents] == [
        *(("Rain", False), ("It", True), ("Cider", False), ("Well", True))
    ]


def test_a_tag_has_no_space_before_it(tmp_path):
    assert kept(put(tmp_path / "a.conll", "went O\n\t O\nLeeds\t B-LOC\n"), "tag")[0][1] == ["O", "O", "B-LOC"]


def test_a_treebank_without_its_words_is_refused(tmp_path):
    assert "all _" in refusal(put(tmp_path / "a.conllu", "1\t_\t_\tNOUN\t_\t_\t0\troot\t_\t_\n"))


VERTICAL = """<?xml version="1.0"?>
<text id="t1" title="Tom &amp; Co">
<p>
<s>
Rain\tNN\train
<ne type="x">
fell\tVBD\tfall
</ne>
<g/>
.\tSENT\t.
</s>
<s n='2'>
&lt;3\tSYM\t<3
</s>
</p>
</text>
<text id="t2">
<\tSYM\t<
</text>
"""
TAGGED = """<doc id="12" url="https://example.org/?a=1&amp;b=2" title="The "Weir" > all">
Weir

A weir is a low dam &amp; more.

</doc>
<DOC id=13>
<P>
A lock.
</P>
</DOC>
<doc id="14">One line.</doc>
"""
SRT = "1\n00:00:01,000 --> 00:00:03,200\n<i>The ferry left</i>\nbefore dawn.\n \n"
SRT += "2\n00:00:04,000 --> 00:00:05,000\n{\\an8}A <3 B\n"
VTT = "WEBVTT\n\nNOTE x\n\n00:01.000 --> 00:03.200 align:start\n \n<v Ann>Tom &amp; <00:02.000><c.red>Co</c>\n"


def test_a_vertical_file(tmp_path):
    path = put(tmp_path / "in.txt", VERTICAL)
    assert kept(path, "text.id", "text.title", "lemma", columns=("word", "pos", "lemma"), **first_advice(path)) == [
        ("Rain fell.", "t1", "Tom & Co", ["rain", "fall", "."]),
        ("<3", "t1", "Tom & Co", ["<3"]),
        ("<", "t2", None, ["<"]),
    ]
    documents = read(put(tmp_path / "in.vrt", VERTICAL), context="newdoc", shard_bytes=1)
    assert [document.continues for document in documents] == [False, True, False]


@pytest.mark.parametrize("name", ["wiki/AA/wiki_00", "wiki/a.txt"])
def test_tagged_text(name, tmp_path):
    put(tmp_path / name, TAGGED)
    assert kept(tmp_path, "doc.id", "doc.title", **first_advice(tmp_path)) == [
        ("Weir\n\nA weir is a low dam & more.", "12", 'The "Weir" > all'),
        ("A lock.", "13", None),
        ("One line.", "14", None),
    ]
    assert "has no </doc>" in refusal(put(tmp_path / name, TAGGED[:100]), format="tagged")


def test_subtitles(tmp_path):
    path = put(tmp_path / "in.txt", SRT)
    assert kept(path, "start_time", **first_advice(path)) == [
        ("The ferry left\nbefore dawn.", "00:00:01,000"),
        ("A <3 B", "00:00:04,000"),
    ]
    assert kept(put(tmp_path / "in.vtt", VTT), "speaker") == [("Tom & Co", "Ann")]
    assert "not one cue" in refusal(put(tmp_path / "in.srt", SRT.replace(" \n", "")))


def save_workbook(path, **sheets):
    book = openpyxl.Workbook(write_only=True)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
    book.save(path)
    return path


def test_a_workbook_gives_the_text_of_its_cells(tmp_path):
    rows = [
        ["Harbour notes"],
        [],
        ["day", "n", "Text"],
        [datetime.date(2024, 1, 5), 7, TEXTS[0]],
        [],
        [None, 1.5, 1990],
    ]
    path = save_workbook(tmp_path / "in.xlsx", about=[["Made in May"]], notes=rows)
    assert kept(path, "day", "n") == [(TEXTS[0], "2024-01-05", "7"), ("1990", "", "1.5")]
    assert ids(path) == ["in.xlsx:4", "in.xlsx:6"]
    save_workbook(path, a=[["text"], ["One"]], b=[["text"], ["Two"], ["=A2"]])
    assert "a, b" in refusal(path)
    assert texts(path, sheet="a") == ["One"]
    assert "in.xlsx:3: its text is a formula" in refusal(path, sheet="b")


def write_rows():
    cells = io.StringIO()
    csv.writer(cells).writerows([["n", "text"], [1, 'A "b",\nc'], [2, "Café"]])
    return cells.getvalue()


SAMPLES = {
    "in.vrt": VERTICAL,
    "in.tagged": TAGGED,
    "in.srt": SRT,
    "in.vtt": VTT,
    "in.csv": write_rows(),
    "columns.json": json.dumps(JSON_SHAPES["pandas columns"], indent=1),
    "nested.json": json.dumps(JSON_SHAPES["through arrays"], indent=1),
    "split.json": json.dumps(JSON_SHAPES["pandas split"]),
}


def read_sample(path, content):
    return texts(put(path, content), format="tagged" if path.suffix == ".tagged" else None, shard_bytes=20)


@pytest.mark.parametrize("name", SAMPLES)
@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "utf-32"])
def test_a_file_as_windows_saves_it(name, encoding, tmp_path):
    clean = SAMPLES[name]
    saved = clean if name == "in.csv" else clean.replace("\n", "\r\n")
    assert read_sample(tmp_path / name, saved.encode(encoding)) == read_sample(tmp_path / name, clean)


@pytest.mark.parametrize("name", [*SAMPLES, "in.zip", "in.tar", "in.xlsx"])
@pytest.mark.slow
def test_a_damaged_file_ends_in_rows_or_a_refusal(name, tmp_path):
    path = tmp_path / name
    if name in SAMPLES:
        put(path, SAMPLES[name])
    else:
        save_workbook(path, a=[["text"], ["One"]]) if name == "in.xlsx" else pack(path, {"a/b.txt": b"One."})
    clean, draw, refused = path.read_bytes().rstrip(b"\0").ljust(2048 * (name == "in.tar"), b"\0"), random.Random(0), 0
    for _ in range(120):
        content = bytearray(clean)
        for _ in range(draw.randint(1, 3)):
            at, other = draw.randrange(len(clean)), draw.randrange(len(clean))
            content[at : at + draw.randrange(4)] = draw.choice(
                [clean[other : other + 9], draw.randbytes(1), b"", b"\n"]
            )
        try:
            read_sample(path, bytes(content))
        except WordtableError:
            refused += 1
    assert refused
