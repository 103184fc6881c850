"""Test rows never join training rows unasked, and a table goes on reading its files as it began to."""

import json
import shutil
from functools import partial

import pytest

from tests.advice import follow_advice
from tests.corpus.files import save
from tests.corpus.test_units import wrap, write_paragraphs
from tests.job.nights import add_to, records
from tests.job.test_splits import files_by_split, read_names
from tests.running import stage
from tests.texts import ROOT
from wordtable import open_table


def make(nights, *keys):
    """Make a new table, and return its files by split."""
    shutil.rmtree(nights.out, ignore_errors=True)
    nights.run("corpus.max_bad_files=0", *keys)
    return files_by_split(nights.out)


def fill(nights, names):
    for seed, name in enumerate(names.split()):
        (nights.folder / name).parent.mkdir(parents=True, exist_ok=True)
        nights.write(name, records(seed, 2))


def parse(splits):
    return {split: sorted(names.split()) for split, names in splits.items()}


@pytest.mark.parametrize(
    "right",
    [
        {"train": "Train.jsonl", "test": "TEST.jsonl"},
        {"train": "myTrainSet.jsonl", "validation": "devel.jsonl", "test": "testset.jsonl"},
        {"train": "x.train.jsonl", "testa": "x.testa.jsonl", "testb": "x.testb.jsonl"},
        {"train": "eval-data/train/a.jsonl", "test": "eval-data/test/a.jsonl"},
        {"train": "test_suite/train.jsonl", "test": "test_suite/test.jsonl"},
        {"train": "train_part1.jsonl train_part2.jsonl", "test": "test_seen.jsonl test_unseen.jsonl"},
        {name: f"data/{name}-00000-of-00001.jsonl" for name in ("train", "extra", "test_seen", "test_unseen")},
        {"train": "valid.jsonl"},
        {"train": "blood_test.jsonl a.jsonl b.jsonl"},
        {"train": "train.jsonl contest.jsonl"},
    ],
    ids=lambda right: next(iter(right.values())),
)
def test_clear_names_need_no_key(right, nights):
    fill(nights, " ".join(right.values()))
    assert make(nights) == parse(right)


@pytest.mark.parametrize(
    "right",
    [
        {"train": "train.jsonl", "test": "test.jsonl", "notes": "notes.jsonl"},
        {"train": "train.jsonl", "test_train": "train-test.jsonl"},
        {"train": "train/a.jsonl train/b.jsonl", "test": "test/a,b.jsonl", "unsup": "unsup/a.jsonl"},
    ],
)
def test_an_odd_file_beside_splits_is_refused(right, nights):
    fill(nights, " ".join(right.values()))
    found = follow_advice(partial(make, nights))
    assert found.pop("corpus.splits") == parse(right)
    assert found == ({"corpus.path": parse(dict(list(right.items())[:2]))} if len(right) > 2 else {})


def test_one_suggestion_gets_past_both_an_odd_name_and_a_bad_file(nights):
    fill(nights, "train.jsonl test.jsonl more.jsonl load.py")
    right = parse({"train": "train.jsonl", "test": "test.jsonl", "more": "more.jsonl"})
    found = follow_advice(partial(make, nights))
    assert found == {"corpus.path corpus.splits": right, "corpus.max_bad_files corpus.splits": right}


def test_articles_that_happen_to_be_named_for_splits(nights):
    fill(nights, names := "Turing_Test.jsonl Train.jsonl a.jsonl b.jsonl c.jsonl")
    assert follow_advice(partial(make, nights)) == {"corpus.splits": parse({"train": names})}


@pytest.mark.parametrize(
    ("split", "right"),
    [("test_seen", "test_seen.jsonl"), ("test", "test_seen.jsonl test_unseen.jsonl"), ("train_1", "train_1.jsonl")],
)
def test_corpus_split_reads_only_the_files_of_that_name(split, right, nights):
    fill(nights, "test_seen.jsonl test_unseen.jsonl train_1.jsonl train_10.jsonl other.jsonl")
    assert make(nights, f"corpus.split={split}") == parse({"train": right})


def test_a_local_data_set_whose_names_datasets_does_not_know(nights):
    fill(nights, "Train.jsonl Test.jsonl")
    found = make(nights, "corpus.path=null", f"corpus.dataset={nights.folder}")
    assert found == {"train": ["Train.jsonl"], "test": ["Test.jsonl"]}


def update(nights, *keys):
    nights.run(*keys)
    return files_by_split(nights.out)


@pytest.mark.parametrize("names", ["train.jsonl test.jsonl", "test.jsonl train.jsonl"])
@pytest.mark.parametrize("keeps_inputs", [True, False])
def test_a_file_of_another_split_that_arrives_later(names, keeps_inputs, nights):
    first, second = names.split()
    path = nights.write(first, records(0, 2))
    nights.run()
    nights.write(second, records(1, 2))
    if not keeps_inputs:
        path.unlink()
    right = {"train": ["train.jsonl"], "test": ["test.jsonl"]}
    # The table's test rows are in train, and can move only if their file is there.
    can_divide = keeps_inputs or first == "train.jsonl"
    assert follow_advice(partial(update, nights)) == ({"corpus.splits": right} if can_divide else {})


