"""Removing rows is a decision: it is announced, bounded by output.max_drop, and can be asked for by name."""

import shutil

import pytest

from tests.job.nights import records
from tests.job.tables import manifest, shards


def read_folder(out):
    return manifest(out), shards(out)


def test_overwrite_in_a_script_does_not_replace_a_history_by_one_night(nights):
    nights.keys.append("output.overwrite=true")
    nights.run_nights(3, keeps_inputs=False)
    before, rows = read_folder(nights.out), nights.count_rows_by_file()
    nights.write("4.jsonl", records(4, 1))
    for keys in ([], ["worker.plan_only=true"]):
        message = nights.refuse("output.shard_bytes=999", *keys)
        assert f"would remove {sum(rows.values())} of the table's {sum(rows.values())} rows" in message
        assert all(f"{name} ({count})" in message for name, count in rows.items())
    assert read_folder(nights.out) == before
    assert "set output.max_drop=1" in message
    nights.run("output.shard_bytes=999", "output.max_drop=1")
    assert list(nights.count_rows_by_file()) == ["4.jsonl"]


def test_overwrite_that_makes_every_row_again_loses_none(nights):
    nights.run_nights(3)
    rows = nights.count_rows_by_file()
    nights.run("pooling=max", "output.overwrite=true")
    assert nights.count_rows_by_file() == rows


@pytest.mark.parametrize("name", ["extract", "types"])
def test_sync_is_refused_while_a_subfolder_is_not_mounted(nights, name, tmp_path):
    nights.keys += ["output.update=sync", f"stage={name}"]
    nights.write("here.jsonl", records(0, 2))
    nights.write("mount/there.jsonl", records(1, 9))
    nights.run()
    before = read_folder(nights.out)
    shutil.move(nights.folder / "mount", tmp_path / "mount")
    assert "from mount/there.jsonl (" in nights.refuse()
    assert read_folder(nights.out) == before
    assert nights.ask("status")[0] == 0
    shutil.move(tmp_path / "mount", nights.folder / "mount")
    nights.run()
    nights.assert_like_one_go()


def test_a_file_that_is_emptied_counts_as_a_loss(nights):
    nights.write("1.jsonl", records(1, 20))
    nights.run()
    nights.write("1.jsonl", records(2, 1))
    assert "output.max_drop" in nights.refuse("output.update=sync")


def test_a_plan_lists_what_the_run_then_says_that_it_removes(nights, logged):
    nights.run_nights(4)
    before, rows = read_folder(nights.out), nights.count_rows_by_file()
    (nights.folder / "3.jsonl").unlink()
    said = f"{rows['3.jsonl']} of the table's {sum(rows.values())} rows, from 3.jsonl ({rows['3.jsonl']})"
    assert said in nights.run("output.update=sync", "worker.plan_only=true")
    assert read_folder(nights.out) == before
    assert "output.max_drop" in nights.refuse("output.update=sync", "output.max_drop=0")
    logged.clear()
    nights.run("output.update=sync")
    assert said in logged.text
    nights.assert_like_one_go()


def test_drop_removes_a_file_that_is_gone_whatever_its_share_and_can_stay_in_the_command(nights):
    nights.write("big, old.jsonl", records(0, 30))
    nights.run_nights(1)
    (nights.folder / "big, old.jsonl").unlink()
    drop = 'output.drop=["big, old.jsonl"]'
    nights.run(drop)
    nights.assert_like_one_go()
    assert "already up to date" in nights.run(drop)


def test_drop_redoes_a_file_that_is_still_there_and_touches_no_other(nights):
    nights.run_nights(3)
    before = shards(nights.out)
    (nights.folder / "1.jsonl").unlink()
    nights.write("2.jsonl", records(9, 2))
    assert "output.drop would remove the table's 3 documents" in nights.refuse()
    nights.run("output.drop=[2.jsonl]")
    assert len(before.items() & shards(nights.out).items()) == 2
    nights.write("1.jsonl", records(1, 3))
    nights.assert_like_one_go()


def test_drop_needs_an_update_and_a_file_of_the_table(nights):
    nights.run_nights(1)
    assert "Its files are 1.jsonl" in nights.refuse("output.drop=[one.jsonl]")
    assert "output.update" in nights.refuse("output.drop=[1.jsonl]", "output.update=null")
