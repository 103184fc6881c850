"""The names of splits, and the split that a file's name stands for."""

import re
from collections.abc import Iterable

TRAIN = "train"  # also the split of a table that has only one
ALL = "all"  # the value of corpus.split that takes every one
SPLIT_NAME = re.compile(r"[A-Za-z0-9_]+")

# The keywords by which the `datasets` library recognizes splits. Importing them would take a second.
KEYWORDS = {
    TRAIN: ["train", "training"],
    "validation": ["validation", "valid", "dev", "val"],
    "test": ["test", "testing", "eval", "evaluation"],
}
# Further spellings, which `datasets` does not know. The last six are ambiguous, so each becomes a split of its own.
_SPLIT_OF_WORD = (
    {word + end: split for split, words in KEYWORDS.items() for word in words for end in ("", "set", "data")}
    | {"trn": TRAIN, "devel": "validation", "development": "validation", "tst": "test"}
    | {word: word for word in ("testa", "testb", "devtest", "trainval", "heldout", "holdout")}
)
_WORD_EDGE = re.compile(r"[\W\d_]|(?<=[a-z])(?=[A-Z])")


def list_named_splits(path: str) -> tuple[str, ...]:
    """List the splits whose keywords occur in a path's folders, or else in its file name. Case is ignored."""
    for name in path.rpartition("/")[::2]:
        if found := {_SPLIT_OF_WORD.get(word.lower(), "") for word in _WORD_EDGE.split(name)} - {""}:
            return tuple(sorted(found))
    return ()


def recognize_split(path: str) -> str | None:
    """Return the split whose keyword occurs in a path, if there is exactly one."""
    found = list_named_splits(path)
    return found[0] if len(found) == 1 else None


def get_standard_name(split: str) -> str:
    """Turn a name such as `dev` into the usual one for its split. Any other name stays as it is."""
    return _SPLIT_OF_WORD.get(split.lower(), split)


def order_splits(names: Iterable[str]) -> list[str]:
    """List each split once: train, validation and test, and then the others as they come."""
    names = list(dict.fromkeys(names))
    return [*(name for name in KEYWORDS if name in names), *(name for name in names if name not in KEYWORDS)]
