"""An update embeds only text that the table lacks."""

import random
import shutil

import datasets
import pyarrow.parquet as pq
import pytest

from tests.job.by_document import by_id, document
from tests.job.tables import flip_vector, manifest, shards
from tests.running import stage
from tests.texts import ROOT
from wordtable import open_table

DOCUMENTS = [document(number) for number in range(12)]


@pytest.mark.parametrize(
    "keys",
    [[], ["stage=documents", "documents.unit=sentence"], ["output.extra_vectors=[1]", "output.context_chars=5"]],
    ids=str,
)
def test_an_edit_a_deletion_and_a_new_value_cost_one_document(feed, keys):
    feed.write("a.jsonl", DOCUMENTS)
    feed.run(*keys)
    feed.follow()
    before = feed.read()
    now = [document(0, tag="b"), *DOCUMENTS[1:4], document(4, 1), *DOCUMENTS[6:]]
    feed.write("a.jsonl", now)
    feed.run(*keys)
    assert (feed.embedded, feed.count()) == ([now[4]["text"]], (0, 2, 1, 1))
    assert feed.follow() == {"d0": "changed", "d4": "changed", "d5": "removed"}
    assert feed.read()["d0"] == [row | {"tag": "b"} for row in before["d0"]]
    if "output.extra_vectors=[1]" not in keys:
        feed.assert_like_fresh(now, *keys)


def test_a_dump_in_another_order_and_other_files_keeps_every_bit_and_its_version(feed):
    feed.write("a.jsonl", DOCUMENTS)
    feed.run("output.dtype=int8")
    before, version = feed.read(), open_table(feed.out).version
    (feed.folder / "a.jsonl").unlink()
    shuffled = random.Random(0).sample(DOCUMENTS, len(DOCUMENTS))
    feed.write("x.jsonl", shuffled[:5])
    feed.write("y.jsonl", shuffled[5:])
    assert "Removing" not in feed.run("output.dtype=int8", "output.max_drop=0")
    assert (feed.embedded, feed.count(), feed.read()) == ([], (0, 0, 0, 0), before)
    assert open_table(feed.out).version == version


def test_one_edit_in_a_long_file_rewrites_one_shard(feed):
    documents = [document(number) for number in range(200)]
    feed.write("a.jsonl", documents)
    feed.run()
    before = shards(feed.out)
    documents[100] = document(100, 1)
    feed.write("a.jsonl", documents)
    feed.run()
    assert len(before.items() - shards(feed.out).items()) == 1 < len(before)
    assert manifest(feed.out)["inputs"][0]["ranges"] == [[0, 100], [200, 1], [101, 99]]
    feed.assert_like_fresh(documents)


def test_lines_that_shift_take_their_new_ids(nights):
    lines = [f"the river {number}\n" for number in range(150)]
    nights.write("a.txt", "".join(lines))
    nights.run("corpus.unit=line")
    nights.write("a.txt", "".join([*lines[:70], *lines[71:], "a bank\n"]))
    nights.run("corpus.unit=line", "output.update=sync")
    update = manifest(nights.out)["updates"][-1]
    assert (update["documents_embedded"], manifest(nights.out)["inputs"][0]["ranges"][0]) == (1, [0, 70])
    nights.assert_like_one_go("corpus.unit=line")


@pytest.mark.parametrize(
    ("keys", "values", "edited"),
    [
        (["corpus.spans_column=at"], {"at": [[0, 1]]}, {"at": [[0, 2]]}),
        (["corpus.words_column=w", "corpus.text_column=null"], {"w": ["the", "bank"]}, {"w": ["the bank"]}),
        (["words.match=w", "corpus.words_column=t"], {"t": ["a"], "w": ["x"], "text": "a"}, {"w": ["y"]}),
        (["stage=align", "align.target=other"], {"other": "the river"}, {"other": "a bank"}),
    ],
    ids=["spans", "words", "match", "translation"],
)
def test_all_that_decides_the_rows_counts_as_text(feed, keys, values, edited, tmp_path):
    (tmp_path / "only").write_text("x\ny\n")
    keys = [*keys, f"words.only={tmp_path}/only"] if "words.match=w" in keys else keys
    feed.write("a.jsonl", [document(1) | values, document(2) | values])
    feed.run(*keys)
    now = [document(2, tag="b") | values, document(1) | values | edited]
    feed.write("a.jsonl", now)
    feed.run(*keys)
    assert feed.count() == (0, 2, 0, 1)
    feed.assert_like_fresh(now, *keys)


