"""A key on the command line is obeyed or refused. One from a config that stages share is neither."""

import pytest

from tests.job.tables import manifest
from tests.running import refusal, stage
from tests.texts import SAMPLE
from wordtable import open_table


@pytest.fixture(scope="module")
def job(tiny):
    return [f"corpus.path={SAMPLE}", f"model.name={tiny}", "model.static=true"]


@pytest.fixture(scope="module")
def table(job, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    assert stage(*job, f"output.dir={folder}") == 0
    return folder


@pytest.mark.parametrize(
    "key", ["words.only=list.txt", "output.dim=4", "output.dtype=float16", "worker.plan_only=true", "corpus={limit:2}"]
)
def test_a_key_that_the_stage_does_not_read_is_refused(key, table, tmp_path):
    export = ["stage=export", "export.format=npy", f"table.path={table}", f"output.dir={tmp_path}/out"]
    assert f"stage=export does not read {key.partition('=')[0]}" in refusal(*export, key)
    assert not (tmp_path / "out").exists()


def test_a_key_that_changes_no_result_is_let_through(table, tmp_path):
    export = ["stage=export", "export.format=npy", f"table.path={table}", f"output.dir={tmp_path}"]
    assert stage(*export, "worker.threads=1", "model.device=cpu", "words.only=null", "+experiment=nightly") == 0


@pytest.mark.parametrize(
    "key", ["model.layers=[1]", "model.layers=[-1]", "model.prefix=a ", "model.bos=true", "window.size=16"]
)
def test_a_static_run_refuses_the_keys_of_a_forward_pass(key, tiny, tmp_path):
    (tmp_path / "words.txt").write_text("river\nbank\n")
    vocab = [
        "stage=vocab",
        f"vocab.words={tmp_path}/words.txt",
        f"model.name={tiny}",
        f"output.dir={tmp_path}/out",
        key,
    ]
    assert "Set model.static=false" in refusal(*vocab)
    assert stage(*vocab, "model.static=false", "model.precision=fp32") == 0


def test_a_static_table_keeps_the_keys_of_its_model_group_and_stays_complete(tiny, tmp_path):
    vocab = ["stage=vocab", "model=bert", f"model.name={tiny}", f"output.dir={tmp_path}", "model.precision=fp32"]
    assert stage(*vocab) == 0
    made = manifest(tmp_path)
    assert made["settings"]["model.layers"] == [5]
    assert stage(*vocab) == 0
    assert manifest(tmp_path) == made


@pytest.mark.parametrize(
    ("key", "needs"), [("words.seed=3", "words.max_per_word=2"), ("words.ignore_case=true", "words.pattern=the")]
)
def test_a_key_without_the_one_that_it_qualifies_is_refused(key, needs, job, tmp_path):
    assert needs.partition("=")[0] in refusal(*job, f"output.dir={tmp_path}", key)
    assert stage(*job, f"output.dir={tmp_path}", key, needs) == 0


def test_types_takes_a_table_or_a_corpus_and_not_both(table, tmp_path):
    types = ["stage=types", f"table.path={table}", f"output.dir={tmp_path}"]
    assert "corpus.path cannot be combined with table.path" in refusal(*types, f"corpus.path={SAMPLE}")
    assert stage(*types, "model=bert", "+experiment=nightly") == 0
    assert sum(open_table(tmp_path).rows()["count"].to_pylist()) == len(open_table(table))


@pytest.mark.parametrize(
    ("task", "key"),
    [("probe", "corpus.path=a.txt"), ("similarity", "evaluate.tag=xpos"), ("alignment", "corpus.limit=5")],
)
def test_an_evaluation_refuses_the_keys_of_another_task(task, key, tmp_path):
    said = refusal("stage=evaluate", f"evaluate.task={task}", f"evaluate.path={SAMPLE}", f"output.dir={tmp_path}", key)
    assert f"does not read {key.partition('=')[0]}" in said


@pytest.mark.parametrize("report", ["status", "verify"])
def test_a_report_takes_the_whole_command_line_of_its_job(report, job, table):
    assert stage(*job, "pooling=max", "model.layers=[1]", f"output.dir={table}", f"stage={report}") == 0
