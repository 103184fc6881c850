"""A store that copies as Azure may: the new blob is empty at first, and the copy fails if its source is removed."""

import fsspec
import pytest
from fsspec.implementations.memory import MemoryFileSystem

from wordtable import WordtableError
from wordtable.storage.store import Store


class Azure(MemoryFileSystem):
    protocol = ("slow-copies", "abfs")
    cachable = False
    looks_until_copied = 3

    def __init__(self, **options):
        super().__init__(**options)
        self.pending = {}

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("slow-copies://"))

    def cp_file(self, source, target, **_):
        self.pipe_file(target, b"")
        self.pending[target] = (source, self.looks_until_copied)

    def info(self, path, **options):
        if path in self.pending:
            source, looks = self.pending.pop(path)
            if looks:
                self.pending[path] = (source, looks - 1)
            elif self.exists(source):
                self.pipe_file(path, self.cat_file(source))
        return super().info(path, **options)


@pytest.fixture
def store(tmp_path):
    fsspec.register_implementation("slow-copies", Azure, clobber=True)
    return Store("output.dir", f"slow-copies://{tmp_path}")


@pytest.mark.parametrize("content", [b"rows", b""])
def test_a_write_and_a_copy_are_whole_when_they_return(store, content):
    store.write("shard", content)
    store.copy("shard", "other", bool)
    assert [store.read("shard"), store.read("other")] == [content, content]
    assert not store.list(".wordtable/tmp")


def test_a_copy_that_never_ends_is_an_error_and_leaves_no_empty_file(store, monkeypatch):
    monkeypatch.setattr("wordtable.storage.files._LONGEST_COPY", 0.05)
    store.fs.looks_until_copied = 10**6
    with pytest.raises(WordtableError, match="has not finished a copy"):
        store.write("shard", b"rows")
    assert not store.exists("shard")
