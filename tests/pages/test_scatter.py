import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from wordtable.pages.scatter import Series, choose_colour, make_scatter


def plot(vectors):
    """Return the plot, and its dots in the order of the vectors."""
    scatter = make_scatter([Series("a", "red", vectors.astype(np.float32), [{"n": n} for n in range(len(vectors))])])
    return scatter, np.array([(dot.x, dot.y) for dot in sorted(scatter.dots, key=lambda dot: dot.tip["n"])])


@pytest.mark.parametrize("shape", [(30, 8), (10, 300), (2, 5), (9, 1)])
def test_dots_ticks_and_variances_are_those_of_the_first_two_principal_components(shape):
    vectors = np.random.default_rng(0).normal(size=shape)
    vectors /= np.linalg.norm(vectors, axis=1, keepdims=True)
    right = PCA(min(2, *shape)).fit(vectors)
    scatter, plane = plot(vectors)
    assert np.abs(plane).max() == pytest.approx(1)
    shares = [scatter.x.variance_explained, scatter.y.variance_explained]
    assert shares == pytest.approx([*right.explained_variance_ratio_, 0][:2], abs=1e-4)
    by_ticks = np.column_stack(
        [
            np.polyval(np.polyfit(list(axis.ticks.values()), list(map(float, axis.ticks)), 1), places)
            for axis, places in zip((scatter.x, scatter.y), plane.T, strict=True)
        ]
    )
    assert by_ticks.mean(axis=0) == pytest.approx([0, 0], abs=1e-4)
    assert pdist(by_ticks) == pytest.approx(pdist(right.transform(vectors)), abs=1e-4)


@pytest.mark.parametrize("count", [1, 20])
def test_equal_vectors_are_not_spread_by_rounding(count):
    scatter, plane = plot(np.tile(np.random.default_rng(0).normal(size=64) / 8, (count, 1)))
    assert np.abs(plane).max() < 1e-3
    assert scatter.x.variance_explained == 0


def test_many_series_have_different_colours():
    assert len(set(map(choose_colour, range(100)))) == 100
