"""`wordtable.run`, and the command as a scheduler or a team uses it."""

import csv
import json
import logging
import pickle
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from copy import deepcopy
from unittest.mock import Mock

import pyarrow.parquet as pq
import pytest
import torch
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra

import wordtable
from tests.running import command
from tests.texts import SAMPLE
from wordtable.checkpoint.config import LoadError
from wordtable.errors import Suggestion


@pytest.fixture
def job(tiny, tmp_path):
    return {"corpus.path": SAMPLE, "model": {"name": tiny, "precision": "fp32"}, "output.dir": tmp_path / "out"}


def describe_process():
    loggers = [logging.getLogger(name) for name in ("", "wordtable", "hydra")]
    return (
        [(list(one.handlers), one.level, one.propagate) for one in loggers],
        [signal.getsignal(number) for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1)],
        (GlobalHydra.instance().is_initialized(), deepcopy(list(ConfigStore.instance().repo))),
        (list(sys.argv), sys.stdout, sys.stderr, torch.get_num_threads()),
    )


@pytest.mark.slow
def test_it_runs_many_times_on_any_thread_and_leaves_the_process_alone(job, tiny, tmp_path, capsys):
    before = describe_process()
    arguments = [f"corpus.path={SAMPLE}", "model=bert", f"model.name={tiny}", "model.layers=[1]", "worker.threads=3"]
    configs = [job, job | {"output.dir": tmp_path / "max", "pooling": "max"}]
    with ThreadPoolExecutor(2) as pool:
        first, second = pool.map(wordtable.run, configs)
    third = wordtable.run([*arguments, "+vars.name=café", f"output.dir={tmp_path}/${{vars.name}}"])
    assert first.manifest["rows"] == third.manifest["rows"] == len(wordtable.open_table(second.path))
    assert third.path == f"{tmp_path}/café"
    assert "already complete" in wordtable.run(job).output
    found = wordtable.run({"stage": "neighbors", "table.path": first.path, "neighbors.word": "the", "neighbors.k": 2})
    assert (found.manifest, found.output.count("\n") >= 2) == (None, True)
    assert describe_process() == before
    assert not capsys.readouterr().out


@pytest.mark.parametrize(
    ("config", "cause"),
    [
        ({"corpus.pth": "a"}, "Did you mean corpus.path"),
        (["corpus.pth=a"], "Did you mean corpus.path"),
        ({"model": "nothing"}, "model cannot be 'nothing'"),
        ({"stage": "export", "pooling": "max"}, "does not read pooling"),
        ({"corpus.path": "ftp0://me:hunter22@host/a.txt", "output.dir": "memory://a"}, "ftp0://host/a.txt"),
        ("corpus.path=a", "a mapping or a list"),
    ],
)
def test_a_failure_raises(config, cause):
    with pytest.raises(wordtable.WordtableError, match=cause):
        wordtable.run(config)


def test_suggestions_survive_pickling_and_the_redaction_of_a_message(monkeypatch):
    plain = Suggestion("To go on", {"corpus.limit": 1})
    secret = Suggestion("To read it", {"corpus.path": "ftp0://me:hunter22@host/a.txt"})
    sent = pickle.loads(pickle.dumps(LoadError("It has a \x1b.", suggestions=[secret, plain])))
    monkeypatch.setattr("wordtable.running.run_stage", Mock(side_effect=sent))
    with pytest.raises(
        wordtable.WordtableError, match=r"\\x1b.*\nmodel.name must.*\n.*host/a.txt.*\n.*limit=1"
    ) as refused:
        wordtable.run({})
    assert refused.value.suggestions == (plain,)
    assert "hunter22" not in str(refused.value)


