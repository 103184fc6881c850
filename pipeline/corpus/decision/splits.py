"""Dividing a corpus's files among the splits of a data set."""

import re
from collections.abc import Sequence
from dataclasses import replace
from fnmatch import fnmatchcase

from ...errors import WordtableError
from ...runtime.logs import list_some, one_line
from ...settings.schema import CorpusSettings
from ...settings.splits import ALL, TRAIN, order_splits, recognize_split
from ...storage.locations import locate
from ..sources import Source


def divide_sources(sources: Sequence[Source], settings: CorpusSettings, has_splits: bool | None) -> list[Source]:
    """Give each file its split, and put them in the order of the splits.

    `has_splits` is what the table that they are for has, or None for a new one. It decides where no key does.
    """
    if settings.split_paths:
        splits = _assign_by_mapping(sources, settings, is_new=has_splits is None)
    elif _goes_by_names(sources, settings, has_splits):
        splits = _assign_by_names(sources)
    else:
        return list(sources)
    order = order_splits([*settings.split_paths, *splits])
    divided = [replace(source, split=split) for source, split in zip(sources, splits, strict=True)]
    return sorted(divided, key=lambda source: order.index(source.split))


def choose_split(sources: Sequence[Source], split: str) -> list[Source]:
    """Keep the files that are named for one split."""
    splits = _assign_by_names(sources)
    wanted = recognize_split(split)
    if wanted not in splits:
        names = ", ".join(order_splits(splits))
        raise WordtableError(f"corpus.path has no file of the split {split}.\nSet corpus.split to one of {names}.")
    return [source for source, own in zip(sources, splits, strict=True) if own == wanted]


def _goes_by_names(sources: Sequence[Source], settings: CorpusSettings, has_splits: bool | None) -> bool:
    if settings.splits is not None:
        return bool(settings.splits)
    if settings.split:
        return settings.split == ALL
    if has_splits is not None:
        return has_splits
    splits = set(map(_find_split, sources))
    return not settings.dataset and None not in splits and TRAIN in splits and len(splits) > 1


def _find_split(source: Source) -> str | None:
    if source.declared_split:
        return re.sub(r"\W", "_", source.declared_split, flags=re.ASCII)
    return recognize_split(source.name)


def _assign_by_names(sources: Sequence[Source]) -> list[str]:
    splits = list(map(_find_split, sources))
    if unnamed := [source.name for source, split in zip(sources, splits, strict=True) if not split]:
        raise WordtableError(
            f"The corpus is divided into splits by its files' names, and these name no one split: {list_some(unnamed)}."
            "\nPut train, validation or test into their names. Or give each split its files, as in "
            "'corpus.splits={train:[a.txt,b.txt],test:c.txt}'."
        )
    return list(filter(None, splits))


def _assign_by_mapping(sources: Sequence[Source], settings: CorpusSettings, is_new: bool) -> list[str]:
    """Match each file with an entry of corpus.splits: by its path, or beside corpus.path also by its name there."""
    entries = [
        (split, url, locate("corpus.splits", url, settings.storage_options)[1])
        for split, urls in settings.split_paths.items()
        for url in urls
    ]
    splits = []
    for source in sources:
        found = {
            split
            for split, url, path in entries
            if _is_matched(source.path, path) or (settings.path and _is_matched(source.name, url))
        }
        if len(found) != 1:
            problem = f"to {' and '.join(order_splits(sorted(found)))}" if found else "to no split"
            raise WordtableError(f"corpus.splits gives {one_line(source.name)} {problem}.\nGive each file to one.")
        splits.append(found.pop())
    if is_new and (empty := [split for split in settings.split_paths if split not in splits]):
        raise WordtableError(f"corpus.splits gives the split {empty[0]} no file of the corpus. Check its name.")
    return splits


def _is_matched(path: str, entry: str) -> bool:
    """Tell whether an entry names a file or a folder above it, as it stands or as a glob."""
    entry = entry.rstrip("/")
    if f"{path}/".startswith(f"{entry}/"):
        return True
    if "**" in entry:
        return any(fnmatchcase(path, entry.replace("**/", "*") + end) for end in ("", "/*"))
    parts = path.split("/")
    patterns = entry.split("/")
    return len(parts) >= len(patterns) and all(map(fnmatchcase, parts, patterns))