def test_whole_numbers_keep_their_values_as_classes(nights):
    save(nights.folder / "a.csv", [{"text": "a", "label": number} for number in reversed(range(12))])
    nights.run("corpus.keep_columns=[label]", "corpus.class_columns=[label]")
    assert open_table(nights.out).rows()["label"].to_pylist() == list(reversed(range(12)))


@pytest.mark.parametrize("ending", ["csv", "jsonl"])
def test_minus_one_is_no_label_only_where_a_split_has_nothing_else(ending, nights):
    def write(name, *labels):
        save(nights.folder / f"{name}.{ending}", [{"text": name[-1], "label": label} for label in labels])

    keys = ["corpus.keep_columns=[label]", "corpus.class_columns=[label]"]
    write("train_a", 1, 0)
    write("test_b", -1, -1)
    nights.run(*keys)
    assert open_table(nights.out).classes["label"] == ["0", "1"]
    documents = open_table(nights.out).by_document(columns=["label"])
    assert documents.collate(list(documents))["label"].flatten().tolist() == [1, 0, -100, -100]
    write("train_c", -1)
    write("test_d", -1)
    nights.run(*keys)
    assert read_names(nights.out, "label") == ["1", "0", "-1", None, None, None]
    write("test_e", -1, 1)
    assert "-1 in 'label' means no label" in nights.refuse(*keys)


def count_documents(nights):
    return open_table(nights.out).manifest["documents"]


def test_a_file_keeps_its_unit_as_it_grows_and_moves(nights):
    short = nights.write("a.txt", "A heading\n\n")
    book = nights.write("b.txt", wrap(write_paragraphs(0)))
    nights.run()
    assert count_documents(nights) == 1 + 8
    add_to(short, prose := wrap(write_paragraphs(1)))
    add_to(book, "\n" + "One line.\n" * 2000)
    nights.run()
    assert count_documents(nights) == (right := 1 + len(prose.replace("\n\n", "\n").splitlines()) + 8 + 1)
    short.rename(nights.folder / "c.txt")
    nights.run()
    assert count_documents(nights) == right


def test_a_moved_file_of_chats_keeps_its_rows(nights):
    path = nights.write("a.jsonl", [{"messages": [{"content": "hi"}, {"content": "no"}]}])
    nights.run("corpus.text_column=messages.content")
    path.rename(nights.folder / "b.jsonl")
    nights.run("corpus.text_column=messages.content")
    assert open_table(nights.out).rows()["doc_id"].to_pylist() == ["b.jsonl:1#0", "b.jsonl:1#1"]


def test_an_overwritten_feed_is_not_told_to_drop_its_rows(nights):
    path = nights.write("today.jsonl", records(0, 20))
    nights.run()
    nights.write("today.jsonl", records(1, 1))
    assert follow_advice(nights.run) == {}
    assert "give it a new name" in nights.refuse()
    path = path.rename(nights.folder / "tuesday.jsonl")
    nights.run()
    assert count_documents(nights) == 21
    nights.write("tuesday.jsonl", records(1, 3))
    nights.run()
    nights.write("tuesday.jsonl", records(1, 1) + records(2, 2))
    assert follow_advice(lambda *keys: nights.run(*keys) and count_documents(nights)) == {
        "output.update output.drop": 23
    }


@pytest.fixture
def old_night(tmp_path, monkeypatch):
    """Runs the nightly command of a table that the third release made."""
    folder = shutil.copytree(ROOT / "tests/stored/format-3", tmp_path / "old")
    monkeypatch.chdir(folder)
    settings = json.loads((folder / "extract-updated/_manifest.json").read_text())["settings"]
    keys = [
        f"{key}={settings[key]}"
        for key in ("model.name", "model.precision", "output.shard_bytes", "output.dtype", "output.dim")
    ]

    def run(*more):
        stage(*keys, "corpus.path=incoming", "output.dir=extract-updated", "output.update=append", *more)
        return open_table("extract-updated")

    run.folder = folder / "incoming"
    return run


def test_a_table_of_the_third_release_goes_on_as_it_was_made(old_night):
    before = old_night().manifest["documents"]
    (old_night.folder / "book.txt").write_text(prose := wrap(write_paragraphs(0)))
    (old_night.folder / "Train.txt").write_text("id\ttext\n1\tthe sea\n")
    (old_night.folder / "notes.md").write_text("Not read then.")
    table = old_night("corpus.max_bad_files=1")
    assert table.manifest["documents"] == before + len(prose.replace("\n\n", "\n").splitlines()) + 2
    assert (table.splits, table.manifest["settings"]["corpus.unit"]) == (["train"], "line")
    (old_night.folder / "Test.txt").write_text("the sea")
    found = follow_advice(lambda *keys: old_night("corpus.max_bad_files=1", *keys).splits)
    assert found == {"corpus.splits": ["train"]}
