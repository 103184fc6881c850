"""The entry point of a worker that another worker started, one for each further GPU."""

import os
import pickle
import signal
import sys
import threading

from .cli import exit_status, run_command
from .runtime import signals
from .runtime.cores import limit_spinning


def _stop_with_parent() -> None:
    os.read(0, 1)  # returns when the parent closes the pipe, or dies
    os.kill(os.getpid(), signal.SIGTERM)


if __name__ == "__main__":
    signals.be_quiet()  # the parent speaks for the whole command
    signals.listen()
    limit_spinning()
    settings = pickle.load(sys.stdin.buffer)
    threading.Thread(target=_stop_with_parent, daemon=True).start()
    status = exit_status(run_command, settings)
    signals.leave(status)