def test_neighbors_compare_and_senses_give_arrow_tables(job, tmp_path):
    assert wordtable.run(job).table is None
    source = {"table.path": job["output.dir"]}
    near = wordtable.run(source | {"stage": "neighbors", "neighbors.word": "bank", "neighbors.k": 4})
    header, *lines = csv.reader(near.output.splitlines(), delimiter="\t")
    assert near.table.column_names == header == ["word", "cosine", "doc_id", "word_index"]
    assert [[f"{row['cosine']:.4f}", row["doc_id"], str(row["word_index"])] for row in near.table.to_pylist()] == [
        line[1:] for line in lines
    ]
    assert repr(near).endswith(".table has 4 rows (word, cosine, doc_id, word_index)>")
    compare = source | {"stage": "compare", "compare.by": "doc_id", "compare.min_count": 1}
    wordtable.run(compare | {"output.dir": tmp_path / "ranking"})
    assert wordtable.run(compare).table == pq.read_table(tmp_path / "ranking/comparison.parquet")
    senses = source | {"stage": "senses", "output.dir": tmp_path / "senses", "output.overwrite": True}
    first, stored = wordtable.run(senses | {"senses.k": 1}), pq.read_table(tmp_path / "senses/senses.parquet")
    assert wordtable.run(senses | {"senses.k": 2}).table != stored
    assert first.table == pickle.loads(pickle.dumps(first)).table == stored


@pytest.mark.parametrize("name", ["status", "verify", "compact"])
def test_a_stage_that_works_in_place_takes_table_path_unless_output_dir_is_set(name, job, tmp_path):
    shards = len(wordtable.run(job | {"output.shard_bytes": 200}).manifest["shards"])
    out, absent = str(job["output.dir"]), str(tmp_path / "absent")
    result = wordtable.run({"stage": name, "table.path": out})
    assert (result.path, len(result.manifest["shards"])) == (out, 1 if name == "compact" else shards)
    assert wordtable.run({"stage": name, "table.path": absent, "output.dir": out}).path == out
    for keys, cause in [
        ({"table.path": out, "output.dir": absent}, absent),
        ({"table.path": absent}, absent),
        ({}, "table.path is not set"),
    ]:
        with pytest.raises(wordtable.WordtableError, match=cause):
            wordtable.run({"stage": name} | keys)


def test_a_damaged_table_fails_verify(job, tmp_path):
    wordtable.run(job)
    next((tmp_path / "out/data").iterdir()).write_text("cut")
    with pytest.raises(wordtable.WordtableError, match="train-00000"):
        wordtable.run({"stage": "verify", "output.dir": tmp_path / "out"})


@pytest.mark.slow
def test_a_script_without_a_main_guard_may_tokenize_in_processes(tiny, tmp_path):
    config = {"corpus.path": str(SAMPLE), "model.name": str(tiny), "worker.preparers": 1, "output.dir": "out"}
    (tmp_path / "task.py").write_text(f"import wordtable\nprint(wordtable.run({config}).manifest['stage'])")
    done = subprocess.run([sys.executable, "task.py"], cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert done.stdout == "extract\n", done.stderr


@pytest.mark.slow
def test_a_teams_folder_a_sweep_over_layers_and_a_log_in_json(tiny, tmp_path):
    (tmp_path / "confs/corpus").mkdir(parents=True)
    (tmp_path / "confs/corpus/news.yaml").write_text(f"path: {SAMPLE}")
    (tmp_path / "confs/tagger.yaml").write_text(
        "defaults: [{corpus: news}, _self_]\nvars: {root: '???'}\nlog: {format: json}\n"
        f"model: {{name: {tiny}, precision: fp32}}\noutput: {{dir: '${{vars.root}}/${{model.layers}}'}}"
    )
    flags = ["--config-dir", "confs", "--config-name", "tagger"]
    done = command(*flags, "-m", "model.layers=1,2,9", "vars.root=out", cwd=tmp_path)
    lines = [json.loads(line) for line in done.stderr.splitlines()]
    assert done.returncode == 1
    assert any(line["level"] == "error" and "model.layers" in line["message"] for line in lines)
    assert [wordtable.open_table(tmp_path / f"out/{n}").manifest["settings"]["model.layers"] for n in "12"] == [
        [1],
        [2],
    ]
    assert "vars.root is ???" in json.loads(command(*flags, "log.format=json", cwd=tmp_path).stderr)["message"]
    assert "It has: tagger" in command(*flags[:3], "other", cwd=tmp_path).stderr
