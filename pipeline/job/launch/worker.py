"""One worker's loop over shards: first its own share, then any shards that are left."""

import contextlib
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from functools import partial

from ...runtime import signals
from ...runtime.progress import Progress
from ...runtime.roles import Role
from ...runtime.threads import prefetch
from ...storage.store import Revoked
from ..finish.merge_sums import list_follow_ups
from ..protocol.folder import JobFolder
from ..protocol.tasks import ShardMaker, ShardTasks, Task
from .ahead import ClaimsAhead
from .claims import Claims, should_relist


@dataclass
class Worker:
    tasks: ShardTasks
    maker: ShardMaker
    folder: JobFolder
    claims: Claims
    role: Role
    show_progress: Callable[[str, int], contextlib.AbstractContextManager[Progress]]  # takes a title and a total
    try_task: Callable[[Task], bool]
    made: int = field(default=0, init=False)
    _is_listing_old: bool = field(default=False, init=False)

    def run(self) -> None:
        """Make shards until none is missing. Raise Revoked if the job ends, or if finished shards disappear."""
        share = self.role.share(len(self.tasks.sizes))
        self._run_round("Embedding", [number for number in self.folder.list_missing() if number in share])
        missing = self.folder.list_missing()
        while missing:
            self.folder.guard()
            has_made_some = self._take_over(missing)
            missing_before = len(missing)
            missing = self.folder.list_missing()
            if has_made_some and len(missing) >= missing_before:
                raise Revoked("finished shards keep disappearing")

    def _take_over(self, missing: list[int]) -> bool:
        """Make the shards that no live worker has claimed. If there are none, wait for a change and return False."""
        # Workers start at different offsets to avoid contention, unless the input can only be read from its start.
        start = len(missing) * self.role.rank // self.role.count if self.tasks.seeks else 0
        made_before = self.made
        self._run_round("Taking over", missing[start:] + missing[:start])
        if self.made > made_before:
            return True
        if not self._is_listing_old:
            for number in missing:
                self.claims.heartbeats.wait(partial(self._is_free, number))
                if not self.folder.is_done(number):
                    break
        return False

    def _run_round(self, title: str, numbers: list[int]) -> None:
        maker = self.maker
        self._is_listing_old = False
        is_over = threading.Event()
        total = sum(self.tasks.sizes[number] for number in numbers)
        with self.show_progress(title, total) as progress, maker.writing():
            read = ((number, maker.read(number)) for number in self._find_free(numbers, progress, is_over))
            ready = prefetch(read, lambda item: (item[0], maker.prepare(item[1])), maker.depth)
            # Text is read far ahead, but a shard is claimed only just before use, so that idle workers can take it.
            claimed = ClaimsAhead(ready, partial(self._take, progress), self._release)
            try:
                for number, prepared in claimed:
                    signals.check()
                    maker.make(number, prepared, partial(self._follow_up, number))
                    self.made += 1
            finally:
                is_over.set()
                claimed.close()

    def _take(self, progress: Progress, number: int) -> bool:
        """Claim a shard if it is still missing. Also make the storage requests that would otherwise delay the model."""
        is_ours = False
        try:
            if self.claims.take(self._name_claim(number)) and not self.folder.is_done(number):
                self.folder.guard()
                self.claims.heartbeats.recount_ahead()
                is_ours = True
            else:
                progress.skip(self.tasks.sizes[number])
        finally:
            if not is_ours:
                self._release(number)
        return is_ours

    def _release(self, number: int) -> None:
        self.claims.release(self._name_claim(number))

    def _follow_up(self, number: int) -> None:
        """Run the additions of sums that a finished shard allows, until one is claimed elsewhere. Release the shard."""
        try:
            with contextlib.suppress(Revoked):  # the main loop finds the cause when it next reads the folder
                for task in list_follow_ups(self.folder, number, self.tasks.format):
                    if not self.try_task(task):
                        break
        finally:
            self._release(number)

    def _find_free(self, numbers: list[int], progress: Progress, is_over: threading.Event) -> Iterator[int]:
        found_done = 0
        for number in numbers:
            if is_over.is_set():
                return
            is_done = self.folder.is_done(number)
            found_done += is_done
            if self.tasks.seeks and should_relist(found_done, len(numbers)):
                self._is_listing_old = True
                return
            if is_done or not self._is_free(number):
                progress.skip(self.tasks.sizes[number])
            else:
                yield number

    def _is_free(self, number: int) -> bool:
        return not self.claims.is_taken(self._name_claim(number))

    def _name_claim(self, number: int) -> str:
        return f"{self.tasks.job.run[:12]}-{number}"
