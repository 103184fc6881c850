from itertools import combinations, product

import numpy as np
import pytest
from scipy.stats import false_discovery_control

from wordtable.comparison.batches import CellBatch
from wordtable.comparison.samples import MOST_BUNDLES, open_samples
from wordtable.comparison.significance import PermutationTest, apply_benjamini_hochberg, find_p_values

RECORD = np.dtype([("doc_index", np.int64), ("count", np.int32), ("mean", np.float16, (4,))])


def records(random, documents, shift=0.0):
    return np.array([(doc, random.integers(1, 4), random.normal(size=4) + shift) for doc in documents], RECORD)


def distance(first, second):
    means = [
        np.average([one["mean"].astype(float) for one in side], 0, [one["count"] for one in side])
        for side in (first, second)
    ]
    sizes = [sum(int(one["count"]) for one in side) for side in (first, second)]
    return ((means[0] - means[1]) ** 2).sum() * sizes[0] * sizes[1]


@pytest.mark.parametrize("shared", [0, 2, 5])
def test_the_p_value_is_the_share_of_all_splits_that_differ_as_much(shared):
    random = np.random.default_rng(shared)
    first = records(random, range(5))
    second = records(random, [*range(shared), *range(10, 15 - shared)], 0.5)
    alone = [*first[shared:], *second[shared:]]
    distances = []
    for chosen in combinations(range(len(alone)), 5 - shared):
        for swaps in product([0, 1], repeat=shared):
            sides = [[], []]
            for number, record in enumerate(alone):
                sides[number not in chosen].append(record)
            for number, swap in enumerate(swaps):
                sides[swap].append(first[number])
                sides[1 - swap].append(second[number])
            distances.append(distance(*sides))
    exact = np.mean(np.array(distances) >= distance(first, second) * (1 - 1e-9))
    assert PermutationTest(first, second).count_hits(range(20)) / 20_000 == pytest.approx(exact, abs=0.01)


def test_the_parts_of_a_long_document_move_together():
    random = np.random.default_rng(0)
    test = PermutationTest(records(random, [0] * 20), records(random, [1] * 20, 5))
    assert test.count_hits(range(1)) == 1000


def test_one_change_passes_among_more_tests_than_the_first_splits_allow():
    random = np.random.default_rng(0)
    tests = [
        PermutationTest(records(random, range(15)), records(random, range(15, 30), 3 * (n == 7))) for n in range(500)
    ]
    p_values, passes = find_p_values(len(tests), tests.__getitem__)
    assert np.flatnonzero(passes).tolist() == [7]
    assert p_values[7] <= 0.05 / 500
    assert 0.02 < np.mean(p_values < 0.05) < 0.08


def test_the_correction_is_scipys():
    for seed in range(50):
        p_values = np.random.default_rng(seed).random(30) ** (1 + seed % 5)
        assert (apply_benjamini_hochberg(p_values) == (false_discovery_control(p_values) <= 0.05)).all()


def test_a_sample_is_bounded_and_spread_over_the_table():
    def batch(first):
        """Give 100 documents of two rows in the cell `many`, and one of two rows each in `few` and `unwanted`."""
        documents = np.repeat([*range(first, first + 100), first, first], 2)
        vectors = np.tile(np.float32([[3, 0], [0, 2]]), (102, 1))
        edges = np.array([0, 200, 202, 204])
        cells = ["many", "unwanted", "few"]
        return CellBatch(cells, edges, np.arange(0, 205, 2), None, None, documents, vectors, vectors.sum(1), 0, 0)

    with open_samples({"few": 10, "many": 1000}, 2) as samples:
        for first in range(0, 1000, 100):
            samples.add(batch(first), batch(first).unit_vectors)
        assert samples.read("few")["doc_index"].tolist() == list(range(0, 1000, 100))
        many = samples.read("many")
    stretch, place = np.divmod(many["doc_index"], 1000 // MOST_BUNDLES)
    assert stretch.tolist() == list(range(MOST_BUNDLES))
    assert np.bincount(place).min() > 20  # whatever rhythm the documents have
    assert (many["count"] == 2).all()
    assert (many["mean"] == 0.5).all()
