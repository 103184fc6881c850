"""`output.dim`, `output.projection` and int8, and the stages that read such tables."""

import numpy as np
import pytest
from transformers import AutoModel, AutoTokenizer

from tests.advice import follow_advice
from tests.models import tiny_model
from tests.running import refusal, stage
from tests.texts import LINES, SAMPLE
from wordtable import WordEmbedder, WordtableError, open_table, vectors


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
    word, cosine, place, _ = capsys.readouterr().out.splitlines()[1].split("\t")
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


@pytest.mark.parametrize("key", ["model.layers=[1]", "pooling=max", "model.static=true", "model.name=OTHER"])
@pytest.mark.parametrize("more", [[], ["worker.plan_only=true"]], ids=["run", "plan"])
def test_a_projection_of_other_vectors_is_refused_unless_its_file_is_named(key, more, run, tiny, tmp_path):
    key = key.replace("OTHER", str(tiny_model(tmp_path / "other", seed=1)))
    run("small", "output.dim=5")
    job = [f"corpus.path={SAMPLE}", f"model.name={tiny}", f"output.dir={tmp_path}/out", key, *more]
    message = refusal(*job, f"output.projection={tmp_path}/small")
    assert f"fitted on other vectors: those of {key.partition('=')[0]}=" in message
    assert follow_advice(stage, *job, f"output.projection={tmp_path}/small") == {"output.projection": 0}
    projections = [tmp_path / name / "_projection.safetensors" for name in ("small", "out")]
    assert more or projections[0].read_bytes() == projections[1].read_bytes()
    assert more or open_table(tmp_path / "out").dim == 5


def test_the_same_layer_may_be_counted_from_either_end(run, tmp_path):
    first = run("first", "output.dim=5").vectors()
    second = run("second", f"output.projection={tmp_path}/first", "model.layers=[2]", "model.combine=sum")
    assert second.vectors() == pytest.approx(first, abs=1e-4)


def test_an_embedder_refuses_the_same_projections(run, tiny, tmp_path):
    run("small", "output.dim=5")
    other = tiny_model(tmp_path / "other", seed=1)

    def load(folder):
        return {"model": AutoModel.from_pretrained(folder), "tokenizer": AutoTokenizer.from_pretrained(folder)}

    assert vectors(WordEmbedder(**load(tiny), projection=tmp_path / "small").embed(["the"])).shape == (1, 5)
    for keys in ({"model": tiny, "layers": [1]}, {"model": other}, load(other)):
        with pytest.raises(WordtableError, match="fitted on other vectors"):
            WordEmbedder(**keys, projection=tmp_path / "small")
        embedder = WordEmbedder(**keys, projection=tmp_path / "small/_projection.safetensors")
        assert vectors(embedder.embed(["the"])).shape == (1, 5)


def test_a_file_that_is_no_projection_is_refused(tiny, tmp_path):
    job = [f"corpus.path={SAMPLE}", f"model.name={tiny}", f"output.dir={tmp_path}/out"]
    assert "is not a table's _projection" in refusal(*job, f"output.projection={tiny}/model.safetensors")
    assert "does not exist" in refusal(*job, f"output.projection={tmp_path}/_projection.safetensors")


def test_a_projection_needs_more_distinct_rows_than_dimensions(tiny, tmp_path):
    (tmp_path / "a.txt").write_text("the old man and the sea\n" * 200)
    job = [
        f"corpus.path={tmp_path}/a.txt",
        f"model.name={tiny}",
        "output.shard_bytes=1000",
        f"output.dir={tmp_path}/out",
    ]
    assert "needs 7 distinct rows to be fitted on, and there are only 6" in refusal(*job, "output.dim=6")
    assert "needs 8 distinct rows" in refusal(*job, "output.dim=4", "output.update=append")
    assert "there are only 6" in refusal(*job, "output.dim=6", "corpus.limit=1", "worker.plan_only=true")
    assert stage(*job, "output.dim=3", "output.update=append", f"output.dir={tmp_path}/growing") == 0

    stage(*job, "output.dim=4")
    assert "only 6 distinct rows" in refusal(*job, f"output.projection={tmp_path}/out", f"output.dir={tmp_path}/next")
    (tmp_path / "a.txt").write_text("the old man and the sea\n" * 200 + "a bank\n")
    assert "only 6 distinct rows" in refusal(*job, "output.dim=4", "output.update=append")
    assert len(open_table(tmp_path / "out")) == 1200


def test_a_tagger_on_64_dimensions_scores_as_with_scikit_learns_pca(data, tmp_path):
    from sklearn.decomposition import PCA
    from sklearn.linear_model import LogisticRegression
    from sklearn.metrics import f1_score

    sentences = (data / "wnut17/emerging.dev.conll").read_text(encoding="utf-8").strip().split("\n\n")
    (tmp_path / "in").mkdir()
    for name, part in {"train": sentences[:600], "dev": sentences[600:700], "test": sentences[700:]}.items():
        (tmp_path / f"in/{name}.conll").write_text("\n\n".join(part), encoding="utf-8")
    job = [f"corpus.path={tmp_path}/in", "corpus.keep_columns=[tag]", "corpus.class_columns=[tag]", "model.layers=[2]"]
    stage(*job, f"output.dir={tmp_path}/full")
    stage(*job, "output.dim=64", f"output.dir={tmp_path}/small")
    full, small = ([open_table(tmp_path / name, split=one) for one in ("train", "test")] for name in ("full", "small"))
    tags = [table.rows(["tag"])["tag"].to_numpy() for table in small]
    entities = [number for number, name in enumerate(small[0].classes["tag"]) if name != "O"]

    def score(train, test):
        found = LogisticRegression(max_iter=300).fit(train, tags[0]).predict(test)
        return f1_score(tags[1], found, labels=entities, average="micro")

    pca = PCA(64).fit(full[0].vectors())
    right = score(*(pca.transform(table.vectors()) for table in full))
    ours = score(*(table.vectors() for table in small))
    assert right > 0.1
    assert ours == pytest.approx(right, abs=0.01)
