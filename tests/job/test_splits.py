"""One job makes a data set with several splits, and with the names of its classes."""

import json

import datasets
import numpy as np
import pytest
from huggingface_hub import DatasetCard

from tests.job.nights import records
from tests.job.tables import manifest
from tests.running import refusal, stage
from tests.texts import LINES
from wordtable import WordtableError, open_table
from wordtable.settings import splits
from wordtable.settings.declare import set_keys
from wordtable.settings.schema import Settings
from wordtable.settings.sweeps import require_one_projection

TAGS = ["corpus.words_column=tokens", "corpus.keep_columns=[tags]"]


def load(out, tmp_path):
    return datasets.load_dataset(str(out), cache_dir=str(tmp_path / "cache"))


def files_by_split(out):
    ids = {split: open_table(out, split=split).rows(["doc_id"])["doc_id"] for split in open_table(out).splits}
    return {split: sorted({name.partition(":")[0] for name in names.to_pylist()}) for split, names in ids.items()}


def read_names(out, column="tags"):
    table = open_table(out)
    return [
        None if number in (None, -1) else table.classes[column][number] for number in table.rows()[column].to_pylist()
    ]


def test_the_names_of_splits_are_those_of_datasets():
    assert {str(name): words for name, words in datasets.data_files.SPLIT_KEYWORDS.items()} == splits.KEYWORDS
    for separator in datasets.data_files.NON_WORDS_CHARS:
        assert splits.recognize_split(f"my{separator}dev{separator}x") == "validation"


@pytest.mark.parametrize(
    ("names", "right"),
    [
        ("test.jsonl en-ud-dev.jsonl wnut17train.jsonl", "train validation test"),
        ("train/test.jsonl valid/a.jsonl", "train validation"),
        ("dev.jsonl test.jsonl", "validation test"),
        ("train.jsonl latest.jsonl", "train"),
    ],
)
def test_files_that_are_named_for_splits_become_them(names, right, nights, tmp_path):
    for seed, name in enumerate(names.split()):
        nights.write(name, records(seed, 4))
    nights.run("output.update=null")
    table = open_table(nights.out)
    loaded = load(nights.out, tmp_path)
    assert list(loaded) == table.splits == right.split()
    assert [word for split in loaded.values() for word in split["word"]] == table.rows()["word"].to_pylist()
    assert sorted(doc_index := table.rows()["doc_index"].to_pylist()) == doc_index
    assert len(set(doc_index)) == 4 * len(names.split())
    assert nights.ask("verify")[0] == 0
    assert "already complete" in nights.run("output.update=null")


def test_a_mapping_gives_each_split_its_files(base, nights, out):
    for seed, name in enumerate(["café.jsonl", "b 1.jsonl", "more/c.jsonl"]):
        nights.write(name, records(seed, 2))
    at = nights.folder
    right = {"train": ["café.jsonl", "more/c.jsonl"], "held_out": ["b 1.jsonl"]}
    job = [*base, f"output.dir={out}"]
    stage(*job, f"corpus.splits={{held_out:{at}/b*.jsonl,train:[{at}/café.jsonl,{at}/more]}}")
    assert files_by_split(out) == right
    assert str(at) not in (out / "_manifest.json").read_text() + (out / "README.md").read_text()
    job.append(f"corpus.path={at}")
    assert stage(*job, "corpus.splits={held_out:b 1.jsonl,train:[café.jsonl,more]}") == 0
    assert "is now in the split test" in refusal(*job, "corpus.splits={test:b 1.jsonl,train:[café.jsonl,more]}")
    assert "café.jsonl to no split" in refusal(*job, "corpus.splits={test:b 1.jsonl,train:more}")
    assert "to train and test" in refusal(*job, "corpus.splits={test:more,train:[*.jsonl,more]}")
    assert "cannot have 'a-b'" in refusal(*job, "corpus.splits={a-b:more}")
    stage(*job, "corpus.splits=false", "output.overwrite=true")
    assert [one["split"] for one in DatasetCard.load(out / "README.md").data.configs[0]["data_files"]] == ["train"]
    assert [path.name[:6] for path in (out / "data").iterdir()] == ["train-"] * len(manifest(out)["shards"])


def test_a_table_of_one_split_stays_one_and_one_split_can_be_chosen(nights, base, tmp_path):
    nights.write("train.jsonl", records(0, 2))
    nights.write("test.jsonl", records(1, 2))
    nights.run("corpus.splits=false")
    nights.write("dev.jsonl", records(2, 2))
    nights.run()
    assert files_by_split(nights.out) == {"train": ["dev.jsonl", "test.jsonl", "train.jsonl"]}
    stage(*base, f"corpus.path={nights.folder}", "corpus.split=validation", f"output.dir={tmp_path}/dev")
    assert files_by_split(tmp_path / "dev") == {"train": ["dev.jsonl"]}


def test_updates_follow_the_splits(nights, tmp_path):
    nights.write("train/a.jsonl", records(0, 3))
    nights.write("test/b.jsonl", records(1, 3))
    nights.run()
    moved = nights.write("train/c.jsonl", records(2, 3))
    nights.write("dev/d.jsonl", records(3, 3))
    nights.run()
    moved.rename(nights.folder / "test/c.jsonl")
    nights.run()
    right = {"train": ["train/a.jsonl"], "validation": ["dev/d.jsonl"], "test": ["test/b.jsonl", "test/c.jsonl"]}
    assert files_by_split(nights.out) == right
    rows = open_table(nights.out).rows()
    assert nights.ask("compact")[0] == nights.ask("verify")[0] == 0
    assert [shard["split"] for shard in manifest(nights.out)["shards"]] == list(right)
    assert open_table(nights.out).rows() == rows
    assert load(nights.out, tmp_path).num_rows == nights.read_status()[1]["splits"]
    assert [run["words"] > 0 for run in manifest(nights.out)["runs"]] == [
        True,
        True,
        False,
        False,
    ]  # the move is copied
    nights.write("other.jsonl", records(4, 1))
    assert "match none or several: other.jsonl" in nights.refuse()


