import json

import pytest

from tests.running import stage
from tests.texts import SAMPLE

AWKWARD_WORDS = ["New York", "New_York", "a\tb", "c\nd", "e\rf", "g\u2028h", "", " ", "x", "x", "x#2", "\\n", "é😀"]


@pytest.fixture(scope="session")
def tables(tiny, tmp_path_factory):
    """A folder with the sample as occurrences and as types, and a table of awkward words."""
    folder, model = tmp_path_factory.mktemp("tables"), f"model.name={tiny}"
    sample = [f"corpus.path={SAMPLE}", model, "output.shard_bytes=200"]
    stage(*sample, "output.context_chars=10", f"output.dir={folder}/occurrences")
    stage(*sample, "stage=types", f"output.dir={folder}/types")
    (folder / "words.jsonl").write_text(json.dumps({"words": AWKWARD_WORDS}))
    awkward = [f"corpus.path={folder}/words.jsonl", "corpus.words_column=words", "output.dtype=float16"]
    stage(*awkward, model, f"output.dir={folder}/awkward")
    return folder
