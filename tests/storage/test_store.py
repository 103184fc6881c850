"""A folder on a disk and on another fsspec file system."""

import errno
import os
import uuid
from unittest.mock import MagicMock, patch

import pytest

from wordtable import WordtableError, errors
from wordtable.storage.store import Store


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
    with pytest.raises(errors.TemporaryError, match="is not a folder"):
        Store("output.dir", str(tmp_path)).write("data/a", b"")


# The same types that a storage raises, and others.
OWN_ERRORS = [KeyError("ours"), ValueError("ours"), FileNotFoundError("ours"), OSError(errno.EIO, "ours")]


def check_own_error_passes(store, action, error):
    def fail():
        raise error

    def act():
        if action == "block":
            with store.writing("new") as file:
                file.write(b"half")
                fail()
        elif action == "write":
            store.write("new", b"new", guard=fail)
        elif action == "copy":
            store.copy("old", "new", fail)
        else:
            store.remove_guarded(["old"], fail)

    store.write("old", b"old")
    with pytest.raises(type(error)) as raised:
        act()
    assert raised.value is error
    assert (store.read("old"), store.read("new"), store.list(".wordtable/tmp")) == (b"old", None, [])


@pytest.mark.parametrize("error", OWN_ERRORS, ids=repr)
@pytest.mark.parametrize("action", ["block", "write", "copy", "remove"])
def test_an_error_of_our_own_is_not_blamed_on_the_storage(store, action, error):
    check_own_error_passes(store, action, error)


def test_writing_what_is_not_bytes_is_our_own_error(store):
    with pytest.raises(TypeError), store.writing("new") as file:
        file.write("text")


@pytest.mark.parametrize("method", ["write", "read"])
def test_a_remote_file_may_fail_with_any_type(method, monkeypatch):
    def fail(*_):
        raise KeyError("the session has expired")

    store = Store("output.dir", f"memory://{uuid.uuid4().hex}")
    store.write("old", b"old")
    monkeypatch.setattr(f"fsspec.implementations.memory.MemoryFile.{method}", fail, raising=False)
    with (
        pytest.raises(WordtableError, match=f"Cannot {method} .*the session has expired"),
        store.reading("old") as old,
        store.writing("new") as new,
    ):
        new.write(old.read())


@pytest.mark.parametrize("error", OWN_ERRORS, ids=repr)
def test_an_error_of_our_own_passes_an_open_file(store, error):
    store.write("old", b"old")
    with pytest.raises(type(error)) as raised, store.reading("old"):
        raise error
    assert raised.value is error


@pytest.mark.parametrize(("number", "expected"), [(errno.ESTALE, FileNotFoundError), (errno.EIO, WordtableError)])
@pytest.mark.parametrize("method", ["read", "readinto"])
def test_an_open_file_that_nfs_has_lost_is_missing_and_one_that_fails_is_not(method, number, expected, store):
    failing = MagicMock(**{f"{method}.side_effect": OSError(number, os.strerror(number))})
    with patch.object(Store, "open", return_value=failing), store.reading("half") as file, pytest.raises(expected):
        getattr(file, method)(1 if method == "read" else bytearray(1))
