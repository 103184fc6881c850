"""What people share holds no absolute path, no secret, no skipped record, and no list of a corpus's words."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from tests.running import stage
from tests.texts import LINES, ROOT
from tests.tokenizer_tools.workshop import KINDS, REVIEWS

PASSWORD = "xqjzvhunter"
MARKS = ["markedpath", "markedtoken", "markedrecord"]


def read_all(folder):
    """Give the text of each file, with Parquet files decoded."""
    paths = [path for path in folder.rglob("*") if path.is_file()]
    texts = {path.name: path.read_bytes().decode(errors="replace") for path in paths}
    return texts | {path.name: str(pq.read_table(path).to_pylist()) for path in paths if path.suffix == ".parquet"}


def find(folder, *marks):
    return [(name, mark) for name, text in read_all(folder).items() for mark in marks if mark in text]


@pytest.mark.parametrize("kind", KINDS)
def test_a_trained_tokenizer_does_not_list_its_corpus(shop, kind):
    folder = shop.train(kind, corpus=[*REVIEWS.read_text().splitlines(), f"my password is {PASSWORD}"])
    assert not find(folder, PASSWORD)


def test_the_word_counts_of_a_stored_tokenizer_are_not_passed_on(shop):
    old = shutil.copytree(ROOT / "tests/stored/format-2/tokenizer", shop.fresh())
    assert "training.json" not in read_all(shop.convert(old))
    shop.run("stage=train_tokenizer", f"corpus.path={REVIEWS}", f"output.dir={old}", "output.overwrite=true")
    assert not (old / "training.json").exists()


def test_no_output_has_a_path_a_token_or_a_skipped_record(tiny, tmp_path):
    home = tmp_path / "markedpath"
    model = shutil.copytree(tiny, home / "model")
    config = json.loads((model / "config.json").read_text())
    private = {"_name_or_path": str(model), "train_file": f"{home}/a.jsonl", "use_auth_token": "markedtoken"}
    (model / "config.json").write_text(json.dumps(config | private))
    records = [json.dumps({"text": line, "side": "ab"[n % 2]}) for n, line in enumerate(LINES * 20) if line.strip()]
    (home / "a.jsonl").write_text("\n".join([*records, '{"text": "markedrecord markedrecord']))
    (home / "keep.txt").write_text("riverbank\n")
    corpus = [f"corpus.path={home}/a.jsonl", "corpus.max_bad_records=1"]
    token = "model.tokenizer_options={token:markedtoken}"
    keep = f"tokenizer.keep_whole={home}/keep.txt"
    table = f"table.path={home}/table"
    stage(*corpus, f"model.name={model}", token, "corpus.keep_columns=[side]", f"output.dir={home}/table")
    runs = [
        ["stage=train_tokenizer", *corpus, keep],
        ["stage=convert_tokenizer", *corpus, keep, token, f"tokenizer.path={model}"],
        ["stage=adapt_model", *corpus, keep, token, f"model.name={model}"],
        ["stage=audit", *corpus, token, f"model.name={model}"],
        ["stage=audit", *corpus, f"tokenizer.path={model}/tokenizer.json"],
        ["stage=compare", table, "compare.by=side"],
        *(["stage=export", table, f"export.format={form}"] for form in ("word2vec", "projector", "npy")),
    ]
    for number, overrides in enumerate(runs):
        stage(*overrides, f"output.dir={home}/{number}")
        assert not find(home / str(number), *MARKS), overrides
