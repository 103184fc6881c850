"""What people share holds no absolute path, no secret and no text of a skipped record."""

import json
import shutil

import pyarrow.parquet as pq
import pytest

from tests.running import refusal, stage
from tests.texts import LINES, ROOT
from wordtable import open_table
from wordtable.runtime.logs import safe

PATH, TOKEN, RECORD = "marked-path", "hf_markedToken", "markedrecord"
BROKEN = [f'{{"text": "{RECORD}', json.dumps({"text": [RECORD], "day": 1}), json.dumps({RECORD: RECORD}), f'"{RECORD}"']


def find_marks(folder):
    """List the marks in each file, reading Parquet both as bytes and as rows."""
    found = []
    for path in (path for path in folder.rglob("*") if path.is_file()):
        content = path.read_bytes()
        if path.suffix == ".parquet":
            content += str(pq.read_table(path).to_pydict()).encode()
        is_shared = ".wordtable" not in path.relative_to(folder).parts
        marks = (PATH, TOKEN, RECORD) if is_shared else (TOKEN,)
        found += [f"{path.relative_to(folder)}: {mark}" for mark in marks if mark.encode() in content]
    return found


@pytest.mark.slow
def test_every_kind_of_output(tiny, tmp_path, logged, capsys):
    home, out = tmp_path / PATH, tmp_path / "out"
    shutil.copytree(tiny, home / "model")
    (home / "in").mkdir()
    records = [json.dumps({"text": line, "day": day}) for line in LINES for day in range(2)]
    (home / "in/a.jsonl").write_text("\n".join([*records, *BROKEN]) + "\n")
    (home / "in/b.parquet").write_text(RECORD)
    (home / "words.txt").write_text("the\nbank\n")
    (home / "pairs.txt").write_text("the\tbank\t1\nold\tman\t5\nsea\triver\t7\n")
    corpus = [f"corpus.path={home}/in", "corpus.max_bad_records=9", "corpus.max_bad_files=1"]
    model = [f"model.name={home}/model", f"model.tokenizer_options={{token:{TOKEN}}}"]
    extract = [*corpus, *model, "corpus.keep_columns=[day]", "output.update=append", "output.dim=4"]
    stage(*extract, f"output.dir={home}/table")
    (home / "in/c.jsonl").write_text("\n".join([records[0], *BROKEN]) + "\n")
    stage(*extract, f"output.dir={home}/table")
    table, types = f"table.path={home}/table", f"table.path={home}/types"
    stage("stage=types", table, f"output.dir={home}/types")
    runs = {
        "only": [*corpus, *model, f"words.only={home}/words.txt", f"output.projection={home}/table"],
        "means": ["stage=types", *corpus, *model],
        "vocab": ["stage=vocab", *model, f"vocab.words={home}/words.txt"],
        "compare": ["stage=compare", table, "compare.by=day"],
        "senses": ["stage=senses", table, "senses.by=day"],
        "evaluate": ["stage=evaluate", *model, "evaluate.task=similarity", f"evaluate.path={home}/pairs.txt"],
        "audit": ["stage=audit", *corpus, *model],
        "trained": ["stage=train_tokenizer", *corpus, f"tokenizer.keep_whole={home}/words.txt"],
        "converted": ["stage=convert_tokenizer", f"tokenizer.path={home}/model", model[1]],
        "adapted": ["stage=adapt_model", *model, f"tokenizer.keep_whole={home}/words.txt"],
        **{kind: ["stage=export", types, f"export.format={kind}"] for kind in ("word2vec", "projector", "npy")},
    }
    for name, keys in runs.items():
        assert stage(*keys, f"output.dir={out}/{name}") == 0
    for name in ("table", "types"):
        shutil.copytree(home / name, out / name)
    assert open_table(out / "table").manifest["bad_records"] == 8
    assert find_marks(out) == []
    assert TOKEN not in logged.text + capsys.readouterr().out


def test_a_token_does_not_make_another_table_and_a_models_path_is_still_found(tiny, tmp_path, capsys):
    model = shutil.copytree(tiny, tmp_path / PATH / "model")
    job = [f"corpus.path={ROOT}/examples/sample.txt", f"model.name={model}", f"output.dir={tmp_path}/out"]
    stage(*job, f"model.tokenizer_options={{token:{TOKEN}}}")
    stage(*job, "model.tokenizer_options={token:hf_renewed}")
    assert "already complete" in capsys.readouterr().out
    assert find_marks(tmp_path / "out") == []
    assert open_table(tmp_path / "out").manifest["model"]["name"] == ".../model"
    query = ["stage=neighbors", f"table.path={tmp_path}/out", "neighbors.text=The [bank]"]
    assert stage(*query) == 0
    shutil.rmtree(tmp_path / "out/.wordtable")
    assert "model.name" in refusal(*query)
    assert stage(*query, f"model.name={model}") == 0


def test_an_update_takes_all_three_out_of_an_older_table(tmp_path):
    home = shutil.copytree(ROOT / "tests/stored/format-2/causal", tmp_path / PATH)
    for name in ("_manifest.json", ".wordtable/job.json", ".wordtable/config.json", "README.md"):
        text = (home / "extract" / name).read_text().replace(': "model"', f': "{home}/model"')
        text = text.replace('tokenizer_options": null', f'tokenizer_options": {{"token": "{TOKEN}"}}')
        text = text.replace('reports": []', f'reports": ["a.txt:9: it holds {RECORD}"]')
        (home / "extract" / name).write_text(text)
    assert len(find_marks(home / "extract")) == 6
    (home / "incoming/b.txt").write_text("A river.")
    job = [f"corpus.path={home}/incoming", f"model.name={home}/model", f"model.tokenizer_options={{token:{TOKEN}}}"]
    stage(*job, "model.precision=fp32", "output.update=append", f"output.dir={home}/extract")
    assert find_marks(home / "extract") == []


@pytest.mark.parametrize(
    ("key", "first", "second"),
    [
        ("words.pattern", r"https://\S+?\.pdf", r"https://\S+?\.html"),
        ("words.pattern", r"\w+://a@\S+", r"\w+://b@\S+"),
        ("model.prefix", "see https://a.org/?q=old", "see https://a.org/?q=man"),
    ],
)
def test_text_that_looks_like_a_credential_is_compared_whole(key, first, second, tiny, tmp_path):
    job = [f"corpus.path={ROOT}/examples/sample.txt", f"model.name={tiny}", f"output.dir={tmp_path}/out"]
    stage(*job, f"{key}={first}")
    assert open_table(tmp_path / "out").manifest["settings"][key] == first
    assert f"{key} was" in refusal(*job, f"{key}={second}")


def test_a_message_keeps_a_pattern_and_loses_a_signature():
    assert safe(r"words.pattern was https://\S+?\.pdf") == r"words.pattern was https://\S+?\.pdf"
    assert safe("403 for https://host/a?X-Amz-Signature=abc today") == "403 for https://host/a today"
