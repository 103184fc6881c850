"""Several layers and poolings from one pass."""

import numpy as np
import pytest

from tests.running import refusal, stage
from tests.texts import SAMPLE
from wordtable import WordEmbedder, open_table

ALONE = {
    "embedding": [],
    "embedding_0": ["model.layers=[0]"],
    "embedding_1_first": ["model.layers=[1]", "pooling=first"],
}


@pytest.fixture
def make(tiny, tmp_path):
    def make(name, *keys):
        stage(f"model.name={tiny}", "model.precision=fp32", f"output.dir={tmp_path / name}", *keys)
        return open_table(tmp_path / name)

    return make


@pytest.mark.parametrize(
    "keys",
    [
        [f"corpus.path={SAMPLE}"],
        [f"corpus.path={SAMPLE}", "output.dim=4", "output.dtype=int8"],
        [f"corpus.path={SAMPLE}", "stage=types", "output.shard_bytes=300"],
        ["stage=vocab", "model.static=false"],
    ],
)
def test_each_column_is_that_of_a_run_of_its_own(make, keys):
    table = make("all", *keys, "output.extra_vectors=[0,-2:first]")
    for column, own in ALONE.items():
        right = make(column, *keys, *own).vectors()
        tolerance = np.abs(right).max() / 100 if "output.dtype=int8" in keys else 1e-5
        np.testing.assert_allclose(table.vectors(column=column), right, atol=tolerance)
        assert (np.concatenate([found for _, found in table.batches(column=column)]) == table.vectors(column)).all()


def test_stages_read_the_column_that_they_are_told(make, tmp_path, capsys):
    make("all", f"corpus.path={SAMPLE}", "output.extra_vectors=[0,1:first]")
    make("one", f"corpus.path={SAMPLE}", *ALONE["embedding_1_first"])
    printed = []
    for table in ([f"table.path={tmp_path}/all", "table.column=embedding_1_first"], [f"table.path={tmp_path}/one"]):
        stage("stage=types", *table, f"output.dir={tmp_path}/types{len(table)}")
        stage("stage=export", "export.format=npy", *table, f"output.dir={tmp_path}/npy{len(table)}")
        capsys.readouterr()
        stage("stage=neighbors", *table, "neighbors.text=the old [herons]")
        printed.append(capsys.readouterr().out)
    assert printed[0] == printed[1]
    np.testing.assert_allclose(*(open_table(tmp_path / f"types{n}").vectors() for n in (1, 2)), atol=1e-5)
    np.testing.assert_allclose(*(np.load(tmp_path / f"npy{n}/vectors.npy") for n in (1, 2)), atol=1e-5)
    found = refusal("stage=neighbors", f"table.path={tmp_path}/all", "table.column=embedding_2", "neighbors.word=the")
    assert "embedding, embedding_0, embedding_1_first" in found


def test_all_names_every_layer_and_no_vectors_none(tiny, make):
    rows = WordEmbedder(tiny, extra_vectors=["all"]).embed(["the old herons"])
    assert rows.column_names[-4:] == ["embedding", "embedding_0", "embedding_1", "embedding_2"]
    assert rows["embedding"] == rows["embedding_2"]
    bare = make("bare", f"corpus.path={SAMPLE}", "output.vectors=false").rows()
    assert bare == make("full", f"corpus.path={SAMPLE}").rows().drop_columns("embedding")


def test_a_layer_that_the_model_lacks_is_refused(tiny, tmp_path):
    keys = [f"corpus.path={SAMPLE}", f"model.name={tiny}", f"output.dir={tmp_path}/out"]
    assert "from 0 to 2" in refusal(*keys, "output.extra_vectors=[3]")
