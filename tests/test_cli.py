"""The command in a process of its own."""

import subprocess
import sys

import pytest

from tests.running import command
from tests.texts import SAMPLE
from wordtable.settings.schema import STAGES


def test_help_names_the_stages_and_imports_no_torch():
    shown = subprocess.run(
        [sys.executable, "-X", "importtime", "-m", "wordtable", "--help"], capture_output=True, text=True
    )
    assert shown.returncode == 0
    assert all(name in shown.stdout for name in [*STAGES, "corpus.path", "model.layers"])
    assert "torch" not in shown.stderr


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
def test_a_mistake_gets_a_few_lines_and_no_traceback(tiny, tmp_path, override, says):
    done = command(f"corpus.path={SAMPLE}", f"model.name={tiny}", "output.dir=out", override, cwd=tmp_path)
    assert done.returncode not in (0, 75)
    assert says in done.stderr
    assert len(done.stderr.splitlines()) <= 4
    assert not done.stdout
