import os
import re
import shlex
import shutil
import signal
import subprocess
import sys

import pytest

from tests.job.processes import EMBED, before, send, until
from tests.job.tables import assert_same, manifest, shards
from tests.models import tiny_model
from tests.running import command


@pytest.fixture
def sweep(job, tmp_path):
    return [*job, f"hydra.sweep.dir={tmp_path}/sweep", f"output.dir={tmp_path}/${{hydra:job.num}}"]


def test_the_example_goes_on_after_a_signal(start, corpus, tmp_path):
    model = tiny_model(tmp_path / "model", num_hidden_layers=6)
    command = ["+experiment=layer_sweep", f"corpus.path={corpus}", f"model.name={model}", f"hydra.sweep.dir={tmp_path}"]
    assert start(*command, mishaps=[before(EMBED, 2, send, signal.SIGTERM)]).wait() == 75
    (first,) = [path.parent for path in tmp_path.glob("*/_manifest.json")]
    done = shards(first)
    assert start(*command).wait() == 0
    assert shards(first) == done
    made = {path.name: manifest(path)["settings"] for path in tmp_path.glob("layer*")}
    assert {name: (values["model.layers"], values["pooling"]) for name, values in made.items()} == {
        f"layer{layer}-{pooling}": ([layer], pooling) for layer in (3, 6) for pooling in ("mean", "first")
    }


def test_a_job_that_fails_does_not_end_the_sweep(start, sweep, right, tmp_path):
    process = start("-m", *sweep, "model.layers=[9],[-1]")
    assert process.wait() == 1
    assert "model.layers asks for layer 9" in process.stderr
    assert "Traceback" not in process.stderr
    assert_same(tmp_path / "1", right)


def test_status_reports_on_every_table_of_a_sweep(start, unfinished, right, tmp_path):
    complete = shutil.copytree(right, tmp_path / "complete")
    process = start("-m", "stage=status", f"output.dir={unfinished},{complete}", f"hydra.sweep.dir={tmp_path}/sweep")
    assert process.wait() == 75
    assert f"{unfinished} is unfinished" in process.stdout
    assert f"{complete} is complete" in process.stdout


def test_a_submitit_job_ignores_sigterm_and_one_that_fails_shows_its_cause(start, sweep, right, tmp_path):
    pytest.importorskip("hydra_plugins.hydra_submitit_launcher", reason="the submitit extra is not installed")
    process = start("-m", *sweep, "hydra/launcher=submitit_local", "model.layers=[-1],[9]")
    until(lambda: list(tmp_path.glob("0/.wordtable/logs/*")))
    (log,) = tmp_path.glob("0/.wordtable/logs/*")
    os.kill(int(log.stem.rpartition("-")[2]), signal.SIGTERM)
    assert process.wait() == 1
    assert_same(tmp_path / "0", right)
    assert "model.layers asks for layer 9" in process.stderr
    assert re.search(r"The job's log is \S+_log.err", process.stderr)
    assert "Traceback" not in process.stderr


def test_a_sweep_takes_names_in_any_script(start, sweep, corpus, right, tmp_path):
    process = start("-m", *sweep, f"corpus.path={shutil.copy(corpus, tmp_path / 'café.txt')},{corpus}")
    assert process.wait() == 0, process.stderr
    assert manifest(tmp_path / "0")["rows"] == manifest(right)["rows"]


@pytest.mark.parametrize("asked", ["-m", "+experiment=layer_sweep"])
@pytest.mark.parametrize(
    "given",
    [
        "table.path=s3://name:hidden-value@bucket/a",
        "table.storage_options={secret:hidden-value}",
        "model.tokenizer_options={token:hidden-value}",
    ],
)
def test_a_sweep_stores_no_credential(asked, given, start, sweep, tmp_path):
    process = start(asked, *sweep, given)
    assert process.wait() == 1
    assert "Put it in the environment" in process.stderr
    assert not [path for path in tmp_path.rglob("*") if path.is_file() and b"hidden-value" in path.read_bytes()]


