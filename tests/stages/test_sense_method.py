"""How many senses a word gets, and which clusters only reflect topics: on planted vectors, and on real text."""

import numpy as np
import pandas
import pytest
import torch
from scipy.spatial.distance import pdist
from sklearn.metrics import adjusted_rand_score

from tests.corpus.files import save
from tests.models import MINILM
from tests.running import refusal, stage
from wordtable import open_table
from wordtable.comparison.clustering import find_centres, find_k_centres, make_directions, measure_spread
from wordtable.comparison.senses import find_senses, is_punctuation
from wordtable.readouts.pooling import Pooling
from wordtable.settings.schema import SenseSettings

DIM = 32
DOCUMENTS = 120
WORDS = ["and", "bank", ",", "sea", "and", "old"]


@pytest.fixture(scope="module")
def table(tiny, tmp_path_factory):
    """Documents on two topics, which move all their words, and `and` most. `bank` also has a sense for each topic.

    `rock` and `may` are alone in their documents. The two senses of `rock` are 0.15 apart, and those of `may` 0.02.
    """
    folder = tmp_path_factory.mktemp("topics")
    axes = dict(zip([*sorted(set(WORDS)), "rock", "may", "topic", "sense"], np.eye(DIM), strict=False))
    records, vectors = [], []
    for number in range(DOCUMENTS):
        side = 1 if number % 2 else -1
        records += [{"text": text, "side": side} for text in (" ".join(WORDS), "rock", "may")]
        shifts = {"and": 0.9 * axes["topic"], "bank": 0.2 * axes["topic"] + 0.5 * axes["sense"]}
        vectors += [axes[word] + side * shifts.get(word, 0.4 * axes["topic"]) for word in WORDS]
        vectors += [axes["rock"] + side * 0.28 * axes["sense"], axes["may"] + side * 0.1 * axes["sense"]]
    random = np.random.default_rng(0)
    rotation, _ = np.linalg.qr(random.normal(size=(DIM, DIM)))  # so that no dimension is clipped
    planted = iter(torch.tensor(vectors @ rotation + random.normal(0, 0.02, (len(vectors), DIM)), dtype=torch.float32))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(
            Pooling, "look_up", lambda _, chunk, __: {"embedding": torch.stack([next(planted) for _ in chunk.rows])}
        )
        keys = [f"model.name={tiny}", "model.static=true", "corpus.keep_columns=[side]"]
        stage(f"corpus.path={save(folder / 'a.jsonl', records)}", *keys, f"output.dir={folder}/table")
    return folder / "table"


def count_senses(table, folder, *keys):
    stage("stage=senses", f"table.path={table}", f"output.dir={folder}", "output.overwrite=true", *keys)
    return pandas.read_parquet(folder / "senses.parquet").groupby("word").sense.nunique().to_dict()


def test_the_spread_is_the_mean_cosine_distance():
    directions = make_directions(np.random.default_rng(0).normal(1, 1, (40, DIM)).astype(np.float32))
    assert measure_spread(directions) == pytest.approx(pdist(directions, "cosine").mean(), abs=1e-6)


@pytest.mark.parametrize(
    ("keys", "rock", "may"),
    [([], 2, 1), (["senses.distance=0.17"], 1, 1), (["senses.distance=0.01"], 2, 2), (["senses.k=2"], 2, 2)],
)
def test_the_default_distance_is_relative_and_a_given_one_is_absolute(table, tmp_path, keys, rock, may):
    counts = count_senses(table, tmp_path / "senses", *keys)
    assert (counts["bank"], counts["rock"], counts["may"]) == (2, rock, may)
    stage(
        "stage=compare",
        f"table.path={table}",
        "compare.by=side",
        "compare.scores=[jsd]",
        *keys,
        f"output.dir={tmp_path}/jsd",
    )
    jsd = pandas.read_parquet(tmp_path / "jsd/comparison.parquet").set_index("key").jsd
    assert jsd[["bank", ",", "rock", "may"]].tolist() == pytest.approx([1, 1, rock - 1, may - 1])


@pytest.mark.parametrize(("k", "others"), [(1, 1), (3, 3), (24, 24), (25, 1)])
def test_k_is_exact_for_each_key_with_enough_usages(table, tmp_path, k, others):
    counts = count_senses(table, tmp_path, f"senses.k={k}")
    assert counts == {"and": k, ",": 1} | dict.fromkeys(["bank", "sea", "old", "rock", "may"], others)


def test_k_gives_no_more_senses_than_there_are_different_vectors():
    assert len(find_k_centres(np.repeat(np.eye(DIM, dtype=np.float32)[:2], 20, axis=0), 4)) == 2


def test_k_with_a_distance_or_without_jsd_is_refused(table, tmp_path):
    keys = [f"table.path={table}", f"output.dir={tmp_path}", "senses.k=2"]
    assert "senses.k and senses.distance" in refusal("stage=senses", *keys, "senses.distance=0")
    assert "compare.scores=jsd" in refusal("stage=compare", *keys, "compare.by=side")


