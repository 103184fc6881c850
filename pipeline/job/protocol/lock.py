"""The lock under which a table is replaced, updated or finished. It is safe against a holder that was paused.

The lock is the highest-numbered file in `lock/`, which holds its holder's name or is empty. Numbers only rise. A worker
that takes the lock from a holder without a heartbeat first cancels all staged writes, and the old holder's guard fails
from then on.
"""

import contextlib
from collections.abc import Callable, Iterator

from ...errors import WordtableError
from ...storage.locations import RECORDS
from ...storage.store import Guard, Revoked, Store
from .heartbeats import Heartbeats

_LOCK = f"{RECORDS}/lock"


@contextlib.contextmanager
def hold_lock(
    store: Store, heartbeats: Heartbeats, doing: str, already_done: Callable[[], bool]
) -> Iterator[Guard | None]:
    """Wait for the lock, and yield a guard that checks that it is still held. Yield None if `already_done()`."""
    held = 0

    def try_to_acquire() -> bool:
        nonlocal held
        if already_done():
            return True
        held = _acquire(store, heartbeats)
        return bool(held)

    def guard() -> None:
        heartbeats.beat_and_wait()
        if _find_highest(store) != held:
            raise Revoked("the lock was taken over")

    try:
        heartbeats.wait(try_to_acquire, doing)
        yield guard if held and not already_done() else None
    finally:
        if held:
            with contextlib.suppress(WordtableError):
                store.write(f"{_LOCK}/{held + 1}", b"", replace=False, durable=False)


def _acquire(store: Store, heartbeats: Heartbeats) -> int:
    """Try once to take the lock. Return the number of the lock file that this worker now holds, or 0."""
    heartbeats.beat_and_wait()
    last = _find_highest(store)
    content = store.read(f"{_LOCK}/{last}") if last else b""
    if content is None:
        return 0
    holder = content.decode(errors="replace")
    if holder not in ("", heartbeats.name) and heartbeats.is_alive(holder):
        return 0
    written = store.write(f"{_LOCK}/{last + 1}", heartbeats.name.encode(), replace=False, durable=False)
    if not written or _find_highest(store) != last + 1:  # a late worker can recreate an old, removed number
        return 0
    if holder:
        store.revoke_staged()
    for name in store.list(_LOCK):
        if name.isdigit() and int(name) <= last:
            store.remove(f"{_LOCK}/{name}")
    return last + 1


def _find_highest(store: Store) -> int:
    return max((int(name) for name in store.list(_LOCK) if name.isdigit()), default=0)