@pytest.mark.parametrize(
    "swept",
    [
        ["-m", "pooling=mean,max", "output.dir=OUT"],
        ["-m", "pooling=mean,max", "output.dtype=float32,int8", "output.dir=OUT/${pooling}"],
        ["+experiment=layer_sweep", "output.dir=OUT"],
    ],
)
def test_a_sweep_into_one_folder_is_refused_before_its_first_job(swept, start, sweep, tmp_path):
    *keys, folder = swept
    process = start(*keys, *sweep, "output.overwrite=true", folder.replace("OUT", f"{tmp_path}/out"))
    assert process.wait() == 1
    assert "Give each a folder of its own" in process.stderr
    assert not (tmp_path / "out").exists()


def test_jobs_may_share_a_folder_where_none_replaces_another(start, job, right, tmp_path):
    common = [f"hydra.sweep.dir={tmp_path}/sweep", f"output.dir={tmp_path}/out"]
    assert start("-m", *job, *common, "stage=extract,verify", "worker.patience=5,6").wait() == 0
    assert_same(tmp_path / "out", right)
    assert start("-m", "stage=export", f"table.path={right}", "export.format=npy,projector", *common).wait() == 0
    assert (tmp_path / "out/vectors.npy").is_file()


@pytest.mark.parametrize(
    "own", [["output.dir=${hydra:runtime.output_dir}/t"], ["hydra.job.chdir=true", "output.dir=t"]]
)
def test_the_folders_that_hydra_gives_its_jobs_are_separate(own, start, right, tmp_path):
    export = ["stage=export", f"table.path={right},{right}/", "export.format=npy"]
    process = start("-m", *export, f"hydra.sweep.dir={tmp_path}/sweep", *own)
    assert process.wait() == 0, process.stderr
    assert len(list(tmp_path.glob("sweep/*/t/vectors.npy"))) == 2


PLAIN_APP = """
import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig

ConfigStore.instance().store("plain", {"stage": "", "table": {"path": ""}, "export": {"format": ""}})
hydra.main(None, "plain", version_base="1.3")(lambda _: print(HydraConfig.get().job.override_dirname))()
"""


@pytest.mark.slow
def test_a_flag_may_stand_between_overrides_and_folders_are_named_as_in_a_plain_hydra_app(finished, tmp_path):
    keys = ["stage=export", "table.path=out", "export.format=npy,tsv"]
    (tmp_path / "plain.py").write_text(PLAIN_APP)
    plain = subprocess.run([sys.executable, "plain.py", "-m", *keys], cwd=tmp_path, capture_output=True, text=True)
    done = command(*keys, "-m", "output.dir=a/${hydra:job.override_dirname}", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    names = [line for line in plain.stdout.splitlines() if line.startswith("export")]
    assert len(names) == 2
    assert sorted(path.name for path in tmp_path.glob("a/*")) == names


@pytest.mark.slow
def test_a_name_that_contains_itself_is_refused_with_the_keys_to_leave_out(finished, tmp_path):
    keys = ["stage=export", "table.path=out", "vars.name=${hydra:job.override_dirname}", "output.dir=a/${vars.name}"]
    refused = command(*keys, cwd=tmp_path)
    assert refused.returncode == 1
    advice = shlex.split(refused.stderr.strip().rpartition(", set ")[2].removesuffix("."))
    assert command(*keys, *advice, cwd=tmp_path).returncode == 0
    assert (tmp_path / "a/stage=export,table.path=out/vectors.txt").is_file()


@pytest.mark.parametrize("launcher", ["basic", pytest.param("submitit_local", marks=pytest.mark.slow)])
def test_every_job_that_failed_is_named(launcher, finished, tmp_path):
    if launcher != "basic":
        pytest.importorskip("hydra_plugins.hydra_submitit_launcher", reason="the submitit extra is not installed")
    done = command("-m", "stage=verify", "output.dir=one,out,other", f"hydra/launcher={launcher}", cwd=tmp_path)
    assert done.returncode == 1
    named = re.findall(r"Job (\d) ended with status 1: .*output.dir=(\w+)", done.stderr)
    assert named == [("0", "one"), ("2", "other")]
    assert done.stderr.count("holds no table") == 2
    assert not list(tmp_path.rglob(".failed-*"))