def test_punctuation_has_the_sense_0_and_is_not_shown(table, tmp_path, capsys):
    assert count_senses(table, tmp_path)[","] == 1
    assert "Punctuation is not clustered, so the sense is 0 for 1 key." in capsys.readouterr().out
    assert set(find_senses(open_table(table), SenseSettings()).centres) == {"and", "bank", "sea", "old", "rock", "may"}
    assert all(map(is_punctuation, ["...", "@-@", "=", "。", "«"]))
    assert not any(map(is_punctuation, ["U.S.", "'s", "1,000", "🔥", 7]))


def test_clusters_follow_documents_only_if_they_are_nearer_to_the_other_words(table, tmp_path, capsys):
    senses = find_senses(open_table(table), SenseSettings())
    assert [senses.count(word) for word in ("and", "bank", "rock")] == [2, 2, 2]  # each with a cluster for each topic
    assert senses.follows_documents == {"and"}
    count_senses(table, tmp_path)
    assert "The clusters of 1 key reflect document topics rather than senses: and." in capsys.readouterr().out


def test_the_same_gap_splits_a_word_only_if_its_spread_is_small():
    random = np.random.default_rng(0)
    centres = np.repeat(random.normal(size=384) + random.normal(0, 0.5, (2, 384)), 100, axis=0)
    narrow, wide = (make_directions(np.float32(random.normal(centres, noise))) for noise in (0.5, 1.6))
    assert [len(find_centres(word)) for word in (narrow, wide)] == [2, 1]
    assert [len(find_centres(word, 0.15)) for word in (narrow, wide)] == [2, 2]


@pytest.mark.parametrize(("rare", "by_default", "with_distance"), [(7, 1, 1), (9, 2, 1), (10, 2, 2)])
def test_a_sense_needs_a_share_of_the_usages(rare, by_default, with_distance):
    random = np.random.default_rng(0)
    centres = np.repeat(random.normal(size=(2, DIM)), [200 - rare, rare], axis=0)
    directions = make_directions(np.float32(random.normal(centres, 0.1)))
    assert [len(find_centres(directions, distance)) for distance in (None, 0.17)] == [by_default, with_distance]


def test_a_table_without_a_usage_has_no_senses(tiny, tmp_path):
    corpus = save(tmp_path / "a.jsonl", [{"text": "☃"}])
    stage(f"corpus.path={corpus}", f"model.name={tiny}", "model.static=true", f"output.dir={tmp_path}/table")
    assert count_senses(tmp_path / "table", tmp_path / "senses") == {"☃": 0}


@pytest.mark.parametrize(
    ("wanted", "method"),
    [({}, "distance 0.4 \N{MULTIPLICATION SIGN} spread"), ({"distance": 0.0}, "distance 0"), ({"k": 3}, "k = 3")],
)
def test_the_method_is_named(table, wanted, method):
    assert find_senses(open_table(table), SenseSettings(**wanted)).method == method


@pytest.mark.parametrize(("model", "whole"), [(f"model.name={MINILM}", ["January"]), ("model=bert", [])])
def test_ambiguous_words_of_wikitext_get_a_few_senses(data, tmp_path, model, whole):
    """BERT divides `January` by the form of the date, as docs/reference/senses.md says."""
    (tmp_path / "words.txt").write_text("\n".join(["bank", "plant", "rock", *whole]))
    corpus = [f"corpus.path={data}/wikitext-2/*.txt", "corpus.splits=false", f"words.only={tmp_path}/words.txt"]
    stage(*corpus, model, f"output.dir={tmp_path}/table")
    counts = count_senses(tmp_path / "table", tmp_path / "senses")
    assert [word for word, count in counts.items() if count == 1] == whole
    assert {counts[word] for word in ("bank", "plant", "rock")} <= {2, 3}


def test_the_senses_of_dwug_agree_with_people_as_the_docs_say(data, tmp_path):
    """docs/reference/senses.md also has the figures for BERT, which takes too long for a test."""
    labelled = sorted((data / "dwug_en/clusters").iterdir())
    files = ",".join(f"{data}/dwug_en/data/{path.stem}/uses.csv" for path in labelled)
    stage(
        "+experiment=dwug",
        f"model.name={MINILM}",
        "model.layers=[-1]",
        f"corpus.path=[{files}]",
        f"output.dir={tmp_path}/table",
    )
    gold = pandas.concat(pandas.read_csv(path, sep="\t") for path in labelled).query("cluster >= 0")

    def measure_index(*keys):
        output = [f"output.dir={tmp_path}/senses", "output.overwrite=true"]
        stage("stage=senses", f"table.path={tmp_path}/table", "senses.key=lemma", *output, *keys)
        rows = pandas.read_parquet(tmp_path / "senses/senses.parquet").dropna()
        rows = rows.merge(gold, left_on="doc_id", right_on="identifier")
        return np.mean([adjusted_rand_score(word.cluster, word.sense) for _, word in rows.groupby("lemma")])

    assert measure_index() >= measure_index("senses.distance=0.17") == pytest.approx(0.147, abs=0.005)
