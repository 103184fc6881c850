"""Exports, read by the tools that they are for."""

import json
import shutil
import subprocess

import numpy as np
import pandas
import pytest
from model2vec import StaticModel

from tests.running import refusal, stage
from wordtable import open_table

WORDS = ["bank", "Bank", "New York", "New", "don't", "3.14", "a.b.", "河边", "河", "C++", "'s", "well-known", "[UNK]"]
CELLS = ['"', "'", "#", "=1+1", "@x", "-", "+a", "-3", "a\tb", "c\nd", "\\", '"a', "", " ", "é"]


def export(kind, table, folder):
    stage("stage=export", f"export.format={kind}", f"table.path={table}", f"output.dir={folder}")
    return folder


def test_model2vec_encodes_a_word_as_its_row(tiny, tables, tmp_path):
    (tmp_path / "words.txt").write_text("\n".join([*WORDS, "☃"]))
    stage("stage=vocab", f"vocab.words={tmp_path}/words.txt", f"model.name={tiny}", f"output.dir={tmp_path}/t")
    model = StaticModel.from_pretrained(export("model2vec", tmp_path / "t", tmp_path / "model"))
    rows = dict(zip(WORDS, open_table(tmp_path / "t").vectors(), strict=False))
    np.testing.assert_allclose(model.encode(WORDS), list(rows.values()), atol=1e-6)
    right = np.mean([rows[word] for word in ("New York", "bank", "河边", "C++")], axis=0)
    np.testing.assert_allclose(model.encode("In New York, a bank: 在河边 (C++) ☃"), right, atol=1e-6)
    keys = ["stage=export", "export.format=model2vec", f"output.dir={tmp_path}/other"]
    assert "stage=types" in refusal(*keys, f"table.path={tables}/occurrences")


def test_model2vec_cuts_no_text_and_sentence_transformers_opens_the_export(tables, tmp_path):
    from sentence_transformers import SentenceTransformer

    folder = export("model2vec", tables / "types", tmp_path / "model")
    table = open_table(tables / "types")
    rows = dict(zip(table.rows()["word"].to_pylist(), table.vectors(), strict=True))
    model = StaticModel.from_pretrained(folder)
    for one in (model, SentenceTransformer(str(folder), device="cpu")):
        np.testing.assert_allclose(
            one.encode("the " * 600 + "bank " * 600), (rows["the"] + rows["bank"]) / 2, atol=1e-4
        )
    model.save_pretrained(tmp_path / "own")
    for name in ("config.json", "modules.json"):
        assert json.loads((folder / name).read_text()) == json.loads((tmp_path / "own" / name).read_text())


@pytest.fixture(scope="module")
def tsv(tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("tsv")
    (folder / "a.jsonl").write_text(json.dumps({"words": CELLS, "=tag": "x"}))
    keys = ["corpus.words_column=words", "corpus.keep_columns=['=tag']", "output.dtype=int8", f"model.name={tiny}"]
    stage(f"corpus.path={folder}/a.jsonl", *keys, f"output.dir={folder}/t")
    return export("tsv", folder / "t", folder) / "rows.tsv"


def test_pandas_gets_every_row_of_a_tsv_and_no_formula(tsv):
    rows = pandas.read_csv(tsv, sep="\t")
    assert list(rows) == ["doc_index", "doc_id", "word_index", "word", "start", "end", "n_pieces", "status", "\\=tag"]
    assert rows.word_index.tolist() == list(range(len(CELLS)))
    assert rows.word.tolist()[:8] == ['"', "'", "#", "\\=1+1", "\\@x", "\\-", "\\+a", "-3"]


@pytest.mark.skipif(not shutil.which("Rscript"), reason="R is not installed")
@pytest.mark.parametrize("call", ["read.delim(path)", 'read.table(path, header = TRUE, sep = "\\t")'])
def test_r_gets_every_row(tsv, call):
    script = f"path <- commandArgs(TRUE)[1]; rows <- {call}; cat(rows$word_index, rows$word[1:3])"
    found = subprocess.run(["Rscript", "-e", script, tsv], capture_output=True, text=True, check=True).stdout
    assert found.split() == [*map(str, range(len(CELLS))), *CELLS[:3]]
