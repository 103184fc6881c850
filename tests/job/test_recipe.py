"""A table is its own recipe, and a dry run tells what one will cost."""

import json
import shutil

import pytest

from tests.job.tables import manifest
from tests.models import tiny_model
from tests.plain import assert_exact
from tests.running import refusal, stage
from tests.texts import LINES, SAMPLE
from wordtable import WordEmbedder, WordtableError, open_table, vectors

ODD = ["model.layers=[1]", "pooling=max", "words.rule=whitespace", "window.size=16", "model.prefix=a ", "output.dim=4"]


@pytest.fixture
def recipe(tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    stage(f"corpus.path={SAMPLE}", f"model.name={model}", "model.precision=fp32", *ODD, f"output.dir={tmp_path}/first")
    (tmp_path / "new.txt").write_text(LINES[0])
    return tmp_path / "first"


def test_new_text_gets_the_tables_own_vectors(recipe, tmp_path, out):
    job = [f"from_table={recipe}", f"corpus.path={tmp_path}/new.txt", f"output.dir={out}"]
    stage(*job)
    right = open_table(recipe).vectors()[: len(LINES[0].split())]
    assert_exact(open_table(out).vectors(), right)
    assert_exact(vectors(WordEmbedder.from_table(recipe).embed(LINES[:1])), right)
    assert "fitted on other vectors" in refusal(*job, "pooling=mean", "output.overwrite=true")
    stage(*job, "pooling=mean", "output.projection=null", "output.overwrite=true")
    assert (manifest(out)["dim"], manifest(out)["settings"]["window.size"]) == (32, 16)
    with pytest.raises(WordtableError, match="projection=None"):
        WordEmbedder.from_table(recipe, pooling="mean")
    assert vectors(WordEmbedder.from_table(recipe, pooling="mean", projection=None).embed(["a"])).shape == (1, 32)


@pytest.mark.parametrize("how", [[], ["worker.plan_only=true"], ["worker.dry_run=true"]])
def test_a_model_that_has_changed_is_refused_and_a_copy_will_do(how, recipe, tiny, tmp_path, out):
    tiny_model(tmp_path / "model", seed=1)
    job = [f"from_table={recipe}", f"corpus.path={tmp_path}/new.txt", f"output.dir={out}", *how]
    assert "have changed: model.safetensors" in refusal(*job)
    assert stage(*job, f"model.name={tiny}") == 0
    with pytest.raises(WordtableError, match="have changed"):
        WordEmbedder.from_table(recipe)
    WordEmbedder.from_table(recipe, model=tiny)


def rehearse(capsys, *keys):
    capsys.readouterr()
    assert stage(*keys, "worker.dry_run=true") == 0
    return json.loads(capsys.readouterr().out)


@pytest.mark.parametrize("seconds", [3, 0])
def test_a_dry_run_reports_what_is_left_and_makes_no_shard(seconds, job, out, right, capsys, monkeypatch):
    monkeypatch.setattr("wordtable.job.work.rehearsal._SECONDS_EACH", seconds)
    report = rehearse(capsys, *job, "model.batch_tokens=16")
    assert report["rows"] == pytest.approx(manifest(right)["rows"], rel=0.3)
    assert (report["device"], report["shards"]) == ("cpu", len(manifest(right)["shards"]))
    assert min(report["bytes"], report["seconds"], report["peak_memory_bytes"]) > 0
    assert not [*out.glob("data/*"), *out.glob(".wordtable/tmp/*"), *out.glob(".wordtable/job.json")]
    stage(*job)
    assert rehearse(capsys, *job)["rows"] == 0


def test_a_dry_run_of_an_unfinished_table_and_of_an_update(job, unfinished, corpus, capsys):
    assert rehearse(capsys, *job)["shards"] == 5
    stage(*job)
    corpus.write_text(corpus.read_text() + "\nthree new words")
    assert rehearse(capsys, *job, "output.update=append")["rows"] == 3


def test_a_dry_run_fails_where_only_the_weights_show_it(job, tmp_path):
    model = tiny_model(tmp_path / "model")
    (model / "model.safetensors").write_bytes(b"cut")
    assert stage(*job, f"model.name={model}", "worker.plan_only=true") == 0
    assert refusal(*job, f"model.name={model}", "worker.dry_run=true") == refusal(*job, f"model.name={model}")
