"""A table's copy for the hub, and the projection that goes with it."""

import json
import shlex
import shutil

import pytest

from tests.running import refusal, stage
from tests.texts import LINES
from wordtable import open_table

PROJECTION = "_projection.safetensors"


@pytest.fixture
def keys(tiny, tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("\n".join(LINES), encoding="utf-8")
    return [f"model.name={tiny}", f"corpus.path={tmp_path}/in", f"output.dir={tmp_path}/t", "output.update=append"]


def name_export(folder):
    return ["stage=export", "export.format=hub", f"table.path={folder}/t", f"output.dir={folder}/hub"]


def test_the_export_of_a_growing_table_of_types_is_sound(keys, tmp_path):
    stage(*keys, "stage=types")
    stage(*name_export(tmp_path))
    assert stage("stage=verify", f"output.dir={tmp_path}/hub") == 0
    shutil.rmtree(tmp_path / "t/.wordtable/sums")
    assert stage("stage=verify", f"output.dir={tmp_path}/t") == 1


def test_more_shards_than_the_hub_takes_are_refused_until_they_are_joined(keys, tmp_path, monkeypatch):
    monkeypatch.setattr("wordtable.table.hub_folder.MOST_SHARDS", 3)
    stage(*keys, "output.shard_bytes=100")
    message = refusal(*name_export(tmp_path))
    assert not (tmp_path / "hub").exists()
    assert stage(*shlex.split(message.rpartition(": wordtable ")[2])) == 0
    assert stage(*name_export(tmp_path)) == 0
    assert len(list(tmp_path.glob("hub/data/*"))) <= 3


@pytest.mark.parametrize("is_updated", [False, True])
@pytest.mark.parametrize("is_cut", [False, True])
def test_a_lost_projection_is_noticed_and_restored(is_updated, is_cut, keys, tmp_path, capsys):
    stage(*keys, "output.dim=4")
    if is_updated:
        (tmp_path / "in/b.txt").write_text("the old sea")
        stage(*keys, "output.dim=4")
    path = tmp_path / "t" / PROJECTION
    content = path.read_bytes()
    path.unlink()
    if is_cut:
        path.write_bytes(content[:-1])
    capsys.readouterr()
    assert stage("stage=status", "status.json=true", f"output.dir={tmp_path}/t") == 75
    assert json.loads(capsys.readouterr().out)["damaged_files"] == [PROJECTION]
    stage(*keys, "output.dim=4")
    assert path.read_bytes() == content
    assert stage("stage=verify", f"output.dir={tmp_path}/t") == 0


def test_a_projection_that_is_lost_with_its_copy_takes_a_new_table(keys, tmp_path):
    stage(*keys, "output.dim=4")
    for path in tmp_path.glob("t/**/*.safetensors"):
        path.unlink()
    assert stage("stage=status", f"output.dir={tmp_path}/t") == 75
    assert f"has lost {PROJECTION}" in refusal(*keys, "output.dim=4")
    assert len(open_table(tmp_path / "t"))
    stage(*keys, "output.dim=4", "output.overwrite=true")
    assert stage("stage=verify", f"output.dir={tmp_path}/t") == 0
