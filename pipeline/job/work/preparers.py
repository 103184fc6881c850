"""Processes that find words and tokenize for a worker, because Python's lock keeps threads from feeding a GPU."""

import contextlib
import multiprocessing
import os
import signal
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from queue import SimpleQueue
from typing import Any

from ...arrays import Ints
from ...corpus.documents import Document
from ...errors import WordtableError
from ...pieces.layout import Layout
from ...pieces.preparer import Preparer
from ...words.rows import Rows
from ...words.sampling import Sample


@dataclass(frozen=True)
class _RemotePreparer(Preparer):
    idle: SimpleQueue[Any] = field(default_factory=SimpleQueue)  # pipes to the processes

    def lay_out(self, documents: Sequence[Document], sample: Sample | None = None) -> tuple[Ints, Rows, Layout]:
        pipe = self.idle.get()
        try:
            # Columns are much quicker to pickle than an object for each document.
            pipe.send(([[getattr(one, name) for one in documents] for name in Document.__slots__], sample))
            answer = pipe.recv()
        except (EOFError, OSError):
            raise WordtableError(
                "A tokenizing process has died, perhaps for lack of memory. Lower worker.preparers."
            ) from None
        finally:
            self.idle.put(pipe)
        if isinstance(answer, Exception):
            raise answer
        return answer


@contextlib.contextmanager
def start_preparers(preparer: Preparer, count: int) -> Iterator[Preparer]:
    """Yield a preparer that does its work in so many processes. They end when their pipes close."""
    remote, context = _RemotePreparer(**vars(preparer)), multiprocessing.get_context("spawn")
    with contextlib.ExitStack() as stack:
        pipes = []
        for _ in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs,), daemon=True)
            process.start()
            stack.callback(process.kill)
            theirs.close()
            pipes.append(ours)
        for pipe in pipes:
            pipe.send(preparer)
            remote.idle.put(pipe)
        yield remote if count else preparer


def _serve(pipe: Any) -> None:
    os.environ["TOKENIZERS_PARALLELISM"] = "false"  # each process has one core's worth of work
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGUSR1):  # the worker decides when to stop
        signal.signal(number, signal.SIG_IGN)
    with contextlib.suppress(EOFError, OSError):
        preparer = pipe.recv()
        while True:
            columns, sample = pipe.recv()
            try:
                answer = preparer.lay_out(list(map(Document, *columns)), sample)
            except Exception as error:
                answer = error
            pipe.send(answer)
