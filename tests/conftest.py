import logging
import os
import re
from pathlib import Path

import pytest

_HUB_NAME = re.compile(
    r"(sentence-transformers|google-\w+|FacebookAI|facebook|distilbert|answerdotai|HuggingFaceTB|openai-community)/\S+"
)
SHARED = Path(__file__).resolve().parents[2] / "shared"

if "PYTEST_XDIST_WORKER" in os.environ:  # the test processes share the cores
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_collection_modifyitems(items):
    """Mark as slow every test that reads public data, starts workers, or has a model on the hub as a parameter."""
    for item in items:
        values = getattr(getattr(item, "callspec", None), "params", {}).values()
        if {"data", "start"} & set(item.fixturenames) or any(
            isinstance(value, str) and _HUB_NAME.fullmatch(value) for value in values
        ):
            item.add_marker(pytest.mark.slow)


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


@pytest.fixture
def logged(caplog, monkeypatch):
    """What wordtable logs, even after a test of the entry point has given it a handler of its own."""
    monkeypatch.setattr(logging.getLogger("wordtable"), "propagate", True)
    caplog.set_level(logging.INFO, "wordtable")
    return caplog
