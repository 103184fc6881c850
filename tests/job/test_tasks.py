"""Every task can be sent to another process: it is pickled, and runs with nothing but a workspace of its own."""

import pickle

import pytest

from tests.job.tables import corpus_text
from tests.running import stage
from wordtable import open_table
from wordtable.job import run
from wordtable.job.finish.merge_sums import list_follow_ups
from wordtable.job.launch.executor import FolderExecutor
from wordtable.job.protocol.sums_folder import open_folder
from wordtable.job.protocol.tasks import Workspace, cache_result
from wordtable.runtime.roles import Role
from wordtable.storage.store import Store


def send(value):
    return pickle.loads(pickle.dumps(value))


def name(function):
    if getattr(function, "func", None) is cache_result:
        return name(function.args[0])
    return getattr(function, "func", function).__qualname__


class SendingExecutor(FolderExecutor):
    """Uses no claim, and runs a copy of each task in a workspace that the driver never sees."""

    sent = None

    def __init__(self, settings, store, heartbeats):
        super().__init__(settings, store, heartbeats)
        folder = Store("output.dir", store.url, writer="elsewhere")
        self.elsewhere = Workspace(folder, folder, Role(), lambda *_: None, lambda: 1)

    def compute(self, computation):
        self.sent.add(name(computation))
        return send(send(computation)(self.elsewhere))

    def run(self, tasks, doing, title=None):
        for task in tasks:
            self.sent.add(name(task.write))
            send(task).run(self.elsewhere)

    def make_shards(self, tasks):
        self.sent.add(name(tasks.open))
        folder = open_folder(self.store, tasks.job)
        with send(tasks).open(self.elsewhere) as maker:
            for number in folder.list_missing():
                with maker.writing():
                    maker.make(number, maker.prepare(maker.read(number)), bool)
                for task in list_follow_ups(folder, number, tasks.format):
                    self.run([task], "")
        assert "engine" not in self.workspace.loaded.get("model", {})


@pytest.mark.parametrize(
    ("keys", "tasks"),
    [
        (
            ["words.max_per_word=3", "output.dim=4"],
            "check_model hash_model FilePlanner._write_plan plan_new_table _sample_part _count_unspelled "
            "_fit_projection EmbedShards.open",
        ),
        (["output.update=sync"], "PlanChanges.compute RewriteParts.run"),
        (
            ["output.update=sync", "stage=types"],
            "PlanChanges.compute RewriteParts.run Merge.fold Merge.reduce Merge.find_cuts Merge.gather",
        ),
        (["stage=types", "table.path=TABLE", "output.dim=4"], "_fit_projection _open_maker Merge.fold"),
        (["stage=vocab"], "EmbedShards.open"),
    ],
    ids=["sample", "update", "update of means", "means of a table", "vocabulary"],
)
def test_a_job_whose_tasks_all_run_elsewhere_gives_the_same_table(keys, tasks, base, right, tmp_path, monkeypatch):
    if "table.path=TABLE" in keys:
        keys = [key.replace("TABLE", str(right)) for key in keys]
    else:
        keys = [*base, *keys, *([] if "stage=vocab" in keys else [f"corpus.path={tmp_path}/in"])]
    (tmp_path / "in").mkdir()
    monkeypatch.setattr(SendingExecutor, "sent", set())
    for executor in (FolderExecutor, SendingExecutor):
        monkeypatch.setattr(run, "FolderExecutor", executor)
        (tmp_path / "in/a.txt").write_text(corpus_text(4))
        for text in ("The first night.", "The second night.") if "output.update=sync" in keys else ("A night.",):
            (tmp_path / "in/b.txt").write_text(text)
            stage(*keys, f"output.dir={tmp_path}/{executor.__name__}")
    assert open_table(tmp_path / "SendingExecutor").rows() == open_table(tmp_path / "FolderExecutor").rows()
    assert SendingExecutor.sent >= set(tasks.split())
