import numpy as np
import pytest

from tests.running import stage
from wordtable import WordtableError, open_table


def test_occurrences_come_with_their_place_and_context(tables, capsys):
    table = open_table(tables / "occurrences")
    rows, vectors = table.rows().to_pylist(), table.vectors()
    mine = np.array([row["word"] == "bank" for row in rows])
    query = vectors[mine].mean(axis=0)
    cosine = np.where(mine, -1, vectors @ query / np.maximum(np.linalg.norm(vectors, axis=1), 1e-9))
    capsys.readouterr()
    stage("stage=neighbors", f"table.path={tables / 'occurrences'}", "neighbors.word=bank")
    found = [line.split("\t") for line in capsys.readouterr().out.splitlines()]
    right = [rows[at] for at in np.argsort(-cosine)[:10]]
    assert [(line[0], line[2], int(line[3])) for line in found] == [
        (r["word"], r["doc_id"], r["word_index"]) for r in right
    ]
    assert all(line[4] == row["context"].strip() for line, row in zip(found, right, strict=True))


@pytest.mark.parametrize(("word", "close"), [("rivr", "river"), ("CANOE", "canoe")])
def test_an_absent_word_gets_the_closest_spellings(tables, word, close):
    with pytest.raises(WordtableError, match=f"Closest spellings: '{close}'"):
        stage("stage=neighbors", f"table.path={tables / 'types'}", f"neighbors.word={word}")
