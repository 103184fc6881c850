"""Claiming a worker's next shard during the current one, so that the model never waits for the storage."""

import threading
import time
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

Item = tuple[int, Any]  # a shard's number, and its prepared text

_LEAD_SECONDS = 1.0  # seconds before the expected end of a shard at which the next one is claimed
_MAX_HOLD_SECONDS = 3.0  # seconds after which a claim is released if the worker has not started on that shard


class ClaimsAhead:
    """Yields the items that `take` succeeds in claiming. A background thread claims at most one item ahead."""

    def __init__(
        self, items: Generator[Item, None, None], take: Callable[[int], bool], release: Callable[[int], None]
    ) -> None:
        self._items = items
        self._take = take
        self._release = release
        self._thread = ThreadPoolExecutor(1, "claim")
        self._is_wanted = threading.Event()  # set while the caller waits for an item, and after closing
        self._lock = threading.Lock()  # protects the next two fields, and each `take` and `release`
        self._held: int | None = None  # claimed, and not yet yielded
        self._is_closed = False

    def __iter__(self) -> Iterator[Item]:
        """Yield the claimed items. The caller must release the claim of each one."""
        upcoming = self._thread.submit(self._claim_next, None)
        seconds = None  # how long the caller took for the last item
        while True:
            self._is_wanted.set()
            item = upcoming.result()
            if item is None:
                return
            self._is_wanted.clear()
            self._held = None
            began = time.monotonic()
            upcoming = self._thread.submit(
                self._claim_next, None if seconds is None else began + seconds - _LEAD_SECONDS
            )
            yield item
            seconds = time.monotonic() - began

    def close(self) -> None:
        """Release the item that is claimed ahead. Wait for a pending claim request, but not for text being prepared."""
        with self._lock:
            self._is_closed = True
        self._is_wanted.set()
        self._thread.submit(self._items.close)  # a generator cannot be closed while another thread runs it
        self._thread.shutdown(wait=False)
        self._give_back()

    def _claim_next(self, moment: float | None) -> Item | None:
        """Claim the next free item at the time `moment`, or earlier if the caller is already waiting for it."""
        for item in self._items:
            self._is_wanted.wait(None if moment is None else moment - time.monotonic())
            is_claimed = self._try(item[0])
            if is_claimed and not self._is_wanted.wait(_MAX_HOLD_SECONDS):
                self._give_back()
                self._is_wanted.wait()
                is_claimed = self._try(item[0])
            if is_claimed:
                return item
            if self._is_closed:
                break
        return None

    def _try(self, number: int) -> bool:
        with self._lock:
            if self._is_closed or not self._take(number):
                return False
            self._held = number
            return True

    def _give_back(self) -> None:
        with self._lock:
            number = self._held
            self._held = None
            if number is not None:
                self._release(number)
