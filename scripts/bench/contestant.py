"""A contestant in a process of its own: it loads once, then runs the texts whenever the race says so."""

import json
import os
import pickle
import resource
import sys
import time
from collections.abc import Callable
from importlib import import_module
from typing import Any, NamedTuple


class Result(NamedTuple):
    """`vectors` is called after the clock has stopped. It gives, for each text, vectors and the spans they stand for.

    Spans are None where there is a vector for each token.
    """

    vectors: Callable[[], list[tuple[Any, Any]]] | None = None
    start_up: float = 0.0  # seconds of this run that went into loading
    steps: dict[str, float] | None = None
    precision: str = ""  # what model.precision came to
    padding: float = 1.0  # the tokens that the model read, for each real one


Run = Callable[[list[str], int], Result]  # of texts, and the tokens that a batch may have


def peak_memory() -> int:
    """Return this process's peak memory in bytes. On Linux, getrusage would count its parent too."""
    if sys.platform == "linux":
        with open("/proc/self/status") as status:
            return next(int(line.split()[1]) for line in status if line.startswith("VmHWM")) * 1024
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def serve(entry: str, model: str, options: dict[str, Any]) -> None:
    answers = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what libraries print must not get among the answers
    module, name = entry.split(".")
    if module == "ours":  # as the command does, before torch is imported
        import_module("wordtable.runtime.cores").limit_spinning()
    run: Run = getattr(import_module(f"bench.{module}"), name)(model, **options)
    while True:
        try:
            texts, budget, with_vectors = pickle.load(sys.stdin.buffer)
        except EOFError:
            return
        began = time.perf_counter()
        result = run(texts, budget)
        answer = {"seconds": time.perf_counter() - began - result.start_up, "memory": peak_memory()}
        if with_vectors and result.vectors:  # as lists, since the two venvs may differ in NumPy
            answer["vectors"] = [(vectors.tolist(), spans) for vectors, spans in result.vectors()]
        pickle.dump(answer | {"steps": result.steps, "precision": result.precision, "padding": result.padding}, answers)
        answers.flush()


if __name__ == "__main__":
    serve(*json.loads(sys.argv[1]))
