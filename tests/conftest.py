import gc
import logging
import os
import re
import shutil
import tempfile
from pathlib import Path

import pytest

_HUB_NAME = re.compile(
    r"(sentence-transformers|google-\w+|FacebookAI|facebook|distilbert|answerdotai|HuggingFaceTB|openai-community)/\S+"
)
# These run first, so that no process is left alone with one at the end.
_LONGEST_FILES = ("test_ray.py", "test_docs.py", "test_families.py", "test_checkpoints.py", "test_compare.py")
SHARED = Path(__file__).resolve().parents[2] / "shared"

if "PYTEST_XDIST_WORKER" in os.environ:  # the test processes share the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")
# What wordtable remembers of a machine and its models stays out of the user's own cache.
_ASSETS = tempfile.TemporaryDirectory()
os.environ["HF_ASSETS_CACHE"] = _ASSETS.name


@pytest.fixture
def forget_models():
    """Give a test an empty cache of probe results, and discard it afterwards. All other tests share one cache.

    A test needs this if it watches the probe, or changes its result by patching the product.
    """
    cache, aside = Path(_ASSETS.name, "wordtable/models"), Path(_ASSETS.name, "shared-models")
    cache.mkdir(parents=True, exist_ok=True)
    cache.rename(aside)
    yield
    shutil.rmtree(cache, ignore_errors=True)
    aside.rename(cache)


@pytest.fixture
def seconds(monkeypatch, forget_models):
    """Say which precisions a processor has, and each one's time over that of fp32. It computes in any, if slowly."""

    def pretend(**times):
        floats = [name for name in times if not name.startswith("int")]
        monkeypatch.setattr("wordtable.model.precision.native_precisions", lambda device: floats)
        monkeypatch.setattr("wordtable.model.timing._recall_time", lambda name, *_: times.get(name, 1))

    return pretend


def pytest_collection_modifyitems(items):
    """Mark as slow every test that reads public data, starts workers, or has a model on the hub as a parameter."""
    for item in items:
        values = getattr(getattr(item, "callspec", None), "params", {}).values()
        if {"data", "start"} & set(item.fixturenames) or any(
            isinstance(value, str) and _HUB_NAME.fullmatch(value) for value in values
        ):
            item.add_marker(pytest.mark.slow)
    items.sort(key=lambda item: item.path.name not in _LONGEST_FILES)


def pytest_collection_finish():
    """Spare the garbage collector from walking through torch, transformers and all the tests again and again."""
    gc.freeze()


@pytest.fixture(scope="session")
def data():
    """The folder of public corpora that lies beside the checkout, where there is one."""
    if not (SHARED / "data").is_dir():
        pytest.skip("the public corpora in ../shared/data are not here")
    return SHARED / "data"


@pytest.fixture(scope="session")
def tiny(tmp_path_factory):
    """The folder of a tiny random BERT."""
    from tests.models import tiny_model

    return tiny_model(tmp_path_factory.mktemp("tiny"))


@pytest.fixture(scope="session")
def byte_level(tmp_path_factory):
    from tests.models import tiny_byte_level_model

    return tiny_byte_level_model(tmp_path_factory.mktemp("byte-level"))


@pytest.fixture
def logged(caplog, monkeypatch):
    """What wordtable logs, even after a test of the entry point has given it a handler of its own."""
    monkeypatch.setattr(logging.getLogger("wordtable"), "propagate", True)
    caplog.set_level(logging.INFO, "wordtable")
    return caplog


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """A hub on loopback, in place of the real one."""
    from tests.mock_hub import serve_hub

    with serve_hub(tmp_path / "cache", monkeypatch) as hub:
        yield hub
