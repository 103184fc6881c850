"""How workers divide tasks among themselves, through files alone.

A claim is advice, not a lock: it counts only while its worker's heartbeat goes on, and doing a task twice is harmless.
"""

import contextlib
from itertools import count

from ...errors import WordtableError
from ...storage.locations import RECORDS
from ..protocol.heartbeats import Heartbeats

CLAIMS = f"{RECORDS}/claims"


def should_relist(found_done: int, listed: int) -> bool:
    """Tell whether to list the tasks anew, after finding so many of a listing done by others.

    Each listing then leaves a shorter round, so their number grows only with the logarithm of the tasks.
    """
    return found_done > max(listed // 8, 50)


class Claims:
    def __init__(self, heartbeats: Heartbeats) -> None:
        self.heartbeats = heartbeats
        self._store = heartbeats.store
        self._own_name = heartbeats.name.encode()
        self._held: dict[str, str] = {}  # for each name, the file that claims it

    def is_taken(self, name: str) -> bool:
        return self._find_free_file(name) is None

    def take(self, name: str) -> bool:
        """Claim a name, unless a live worker has. Return whether that succeeded."""
        self.heartbeats.beat_and_wait()
        file = None if name in self._held else self._find_free_file(name)
        if file is None or not self._store.write(file, self._own_name, replace=False, durable=False):
            return False
        self._held[name] = file
        return True

    def release(self, name: str) -> None:
        if file := self._held.pop(name, None):
            self._store.remove(file)

    def release_all(self) -> None:
        with contextlib.suppress(WordtableError):
            for name in list(self._held):
                self.release(name)

    def _find_free_file(self, name: str) -> str | None:
        """Find the file to claim with. A dead worker's claim is followed by the next number, which only one can get."""
        for number in count():
            file = f"{CLAIMS}/{name}.{number}"
            holder = self._store.read(file)
            if holder in (None, self._own_name):  # our own is left from a write whose reply was lost
                return file
            if self.heartbeats.is_alive(holder.decode(errors="replace")):
                break
        return None
