import csv
from dataclasses import replace

import numpy as np
import pytest

from tests.running import stage
from tests.texts import LINES
from wordtable import WordtableError, open_table
from wordtable.settings.schema import ModelSettings


@pytest.fixture
def ask(tables, capsys):
    def ask(*keys):
        capsys.readouterr()
        stage("stage=neighbors", f"table.path={tables / 'occurrences'}", *keys)
        return list(csv.DictReader(capsys.readouterr().out.splitlines(), delimiter="\t"))

    return ask


def name_places(rows):
    return [f"{row['doc_id']}:{row['word_index']}" for row in rows]


def test_occurrences_come_with_their_place_and_context(tables, ask):
    table = open_table(tables / "occurrences")
    rows, vectors = table.rows().to_pylist(), table.vectors()
    mine = np.array([row["word"] == "bank" for row in rows])
    query = vectors[mine].mean(axis=0)
    cosine = np.where(mine, -1, vectors @ query / np.maximum(np.linalg.norm(vectors, axis=1), 1e-9))
    found = ask("neighbors.word=bank")
    assert list(found[0]) == ["word", "cosine", "doc_id", "word_index", "context"]
    assert name_places(found) == name_places(rows[at] for at in np.argsort(-cosine)[:10])


def test_every_context_marks_its_word_and_ends_between_words(tables, ask):
    rows = open_table(tables / "occurrences").rows().to_pylist()
    by_place = dict(zip(name_places(rows), rows, strict=True))
    found = ask("neighbors.word=bank", "neighbors.k=1000")
    assert len(found) > 100
    for place, line in zip(name_places(found), found, strict=True):
        own = [row for row in rows if row["doc_id"] == line["doc_id"]]
        text = LINES[int(line["doc_id"].rpartition(":")[2]) - 1]
        before, _, after = line["context"].removeprefix("\\").partition(f"[{by_place[place]['word']}]")
        start, end = by_place[place]["start"] - len(before), by_place[place]["end"] + len(after)
        assert text[start:end] == before + by_place[place]["word"] + after
        assert start in [row["start"] for row in own]
        assert end in [row["end"] for row in own]


def test_a_stored_row_is_the_query_and_columns_filter_the_answer(tables, ask):
    table = open_table(tables / "occurrences")
    rows, vectors = table.rows().to_pylist(), table.vectors()
    cosine = vectors @ vectors[5] / np.maximum(np.linalg.norm(vectors, axis=1), 1e-9)
    nearest = [rows[at] for at in np.argsort(-cosine)[1:] if rows[at]["status"] != "unknown"]
    query = f"neighbors.row={name_places(rows)[5]}"
    assert name_places(ask(query)) == name_places(nearest[:10])
    right = [row for row in nearest if row["doc_index"] in (2, 3) and row["n_pieces"] == 1]
    found = ask(query, "neighbors.where={doc_index:[2,3],n_pieces:'1',file:sample.txt}")
    assert name_places(found) == name_places(right[:10])


@pytest.mark.parametrize(
    ("key", "cause"),
    [
        ("row=sample.txt:1:999", "no row has '999'"),
        ("row=sample.txt", "a colon"),
        ("where={year:1990}", "no such column"),
        ("where={doc_index:x}", "no row has 'x' in doc_index. It has 0"),
    ],
)
def test_what_no_row_has_is_refused(ask, key, cause):
    with pytest.raises(WordtableError, match=cause):
        ask(f"neighbors.{key}", *(["neighbors.word=bank"] if key.startswith("where") else []))


@pytest.mark.parametrize(("word", "close"), [("rivr", "river"), ("CANOE", "canoe")])
def test_an_absent_word_gets_the_closest_spellings(tables, word, close):
    with pytest.raises(WordtableError, match=f"Closest spellings: '{close}'"):
        stage("stage=neighbors", f"table.path={tables / 'types'}", f"neighbors.word={word}")


def test_a_model_name_is_obeyed_even_if_it_is_the_default(tables, tiny, monkeypatch):
    from wordtable.checkpoint import files

    asked = []
    find_checkpoint = files.find_checkpoint

    def find_tiny(model, **keys):
        asked.append(model.name)
        return find_checkpoint(replace(model, name=str(tiny)), **keys)

    monkeypatch.setattr(files, "find_checkpoint", find_tiny)
    query = ["stage=neighbors", f"table.path={tables}/types", "neighbors.text=the [bank]"]
    stage(*query)
    stage(*query, f"model.name={ModelSettings.name}")
    assert asked == [str(tiny), ModelSettings.name]
