"""What its owner adds to a table's card stays, while the card follows the table."""

import pytest
from huggingface_hub import DatasetCard

from tests.running import stage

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
