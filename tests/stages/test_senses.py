"""`stage=senses`, and the scores and intervals of `stage=compare`, on vectors with planted senses."""

import datetime
import json

import numpy as np
import pandas
import pytest
import torch
from scipy.spatial.distance import jensenshannon

from tests.running import refusal, stage
from tests.stages.test_compare import HOSTILE, Page
from wordtable.comparison.clustering import find_centres, find_k_centres, make_directions
from wordtable.comparison.dates import parse_date
from wordtable.readouts.pooling import Pooling

DIM = 32
CENTRES = np.random.default_rng(0).normal(size=(5, DIM)) + 1
SHARES = {"bank": {1990: [600, 60, 0], 2010: [200, 400, 140]}, "sea": {1990: [150], 2010: [150]}, "rare": {1990: [2]}}


@pytest.mark.parametrize("distance", [None, 0.17])
@pytest.mark.parametrize("seed", range(8))
def test_the_number_of_senses_is_found(seed, distance):
    random = np.random.default_rng(seed)
    count = 1 + seed % 4
    centres = random.normal(size=(count, 384)) + random.normal(size=384)
    vectors = np.repeat(centres, random.integers(15, 60, count), axis=0)
    vectors += random.normal(size=vectors.shape)
    vectors[:, 7] += 100 * (seed > 3)  # as XLM-R and GPT-2 have
    assert len(find_centres(make_directions(vectors.astype(np.float32)), distance)) == count


@pytest.mark.parametrize("count", [1, 2, 9, 10, 200])
def test_equal_vectors_are_one_sense(count):
    directions = make_directions(np.ones((count, 8), np.float32))
    assert len(find_centres(directions)) == len(find_centres(directions, 0.17)) == 1
    assert len(find_k_centres(directions, 2)) == 1


@pytest.fixture(scope="module")
def table(tiny, tmp_path_factory):
    """A table of two files, whose vectors are each near the centre that its text names."""
    folder = tmp_path_factory.mktemp("planted")
    random = np.random.default_rng(0)
    for year in (1990, 2010):
        records = [
            {
                "text": f"{word} {sense} {HOSTILE} {n}",
                "at": [[0, len(word)]],
                "gold": sense,
                "day": f"{year + n % 3}-03-04",
            }
            for word, years in SHARES.items()
            for sense, count in enumerate(years.get(year, ()))
            for n in range(count)
        ]
        records = [*random.permutation(records), {"text": "☃", "at": [[0, 1]], "gold": 0, "day": None}]
        (folder / f"{year}.jsonl").write_text("".join(json.dumps(record) + "\n" for record in records))
    order = [json.loads(line)["gold"] for year in (1990, 2010) for line in (folder / f"{year}.jsonl").open()]
    vectors = torch.tensor(CENTRES[order] + random.normal(0, 0.4, (len(order), DIM)), dtype=torch.float32)
    planted = iter(vectors)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Pooling, "look_up", lambda _, chunk, __: {"embedding": torch.stack([next(planted) for _ in chunk.rows])}
        )
        keys = ["corpus.spans_column=at", "corpus.keep_columns=[gold,day]", "output.context_chars=60"]
        stage(
            f"corpus.path={folder}/*.jsonl", f"model.name={tiny}", "model.static=true", *keys, f"output.dir={folder}/t"
        )
    return f"table.path={folder}/t"


def test_every_row_gets_its_sense_and_the_same_each_time(table, tmp_path):
    for name in "ab":
        stage("stage=senses", table, "senses.by=gold", f"output.dir={tmp_path}/{name}")
    for name in ("senses.parquet", "senses.html"):
        assert (tmp_path / "a" / name).read_bytes() == (tmp_path / "b" / name).read_bytes()
    rows = pandas.read_parquet(tmp_path / "a/senses.parquet")
    assert list(rows) == ["doc_index", "doc_id", "word_index", "word", "gold", "sense"]
    assert rows.doc_index.tolist() == list(range(1704))
    assert rows.word[rows.sense.isna()].tolist() == ["☃"] * 2
    assert (rows.dropna().sense == rows.dropna().gold).all()  # which are numbered by their frequency too


