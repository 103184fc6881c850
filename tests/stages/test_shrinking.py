"""`output.dim`, `output.projection` and int8, and the stages that read such tables."""

import numpy as np
import pytest

from tests.running import refusal, stage
from tests.texts import LINES, SAMPLE
from wordtable import WordEmbedder, open_table, vectors


@pytest.fixture
def run(tiny, tmp_path):
    def run(name, *keys):
        source = [] if "stage=vocab" in keys else [f"corpus.path={SAMPLE}"]
        stage(
            *source,
            f"model.name={tiny}",
            "model.precision=fp32",
            "output.shard_bytes=200",
            f"output.dir={tmp_path / name}",
            *keys,
        )
        return open_table(tmp_path / name)

    return run


@pytest.mark.parametrize("name", ["extract", "types", "vocab"])
def test_int8_is_restored_within_half_a_step(run, name):
    right, table = run("plain", f"stage={name}").vectors(), run("small", f"stage={name}", "output.dtype=int8")
    assert str(table.schema.field("embedding").type.value_type) == "int8"
    assert table.vectors().dtype == np.float32
    assert (np.abs(table.vectors() - right) <= np.abs(right).max(axis=1, keepdims=True) / 253).all()
    assert np.array_equal(vectors(table.rows()), table.vectors())


def test_the_projection_is_the_principal_components(run, tmp_path):
    plain, table = run("plain").vectors(), run("small", "output.dim=5")
    centred = plain - plain.mean(axis=0)
    _, values, axes = np.linalg.svd(centred, full_matrices=False)
    assert np.abs(table.vectors()) == pytest.approx(np.abs(centred @ axes[:5].T), abs=2e-3)
    assert f"keeping {(values[:5] ** 2).sum() / (values**2).sum():.1%}" in (tmp_path / "small/README.md").read_text()


def test_two_tables_and_an_embedder_share_a_space(run, tiny, tmp_path):
    first = run("first", "output.dim=5").vectors()
    second = run("second", f"output.projection={tmp_path}/first", "corpus.limit=2").vectors()
    assert second == pytest.approx(first[: len(second)], abs=1e-4)
    rows = WordEmbedder(tiny, precision="fp32", projection=tmp_path / "first").embed(LINES)
    assert vectors(rows) == pytest.approx(first, abs=1e-4)


def test_every_stage_reads_a_shrunk_table(run, tmp_path, capsys):
    table, path = run("small", "output.dim=8", "output.dtype=int8"), f"table.path={tmp_path}/small"
    stage("stage=export", path, "export.format=npy", f"output.dir={tmp_path}/export")
    assert np.array_equal(np.load(tmp_path / "export/vectors.npy"), table.vectors())
    stage("stage=types", path, f"output.dir={tmp_path}/types")
    is_bank = np.array(table.rows()["word"].to_pylist()) == "bank"
    means = open_table(tmp_path / "types")
    assert means.vectors()[means.rows()["word"].to_pylist().index("bank")] == pytest.approx(
        table.vectors()[is_bank].mean(0), abs=1e-5
    )
    capsys.readouterr()
    stage("stage=neighbors", path, f"neighbors.text={LINES[0].replace('bank', '[bank]', 1)}", "neighbors.k=1")
    word, cosine, place, _ = capsys.readouterr().out.split("\t")
    assert (word, place, float(cosine) > 0.999) == ("bank", "sample.txt:1", True)


def test_refusals(run, tiny, tmp_path):
    job = [f"corpus.path={SAMPLE}", f"model.name={tiny}", f"output.dir={tmp_path}/out"]
    run("plain")
    run("small", "output.dim=5")
    assert "more than the 32 dimensions" in refusal(*job, "output.dim=33")
    assert "has no projection" in refusal(*job, f"output.projection={tmp_path}/plain")
    assert "these have 96" in refusal(
        *job, f"output.projection={tmp_path}/small", "model.layers=all", "model.combine=concat"
    )
