"""The command in a process of its own."""

import subprocess
import sys
from dataclasses import replace

import pytest
import yaml

from tests.running import command, settings
from tests.texts import ROOT, SAMPLE
from wordtable.settings.stages import STAGES


def test_help_names_the_stages_and_imports_no_torch():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wordtable", "--help"], capture_output=True, text=True
    )
    assert shown.returncode == 0
    assert all(name in shown.stdout for name in [*STAGES, "corpus.path", "model.layers"])
    assert "torch" not in shown.stderr


@pytest.mark.slow
def test_a_run_writes_nothing_outside_its_folder(tiny, tmp_path):
    done = command(f"corpus.path={SAMPLE}", f"model.name={tiny}", "output.dir=out", cwd=tmp_path)
    assert done.returncode == 0, done.stderr
    assert [path.name for path in tmp_path.iterdir()] == ["out"]
    assert done.stdout.startswith("documents  12\n")
    (log,) = (tmp_path / "out").rglob("*.log")
    assert "tuned backend" in done.stderr
    assert "tuned backend" in log.read_text()
    assert "\r" not in done.stderr + log.read_text()


@pytest.mark.parametrize(
    ("override", "says"),
    [
        ("corpus.path=absent.txt", "absent.txt"),
        ("poolng=max", "Did you mean pooling?"),
        ("model.layers=[9]", "has 2 layers"),
        ("model.layers=[1", "cannot be read"),
        ("model.name=no such model", "not a local folder or a valid name"),
        ("model.name=./absent", "not a folder"),
        (f"output.dir={SAMPLE}/out", "output.dir="),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_a_few_lines_and_no_traceback(tiny, tmp_path, override, says):
    done = command(f"corpus.path={SAMPLE}", f"model.name={tiny}", "output.dir=out", override, cwd=tmp_path)
    assert done.returncode not in (0, 75)
    assert says in done.stderr
    lines = [line for line in done.stderr.splitlines() if " Starting stage=" not in line]
    assert len(lines) <= 4
    assert not done.stdout


@pytest.mark.parametrize("group", sorted(path.stem for path in ROOT.glob("conf/model/*.yaml")))
def test_a_model_group_sets_all_that_suits_it_and_keys_still_win(group):
    alone = settings(f"model={group}").model
    assert "/" in alone.name
    assert settings("+experiment=nightly", f"+model={group}", "model.layers=[2]").model == replace(alone, layers=(2,))


def test_an_unknown_model_group_names_those_that_there_are():
    assert "model cannot be 'nope': it takes one of bert, e5-small" in command("model=nope").stderr


@pytest.fixture
def team(tmp_path):
    """A team's folder of configs, and a way to see what a command composes from it."""
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment/nightly.yaml").write_text("# @package _global_\noutput:\n  dtype: int8\n")

    def compose(root, *arguments, name="config"):
        (tmp_path / f"{name}.yaml").write_text(root)
        done = command("--config-dir", str(tmp_path), "--cfg", "all", *arguments)
        assert done.returncode == 0, done.stderr
        return yaml.safe_load(done.stdout)

    return compose


@pytest.mark.parametrize(
    "start",
    ["", "defaults:\n  - _self_\n", "defaults:\n  - override hydra/job_logging: disabled\n", "copy"],
    ids=["plain", "self", "override", "copy"],
)
def test_a_teams_own_root_config_and_experiments_win(start, team):
    start = (ROOT / "conf/config.yaml").read_text() if start == "copy" else start
    found = team(f"{start}pooling: max\nwindow:\n  size: 64\n", "+experiment=nightly", "window.size=32", "model=mbert")
    assert (found["pooling"], found["window"]["size"], found["model"]["layers"]) == ("max", 32, [8])
    assert (found["output"]["dtype"], found["output"]["update"]) == ("int8", None)
    assert (found["hydra"]["run"]["dir"], found["hydra"]["output_subdir"]) == (".", None)


@pytest.mark.parametrize("entry", ["model", "override /model"])
def test_a_teams_root_config_may_choose_a_model_and_change_it(entry, team):
    found = team(f"defaults:\n  - {entry}: bert\nmodel:\n  layers: [2]\n")["model"]
    assert (found["name"], found["layers"]) == ("google-bert/bert-base-uncased", [2])


def test_a_typed_model_group_beats_the_values_of_a_teams_root_config(team):
    found = team("pooling: max\nmodel:\n  name: ours\n", "--config-name", "team", "model=gpt2", name="team")
    assert (found["pooling"], found["model"]["name"]) == ("max", "openai-community/gpt2")


@pytest.mark.parametrize(
    ("name", "text", "override", "says"),
    [
        ("config.yml", "pooling: max", "stage=status", "config.yml to config.yaml"),
        ("config.yaml", "table:\n  storage_options:\n    key: ???", "stage=status", "key is ??? in a config file"),
        ("config.yaml", "words:\n  pattern: a${1,2}", "stage=status", r"write \${"),
        ("config.yaml", "", "output.dir=a${b", r"write \${"),
        ("config.yaml", "stage: export", "words.only=a.txt", "stage=export does not read words.only"),
    ],
)
def test_a_config_that_cannot_be_obeyed_is_refused(name, text, override, says, tmp_path):
    (tmp_path / name).write_text(text)
    done = command(f"--config-dir={tmp_path}", override)
    assert done.returncode == 1
    assert says in done.stderr
    assert "Traceback" not in done.stderr


def test_question_marks_on_the_command_line_are_text(tmp_path):
    done = command("stage=status", "output.dir=???", "neighbors.word=???", cwd=tmp_path)
    assert "output.dir=???" in done.stderr
