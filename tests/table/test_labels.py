"""Awkward words in tab-separated lines, and rows whose status is unknown."""

import csv
import io
import json

import numpy as np
import pandas
import pytest

from tests.advice import follow_advice
from tests.running import refusal, stage
from tests.table.test_exports import export
from wordtable import open_table

WORDS = ['"', "=1+1", "+cmd", "-2+3", "@SUM(A1)", '"=1"', 'a"b', "-5", "bank", "river"]
PRINTED = ['"', r"\=1+1", r"\+cmd", r"\-2+3", r"\@SUM(A1)", '"=1"', 'a"b', "-5", "bank", "river"]
EMOJI = ["😀", "🎉"]


@pytest.fixture(scope="module")
def folder(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("labels")
    records = [{"words": [*WORDS, *EMOJI][:: 1 if n % 3 else -1], "side": "ab"[n % 2]} for n in range(10)]
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, records)))
    (folder / "words.txt").write_text("\n".join([*EMOJI, *WORDS]), encoding="utf-8")
    corpus = [f"model.name={tiny}", f"corpus.path={folder}/a.jsonl", "corpus.words_column=words"]
    stage(*corpus, "corpus.keep_columns=[side]", f"output.dir={folder}/extract")
    stage(*corpus, "stage=types", "types.by=[word,status]", f"output.dir={folder}/types")
    stage("stage=vocab", f"model.name={tiny}", f"vocab.words={folder}/words.txt", f"output.dir={folder}/vocab")
    return folder


def printed(capsys, *overrides):
    capsys.readouterr()
    stage(*overrides)
    return capsys.readouterr().out


def read_tsv(text):
    return list(csv.reader(io.StringIO(text), delimiter="\t"))


def test_a_comparison_has_every_known_word_and_no_formula(folder, tmp_path, capsys, logged):
    text = printed(capsys, "stage=compare", f"table.path={folder}/extract", "compare.by=side", f"output.dir={tmp_path}")
    assert sorted(line[0] for line in read_tsv(text)[1:]) == sorted(PRINTED)
    assert sorted(pandas.read_csv(io.StringIO(text), sep="\t")["key"]) == sorted(PRINTED)
    assert sorted(pandas.read_parquet(tmp_path / "comparison.parquet")["key"]) == sorted(WORDS)
    assert "Left out 20 rows with the status unknown" in logged.text


def test_the_plots_have_no_unknown_usage(folder, tmp_path):
    given = ["compare.key=word_index", "compare.by=side", "compare.min_count=1", f"output.dir={tmp_path}"]
    stage("stage=compare", f"table.path={folder}/extract", *given)
    assert (tmp_path / "comparison.html").read_text(encoding="utf-8").count("<circle") == 100


@pytest.mark.parametrize(("kind", "unknown"), [("extract", 20), ("types", 2), ("vocab", 2)])
def test_neighbours_are_every_other_known_word_and_no_formula(folder, capsys, logged, kind, unknown):
    given = ["stage=neighbors", f"table.path={folder}/{kind}"]
    _, *lines = read_tsv(printed(capsys, *given, "neighbors.word=river", "neighbors.k=500"))
    assert {line[0] for line in lines} == set(PRINTED[:-1])
    assert f"Left out {unknown} rows with the status unknown" in logged.text
    assert "cannot spell '😀'" in refusal(*given, "neighbors.word=😀")
    assert "cannot spell" in refusal(*given, "neighbors.text=a [😀]")


def test_the_projector_and_a_csv_reader_get_every_row_and_no_formula(folder, tmp_path):
    export(folder / "vocab", "projector", tmp_path)
    text = (tmp_path / "metadata.tsv").read_text(encoding="utf-8")
    as_the_projector = [line.split("\t") for line in text.split("\n") if line.strip()]
    assert read_tsv(text) == as_the_projector
    labels = [f"\\{word}" if word[0] == '"' else word for word in PRINTED]
    assert [line[0] for line in as_the_projector] == ["word", *EMOJI, *labels]
    assert len(np.loadtxt(tmp_path / "vectors.tsv")) == 12


@pytest.mark.parametrize("form", ["word2vec", "word2vec_binary"])
def test_an_export_by_word_leaves_out_unknown_rows(folder, tmp_path, capsys, form):
    loaded = export(folder / "vocab", form, tmp_path)
    assert loaded.index_to_key == WORDS
    assert (loaded.vectors == open_table(folder / "vocab").vectors()[2:]).all()
    assert "Left out 2 rows with the status unknown" in capsys.readouterr().out


def test_a_table_of_unknown_words_is_exported_only_by_row(tiny, tmp_path):
    (tmp_path / "words.txt").write_text("\n".join(EMOJI), encoding="utf-8")
    stage("stage=vocab", f"model.name={tiny}", f"vocab.words={tmp_path}/words.txt", f"output.dir={tmp_path}/table")
    given = ["stage=export", f"table.path={tmp_path}/table", f"output.dir={tmp_path}/out"]
    assert "export.format=npy" in refusal(*given)
    assert follow_advice(stage, *given) == {"export.format": 0}
    assert (tmp_path / "out/words.txt").read_text("utf-8").split() == EMOJI
    assert len(np.load(tmp_path / "out/vectors.npy")) == 2
