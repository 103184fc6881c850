"""Assigning the items of a work batch to workers. This module does not depend on Ray."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence

MOST_DEATHS = 3  # the job fails once this many workers have died while running only the same item


class WorkQueue:
    """Gives each worker a range of consecutive items. A worker that runs out takes half of the longest range."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self.unfinished = len(numbers)
        self._numbers = numbers
        self._ranges: dict[Hashable, range] = {}  # each worker's remaining indices into `numbers`
        self._free = [range(len(numbers))] if numbers else []  # unassigned ranges
        self._suspects: deque[int] = deque()  # items that were in flight when a worker died
        self._deaths = Counter[int]()

    def take(self, worker: Hashable, is_idle: bool) -> int | None:
        """Return a worker's next item, if any. An item from a dead worker goes only to an idle worker."""
        if is_idle and self._suspects:
            return self._suspects.popleft()
        indices = self._ranges.pop(worker, None) or (self._free.pop() if self._free else self._split(is_idle))
        if not indices:
            return None
        if indices[1:]:
            self._ranges[worker] = indices[1:]
        return self._numbers[indices[0]]

    def is_suspect(self, number: int) -> bool:
        """Tell whether an item must run alone, so that another worker death can be attributed to it."""
        return number in self._deaths

    def finish(self) -> None:
        self.unfinished -= 1

    def give_back(self, worker: Hashable, numbers: Iterable[int]) -> int | None:
        """Requeue a dead worker's items. Return an item that has now killed `MOST_DEATHS` workers, if there is one."""
        if indices := self._ranges.pop(worker, None):
            self._free.append(indices)
        numbers = list(numbers)
        for number in numbers:
            self._deaths[number] += len(numbers) == 1
            self._suspects.append(number)
        return next((number for number in numbers if self._deaths[number] >= MOST_DEATHS), None)

    def _split(self, is_idle: bool) -> range:
        """Take the second half of the longest range. Only an idle worker may take another worker's last item."""
        owner = max(self._ranges, key=lambda worker: len(self._ranges[worker]), default=None)
        indices = self._ranges.get(owner, range(0))
        if len(indices) <= (not is_idle):
            return range(0)
        self._ranges[owner] = indices[: len(indices) // 2]
        if not self._ranges[owner]:
            del self._ranges[owner]
        return indices[len(indices) // 2 :]
