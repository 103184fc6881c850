"""`output.update`: the result equals a table made in one go, and only what is new reaches the model."""

import json
import random
import shutil
import signal
from unittest.mock import patch

import numpy as np
import pytest

from tests.corpus.files import save
from tests.job.nights import add_to, assert_like_one_go, records
from tests.job.processes import EMBED, before, killed_before, meet, until
from tests.job.tables import manifest, shards
from tests.running import refusal, stage
from tests.test_docs import blocks
from tests.texts import ROOT
from wordtable import WordtableError, open_table
from wordtable.corpus.sources import Source
from wordtable.engine import Engine


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "in").mkdir()
    for number in range(3):
        (tmp_path / "in" / f"{number}.jsonl").write_text(records(number, 12))
    return tmp_path / "in"


@pytest.fixture
def job(base, folder, out):
    return [*base, f"corpus.path={folder}", f"output.dir={out}"]


def embedded_ids(*keys):
    with patch.object(Engine, "embed", autospec=True, side_effect=Engine.embed) as embed:
        stage(*keys)
    return [document.id for call in embed.call_args_list for document in call.args[1].documents]


def test_append_embeds_only_what_is_new_and_reads_nothing_else(job, folder, out, capsys):
    stage(*job, "output.update=append")
    first, rows = shards(out), open_table(out).rows()
    assert all(name.startswith("train-0") for name in first)
    (folder / "3.jsonl").write_text(records(3, 2))
    add_to(folder / "1.jsonl", records(4, 1))
    with patch.object(Source, "open", autospec=True, side_effect=Source.open) as opened:
        assert embedded_ids(*job, "output.update=append") == ["1.jsonl:13", "3.jsonl:1", "3.jsonl:2"]
    assert {call.args[0].name for call in opened.call_args_list} == {"1.jsonl", "3.jsonl"}
    assert first.items() <= shards(out).items()
    assert open_table(out).rows()[: len(rows)] == rows
    assert_like_one_go(job, out)

    done = shards(out)
    for path in folder.iterdir():
        path.unlink()
    stage(*job, "output.update=append")
    assert "already up to date" in capsys.readouterr().out
    assert shards(out) == done
    assert "holds no file" in refusal(*job, "output.update=sync")
    stage("stage=status", f"output.dir={out}", "status.json=true")
    report = json.loads(capsys.readouterr().out)
    assert [(one["files_added"], one["files_grown"], one["documents_added"]) for one in report["updates"]] == [
        (1, 1, 3)
    ]
    assert "holds no file" in report["last_error"]["message"]


def test_append_refuses_a_changed_file_by_name_and_sync_redoes_it(job, folder, out):
    stage(*job)
    done, highest = shards(out), max(open_table(out).rows()["doc_index"].to_pylist())
    (folder / "2.jsonl").write_text(records(9, 2))
    assert "output.update=append adds" in refusal(*job)
    assert "input files have changed: 2.jsonl" in refusal(*job, "output.update=append")
    assert shards(out) == done
    assert embedded_ids(*job, "output.update=sync") == ["2.jsonl:1", "2.jsonl:2"]
    assert list(done.items())[:2] == list(shards(out).items())[:2]
    assert open_table(out).rows()["doc_index"][-1].as_py() == highest + 2
    assert_like_one_go(job, out)


@pytest.mark.parametrize(
    "keys",
    [
        ["corpus.keep_columns=[day]"],
        ["words.only=ONLY"],
        ["stage=types", "types.min_count=3"],
        ["stage=types", "types.by=[word,day]", "words.only=ONLY"],
    ],
    ids=str,
)
@pytest.mark.slow
def test_any_sequence_of_changes_ends_as_one_go_does(keys, job, folder, out, tmp_path):
    (tmp_path / "only").write_text("the\nbank\nNew York")
    keys = [*job, *(key.replace("ONLY", str(tmp_path / "only")) for key in keys), "corpus.max_bad_records=9"]
    draw = random.Random(str(len(keys)) + keys[-2][:12])
    stage(*keys, "output.update=append")
    for night in range(10, 15):
        for path in draw.sample(sorted(folder.iterdir()), 2):
            change = draw.choice(
                [path.write_text, lambda text, path=path: add_to(path, text), lambda _, path=path: path.unlink()]
            )
            change(records(night, draw.randrange(9)) + draw.choice(["", "{broken\n"]))
        for name in "ab":
            (folder / f"{draw.randrange(10)}-{night}{name}.jsonl").write_text(records(night + 10, draw.randrange(1, 9)))
        stage(*keys, "output.update=sync", "output.max_drop=1")
        if waiting := manifest(out)["waiting_for"]:  # these were overwritten, and have a new bad record
            assert all((folder / name).read_text().endswith("{broken\n") for name in waiting)
            stage(*keys, "output.update=sync", f"output.drop=[{','.join(waiting)}]")
        assert_like_one_go(keys, out)


@pytest.mark.slow
def test_a_lost_shard_of_an_updated_table_is_made_again(job, folder, out):
    stage(*job)
    (folder / "3.jsonl").write_text(records(3, 12))
    stage(*job, "output.update=append")
    sorted(out.glob("data/*"))[0].unlink()
    assert {name.partition(":")[0] for name in embedded_ids(*job)} == {"0.jsonl"}
    assert_like_one_go(job, out)


def test_means_that_kept_no_sums_are_refused_with_a_way_out(job, folder, out):
    stage(*job, "stage=types")
    (folder / "3.jsonl").write_text(records(3, 2))
    assert "lacks the sums" in refusal(*job, "stage=types", "output.update=append")
    stage(*job, "stage=types", "output.update=append", "output.overwrite=true")
    (folder / "4.jsonl").write_text(records(4, 1))
    assert embedded_ids(*job, "stage=types", "output.update=append") == ["4.jsonl:1"]


