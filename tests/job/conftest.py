import os
import shutil

import pytest

from tests.job.by_document import Feed
from tests.job.nights import Nights
from tests.job.processes import Process
from tests.job.tables import SHARD_BYTES, corpus_text
from tests.running import stage


@pytest.fixture(autouse=True)
def no_launcher(monkeypatch):
    """The tests may themselves run inside a scheduler's job."""
    for name in list(os.environ):
        if name.startswith("SLURM_") or name in ("RANK", "WORLD_SIZE", "LOCAL_RANK"):
            monkeypatch.delenv(name)


@pytest.fixture(scope="session")
def base(tiny):
    return [f"model.name={tiny}", "model.precision=fp32", "model.device=cpu", f"output.shard_bytes={SHARD_BYTES}"]


@pytest.fixture(scope="session")
def right(base, tmp_path_factory):
    """The table of `job` from one undisturbed worker."""
    folder = tmp_path_factory.mktemp("right")
    (folder / "corpus.txt").write_text(corpus_text())
    stage(*base, f"corpus.path={folder}/corpus.txt", f"output.dir={folder}/out")
    return folder / "out"


@pytest.fixture
def corpus(tmp_path):
    (tmp_path / "corpus.txt").write_text(corpus_text())
    return tmp_path / "corpus.txt"


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


@pytest.fixture
def job(base, corpus, out):
    return [*base, f"corpus.path={corpus}", f"output.dir={out}"]


@pytest.fixture
def finished(right, out):
    """`out`, holding the finished table."""
    return shutil.copytree(right, out)


@pytest.fixture
def unfinished(finished):
    """`out`, holding all but the last five shards."""
    for path in [finished / "_manifest.json", finished / "README.md", *sorted(finished.glob("data/*"))[-5:]]:
        path.unlink()
    return finished


@pytest.fixture
def nights(base, tmp_path, capsys):
    return Nights(base, tmp_path, capsys)


@pytest.fixture
def start(tmp_path):
    """Starts the command as a process. None outlives its test."""
    started = []

    def start(*arguments, rank=None, of=None, mishaps=(), env=None):
        role = [f"worker.rank={rank}", f"worker.count={of}"] if of else []
        started.append(Process([*arguments, *role], tmp_path / f"process-{len(started)}", mishaps, env))
        return started[-1]

    yield start
    for process in started:
        process.kill()


@pytest.fixture
def feed(base, tmp_path, capsys):
    return Feed(base, tmp_path, capsys)
