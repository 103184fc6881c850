"""Compares wordtable with the unmerged model that AutoPeftModel loads, for every type of adapter and LoRA's options.

Vectors, static vectors and surprisal must match, from the files and from the loaded model. A refusal is right only for
virtual tokens, or where peft itself gives no states from the files and a text. Exits with 1 otherwise. It needs no
network.
"""

import argparse
import logging
import sys
import tempfile
from collections import Counter
from pathlib import Path

import peft
import torch
import transformers

from trials.adapters import judge, list_cases


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", help="names of cases, as the sweep prints them; by default all")
    cases = list_cases()
    logging.disable(logging.CRITICAL)
    transformers.logging.disable_progress_bar()
    torch.set_num_threads(1)
    verdicts = Counter[str]()
    for name in parser.parse_args().cases or cases:
        with tempfile.TemporaryDirectory() as folder:
            verdict, reason = judge(cases[name], Path(folder))
        verdicts[verdict] += 1
        print(f"{name:36}{verdict:16}{reason}", flush=True)
    print(f"peft {peft.__version__}:", ", ".join(f"{name} {count}" for name, count in verdicts.items()))
    return int(any(verdict.isupper() for verdict in verdicts))


if __name__ == "__main__":
    sys.exit(main())
