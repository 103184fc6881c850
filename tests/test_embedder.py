import pytest

from tests.plain import assert_exact, vectors
from tests.running import stage
from tests.texts import LINES, SAMPLE
from wordtable import WordEmbedder, WordtableError, open_table


@pytest.fixture(scope="module")
def embedder(tiny):
    return WordEmbedder(tiny, precision="fp32", context_chars=5)


def test_it_gives_what_the_stage_gives(embedder, tiny, tmp_path):
    keys = ["model.precision=fp32", "output.context_chars=5"]
    stage(f"corpus.path={SAMPLE}", f"model.name={tiny}", f"output.dir={tmp_path}", *keys)
    stored, table = open_table(tmp_path).rows(), embedder.embed(iter(LINES))
    assert table.column_names == stored.column_names
    assert table.drop_columns(["doc_id", "embedding"]) == stored.drop_columns(["doc_id", "embedding"])
    assert_exact(vectors(table), vectors(stored))


def test_text_and_given_words_mix_and_empty_documents_keep_their_index(embedder):
    table = embedder.embed(["one, two", [], "", ["New York", "", "x"]])
    assert table["word"].to_pylist() == ["one", ",", "two", "New York", "", "x"]
    assert table["doc_index"].to_pylist() == [0, 0, 0, 3, 3, 3]
    assert table["word_index"].to_pylist() == [0, 1, 2, 0, 1, 2]
    assert table["context"].to_pylist()[:3] == ["one, two"] * 3


@pytest.mark.parametrize("documents", [[], [""], [[]], ["\u200b"]])
def test_nothing_to_embed_still_gives_the_columns(embedder, documents):
    assert embedder.embed(documents).schema == embedder.embed(["a"]).schema


@pytest.mark.parametrize(
    ("documents", "says"),
    [
        ("text", r"embed\(\[text\]\)"),
        (["a", None], "Document 1"),
        ([["a", 2]], "Document 0"),
        (["\ud800"], "surrogate"),
    ],
)
def test_what_is_no_document_is_refused(embedder, documents, says):
    with pytest.raises(WordtableError, match=says):
        embedder.embed(documents)
