"""Compares wordtable with transformers' forward pass on a tiny random model of every text architecture.

Each must match, alone and in a mixed batch, or be refused where transformers gives no state for each token either.
Exits with 1 otherwise. It needs no network.
"""

import argparse
import logging
import multiprocessing
import os
import random
import sys
import tempfile
import warnings
from collections import Counter
from pathlib import Path
from typing import Any

os.environ["HF_HUB_OFFLINE"] = "1"  # some default configs name a backbone on the hub

import torch
import transformers
import transformers.models.bert.modeling_bert  # imports what all models share, once for all the forked processes

from trials.zoo import judge, list_architectures
from wordtable import WordEmbedder  # noqa: F401 - imported once, for all the forked processes

_SECONDS_EACH = 300


def _judge_in_child(kind: str, folder: str, pipe: Any) -> None:
    pipe.send(judge(kind, Path(folder)))


def judge_apart(kind: str) -> tuple[str, str]:
    """Judge in a process of its own, so that no architecture leaves anything behind for the next."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe()
    with tempfile.TemporaryDirectory() as folder:
        process = context.Process(target=_judge_in_child, args=(kind, folder, theirs))
        process.start()
        theirs.close()
        try:
            return ours.recv() if ours.poll(_SECONDS_EACH) else ("TIMEOUT", "")
        except EOFError:
            return "CRASH", ""
        finally:
            process.kill()


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kinds", nargs="*", help="model types; by default all")
    parser.add_argument("--sample", type=int, help="only so many, drawn by the seed")
    parser.add_argument("--seed", type=int, default=0)
    asked = parser.parse_args()
    logging.disable(logging.CRITICAL)
    warnings.simplefilter("ignore")
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    kinds = asked.kinds or list_architectures()
    verdicts = Counter[str]()
    for kind in random.Random(asked.seed).sample(kinds, asked.sample) if asked.sample else kinds:
        verdict, reason = judge_apart(kind)
        verdicts[verdict] += 1
        print(f"{kind:36}{verdict:16}{reason}", flush=True)
    print(f"transformers {transformers.__version__}:", ", ".join(f"{name} {count}" for name, count in verdicts.items()))
    return int(any(verdict.isupper() for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
