"""The command in a process of its own."""

import subprocess
import sys
from dataclasses import replace

import pytest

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
        ("model.name=no such model", "the hub does not give it"),
        ("model.name=./absent", "not a folder"),
        (f"output.dir={SAMPLE}/out", "output.dir="),
    ],
)
@pytest.mark.slow
def test_a_mistake_gets_a_few_lines_and_no_traceback(tiny, tmp_path, override, says):
    done = command(f"corpus.path={SAMPLE}", f"model.name={tiny}", "output.dir=out", override, cwd=tmp_path)
    assert done.returncode not in (0, 75)
    assert says in done.stderr
    assert len(done.stderr.splitlines()) <= 4
    assert not done.stdout


@pytest.mark.parametrize("group", sorted(path.stem for path in ROOT.glob("conf/model/*.yaml")))
def test_a_model_group_sets_all_that_suits_it_and_keys_still_win(group):
    alone = settings(f"model={group}").model
    assert "/" in alone.name
    assert settings("+experiment=nightly", f"+model={group}", "model.layers=[2]").model == replace(alone, layers=(2,))


def test_an_unknown_model_group_names_those_that_there_are():
    assert "model cannot be 'nope': it takes one of bert, e5-small" in command("model=nope").stderr
