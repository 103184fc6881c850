"""`stage=compact`: the same rows in fewer shards, and a table that goes on as before."""

import shutil
import signal

import datasets
import pytest

from tests.job.nights import records
from tests.job.processes import killed_before
from tests.job.tables import leftovers, manifest, shards
from tests.running import refusal, stage
from wordtable import open_table


def compact(nights, *keys):
    status, text = nights.ask("compact", *keys)
    assert status == 0
    return text


@pytest.mark.parametrize("keys", [[], ["output.dtype=int8", "corpus.keep_columns=[day]"]], ids=str)
def test_it_gives_the_same_rows_without_corpus_or_model(nights, keys, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    nights.keys += [f"model.name={model}", *keys]
    nights.run_nights(4, keeps_inputs=False)
    shutil.rmtree(model)
    before, rows = manifest(nights.out), open_table(nights.out).rows()
    assert "Expect to join 4 shards" in compact(nights, "worker.plan_only=true")
    assert manifest(nights.out) == before
    compact(nights)
    assert len(shards(nights.out)) == 1
    assert open_table(nights.out).rows() == rows
    for name in ("rows", "documents", "status_counts", "columns", "inputs", "precision", "settings"):
        assert manifest(nights.out)[name] == before[name]
    assert len(datasets.load_dataset(str(nights.out), cache_dir=tmp_path / "cache")["train"]) == len(rows)
    assert nights.ask("verify")[0] == 0
    done = shards(nights.out)
    compact(nights)
    assert shards(nights.out) == done


def test_no_shard_grows_past_the_limit_and_names_keep_the_order(nights):
    nights.run_nights(5)
    rows = open_table(nights.out).rows()
    limit = int(2.5 * max(shard["bytes"] for shard in manifest(nights.out)["shards"]))
    compact(nights, f"compact.max_bytes={limit}")
    listed = manifest(nights.out)["shards"]
    assert 1 < len(listed) < 5
    assert max(shard["bytes"] for shard in listed) <= limit
    assert list(shards(nights.out)) == [shard["name"] for shard in listed]
    assert open_table(nights.out).rows() == rows


def test_the_table_can_still_be_updated(nights, tmp_path):
    (tmp_path / "only").write_text("the\nbank\nw2")
    nights.keys.append(f"words.only={tmp_path}/only")
    nights.run_nights(3)
    compact(nights)
    assert "already up to date" in nights.run()
    (nights.folder / "2.jsonl").unlink()
    nights.write("4.jsonl", records(4, 3))
    nights.run("output.update=sync")
    compact(nights)
    nights.assert_like_one_go()


def test_means_that_were_made_from_it_stay_valid(nights, tmp_path, capsys):
    nights.run_nights(3)
    types = ["stage=types", f"table.path={nights.out}", f"output.dir={tmp_path}/means"]
    stage(*types)
    compact(nights)
    stage(*types)
    assert "already complete" in capsys.readouterr().out
    nights.write("4.jsonl", records(4, 3))
    nights.run()
    assert "made with other" in refusal(*types)


def test_a_table_that_is_not_whole_is_refused(unfinished):
    assert "does not hold a complete table" in refusal("stage=compact", f"output.dir={unfinished}")


@pytest.mark.parametrize("goes_on", ["compact", "update"])
@pytest.mark.parametrize(
    "moment",
    [
        "wordtable.job.finish.rewriting:RewriteParts.run",
        "wordtable.job.finish.finisher.publish_table",
        "wordtable.job.protocol.publishing._tidy",
    ],
)
def test_a_kill_costs_nothing(nights, start, moment, goes_on):
    nights.run_nights(3)
    rows = open_table(nights.out).rows()
    killed = start("stage=compact", f"output.dir={nights.out}", mishaps=[killed_before(moment, 1)])
    assert killed.wait() == -signal.SIGKILL
    assert open_table(nights.out).rows() == rows
    assert len(shards(nights.out)) == 3
    if goes_on == "compact":
        compact(nights)
    else:
        nights.write("4.jsonl", records(4, 3))
        nights.run()
    assert len(shards(nights.out)) == (1 if goes_on == "compact" else 2)
    assert not leftovers(nights.out)
    nights.assert_like_one_go()