def test_a_group_of_contexts_is_reused_whole_or_not_at_all(feed):
    documents = [document(number, group=number // 3) for number in range(9)]
    feed.write("a.jsonl", documents)
    feed.run("corpus.context=group")
    now = [
        *documents[6:],
        documents[0],
        document(1, 1, group=0),
        documents[2],
        documents[4],
        documents[3],
        documents[5],
    ]
    feed.write("a.jsonl", now)
    feed.run("corpus.context=group")
    assert feed.embedded == [one["text"] for one in now[3:]]
    feed.assert_like_fresh(now, "corpus.context=group")


def test_a_label_is_compared_by_its_name_and_not_by_its_number(feed):
    for names in (["no", "yes"], ["yes", "no"]):
        rows = datasets.Dataset.from_list([document(1, tag=0), document(2, len(feed.embedded), tag=0)])
        rows.cast_column("tag", datasets.ClassLabel(names=names)).to_parquet(feed.folder / "a.parquet")
        feed.run()
    table = open_table(feed.out)
    assert {table.classes["tag"][row["tag"]] for row in by_id(table.rows())["d1"]} == {"yes"}


def test_a_document_moves_to_another_split_without_the_model(feed):
    feed.write("train.jsonl", DOCUMENTS[:6])
    feed.write("test.jsonl", DOCUMENTS[6:])
    feed.run()
    feed.write("train.jsonl", DOCUMENTS[:5])
    feed.write("test.jsonl", DOCUMENTS[5:])
    feed.run()
    assert (feed.embedded, feed.count()) == ([], (0, 1, 0, 0))
    views = [open_table(feed.out, split=split).changes(since=1).to_pylist() for split in (None, "train", "test")]
    assert views == [[{"doc_id": "d5", "change": change}] for change in ("changed", "removed", "added")]


def test_a_document_that_turns_up_elsewhere_is_not_held_twice_while_removals_wait(feed):
    feed.write("a.jsonl", DOCUMENTS)
    feed.run()
    feed.follow()
    (feed.folder / "a.jsonl").unlink()
    feed.write("x.jsonl", DOCUMENTS[:5])
    unfinished = feed.write("y.jsonl.part", DOCUMENTS[6:])
    feed.run()
    assert (manifest(feed.out)["waiting_for"], feed.follow()) == (["y.jsonl.part"], {})
    assert "already up to date" in feed.run()
    unfinished.rename(feed.folder / "y.jsonl")
    feed.run()
    assert (feed.embedded, feed.follow()) == ([], {"d5": "removed"})
    feed.assert_like_fresh([*DOCUMENTS[:5], *DOCUMENTS[6:]])


def test_damaged_rows_are_not_copied_and_only_lost_ones_are_embedded_again(feed):
    feed.write("a.jsonl", [document(number) for number in range(40)])
    feed.run()
    first = feed.out / "data" / min(shards(feed.out))
    lost = len(by_id(pq.read_table(first)))
    flip_vector(first)
    now = [document(number) for number in reversed(range(40))]
    feed.write("a.jsonl", now)
    assert f"{first.name} is damaged" in feed.refuse()
    first.unlink()
    feed.run()
    assert 0 < len(feed.embedded) == lost < 40
    feed.assert_like_fresh(now)


@pytest.mark.parametrize("damage", ["remove", "cut"])
def test_a_lost_index_is_built_again(feed, damage):
    feed.write("a.jsonl", DOCUMENTS[:6])
    feed.write("b.jsonl", DOCUMENTS[6:])
    feed.run()
    (index,) = feed.out.glob(".wordtable/runs/*.documents.parquet")
    index.unlink() if damage == "remove" else index.write_bytes(index.read_bytes()[:-20])
    feed.run(feed.list_ids("drop_ids", ["d0"]))
    feed.write("b.jsonl", DOCUMENTS[:5:-1])
    feed.run()
    assert feed.embedded == []
    feed.assert_like_fresh(DOCUMENTS[1:])


@pytest.mark.parametrize("version", [1, 2, 3])
def test_an_older_table_gains_reuse_with_its_first_update(version, tmp_path, monkeypatch):
    monkeypatch.chdir(shutil.copytree(ROOT / f"tests/stored/format-{version}", tmp_path / "stored"))
    keys = ["corpus.path=corpus.txt", "model.name=model", "model.precision=fp32", "output.shard_bytes=20"]
    keys += ["output.dir=extract", "output.update=sync"]
    before = open_table("extract").vectors()
    stage(*keys)
    corpus = tmp_path / "stored/corpus.txt"
    corpus.write_text(f"A new bank\n{corpus.read_text()}")
    stage(*keys)
    table = open_table("extract")
    assert (table.manifest["updates"][-1]["documents_embedded"], table.version) == (1, 2)
    assert (table.vectors()[3:] == before).all()
