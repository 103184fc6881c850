"""How workers divide work among themselves, through files alone.

A claim is advice, not a lock: it counts only while its worker's heartbeat goes on, and doing a task twice is harmless.
"""

import contextlib
import json
import posixpath
from collections.abc import Callable, Mapping
from itertools import count
from typing import Any

from xxhash import xxh3_128_hexdigest

from ...errors import WordtableError
from ...runtime import signals
from ...storage.locations import RECORDS
from ..protocol.heartbeats import Heartbeats

CLAIMS = f"{RECORDS}/claims"
ANSWERS = f"{RECORDS}/answers"


def hash_key(key: Any) -> str:
    return xxh3_128_hexdigest(ascii(key).encode())[:24]


def is_outdated(found_done: int, listed: int) -> bool:
    """Tell whether to list the tasks anew, after finding so many of a listing done by others.

    Each listing then leaves a shorter round, so their number grows only with the logarithm of the tasks.
    """
    return found_done > max(listed // 8, 50)


class Claims:
    def __init__(self, heartbeats: Heartbeats, place: float = 0.0) -> None:
        """`place`, from 0 to 1, is where in a list of tasks this worker begins."""
        self.heartbeats = heartbeats
        self.heartbeat = heartbeats.beat
        self.store = heartbeats.store
        self.name = heartbeats.name
        self._place = place
        self._held: dict[str, str] = {}

    def close(self) -> None:
        """Release every claim."""
        with contextlib.suppress(WordtableError):
            for name in list(self._held):
                self.release(name)

    def is_taken(self, name: str) -> bool:
        return self._free_slot(name) is None

    def take(self, name: str) -> bool:
        self.heartbeat()
        slot = None if name in self._held else self._free_slot(name)
        if slot is None or not self.store.write(slot, self.name.encode(), replace=False, durable=False):
            return False
        self._held[name] = slot
        return True

    def release(self, name: str) -> None:
        if slot := self._held.pop(name, None):
            self.store.remove(slot)

    def try_task(self, file: str, make: Callable[[], None]) -> bool:
        """Make a file unless it exists or another worker is making it. Return whether this worker did."""
        name = hash_key(file)
        if not self.take(name):
            return False
        try:
            if is_missing := not self.store.exists(file):
                with contextlib.suppress(FileExistsError):
                    make()
            return is_missing
        finally:
            self.release(name)

    def run_tasks(self, tasks: Mapping[str, Callable[[], None]], doing: str) -> None:
        """Block until some files of one folder exist, making each with its function where no other worker does."""
        left = list(tasks)
        while left := self._list_missing(left):
            start, found_done, made = int(len(left) * self._place), 0, False
            for file in left[start:] + left[:start]:
                signals.check()
                if self.store.exists(file):
                    if is_outdated(found_done := found_done + 1, len(left)):
                        break
                else:
                    made |= self.try_task(file, tasks[file])
            if not made and not found_done:
                first = left[0]
                self.heartbeats.wait(lambda: self.store.exists(first) or not self.is_taken(hash_key(first)), doing)  # noqa: B023

    def compute_bytes_once(self, question: str, doing: str, key: Any, compute: Callable[[], bytes]) -> bytes:
        """Have one worker compute an answer and store it. The others, now or in a later run, read it."""
        file = f"{ANSWERS}/{question}-{hash_key(key)}"

        def make() -> None:
            self.store.write(file, compute(), replace=False)

        while (answer := self.store.read(file)) is None:
            self.run_tasks({file: make}, doing)
        return answer

    def compute_once(self, question: str, doing: str, key: Any, compute: Callable[[], Any]) -> Any:
        """Do the same for plain values."""
        return json.loads(self.compute_bytes_once(question, doing, key, lambda: json.dumps(compute()).encode()))

    def _list_missing(self, files: list[str]) -> list[str]:
        if len(files) < 4:
            return [file for file in files if not self.store.exists(file)]
        present = set(self.store.list(posixpath.dirname(files[0])))
        return [file for file in files if posixpath.basename(file) not in present]

    def _free_slot(self, name: str) -> str | None:
        """Find the file to claim with. A dead worker's claim is followed by the next number, which only one can get."""
        for number in count():
            slot = f"{CLAIMS}/{name}.{number}"
            holder = self.store.read(slot)
            if holder in (None, self.name.encode()):  # our own is left from a write whose reply was lost
                return slot
            if self.heartbeats.is_alive(holder.decode(errors="replace")):
                break
        return None
