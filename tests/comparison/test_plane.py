import numpy as np
import pytest
from scipy.spatial.distance import pdist
from sklearn.decomposition import PCA

from wordtable.comparison.usages import Usage, _lay_out


def lay_out(vectors):
    usages = _lay_out([(vector, Usage("a", 0, 0, "", "", "", "")) for vector in vectors.astype(np.float32)])
    return np.array([(usage.x, usage.y) for usage in usages])


@pytest.mark.parametrize("shape", [(30, 8), (10, 300), (2, 5), (9, 1)])
def test_usages_lie_on_their_first_two_principal_components(shape):
    vectors = np.random.default_rng(0).normal(size=shape)
    right = pdist(PCA(min(2, *shape)).fit_transform(vectors / np.linalg.norm(vectors, axis=1, keepdims=True)))
    plane = lay_out(vectors)
    assert np.abs(plane).max() == pytest.approx(1)
    assert pdist(plane) / pdist(plane).max() == pytest.approx(right / right.max(), abs=1e-4)


def test_equal_vectors_are_not_spread_by_rounding():
    assert np.abs(lay_out(np.tile(np.random.default_rng(0).normal(size=64), (20, 1)))).max() < 1e-3
