"""What its owner adds to a table's card stays, while the card follows the table."""

import importlib
import re

import pytest
from huggingface_hub import DatasetCard

from tests.running import refusal, stage
from tests.texts import SAMPLE
from wordtable import open_table

OWN = "\n## Citation\n\nPlease cite us, café.\n\n```json\n{}\n```\n"


def edit_by_hand(path):
    text = path.read_text().replace("tags:", "license: cc-by-4.0\ntags:") + OWN
    path.write_bytes(text.replace("\n", "\r\n").encode())


def edit_with_the_hubs_library(path):
    card = DatasetCard.load(path)
    card.data.license = "cc-by-4.0"
    card.text += OWN
    card.save(path)


@pytest.mark.parametrize("edit", [edit_by_hand, edit_with_the_hubs_library])
@pytest.mark.parametrize("change", [[], ["output.overwrite=true", "output.dtype=float16"]], ids=["append", "replace"])
def test_a_licence_and_a_citation_are_kept(edit, change, tiny, tmp_path):
    job = [f"corpus.path={tmp_path}/a.txt", f"model.name={tiny}", "model.precision=fp32", "output.update=append"]
    (tmp_path / "a.txt").write_text("the bank\n")
    stage(*job, f"output.dir={tmp_path}/out")
    edit(tmp_path / "out/README.md")
    first = DatasetCard.load(tmp_path / "out/README.md")
    (tmp_path / "a.txt").write_text("the bank\nthe old man\n")
    stage(*job, *change, f"output.dir={tmp_path}/out")
    stage(*job, *change, f"output.dir={tmp_path}/fresh")
    card, fresh = (DatasetCard.load(tmp_path / name / "README.md") for name in ("out", "fresh"))
    assert card.data.license == "cc-by-4.0"
    assert card.data.configs[0]["description"] != first.data.configs[0]["description"]
    text = card.text.replace("\r\n", "\n").replace("in 2 shards", "in 1 shard")
    assert text.strip() == (fresh.text + OWN).strip()


@pytest.fixture
def job(tiny, tmp_path):
    return [f"corpus.path={SAMPLE}", f"model.name={tiny}", "model.precision=fp32", f"output.dir={tmp_path}/out"]


def test_the_cards_keys_may_change_on_any_rerun(job, tmp_path):
    text = "A row for each word: ${of} *ours*.\n\n---\nlicense: none"
    stage(*job, "card.license=mit", "card.language=[no,en]", f"card.text={text}")
    stage(*job, "card.license=cc-by-4.0")
    card = DatasetCard.load(tmp_path / "out/README.md")
    assert (card.data.license, card.data.language) == ("cc-by-4.0", ["no", "en"])
    assert card.text.index(text) < card.text.index("A row for each occurrence")
    stage(*job, "card.text=''")
    assert "ours" not in DatasetCard.load(tmp_path / "out/README.md").text


def test_the_card_says_how_to_restore_int8(job, tmp_path, monkeypatch):
    stage(*job, "output.dtype=int8")
    monkeypatch.setattr("datasets.config.HF_DATASETS_CACHE", tmp_path / "cache")
    code = re.search("```python\n(.*?)```", (tmp_path / "out/README.md").read_text(), re.DOTALL)[1]
    names = {name: importlib.import_module(name) for name in ("datasets", "wordtable", "json", "pandas", "duckdb")}
    exec(code.replace("TABLE", str(tmp_path / "out")), names)
    assert names["vectors"] == pytest.approx(open_table(tmp_path / "out").vectors()[:100])


def test_an_export_for_the_hub_has_the_table_and_nothing_else(job, tmp_path):
    stage(*job, "output.dim=4", "card.license=mit")
    hub = tmp_path / "hub"
    export = ["stage=export", "export.format=hub", f"table.path={tmp_path}/out", f"output.dir={hub}"]
    stage(*export, "card.language=en")
    files = ["README.md", "_manifest.json", "_projection.safetensors", "data", "train-00000-of-00001.parquet"]
    assert sorted(path.name for path in hub.rglob("*")) == files
    assert open_table(hub).rows() == open_table(tmp_path / "out").rows()
    assert stage("stage=verify", f"output.dir={hub}") == 0
    card = DatasetCard.load(hub / "README.md")
    assert (card.data.license, card.data.language) == ("mit", ["en"])
    assert "output.overwrite=true" in refusal(*export)
    stage(*job, "output.shard_bytes=200", "output.overwrite=true")
    stage(*export, "card.language=de", "output.overwrite=true")
    assert open_table(hub).rows() == open_table(tmp_path / "out").rows()
    assert not (hub / "_projection.safetensors").exists()
    (hub / "README.md").write_text((hub / "README.md").read_text() + OWN)
    assert "has edits that the export would overwrite" in refusal(*export, "output.overwrite=true")
    assert "needs a folder of its own" in refusal(*export, "output.overwrite=true", f"output.dir={tmp_path}/out")
