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
# `datasets` knows none of these. The last six do not say which split they are, so each is a split of its own.
_SPLIT_OF_WORD = (
    {word + end: split for split, words in KEYWORDS.items() for word in words for end in ("", "set", "data")}
    | {"trn": TRAIN, "devel": "validation", "development": "validation", "tst": "test"}
    | {word: word for word in ("testa", "testb", "devtest", "trainval", "heldout", "holdout")}
)
_WORD_EDGE = re.compile(r"[\W\d_]|(?<=[a-z])(?=[A-Z])")


def list_named_splits(path: str) -> tuple[str, ...]:
    """List the splits that a path's folders are named for, or else its file, in any letter case."""
    for name in path.rpartition("/")[::2]:
        if found := {_SPLIT_OF_WORD.get(word.lower(), "") for word in _WORD_EDGE.split(name)} - {""}:
            return tuple(sorted(found))
    return ()


def recognize_split(path: str) -> str | None:
    """Name the split that a path is named for, if there is exactly one."""
    found = list_named_splits(path)
    return found[0] if len(found) == 1 else None


def get_standard_name(split: str) -> str:
    """Turn a name such as `dev` into the usual one for its split. Any other name stays as it is."""
    return _SPLIT_OF_WORD.get(split.lower(), split)


def order_splits(names: Iterable[str]) -> list[str]:
    """List each split once: train, validation and test, and then the others as they come."""
    names = list(dict.fromkeys(names))
    return [*(name for name in KEYWORDS if name in names), *(name for name in names if name not in KEYWORDS)]
