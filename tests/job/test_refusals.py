import os
import shutil
import signal

import pytest

from tests.job.processes import EMBED, before, killed_before, meet, until
from tests.job.tables import assert_same, manifest, shards
from tests.models import tiny_model
from tests.running import refusal, stage
from wordtable import WordtableError
from wordtable.checkpoint.files import ModelFiles
from wordtable.job.plan import job_model


@pytest.fixture(params=["finished", "unfinished"])
def table(request):
    return request.getfixturevalue(request.param)


def assert_refused(table, arguments, naming):
    done = shards(table)
    with pytest.raises(WordtableError, match=naming) as refused:
        stage(*arguments)
    assert "output.overwrite=true" in str(refused.value)
    assert shards(table) == done


def edit_keeping_size_and_date(path, place):
    status, content = path.stat(), bytearray(path.read_bytes())
    content[place] ^= 1
    path.write_bytes(content)
    os.utime(path, ns=(status.st_atime_ns, status.st_mtime_ns))


@pytest.mark.parametrize(
    "setting",
    [
        "pooling=max",
        "model.layers=[1]",
        "output.dtype=float16",
        "output.shard_bytes=99",
        "corpus.limit=7",
        "stage=types",
    ],
)
def test_other_settings(setting, unfinished, job):
    assert_refused(unfinished, [*job, setting], f"{setting.partition('=')[0]} was")


@pytest.mark.parametrize("complete", [True, False])
def test_an_edit_that_keeps_size_and_date(complete, job, out, corpus):
    stage(*job)
    if not complete:
        (out / "_manifest.json").unlink()
    edit_keeping_size_and_date(corpus, -2)
    assert_refused(out, job, r"the content of corpus\.txt \(corpus.path\) has changed")


def test_other_weights(table, job, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    edit_keeping_size_and_date(model / "model.safetensors", -2)
    assert_refused(table, [*job, f"model.name={model}"], "model.name was")


def test_weights_edited_in_place(job, out, tiny, tmp_path):
    job = [*job, f"model.name={shutil.copytree(tiny, tmp_path / 'model')}", "corpus.limit=6"]
    stage(*job)
    edit_keeping_size_and_date(tmp_path / "model/model.safetensors", -2)
    assert_refused(out, job, "have changed: model.safetensors")


def test_a_new_file(finished, job, corpus, tmp_path):
    (tmp_path / "more.txt").write_text("More words.\n")
    assert_refused(finished, [*job, f"corpus.path=[{corpus},{tmp_path}/more.txt]"], r"more\.txt \(corpus.path\) is new")


def test_touched_and_copied_files_pass_as_do_other_batches(table, job, corpus, tiny, right, tmp_path):
    done, copy = shards(table), shutil.copy(corpus, tmp_path / "renamed.txt")
    os.utime(copy, (0, 0))
    model = shutil.copytree(tiny, tmp_path / "model")
    stage(*job, f"corpus.path={copy}", f"model.name={model}", "model.batch_tokens=64", "model.device=null")
    assert done.items() <= shards(table).items()
    assert_same(table, right)


def test_an_edit_during_the_run(start, job, out, corpus):
    edit = before("wordtable.job.launch.worker:Worker.run", 1, edit_keeping_size_and_date, corpus, -2)
    worker = start(*job, mishaps=[edit])
    assert worker.wait() == 1
    assert "The input has changed since this run was planned: corpus.txt" in worker.stderr
    assert not (out / "_manifest.json").exists()


def test_a_hub_model_of_which_only_the_tokenizer_is_cached(finished, job, tiny, tmp_path, monkeypatch, capsys):
    cached = shutil.copytree(tiny, tmp_path / "snapshot", ignore=shutil.ignore_patterns("*.safetensors"))
    monkeypatch.setattr(job_model, "find_checkpoint", lambda model, **_: ModelFiles(model.name, cached, "0123abc"))
    stage(*job)
    assert "already complete" in capsys.readouterr().out


def test_all_workers_may_be_told_to_overwrite(start, job, out, right, tmp_path):
    stage(*job, "pooling=max", "output.shard_bytes=1000")
    theirs = [out / "notes.txt", out / "data/.keep", out / "plots/train-00000-of-00008.parquet"]
    for path in theirs:
        path.parent.mkdir(exist_ok=True)
        path.write_text("mine")
    together = before("wordtable.job.loop.record_job", 1, meet, tmp_path / "ready", 3)
    workers = [start(*job, "output.overwrite=true", rank=rank, of=4, mishaps=[together]) for rank in range(3)]
    assert [worker.wait() for worker in workers] == [0] * 3
    assert sum(worker.stderr.count("Replacing the table") for worker in workers) == 1
    done = shards(out)
    stage(*job, "output.overwrite=true", "worker.rank=3", "worker.count=4")  # it was long in the queue
    assert shards(out) == done
    assert [path.read_text() for path in theirs] == ["mine"] * 3
    theirs[1].unlink()
    assert_same(out, right)


def test_a_kill_while_overwriting_leaves_no_mixture(start, finished, job, right):
    dying = killed_before("os.rename", 7)
    assert start(*job, "pooling=max", "output.overwrite=true", mishaps=[dying]).wait() == -signal.SIGKILL
    assert 0 < len(shards(finished)) < len(shards(right))
    assert not (finished / "_manifest.json").exists()
    assert_refused(finished, [*job, "pooling=max"], "pooling was")
    stage(*job)
    assert_same(finished, right)


def test_a_worker_of_the_replaced_table_adds_nothing_to_the_new_one(start, job, out, right, tmp_path):
    gate = tmp_path / "gate"
    old = start(*job, "pooling=max", "output.shard_bytes=1000", mishaps=[before(EMBED, 1, meet, gate, 2)])
    until(gate.exists)
    stage(*job, "output.overwrite=true", "worker.patience=1")
    meet(gate, 2)
    assert old.wait() == 1
    assert "Another run has replaced" in old.stderr
    assert_same(out, right)


def test_overwrite_with_a_wrong_model_removes_nothing(finished, job, tmp_path):
    broken = tiny_model(tmp_path / "broken")
    (broken / "model.safetensors").write_bytes(b"cut off")
    with pytest.raises(WordtableError, match="cannot be loaded"):
        stage(*job, f"model.name={broken}", "output.overwrite=true")
    assert len(shards(finished)) == len(manifest(finished)["shards"])


@pytest.mark.parametrize("name", ["README.md", "data/train-00000-of-00001.parquet", "_manifest.json"])
def test_files_of_others_are_never_replaced(name, job, out):
    (out / name).parent.mkdir(parents=True)
    (out / name).write_text("{}")
    with pytest.raises(WordtableError, match=name):
        stage(*job, "output.overwrite=true")
    assert (out / name).read_text() == "{}"


def test_a_changed_word_list_is_the_cause_whatever_its_name(job, tmp_path):
    words = tmp_path / "corpus.words"
    job = [*job, f"words.only={words}", "output.update=append"]
    words.write_text("the\n")
    stage(*job)
    words.write_text("bank\n")
    message = refusal(*job)
    assert "corpus.words (words.only) has changed" in message
    assert "sums" not in message
