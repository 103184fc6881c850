"""`table.layers()`, and the log line for layers that are combined."""

import numpy as np
import pytest

from tests.corpus.files import put
from tests.models import tiny_model
from tests.plain import Plain, assert_exact
from tests.running import stage
from wordtable import WordEmbedder, WordtableError, open_table

TEXT = "The old man and the herons"


@pytest.fixture(scope="module")
def deep(tmp_path_factory):
    """A model whose last layer comes before layer 2 in alphabetical order."""
    return tiny_model(tmp_path_factory.mktemp("deep"), num_hidden_layers=10)


@pytest.fixture
def make(deep, tmp_path):
    def run(*keys):
        corpus = f"corpus.path={put(tmp_path / 'a.txt', TEXT)}"
        stage(corpus, f"model.name={deep}", "model.precision=fp32", f"output.dir={tmp_path / 'out'}", *keys)
        return open_table(tmp_path / "out")

    return run


def test_the_layers_are_in_order_and_each_comes_once(make, deep):
    table = make("output.extra_vectors=[-1,2:mean,0,2]")
    right = Plain(deep).vectors([TEXT], table.rows(), layers=[0, 2, 10])
    assert table.layers().shape == (6, 3, 32)
    assert_exact(table.layers().reshape(6, -1), right)


@pytest.mark.parametrize(("stored", "read"), [("int8", "float32"), ("float16", "float16")])
def test_narrow_layers_are_read_as_vectors_are(make, deep, stored, read):
    table = make("output.extra_vectors=[all:first]", f"output.dtype={stored}")
    right = Plain(deep).vectors([TEXT], table.rows(), layers=range(11), pooling="first")
    assert table.layers().dtype == read
    np.testing.assert_allclose(table.layers(), right.reshape(6, 11, 32), atol=0.03)


def test_a_table_without_layer_columns_is_refused(make):
    with pytest.raises(WordtableError, match="extra_vectors=all"):
        make("model.layers=[1,2]").layers()


def test_mixed_poolings_are_refused_until_one_is_chosen(make, tmp_path):
    table = make("output.extra_vectors=[1,2:first]")
    with pytest.raises(WordtableError, match="mean in embedding_1; first in embedding_2_first"):
        table.layers()
    one = tmp_path / "one"
    stage("stage=derive", f"table.path={tmp_path / 'out'}", "derive.columns=[embedding_1]", f"output.dir={one}")
    assert np.array_equal(open_table(one).layers()[:, 0], table.vectors("embedding_1"))


@pytest.mark.parametrize(
    ("layers", "combine", "said"),
    [([1, 2], "mean", ["averaged"]), ("all", "sum", ["summed"]), ([1, 2], "concat", []), ([2], "mean", [])],
)
def test_the_log_says_when_layers_become_one(tiny, logged, layers, combine, said):
    WordEmbedder(tiny, layers=layers, combine=combine, precision="fp32")
    lines = [line for line in logged.messages if "output.extra_vectors" in line]
    assert [how for line in lines for how in ("averaged", "summed") if how in line] == said
    assert len(lines) == len(said)