def test_a_file_of_the_user_that_is_named_like_a_shard_is_left_alone(nights):
    nights.write("train.jsonl", records(0, 2))
    nights.run()
    own = nights.out / "data/test-00000-of-00001.parquet"
    own.write_text("mine")
    nights.write("train2.jsonl", records(1, 2))
    nights.run()
    nights.write("test.jsonl", records(2, 2))
    assert "is not part of its table" in nights.refuse("corpus.splits=true")
    assert own.read_text() == "mine"


def test_the_projection_is_fitted_on_train_and_a_lost_shard_is_redone(nights, base, tmp_path):
    nights.write("train.txt", "\n".join(LINES))
    nights.write("test.txt", "1 2 3 4 5 6 7 8 9 ? ! (\n" * 3)
    keys = ["output.update=null", "output.dim=4"]
    nights.run(*keys)
    stage(*base, *keys, f"corpus.path={nights.folder}/train.txt", f"output.dir={tmp_path}/alone")
    assert open_table(nights.out, split="train").vectors() == pytest.approx(open_table(tmp_path / "alone").vectors())
    before = open_table(nights.out).vectors()
    next(nights.out.glob("data/test-*")).unlink()
    nights.run(*keys)
    assert np.array_equal(open_table(nights.out).vectors(), before)
    stage("stage=types", f"table.path={nights.out}", "table.split=test", f"output.dir={tmp_path}/types")
    assert set(open_table(tmp_path / "types").rows()["count"].to_pylist()) == {3}
    with pytest.raises(WordtableError, match=r"has no split dev\. It has train, test"):
        open_table(nights.out, split="dev")


@pytest.mark.parametrize(
    ("key", "values"), [("corpus.split", ["train", "test"]), ("corpus.path", ["a.dev.c", "test/b"])]
)
def test_a_sweep_may_not_fit_a_projection_for_each_split(key, values):
    def sweep(**more):
        return [set_keys(Settings(), {key: value, "output.dir": value} | more) for value in values]

    require_one_projection(sweep())
    with pytest.raises(WordtableError, match=r"corpus\.splits?\b"):
        require_one_projection(sweep(**{"output.dim": 8}))


def test_text_tags_become_classes_that_an_update_never_renumbers(nights, tmp_path):
    keys = [*TAGS, "corpus.class_columns=[tags]"]
    nights.write("train.jsonl", [{"tokens": ["the", "sea"], "tags": ["O", "LOC"]}])
    nights.write("test.jsonl", [{"tokens": ["old", "man"], "tags": ["", "PER"]}])
    nights.run(*keys)
    assert load(nights.out, tmp_path)["train"].features["tags"].names == ["LOC", "O", "PER"]
    nights.write("train2.jsonl", [{"tokens": ["a", "b"], "tags": ["ART", "O"]}])
    nights.run(*keys)
    train = load(nights.out, tmp_path)["train"]
    assert train.features["tags"].names == ["LOC", "O", "PER", "ART"]
    assert train["tags"] == [1, 0, 3, 1]
    assert read_names(nights.out) == ["O", "LOC", "ART", "O", None, "PER"]
    assert "which is not kept" in nights.refuse("corpus.class_columns=[x]", "output.overwrite=true")


def make_tagged(names, tags):
    label = datasets.ClassLabel(names=names)
    features = {"tokens": datasets.List(datasets.Value("string")), "tags": datasets.List(label), "topic": label}
    return datasets.Dataset.from_dict(
        {"tokens": [["the", "old", "man"]], "tags": [tags], "topic": [1]}, datasets.Features(features)
    )


@pytest.mark.parametrize("source", ["saved", "parquet", "dataset"])
def test_a_class_label_keeps_its_names_even_where_files_number_them_otherwise(source, base, out, tmp_path):
    other = ["O", "PER", "LOC"] if source == "dataset" else ["LOC", "O", "PER"]  # a data set has one numbering
    tags = [other.index("O"), -1, other.index("PER")]
    parts = {"train": make_tagged(["O", "PER", "LOC"], [0, 2, 1]), "test": make_tagged(other, tags)}
    keys = ["corpus.words_column=tokens", "corpus.keep_columns=[tags,topic]", "corpus.split=all", f"output.dir={out}"]
    if source == "saved":
        datasets.DatasetDict(parts).save_to_disk(tmp_path / "in")
    else:
        for name, part in parts.items():
            part.to_parquet(tmp_path / f"in/{name}.parquet")
    stage(*base, *keys, f"corpus.{'dataset' if source == 'dataset' else 'path'}={tmp_path}/in")
    loaded = load(out, tmp_path)
    assert loaded["test"].features["tags"].names == loaded["train"].features["topic"].names == ["O", "PER", "LOC"]
    assert read_names(out) == ["O", "LOC", "PER", "O", None, "PER"]
    assert read_names(out, "topic") == ["PER"] * 3 + [other[1]] * 3
    assert json.loads((out / "_manifest.json").read_text())["splits"] == ["train", "test"]
