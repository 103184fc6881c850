"""The names of splits, and the split that a file's name stands for."""

import re
from collections.abc import Iterable

TRAIN = "train"  # also the split of a table that has only one
ALL = "all"  # the value of corpus.split that takes every one
SPLIT_NAME = re.compile(r"[A-Za-z0-9_]+")

# As `datasets` knows them. Importing it for that would take a second.
KEYWORDS = {
    TRAIN: ["train", "training"],
    "validation": ["validation", "valid", "dev", "val"],
    "test": ["test", "testing", "eval", "evaluation"],
}
SEPARATORS = "-._ 0-9"


def recognize_split(path: str) -> str | None:
    """Name the one split that a path's folders are named for, or else its file."""
    folders, _, file = path.rpartition("/")
    for name in (folders, file):
        words = set(re.split(f"[{SEPARATORS}/]", name))
        found = [split for split, keywords in KEYWORDS.items() if words.intersection(keywords)]
        if found:
            return found[0] if len(found) == 1 else None
    return None


def order_splits(names: Iterable[str]) -> list[str]:
    """List each split once: train, validation and test, and then the others as they come."""
    names = list(dict.fromkeys(names))
    return [*(name for name in KEYWORDS if name in names), *(name for name in names if name not in KEYWORDS)]