@pytest.mark.parametrize("gone", [[], [0], [1], [0, 2], [0, 1]], ids=str)
@pytest.mark.slow
def test_a_table_of_format_1_is_updated_in_place(gone, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / "tests/stored/format-1", tmp_path / "stored"))
    keys = ["model.name=model", "model.precision=fp32", "output.shard_bytes=20", "corpus.path=in", "output.dir=extract"]
    (tmp_path / "stored/in").mkdir()
    shutil.copy("corpus.txt", "in")
    if gone:  # as format 1 recorded three files: their digests, and nothing of their lengths
        shutil.rmtree("extract")
        for number in range(3):
            (tmp_path / f"stored/in/{number}.txt").write_text(f"\nThe bank {number}.\nA river.\n" * (number + 1))
        (tmp_path / "stored/in/corpus.txt").unlink()
        stage(*keys)
        stored = manifest(tmp_path / "stored/extract") | {"format_version": 1}
        del stored["checksum"]
        stored["inputs"] = [{name: one[name] for name in ("key", "name", "digest")} for one in stored["inputs"]]
        (tmp_path / "stored/extract/_manifest.json").write_text(json.dumps(stored))
        shutil.rmtree("extract/.wordtable")
    for number in gone:
        (tmp_path / f"stored/in/{number}.txt").unlink()
    (tmp_path / "stored/in/new.txt").write_text("A cold river.\nA river.")  # the three files have the second line
    embedded = ["new.txt:1"] if gone else ["new.txt:1", "new.txt:2"]
    assert embedded_ids(*keys, "output.update=sync", "output.max_drop=1") == embedded
    assert_like_one_go(keys, tmp_path / "stored/extract")


def test_one_listing_holds_for_all_workers(start, job, folder, out, tmp_path):
    stage(*job)
    old = open_table(out).rows()
    (folder / "3.jsonl").write_text(records(3, 40))
    together = before(EMBED, 1, meet, tmp_path / "working", 2)
    first = start(*job, "output.update=append", "worker.patience=1000", rank=0, of=2, mishaps=[together])
    until((tmp_path / "working").exists)
    assert open_table(out).rows() == old
    assert stage("stage=status", f"output.dir={out}") == 75
    (folder / "4.jsonl").write_text(records(4, 2))
    add_to(folder / "3.jsonl", records(5, 1))
    second = start(*job, "output.update=append", "worker.patience=1000", rank=1, of=2, mishaps=[together])
    assert [first.wait(), second.wait()] == [0, 0]
    assert manifest(out)["documents"] == 36 + 40
    stage(*job, "output.update=append")
    assert_like_one_go(job, out)


@pytest.mark.parametrize("is_first_night", [True, False])
@pytest.mark.parametrize("change", ["arrives", "is rewritten"])
def test_the_night_after_a_kill_catches_up(change, is_first_night, start, job, folder, out):
    if not is_first_night:
        stage(*job)
    (folder / "3.jsonl").write_text(records(3, 40))
    assert start(*job, "output.update=sync", mishaps=[killed_before(EMBED, 3)]).wait() == -signal.SIGKILL
    (folder / ("4.jsonl" if change == "arrives" else "3.jsonl")).write_text(records(4, 2))
    stage(*job, "output.update=sync")
    assert_like_one_go(job, out)


def test_an_open_table_gives_its_old_rows_or_an_error(job, folder, out):
    stage(*job)
    table, old = open_table(out), open_table(out).vectors()
    (folder / "3.jsonl").write_text(records(3, 2))
    stage(*job, "output.update=append")
    assert np.array_equal(table.vectors(), old)
    (folder / "0.jsonl").unlink()
    stage(*job, "output.update=sync")
    with pytest.raises(WordtableError, match="Open it again"):
        table.vectors()


def test_a_file_that_could_not_be_read_is_tried_again(job, folder, out):
    keys = [*job, "output.update=append", "corpus.max_bad_files=1"]
    stage(*keys)
    (folder / "3.parquet").write_bytes(b"PAR1 still being copied")
    (folder / "4.jsonl").write_text(records(4, 1))
    assert embedded_ids(*keys) == ["4.jsonl:1"]
    assert "3.parquet" in manifest(out)["bad_files"][0]
    save(folder / "3.parquet", [{"text": "a bank"}])
    assert embedded_ids(*keys) == ["3.parquet:1"]
    assert not manifest(out)["bad_files"]


def test_an_updated_table_keeps_its_projection(job, folder, out):
    keys = [*job, "output.update=append", "output.dim=4"]
    stage(*keys)
    first = open_table(out).vectors()
    shutil.copy(folder / "0.jsonl", folder / "3.jsonl")
    stage(*keys)
    again = open_table(out).vectors()[len(first) :]
    assert np.allclose(again, first[: len(again)], atol=1e-4)


@pytest.mark.parametrize(("ids", "recipe"), [([], 0), (["corpus.id_column=day"], 1)], ids=["unique", "repeated"])
def test_the_manuals_join_holds_for_a_table_that_grew(ids, recipe, job, folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    late = (folder / "0.jsonl").rename(tmp_path / "0.jsonl")
    stage(*job, *ids, "output.dir=out/static", "output.update=append")
    late.rename(folder / "0.jsonl")
    add_to(folder / "1.jsonl", records(4, 2))
    stage(*job, *ids, "output.dir=out/static", "output.update=append")
    stage(*job, *ids, "output.dir=out/contextual")
    exec([block for _, block in blocks("docs/reference/tables.md", "python") if ".join(other" in block][recipe], {})
