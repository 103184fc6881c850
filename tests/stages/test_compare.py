"""`stage=compare`, and the other stages that go by kept columns."""

import random
from html.parser import HTMLParser
from itertools import pairwise

import numpy as np
import pandas
import pyarrow.parquet as pq
import pytest

from tests.corpus.files import save
from tests.running import refusal, stage
from tests.texts import LINES
from wordtable import open_table

HOSTILE = '</script><img src=x onerror="alert(1)">\t'


@pytest.fixture(scope="module")
def keys(tiny, tmp_path_factory):
    draw, records = random.Random(0), []
    for number in range(90):
        word = draw.choice(["bank", "river", HOSTILE])
        before = f"{draw.choice(LINES[:4])} "
        records.append(
            {
                "text": f"{before}{word} {number}",
                "at": f"{len(before)}:{len(before + word)}",
                "lemma": word,
                "period": draw.choice(["9", "10", "11"]),
                "one": "same",
            }
        )
    path = save(tmp_path_factory.mktemp("corpus") / "a.csv", records)
    return [
        f"corpus.path={path}",
        "corpus.spans_column=at",
        f"model.name={tiny}",
        "model.precision=fp32",
        "output.shard_bytes=2000",
    ]


@pytest.fixture(scope="module")
def table(keys, tmp_path_factory):
    folder = tmp_path_factory.mktemp("table")
    stage(*keys, "corpus.keep_columns=[lemma,period,one]", "output.context_chars=12", f"output.dir={folder}")
    return folder


def usages(table, **wanted):
    rows = open_table(table).rows().to_pylist()
    return np.array([row["embedding"] for row in rows if wanted.items() <= row.items()])


class Page(HTMLParser):
    def __init__(self, text):
        super().__init__()
        self.tags = []
        self.feed(text)

    def handle_starttag(self, tag, attributes):
        self.tags.append((tag, dict(attributes)))


def test_distances_are_those_of_all_pairs_and_the_page_keeps_text_as_text(table, tmp_path, capsys):
    capsys.readouterr()
    stage(
        "stage=compare",
        f"table.path={table}",
        "compare.key=lemma",
        "compare.by=period",
        "compare.min_count=1",
        f"output.dir={tmp_path}",
    )
    header, *lines = (line.split("\t") for line in capsys.readouterr().out.splitlines())
    assert header == "key first second count_first count_second apd prototype p_value beyond_chance".split()
    ranking = pq.read_table(tmp_path / "comparison.parquet").to_pylist()
    assert [len(line) for line in lines] == [9] * 6
    for column, name in enumerate(["apd", "prototype", "p_value"], 5):
        assert [float(line[column]) for line in lines] == pytest.approx([row[name] for row in ranking], abs=1e-6)
    assert {(row["first"], row["second"]) for row in ranking} == set(pairwise(["9", "10", "11"]))
    for row in ranking:
        one, other = (usages(table, lemma=row["key"], period=row[side]) for side in ("first", "second"))
        cosine = lambda a, b: a @ b / np.linalg.norm(a) / np.linalg.norm(b)  # noqa: E731
        assert (row["count_first"], row["count_second"]) == (len(one), len(other))
        assert row["apd"] == pytest.approx(np.mean([1 - cosine(a, b) for a in one for b in other]), abs=1e-5)
        assert row["prototype"] == pytest.approx(1 - cosine(one.mean(0), other.mean(0)), abs=1e-5)
    tags = Page((tmp_path / "comparison.html").read_text(encoding="utf-8")).tags
    dots = [attributes for tag, attributes in tags if tag == "circle"]
    assert len(dots) == 90
    assert {dot["data-word"].strip() for dot in dots} == {"bank", "river", HOSTILE.strip()}
    assert [tag for tag, attributes in tags if tag == "script" or "src" in attributes] == ["script"]


@pytest.mark.parametrize(
    ("given", "says"),
    [
        ([], "compare.by must name"),
        (["compare.by=year"], "no such column"),
        (["compare.by=one"], "only the value 'same'"),
        (["compare.by=period", "compare.key=doc_id"], "only one group"),
    ],
)
def test_refusals(table, given, says):
    assert says in refusal("stage=compare", f"table.path={table}", *given)


def test_means_by_any_key_from_a_corpus_or_a_table(keys, table, tmp_path):
    stage("stage=types", "types.by=[lemma,period]", *keys, f"output.dir={tmp_path}/a")
    stage("stage=types", "types.by=[lemma,period]", f"table.path={table}", f"output.dir={tmp_path}/b")
    for folder in "ab":
        rows = open_table(tmp_path / folder).rows()
        assert (rows.column_names[:4], len(rows)) == (["lemma", "period", "count", "embedding"], 9)
        for row in rows.to_pylist():
            right = usages(table, lemma=row["lemma"], period=row["period"])
            assert (row["count"], row["embedding"]) == (len(right), pytest.approx(right.mean(0), abs=1e-5))
    stage("stage=export", f"table.path={tmp_path}/b", "export.format=npy", f"output.dir={tmp_path}/export")
    assert "bank|10" in (tmp_path / "export/words.txt").read_text().splitlines()
    assert "no such column" in refusal(
        "stage=types", "types.by=[upos]", f"table.path={table}", f"output.dir={tmp_path}/c"
    )
    assert "cannot be combined with table.path" in refusal(
        "stage=types", "pooling=max", f"table.path={table}", f"output.dir={tmp_path}/c"
    )


def test_usages_of_the_same_word_come_with_their_kept_columns(table, capsys):
    capsys.readouterr()
    stage(
        "stage=neighbors",
        f"table.path={table}",
        r"neighbors.text=The \[old\] [bank] closed",
        "neighbors.same_word=true",
    )
    lines = [line.split("\t") for line in capsys.readouterr().out.splitlines()[1:]]
    assert [(line[0], line[-3], line[-1]) for line in lines] == [("bank", "bank", "same")] * 10
    assert "one word in brackets" in refusal("stage=neighbors", f"table.path={table}", "neighbors.text=no brackets")
    assert "vocab.words" in refusal("stage=neighbors", f"table.path={table}", "neighbors.word=zebra")


@pytest.mark.slow
def test_two_commands_rank_the_words_of_dwug(data, tmp_path):
    """The distances come from transformers, one usage at a time. The manual has the figures for all words."""
    stage("+experiment=dwug", f"corpus.path={data}/dwug_en/data/p*/uses.csv", f"output.dir={tmp_path}/table")
    stage(
        "stage=compare",
        "compare.key=lemma",
        "compare.by=grouping",
        f"table.path={tmp_path}/table",
        f"output.dir={tmp_path}/ranking",
    )
    ranking = pandas.read_parquet(tmp_path / "ranking/comparison.parquet").set_index("key")["apd"]
    ranking = ranking.sort_values(ascending=False)
    assert list(ranking.index) == ["plane_nn", "part_nn", "prop_nn", "player_nn", "pin_vb", "pick_vb"]
    assert list(ranking) == pytest.approx([0.516929, 0.476523, 0.450575, 0.424615, 0.415021, 0.392411], abs=1e-5)
