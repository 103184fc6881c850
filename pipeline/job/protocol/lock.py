"""The lock under which a table is replaced, updated or finished. A holder that wakes up late can do no harm.

The lock is the highest-numbered file in a folder: it names its holder, or is empty. Numbers only rise. Whoever takes
the lock from a silent holder calls off every staged action first, and the holder's guard fails from then on.
"""

import contextlib
from collections.abc import Callable, Iterator

from ...errors import WordtableError
from ...storage.locations import RECORDS
from ...storage.store import Guard, Revoked, Store
from ..launch.claims import Claims

_LOCK = f"{RECORDS}/lock"


@contextlib.contextmanager
def hold_lock(store: Store, claims: Claims, doing: str, needless: Callable[[], bool]) -> Iterator[Guard | None]:
    """Block until the work is needless or we hold the lock. Yield None, or the guard for the work's actions."""
    held = 0

    def is_ready() -> bool:
        nonlocal held
        return needless() or bool(held := _acquire(store, claims))

    def guard() -> None:
        claims.heartbeat()
        if _find_highest(store) != held:
            raise Revoked("the lock was taken over")

    try:
        claims.wait(is_ready, doing)
        yield guard if held and not needless() else None
    finally:
        if held:
            with contextlib.suppress(WordtableError):
                store.write(f"{_LOCK}/{held + 1}", b"", replace=False, durable=False)


def _acquire(store: Store, claims: Claims) -> int:
    """Try once. Return the number that we hold, or 0."""
    claims.heartbeat()
    last = _find_highest(store)
    content = store.read(f"{_LOCK}/{last}") if last else b""
    holder = (content or b"").decode(errors="replace")
    if content is None or (holder not in ("", claims.name) and claims.is_alive(holder)):
        return 0
    written = store.write(f"{_LOCK}/{last + 1}", claims.name.encode(), replace=False, durable=False)
    if not written or _find_highest(store) != last + 1:  # a low number is free again once it has been removed
        return 0
    if holder:
        store.revoke_staged()
    for name in store.list(_LOCK):
        if name.isdigit() and int(name) <= last:
            store.remove(f"{_LOCK}/{name}")
    return last + 1


def _find_highest(store: Store) -> int:
    return max((int(name) for name in store.list(_LOCK) if name.isdigit()), default=0)
