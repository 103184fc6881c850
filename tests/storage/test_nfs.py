"""Each look at the folder is fresh, though the system repeats an old "not found"."""

import os

import pytest

from tests.storage.nfs import cache_absence
from wordtable.storage.store import Store


def read_opened(store):
    with store.reading("a/b/file") as file:
        return file.read()


def list_after(action):
    return lambda store: action(store) or store.list("a/b")


@pytest.mark.parametrize("has_folders", [True, False])
@pytest.mark.parametrize(
    ("look", "expected"),
    [
        (lambda store: store.exists("a/b/file"), True),
        (lambda store: store.read("a/b/file"), b"new"),
        (read_opened, b"new"),
        (lambda store: store.list("a/b"), ["file"]),
        (lambda store: store.write("a/b/file", b"new", replace=False), True),
        (list_after(lambda store: store.remove("a/b/file")), []),
        (list_after(lambda store: store.remove_guarded(["a/b/file"], bool)), []),
        (list_after(lambda store: store.copy("a/b/file", "a/b/second", bool)), ["file", "second"]),
    ],
    ids=["exists", "read", "reading", "list", "write", "remove", "remove_guarded", "copy"],
)
def test_a_file_that_another_machine_has_made_is_seen(look, expected, has_folders, tmp_path, monkeypatch):
    file = tmp_path / "a/b/file"
    (tmp_path / ".wordtable/tmp").mkdir(parents=True)
    if has_folders:
        file.parent.mkdir(parents=True)
    cache_absence(tmp_path, monkeypatch.setattr)
    assert not os.path.exists(str(file))
    file.parent.mkdir(parents=True, exist_ok=True)  # the shim does not see pathlib's calls
    file.write_bytes(b"new")
    assert not os.path.exists(str(file))
    assert look(Store("output.dir", str(tmp_path))) == expected
