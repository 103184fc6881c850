"""One worker's search for work: its own share of the shards, then whatever is left, until the table is finished."""

import logging
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, closing
from dataclasses import dataclass, field
from typing import Any, Protocol

from ...errors import WordtableError, cause
from ...runtime import signals
from ...runtime.progress import Progress
from ...runtime.roles import Role
from ...runtime.threads import prefetch
from ...storage.store import Revoked
from ..protocol.folder import JobFolder
from .claims import Claims, is_outdated

log = logging.getLogger(__name__)

MOST_SETBACKS = 30  # times in a row that work may be called off before that counts as a failure of the storage


class ShardMaker(Protocol):
    sizes: list[int]  # bytes of text in each shard
    seeks: bool  # whether shards can be read in any order at no cost
    depth: int  # how many shards are prepared ahead

    def read(self, number: int) -> Any: ...

    def prepare(self, read: Any) -> Any: ...

    def make(self, number: int, prepared: Any, progress: Progress, release: Callable[[], None]) -> None:
        """Begin to make a shard. Call `release` when its file is written, or is given up."""

    def writing(self) -> AbstractContextManager[None]:
        """Enclose a round of calls to `make`, and wait at its end for their files."""


@dataclass
class Worker:
    folder: JobFolder
    claims: Claims
    role: Role
    maker: ShardMaker
    finish: Callable[[], None]
    _made: int = field(default=0, init=False)
    _outdated: bool = field(default=False, init=False)

    def run(self) -> None:
        folder, setbacks = self.folder, 0
        share = self.role.share(folder.total)
        missing = folder.list_missing()
        self._run_round("Embedding", [number for number in missing if number in share])
        while not folder.is_finished():
            folder.guard()
            before, made = len(missing), self._made
            try:
                if missing := folder.list_missing():
                    self._take_over(missing)
                else:
                    self.finish()
                is_setback = bool(missing) and len(missing) >= before and self._made > made
                reason: BaseException = Revoked("finished shards keep disappearing")
            except Revoked as revoked:
                is_setback, reason = True, revoked.__cause__ or revoked
            if is_setback and (setbacks := setbacks + 1) > MOST_SETBACKS:
                raise WordtableError(
                    f"The work in {folder.store.url} does not advance: {cause(reason)}.\nCheck the storage."
                )

    def _take_over(self, missing: list[int]) -> None:
        # Workers start at different points of what is left. A stream is read from its start in any case.
        start = len(missing) * self.role.rank // self.role.count if self.maker.seeks else 0
        before = self._made
        self._run_round("Taking over", missing[start:] + missing[:start])
        if self._made == before and not self._outdated:  # all are in other hands: watch, in case one of those dies
            for number in missing:
                self.claims.heartbeats.wait(lambda: not self._is_taken(number))  # noqa: B023
                if not self.folder.is_done(number):
                    break

    def _run_round(self, doing: str, numbers: list[int]) -> None:
        maker, self._outdated = self.maker, False
        total = sum(maker.sizes[number] for number in numbers)
        with closing(Progress(doing, total, self.role.local_rank == 0)) as progress, maker.writing():
            read = ((number, maker.read(number)) for number in self._find_free(numbers, progress))
            with closing(prefetch(read, lambda item: (item[0], maker.prepare(item[1])), maker.depth)) as ready:
                for number, prepared in ready:
                    signals.check()
                    # Claimed only now, so that reading ahead keeps no shard from an idle worker.
                    claim = self._name_claim(number)
                    if self.claims.take(claim) and not self.folder.is_done(number):
                        self.folder.guard()
                        maker.make(number, prepared, progress, lambda claim=claim: self.claims.release(claim))  # type: ignore[misc]
                        self._made += 1
                    else:
                        self.claims.release(claim)
                        progress.skip(maker.sizes[number])

    def _find_free(self, numbers: list[int], progress: Progress) -> Iterator[int]:
        found_done = 0
        for number in numbers:
            done = self.folder.is_done(number)
            found_done += done
            if self.maker.seeks and is_outdated(found_done, len(numbers)):
                self._outdated = True
                return
            if done or self._is_taken(number):
                progress.skip(self.maker.sizes[number])
            else:
                yield number

    def _is_taken(self, number: int) -> bool:
        return self.claims.is_taken(self._name_claim(number))

    def _name_claim(self, number: int) -> str:
        return f"{self.folder.job.run[:12]}-{number}"
