"""Tables as pandas frames, and the vectors of pandas and Polars frames."""

import json

import numpy as np
import pandas
import polars
import pytest

from tests.running import stage
from wordtable import WordtableError, open_table, vectors

RECORDS = [
    {"words": ["The", "river"], "tag": ["DET", "NOUN"], "topic": "water", "big": 2**60 + 1},
    {"words": ["A", "bank", "fell"], "tag": ["DET", "NOUN", "VERB"], "topic": None, "big": None},
]


@pytest.fixture(scope="module", params=["float32", "float16", "int8"])
def table(request, tiny, tmp_path_factory):
    folder = tmp_path_factory.mktemp("frames")
    (folder / "a.jsonl").write_text("\n".join(map(json.dumps, RECORDS)))
    corpus = [f"corpus.path={folder}/a.jsonl", "corpus.words_column=words", "corpus.keep_columns=[tag,topic,big]"]
    output = [f"output.dtype={request.param}", "output.extra_vectors=[1]", f"output.dir={folder}/out"]
    stage(*corpus, "corpus.class_columns=[tag,topic]", f"model.name={tiny}", *output)
    return open_table(folder / "out")


def test_classes_become_categories_and_no_value_changes(table):
    frame = table.to_pandas()
    assert list(frame.columns) == table.schema.names
    assert list(frame["tag"]) == ["DET", "NOUN", "DET", "NOUN", "VERB"]
    assert list(frame["tag"].cat.codes) == table.rows()["tag"].to_pylist()
    assert list(frame["topic"].isna()) == [False, False, True, True, True]
    assert frame["big"][0] == 2**60 + 1
    assert list(table.to_pandas(["topic", "word"]).columns) == ["topic", "word"]


@pytest.mark.parametrize("column", [None, "embedding_1"])
def test_a_frame_gives_the_vectors_of_its_rows(table, column):
    rows, chosen = table.rows(), [4, 1]
    frames = [table.to_pandas(), rows.to_pandas(types_mapper=pandas.ArrowDtype), pandas.DataFrame(rows.to_pydict())]
    for frame in [*(one.iloc[chosen] for one in frames), polars.from_arrow(rows)[chosen]]:
        found = vectors(frame, column)
        assert np.array_equal(found, table.vectors(column)[chosen])
        assert found.flags.writeable
    assert vectors(frames[0], column).dtype == table.vectors(column).dtype
    assert len(vectors(frames[0].iloc[:0], column)) == len(vectors(polars.from_arrow(rows)[:0], column)) == 0


def test_a_frame_without_its_vectors_is_refused(table):
    frame = table.to_pandas()
    with pytest.raises(WordtableError, match="no column 'embedding'"):
        vectors(frame[["word"]])
    for wrong, column in [(frame.reindex([0, 99]), None), (frame, "word"), (frame, "start")]:
        with pytest.raises(WordtableError, match="does not have a vector in every row"):
            vectors(wrong, column)
    if "scale" in frame:
        with pytest.raises(WordtableError, match="lack the scale column"):
            vectors(frame[["embedding"]])