def test_the_page_has_the_shares_and_keeps_text_as_text(table, tmp_path):
    stage("stage=senses", table, "senses.by=day", "senses.bins=decade", f"output.dir={tmp_path}")
    page = (tmp_path / "senses.html").read_text()
    tags = [tag for tag, _ in Page(page).tags]
    assert not {"script", "img", "link"} & set(tags)
    assert tags.count("mark") == 6 * 4 + 2
    assert "<mark>bank</mark><span> 2 &lt;/script&gt;" in page
    assert "<td>0</td><td>57%</td><td>91%</td><td>27%</td>" in "".join(page.split())


@pytest.fixture
def compare(table, tmp_path):
    def compare(*keys):
        stage("stage=compare", table, f"output.dir={tmp_path}", "output.overwrite=true", *keys)
        return pandas.read_parquet(tmp_path / "comparison.parquet")

    return compare


def test_jsd_is_the_distance_of_the_senses_shares_in_two_files(compare):
    lines = compare("compare.by=file", "compare.scores=[jsd,apd]")
    assert list(lines)[5:] == ["jsd", "apd", "p_value", "beyond_chance"]
    assert lines.iloc[0].tolist()[:5] == ["bank", "1990.jsonl", "2010.jsonl", 660, 740]
    assert lines.jsd.tolist() == pytest.approx([jensenshannon([600, 60, 0], [200, 400, 140], base=2), 0])


def test_intervals_are_seeded_and_as_wide_as_the_sampling_error(compare, tmp_path):
    keys = ["compare.by=file", "compare.scores=[apd,prototype,jsd]", "compare.intervals=true"]
    lines = compare(*keys)
    assert lines.equals(compare(*keys))
    assert not lines.equals(compare(*keys, "compare.seed=1"))
    assert "[0." in (tmp_path / "comparison.html").read_text()
    for name in ("apd", "prototype", "jsd"):
        assert (lines[f"{name}_low"] <= lines[name]).all()
        assert (lines[name] <= lines[f"{name}_high"]).all()
    bank, sea = lines.itertuples()
    assert sea.prototype_low < sea.prototype / 4 < bank.prototype_low
    random = np.random.default_rng(0)
    again = [
        random.multinomial(sum(shares), np.divide(shares, sum(shares)), 2000) for shares in SHARES["bank"].values()
    ]
    low, high = np.quantile(jensenshannon(*again, base=2, axis=1), [0.025, 0.975])
    assert bank.jsd_high - bank.jsd_low == pytest.approx(high - low, rel=0.25)


@pytest.mark.parametrize(
    ("by", "bins", "groups"),
    [
        ("day", "decade", [1990, 2010]),
        ("day", "year", [1990, 1991, 1992, 2010, 2011, 2012]),
        ("day", "month", ["1990-03", "1991-03", "1992-03", "2010-03", "2011-03", "2012-03"]),
        ("gold", "2", [0, 2]),
        ("gold", "0.75", [0, 0.75, 1.5]),
    ],
)
def test_bins(compare, by, bins, groups):
    lines = compare(f"compare.by={by}", f"compare.bins={bins}").query("key == 'bank'").sort_values("first")
    assert [*lines["first"], lines["second"].iloc[-1]] == groups


@pytest.mark.parametrize(
    ("value", "date"),
    [
        (datetime.datetime(1999, 12, 31, 23), (1999, 12)),
        *((one, (1999, 12)) for one in ("1999-12-31T23:00:00+0100", "1999/12", 19991231, "31 Dec 1999 10:00 -0500")),
        *((one, (1999, None)) for one in (1999, 1999.0, "3/1/1999", "Q4 1999", "market 1999")),
        *((one, (None, None)) for one in (1700000000, "1810-1860", "3/1/99", "soon")),
    ],
)
def test_a_date_gives_only_what_is_certain(value, date):
    assert parse_date(value) == date


@pytest.mark.parametrize(("by", "bins"), [("gold", "month"), ("day", "10"), ("day", "week"), ("gold", "0")])
def test_bins_that_do_not_fit_are_refused(table, by, bins):
    assert f"compare.bins={bins}" in refusal("stage=compare", table, f"compare.by={by}", f"compare.bins={bins}")
