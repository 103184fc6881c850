"""How workers divide tasks among themselves, through files alone.

A claim is advisory: it is valid only while its worker has a heartbeat, and running a task twice is harmless.
"""

import contextlib
from itertools import count

from ...errors import WordtableError
from ...storage.locations import RECORDS
from ..protocol.heartbeats import Heartbeats

CLAIMS = f"{RECORDS}/claims"


def should_relist(found_done: int, listed: int) -> bool:
    """Tell whether other workers have finished so many of the `listed` tasks that a new listing is worthwhile.

    Each listing shrinks the list by a fixed fraction, so the number of listings is logarithmic in the number of tasks.
    """
    return found_done > max(listed // 8, 50)


class Claims:
    def __init__(self, heartbeats: Heartbeats) -> None:
        self.heartbeats = heartbeats
        self._store = heartbeats.store
        self._own_name = heartbeats.name.encode()
        self._held: dict[str, str] = {}  # the claim file of each task that this worker holds

    def is_taken(self, name: str) -> bool:
        return self._find_free_file(name) is None

    def take(self, name: str) -> bool:
        """Claim a task by its name, unless a live worker holds it. Return whether the claim succeeded."""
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
        """Return the first claim file that is not a dead worker's, or None if a live worker holds the task."""
        for number in count():
            file = f"{CLAIMS}/{name}.{number}"
            holder = self._store.read(file)
            if holder in (None, self._own_name):  # our own name is left by a write whose reply was lost
                return file
            if self.heartbeats.is_alive(holder.decode(errors="replace")):
                break
        return None
