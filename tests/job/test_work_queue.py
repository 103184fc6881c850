import random

import pytest

from wordtable.job.launch.on_ray.queue import MOST_DEATHS, WorkQueue


@pytest.mark.parametrize("seed", range(50))
def test_each_piece_is_finished_once_whoever_joins_or_dies(seed):
    draw = random.Random(seed)
    numbers = sorted(draw.sample(range(200), draw.randrange(1, 60)))
    queue, running, finished = WorkQueue(numbers), {}, []
    for _ in range(10_000):
        worker = draw.randrange(5)
        pieces = running.setdefault(worker, [])
        if draw.random() < 0.03:
            queue.give_back(worker, running.pop(worker))
        elif pieces and draw.random() < 0.5:
            finished.append(pieces.pop(0))
            queue.finish()
        elif len(pieces) < 3 and (number := queue.take(worker, not pieces)) is not None:
            pieces.append(number)
        if not queue.unfinished:
            break
    assert sorted(finished) == numbers


def test_workers_get_consecutive_pieces():
    queue = WorkQueue(range(9))
    taken = [[queue.take(worker, False) for worker in "ab"] for _ in range(4)]
    assert list(zip(*taken, strict=True)) == [(0, 1, 2, 3), (5, 6, 7, 8)]


def test_only_deaths_alone_with_a_piece_count_against_it():
    queue = WorkQueue(range(2))
    assert queue.give_back("a", [queue.take("a", True), queue.take("a", False)]) is None
    assert queue.take("b", False) is None
    assert queue.take("b", True) == 0
    verdicts = [queue.give_back("c", [queue.take("c", True)]) for _ in range(MOST_DEATHS)]
    assert verdicts == [None, None, 1]
