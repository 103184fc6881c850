"""The threads on either side of the model. Both queues are bounded, so memory does not follow the corpus."""

import threading
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor, wait
from queue import SimpleQueue
from typing import Any

_END = object()  # in place of an item: there are no more
_ABANDON = object()  # in place of an item: the rest will not come


def prefetch(items: Iterator[Any], work: Callable[[Any], Any], depth: int) -> Generator[Any, None, None]:
    """Yield `work(item)` for each item, in order. One thread draws the items and `depth` threads work ahead."""
    reader = ThreadPoolExecutor(1, "read")
    pool = ThreadPoolExecutor(depth, "prepare")

    def work_on(drawn: Future[Any]) -> Any:
        item = drawn.result()
        return _END if item is _END else work(item)

    def submit() -> Future[Any]:
        drawn = reader.submit(next, items, _END)
        return pool.submit(work_on, drawn)

    try:
        pending = deque(submit() for _ in range(depth))
        while True:
            ready = pending.popleft().result()
            if ready is _END:
                return
            pending.append(submit())
            yield ready
    finally:
        reader.shutdown(wait=False, cancel_futures=True)
        pool.shutdown(wait=False, cancel_futures=True)


class _Abandoned(BaseException):
    """Tells a writer that the rest of its shard will not come."""


class Writers:
    """A pool of threads that each write one shard while the model goes on to the next."""

    def __init__(self, threads: int, most_bytes: int, heartbeat: Callable[[], None]) -> None:
        """`most_bytes` bounds the `nbytes` of the items that wait for a writer."""
        self._pool = ThreadPoolExecutor(threads, "write")
        self._room = most_bytes  # how many more bytes may wait
        self._changed = threading.Condition()  # guards `_room`
        self._running: list[Future[None]] = []
        self._heartbeat = heartbeat
        self._threads = threads

    def feed(self, write: Callable[[Iterable[Any]], None], items: Iterable[Any]) -> None:
        """Draw the items on this thread, and hand them to `write` on another."""
        queue: SimpleQueue[Any] = SimpleQueue()
        self._wait_until(lambda: len(self._running) <= self._threads)
        self._running.append(self._pool.submit(self._write, write, queue))
        try:
            for item in items:
                self._add_room(-item.nbytes)
                queue.put(item)
                while not self._wait_for_room():
                    self.check()
            queue.put(_END)
        except BaseException:
            queue.put(_ABANDON)
            raise

    def check(self) -> None:
        """Raise what a writer raised."""
        self._heartbeat()
        for future in [future for future in self._running if future.done()]:
            self._running.remove(future)
            future.result()

    def drain(self) -> None:
        """Wait until every shard is written, and raise what a writer raised."""
        self._wait_until(lambda: not self._running)

    def close(self) -> None:
        """Wait for the shards that the model has finished, so that a stop loses as little as it can."""
        self._pool.shutdown()

    def _add_room(self, size: int) -> None:
        with self._changed:
            self._room += size
            self._changed.notify()

    def _wait_for_room(self) -> bool:
        with self._changed:
            return self._changed.wait_for(lambda: self._room >= 0, timeout=0.1)

    def _wait_until(self, condition: Callable[[], bool]) -> None:
        self.check()
        while not condition():
            wait(self._running, timeout=0.1, return_when="FIRST_COMPLETED")
            self.check()

    def _write(self, write: Callable[[Iterable[Any]], None], queue: SimpleQueue[Any]) -> None:
        def take_items() -> Iterator[Any]:
            while True:
                item = queue.get()
                if item is _END:
                    return
                if item is _ABANDON:
                    raise _Abandoned
                yield item
                self._add_room(item.nbytes)

        waiting = take_items()
        write(waiting)
        for _ in waiting:  # a writer that found its shard done by another worker has left these
            pass
