"""A worker's search for work in a plan of 100,000 shards. The folder is a set, and embedding a shard adds to it."""

from contextlib import nullcontext
from types import SimpleNamespace
from unittest.mock import MagicMock, patch

import pytest

from wordtable.job.launch import worker as module
from wordtable.job.protocol.folder import JobFolder
from wordtable.runtime.roles import Role
from wordtable.table.shards import shard_name

TOTAL = 100_000


class CountingFolder:
    """Stands for the assembly and its folder."""

    job = SimpleNamespace(run="run", planned_shards=TOTAL)
    list_missing = JobFolder.list_missing

    def __init__(self):
        self.folder, self.done, self.listings, self.questions = self, set(), 0, 0

    def list_done(self):
        self.listings += 1
        assert self.listings <= 100
        return {"all": self.done}

    def is_done(self, number):
        self.questions += 1
        return number in self.done

    def guard(self):
        pass


def unthreaded(items, work, depth):
    return (work(item) for item in items)


@pytest.mark.parametrize("rivals", [0, 1, 20])
@pytest.mark.slow
def test_listings_do_not_follow_the_number_of_shards(rivals):
    """Rivals work just ahead of the worker, which is where they outdate its listing fastest."""
    folder, embedded = CountingFolder(), []

    def make(number, *_):
        embedded.append(number)
        folder.done.update(range(number, min(number + 1 + rivals, TOTAL)))

    tasks = SimpleNamespace(job=folder.job, sizes=[1] * TOTAL, seeks=True)
    maker = SimpleNamespace(depth=1, read=int, prepare=int, make=make, writing=nullcontext)
    claims = MagicMock(take=lambda name: True, is_taken=lambda name: False, release=lambda name: None)
    progress = nullcontext(SimpleNamespace(skip=int))
    with patch.object(module, "prefetch", unthreaded):
        module.Worker(tasks, maker, folder, claims, Role(3, 100), lambda *_: progress, bool).run()
    assert len(folder.done) == TOTAL
    assert len(embedded) == len(set(embedded))
    assert folder.listings <= (60 if rivals else 3)
    assert folder.questions <= 2 * TOTAL


def test_name_order_stays_corpus_order_beyond_five_digits():
    names = [shard_name(number, TOTAL + 1) for number in (9, 99_999, 100_000)]
    assert names == sorted(names)
