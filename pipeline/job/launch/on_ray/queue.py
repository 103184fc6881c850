"""Which piece of a batch goes to which worker. Nothing here knows Ray."""

from collections import Counter, deque
from collections.abc import Hashable, Iterable, Sequence

MOST_DEATHS = 3  # of workers that had nothing but this piece


class WorkQueue:
    """Gives each worker a stretch of consecutive pieces. One that has none left takes half of the longest."""

    def __init__(self, numbers: Sequence[int]) -> None:
        self.unfinished = len(numbers)
        self._numbers = numbers
        self._stretches: dict[Hashable, range] = {}  # of places in `numbers`
        self._free = [range(len(numbers))] if numbers else []  # stretches that no worker has
        self._suspects: deque[int] = deque()  # pieces that a worker had when it died
        self._deaths = Counter[int]()

    def take(self, worker: Hashable, is_idle: bool) -> int | None:
        """Give a worker its next piece, if there is one. Only an idle worker gets a suspect."""
        if is_idle and self._suspects:
            return self._suspects.popleft()
        stretch = self._stretches.pop(worker, None) or (self._free.pop() if self._free else self._split(is_idle))
        if not stretch:
            return None
        if stretch[1:]:
            self._stretches[worker] = stretch[1:]
        return self._numbers[stretch[0]]

    def is_suspect(self, number: int) -> bool:
        """Tell whether a piece has to run alone, so that a death can be put down to it."""
        return number in self._deaths

    def finish(self) -> None:
        self.unfinished -= 1

    def give_back(self, worker: Hashable, numbers: Iterable[int]) -> int | None:
        """Take back what a dead worker had. Return a piece that has now killed too many, if there is one."""
        if stretch := self._stretches.pop(worker, None):
            self._free.append(stretch)
        numbers = list(numbers)
        for number in numbers:
            self._deaths[number] += len(numbers) == 1
            self._suspects.append(number)
        return next((number for number in numbers if self._deaths[number] >= MOST_DEATHS), None)

    def _split(self, is_idle: bool) -> range:
        """Take the later half of the longest stretch. Only an idle worker may take a last piece."""
        owner = max(self._stretches, key=lambda worker: len(self._stretches[worker]), default=None)
        stretch = self._stretches.get(owner, range(0))
        if len(stretch) <= (not is_idle):
            return range(0)
        self._stretches[owner] = stretch[: len(stretch) // 2]
        if not self._stretches[owner]:
            del self._stretches[owner]
        return stretch[len(stretch) // 2 :]
