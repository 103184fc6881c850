"""A table that release 0.3 began goes on with that release's joins, sentences and words of a pair."""

import pytest

from tests.corpus.files import put, tuples
from tests.plain import assert_exact, vectors
from tests.running import refusal, stage
from wordtable import WordEmbedder, open_table


@pytest.fixture
def grow(tiny, tmp_path, monkeypatch):
    """Gives the rows of a table that got the same text twice: under the rules of release 0.3, and in an update."""

    def run(text, *keys, model=tiny):
        (tmp_path / "in").mkdir()
        job = [f"corpus.path={tmp_path}/in", f"model.name={model}", "model.precision=fp32", "output.update=append"]
        job += [f"output.dir={tmp_path}/out", *keys]
        put(tmp_path / "in/a.txt", text)
        with monkeypatch.context() as earlier:
            earlier.setattr("wordtable.job.kinds.embedding.RULES_VERSION", 1)
            stage(*job)
        put(tmp_path / "in/b.txt", f"\n{text}")
        stage(*job)
        return open_table(tmp_path / "out").rows()

    return run


def test_records_are_joined_as_before(grow, byte_level):
    rows = grow("the \nsea\n.\n", "corpus.context=file", model=byte_level)
    assert_exact(vectors(rows), vectors(WordEmbedder(byte_level, precision="fp32").embed(["the  sea ."] * 2)))


def test_sentences_end_as_before_also_for_the_tables_embedder(grow, tmp_path):
    text = "we sat. it was e.g. Old."
    before = ["we sat. it was e.g.", "Old."]
    rows = grow(text, "stage=documents", "documents.unit=sentence", "documents.text=true")
    assert rows["text"].to_pylist() == before * 2
    assert WordEmbedder.from_table(tmp_path / "out").embed_documents([text])["text"].to_pylist() == before


def test_a_side_without_spaces_stays_one_word(grow):
    assert (
        tuples(grow("sea ||| 今天在河边散步。", "stage=align"), "target_index", "target")
        == [(0, "今天在河边散步。")] * 2
    )


def test_a_table_with_a_text_over_the_limit_in_bytes_can_grow(tiny, tmp_path, monkeypatch):
    path = put(tmp_path / "a.txt", "the old man and the sea\n")
    job = [f"corpus.path={path}", f"model.name={tiny}", "model.static=true", "output.update=append"]
    stage(*job, f"output.dir={tmp_path}/out")
    monkeypatch.setattr("wordtable.corpus.plan.files.MAX_TEXT_BYTES", 10)
    put(path, "the old man and the sea\nthe end\n")
    stage(*job, f"output.dir={tmp_path}/out")
    assert len(open_table(tmp_path / "out")) == 8
    put(path, "the old man and the sea\nthe end\nand a long new line\n")
    assert "a.txt:3: a record is larger" in refusal(*job, f"output.dir={tmp_path}/out")
