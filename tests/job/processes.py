"""Workers as real processes that run the real entry point, and mishaps to plant in them."""

import multiprocessing
import os
import signal
import socket
import subprocess
import sys
import tempfile
import time
from functools import partial
from itertools import count
from multiprocessing import forkserver
from pathlib import Path
from pkgutil import resolve_name
from unittest.mock import patch

ROOT = Path(__file__).resolve().parents[2]
EMBED = "wordtable.job.work.shard_embedder:ShardEmbedder.make"
GIVE_UP = 240  # seconds after which a test counts as hung

_FORKS = multiprocessing.get_context("forkserver")


class Process:
    def __init__(self, arguments, stem, mishaps=(), env=None):
        _FORKS.set_forkserver_preload(["tests.job.warm"])
        path = os.pathsep.join(filter(None, [str(ROOT), os.environ.get("PYTHONPATH")]))
        with patch.dict(os.environ, OMP_NUM_THREADS="1", PYTHONPATH=path):
            forkserver.ensure_running()
        self._out, self._err = stem.with_suffix(".out"), stem.with_suffix(".err")
        env = os.environ | {"OMP_NUM_THREADS": "1"} | (env or {})
        self._process = _FORKS.Process(target=_main, args=(arguments, self._out, self._err, mishaps, env))
        self._process.start()
        self.pid = self._process.pid

    def wait(self):
        self._process.join(GIVE_UP)
        return self._process.exitcode

    def is_alive(self):
        return self._process.is_alive()

    def kill(self):
        self._process.kill()
        self._process.join()

    @property
    def stdout(self):
        return self._out.read_text()

    @property
    def stderr(self):
        return self._err.read_text()


def forked_command(*arguments):
    """Run the command to its end in the current folder. Unlike `tests.running.command`, it need not import torch."""
    with tempfile.TemporaryDirectory() as folder:
        process = Process(arguments, Path(folder, "command"))
        try:
            return subprocess.CompletedProcess(arguments, process.wait(), process.stdout, process.stderr)
        finally:
            process.kill()


def _main(arguments, out, err, mishaps, env):
    from wordtable.cli import main

    os.environ.clear()
    os.environ.update(env)
    for descriptor, path in ((1, out), (2, err)):
        os.dup2(os.open(path, os.O_WRONLY | os.O_CREAT), descriptor)
    for plant in mishaps:
        plant()
    sys.argv = ["wordtable", *arguments]
    main()


def before(function, call, action, *arguments):
    """A mishap: `action(*arguments)` just before the `call`th call of `module:Owner.function`."""
    return partial(_plant, function, call, partial(action, *arguments))


def _plant(function, call, action):
    owner, _, name = function.rpartition(".")
    real, calls = getattr(resolve_name(owner), name), count(1)

    def planted(*arguments, **options):
        if next(calls) == call:
            action()
        return real(*arguments, **options)

    setattr(resolve_name(owner), name, planted)


def send(number):
    os.kill(os.getpid(), number)


def killed_before(function, call):
    return before(function, call, send, signal.SIGKILL)


def among_shards(mishap):
    """Plant a mishap only when the first shard begins, so that it does not count the files of the job's record."""
    return before(EMBED, 1, mishap)


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return server.getsockname()[1]


def until(condition):
    began = time.monotonic()
    while not condition():
        assert time.monotonic() - began < GIVE_UP
        time.sleep(0.02)


def meet(folder, workers):
    """Waits until so many workers have come here, so that a test is sure to have them all at work at once."""
    folder.mkdir(exist_ok=True)
    (folder / str(os.getpid())).touch()
    until(lambda: len(os.listdir(folder)) >= workers)
