"""A folder on a disk and on another fsspec file system."""

import uuid

import pytest

from pipeline.errors import TemporaryError
from pipeline.storage.store import Store


@pytest.fixture(params=["disk", "memory"])
def store(request, tmp_path):
    return Store("output.dir", str(tmp_path) if request.param == "disk" else f"memory://{uuid.uuid4().hex}")


def test_sizes_are_listed_in_order_and_without_folders(store):
    for name, content in {"data/b": b"12", "data/a": b"", "data/inner/c": b"123"}.items():
        store.write(name, content)
    assert list(store.list_sizes("data").items()) == [("a", 0), ("b", 2)]
    assert store.list_sizes("absent") == {}


def test_a_failure_of_the_storage_is_temporary(tmp_path):
    (tmp_path / "data").touch()
    with pytest.raises(TemporaryError, match="is not a folder"):
        Store("output.dir", str(tmp_path)).write("data/a", b"")
