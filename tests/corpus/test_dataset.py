"""`corpus.dataset`, on local folders laid out as the hub's repositories are."""

import pytest

from tests.advice import follow_advice
from tests.corpus.files import put, read, refusal, save, texts, texts_by

CELLS = ["NA", "null", "007", "1e3", "True"]


def card(folder, *lines):
    put(folder / "README.md", "\n".join(["---", *lines, "---", ""]))


@pytest.mark.parametrize(
    "name", ["train.csv", "train.tsv", "train.jsonl", "train.json", "train.csv.gz", "train.parquet"]
)
@pytest.mark.parametrize("cells", [CELLS, ["007", "1.50"], ["2024-01-05", "2024-01-06"]], ids=lambda cells: cells[0])
def test_cells_are_never_retyped(tmp_path, name, cells):
    save(tmp_path / name, [{"text": cell, "note": cell} for cell in cells])
    documents = read(dataset=str(tmp_path), keep_columns=("note",))
    assert [(document.text, *document.kept) for document in documents] == [(cell, cell) for cell in cells]


@pytest.mark.parametrize("features", [[], ["dataset_info:", "  features:", "  - {name: text, dtype: string}"]])
def test_a_card_with_options_for_the_reader_is_obeyed(tmp_path, features):
    put(tmp_path / "a.csv", "# made in 2024\ntext\n" + "\n".join(CELLS))
    card(tmp_path, "configs:", "- {config_name: default, data_files: a.csv, skiprows: 1}", *features)
    assert texts(dataset=str(tmp_path)) == CELLS


def test_a_card_can_say_where_in_a_json_file_the_records_are(tmp_path):
    put(tmp_path / "a.json", '{"version": 1, "data": [{"text": "a"}, {"text": "b"}]}')
    card(tmp_path, "configs:", "- {config_name: default, data_files: a.json, field: data}")
    assert texts(dataset=str(tmp_path)) == ["a", "b"]


def test_splits(tmp_path):
    for split in ("train", "test"):
        save(tmp_path / "data" / f"{split}-00000-of-00001.parquet", [{"text": split}])
    assert texts(dataset=str(tmp_path)) == ["train"]
    assert texts(dataset=str(tmp_path), split="test") == ["test"]
    assert "one of train, test" in refusal(dataset=str(tmp_path), split="dev")
    everything = texts(dataset=str(tmp_path), split="train") + texts(dataset=str(tmp_path), split="test")
    assert follow_advice(texts_by, f"corpus.dataset={tmp_path}", "corpus.split=dev") == {"corpus.split": everything}


def test_subsets(tmp_path):
    for language in ("en", "fr"):
        save(tmp_path / f"{language}.jsonl", [{"text": language}])
    card(tmp_path, "configs:", *(f"- {{config_name: {name}, data_files: {name}.jsonl}}" for name in ("en", "fr")))
    assert texts(dataset=str(tmp_path), subset="fr") == ["fr"]
    assert "corpus.subset" in refusal(dataset=str(tmp_path))


def test_a_missing_column_gets_the_list(tmp_path):
    save(tmp_path / "train.parquet", [{"sentence": "a", "label": 1}])
    assert "'sentence', 'label'" in refusal(dataset=str(tmp_path))


@pytest.mark.parametrize("name", ["train.jsonl.zst", "train.csv.gz", "train.txt.zst", "train.txt.gz"])
def test_a_cut_off_file_is_not_a_shorter_corpus(tmp_path, name):
    lines = [f'{{"text": "{number**3}"}}' for number in range(30_000)]
    path = put(tmp_path / name, "\n".join(["text"] * ("csv" in name) + lines))
    path.write_bytes(path.read_bytes()[:-2000])
    assert f"{name} cannot be read" in refusal(dataset=str(tmp_path), format="text" if ".txt" in name else None)


def test_a_saved_data_set_is_sent_to_corpus_path(tmp_path):
    assert "corpus.path" in refusal(dataset=str(save(tmp_path / "saved", [{"text": "a"}])))


def test_a_split_is_not_passed_over_in_silence_beside_a_path(tmp_path):
    for split in ("train", "test"):
        save(tmp_path / f"{split}.csv", [{"text": split}])
    assert texts(tmp_path, split="test") == ["test"]
    assert "dev" in refusal(tmp_path, split="dev")


def test_a_cache_that_cannot_be_written_is_named_as_the_cause(tmp_path, monkeypatch):
    put(tmp_path / "in/a.txt", "word")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", put(tmp_path / "file", "") / "cache")
    message = refusal(dataset=str(tmp_path / "in"))
    assert "cache" in message
    assert "hf auth login" not in message
