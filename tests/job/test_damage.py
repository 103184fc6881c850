"""A growing table takes in no damage, and the advice about it costs as little as it can."""

import shutil

import pytest

from tests.job.nights import find_advised_drop, records
from tests.job.tables import flip, flip_vector, manifest, shards
from tests.running import refusal
from wordtable import WordtableError, open_table


@pytest.fixture
def means(nights):
    """Two nights of a table of means."""
    nights.keys.append("stage=types")
    nights.run_nights(2)
    return nights


def find_sums(nights, pattern):
    return sorted(nights.out.glob(f".wordtable/sums/{pattern}"))[0]


@pytest.mark.parametrize("keeps_inputs", [True, False])
def test_a_flipped_bit_in_the_totals_does_not_reach_the_next_night(means, keeps_inputs, tmp_path):
    flip_vector(find_sums(means, "totals-*"))
    status, text = means.ask("verify")
    assert status == 1
    assert "sums/totals-" in text
    if not keeps_inputs:
        shutil.move(means.folder, tmp_path / "gone")
        means.folder.mkdir()
    means.write("3.jsonl", records(3, 3))
    means.run()
    if not keeps_inputs:
        shutil.copytree(tmp_path / "gone", means.folder, dirs_exist_ok=True)
    means.assert_like_one_go()


@pytest.mark.parametrize("keys", [[], ["output.overwrite=true"]], ids=str)
def test_removed_totals_are_made_again(means, keys):
    find_sums(means, "totals-*").unlink()
    assert means.ask("status")[0] == 75
    means.run(*keys)
    means.assert_like_one_go()


def test_damaged_sums_of_one_night_are_named_and_the_advice_redoes_that_night(means):
    bad = find_sums(means, "train-0*")
    flip_vector(bad)
    means.write("1.jsonl", records(9, 3))
    message = means.refuse("output.update=sync")
    assert f"{bad.name} is damaged" in message
    assert "remove it and run the command that made the table" in message
    bad.unlink()
    means.run("output.update=sync")
    means.assert_like_one_go()


def test_a_lost_shard_of_means_is_merged_again_without_the_inputs(means):
    rows = open_table(means.out).rows()
    for path in [*means.folder.iterdir(), *means.out.glob("data/*")]:
        path.unlink()
    means.run()
    assert open_table(means.out).rows() == rows


def test_a_flipped_bit_in_a_vector_stops_every_reader(nights, tmp_path):
    nights.run_nights(2)
    bad = sorted(nights.out.glob("data/*"))[1]
    flip_vector(bad)
    table = open_table(nights.out)
    assert len(table.rows(["word"])) == len(table)
    for read in (table.vectors, table.rows, lambda: list(table.batches())):
        with pytest.raises(WordtableError, match=bad.name):
            read()
    for number, keys in enumerate(
        [
            ["stage=types"],
            ["stage=export", "export.format=npy"],
            ["stage=compare", "compare.by=doc_index", "compare.min_count=1"],
        ]
    ):
        assert bad.name in refusal(*keys, f"table.path={nights.out}", f"output.dir={tmp_path}/{number}")
    assert bad.name in refusal("stage=compact", f"output.dir={nights.out}")


@pytest.mark.parametrize("keys", [[], ["output.update=null"]], ids=["append", "rerun"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_shard_that_is_cut_is_noticed_and_made_again(nights, count, keys):
    nights.run_nights(count)
    bad = sorted(nights.out.glob("data/*"))[0]
    bad.write_bytes(b"")
    status, report = nights.read_status()
    assert (status, report["complete"], report["damaged_files"]) == (75, False, [f"data/{bad.name}"])
    with pytest.raises(WordtableError, match=bad.name):
        open_table(nights.out)
    nights.run(*keys)
    nights.assert_like_one_go()


@pytest.mark.parametrize("name", ["extract", "types"])
def test_the_advice_on_a_lost_night_costs_that_night_alone(nights, name):
    nights.keys.append(f"stage={name}")
    nights.run_nights(4, keeps_inputs=False)
    (lost,) = nights.out.glob("data/train-u00001-*" if name == "extract" else ".wordtable/sums/train-u00001-*")
    lost.unlink()
    before = manifest(nights.out)
    message = nights.refuse()
    assert lost.name in message
    drop = find_advised_drop(message)
    assert drop == "output.drop=[2.jsonl]"
    assert "from 2.jsonl (" in nights.run(drop, "worker.plan_only=true")
    assert manifest(nights.out) == before
    nights.run(drop)
    for night in (1, 3, 4):
        nights.write(f"{night}.jsonl", records(night, 3))
    nights.assert_like_one_go()


def test_shards_of_an_older_copy_are_named_as_foreign(nights, tmp_path):
    nights.run_nights(3)
    older = shutil.copytree(nights.out, tmp_path / "copy")
    nights.write("2.jsonl", records(9, 3))
    nights.run("output.update=sync")
    (foreign,) = shards(older).keys() - shards(nights.out).keys()
    nights.out = shutil.copytree(nights.out, older, dirs_exist_ok=True)
    status, text = nights.ask("verify")
    assert status == 1
    assert f"{foreign}: it is not part of the table" in text
    (older / "data" / foreign).unlink()
    assert nights.ask("verify")[0] == 0


@pytest.mark.parametrize("name", ["_manifest.json", ".wordtable/job.json"])
@pytest.mark.parametrize("count", [1, 2])
def test_a_damaged_record_is_named_and_removing_it_loses_no_row(nights, count, name):
    nights.run_nights(count, keeps_inputs=count == 1)
    rows = open_table(nights.out).rows()
    path = nights.out / name
    flip(path, path.read_bytes().index(b'"run": "') + 9)
    message = nights.refuse()
    assert f"{name} is damaged" in message
    assert "remove that file" in message
    path.unlink()
    nights.run()
    assert open_table(nights.out).rows() == rows
    assert nights.ask("verify")[0] == 0
