"""The next shard is claimed while the model works, and is not kept from other workers for long."""

from contextlib import closing

import pytest

from tests.job.processes import until
from wordtable.job.launch import ahead
from wordtable.job.launch.ahead import ClaimsAhead
from wordtable.storage.store import Revoked


class Board:
    """Stands for the claims in the folder."""

    def __init__(self):
        self.ours = set()
        self.theirs = set()
        self.released = []

    def take(self, number):
        if number not in self.theirs:
            self.ours.add(number)
        return number in self.ours

    def release(self, number):
        self.ours.remove(number)
        self.released.append(number)

    def claim_ahead(self, count):
        return closing(ClaimsAhead(((number, "text") for number in range(count)), self.take, self.release))


@pytest.fixture
def board(monkeypatch):
    monkeypatch.setattr(ahead, "_LEAD_SECONDS", 1000)
    monkeypatch.setattr(ahead, "_MAX_HOLD_SECONDS", 1000)
    return Board()


def test_one_shard_is_claimed_ahead_and_a_stop_releases_it(board):
    board.theirs = {2}
    with board.claim_ahead(9) as claimed:
        items = iter(claimed)
        assert [next(items)[0], next(items)[0]] == [0, 1]
        until(lambda: 3 in board.ours)
    assert (board.ours, board.released) == ({0, 1}, [3])


@pytest.mark.parametrize(("theirs", "rest"), [(set(), [2, 3]), ({2}, [3])])
def test_a_claim_that_the_model_does_not_come_to_is_released(theirs, rest, board, monkeypatch):
    monkeypatch.setattr(ahead, "_MAX_HOLD_SECONDS", 0.01)
    with board.claim_ahead(4) as claimed:
        items = iter(claimed)
        assert [next(items)[0], next(items)[0]] == [0, 1]
        until(lambda: board.released == [2])
        board.theirs = theirs
        assert [number for number, _ in items] == rest
    assert board.ours == {0, 1, *rest}


def test_a_failure_to_claim_reaches_the_models_thread(board):
    def take(number):
        raise Revoked("the job is replaced")

    board.take = take
    with pytest.raises(Revoked), board.claim_ahead(3) as claimed:
        list(claimed)
