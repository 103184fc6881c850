"""Dividing a corpus's files among the splits of a data set."""

import posixpath
import re
from collections.abc import Sequence

from ...errors import Suggestion, WordtableError
from ...runtime.logs import list_some, one_line
from ...settings.schema import CorpusSettings
from ...settings.splits import ALL, TRAIN, get_standard_name, list_named_splits, order_splits
from ...storage.locations import locate
from ..documents import suggest
from ..formats.dataset import explain_splits
from ..listing.patterns import is_matched, write_corpus_path, write_globs
from ..sources import Source
from .existing import ExistingTable

Names = tuple[str, ...]  # the splits that one file is named for

_SHARD = re.compile(r"(?:^|/)data/(\w+)-\d{5}-of-\d{5}[^/]*$", re.ASCII)  # as `datasets` names the files of a split


def choose_split(sources: Sequence[Source], settings: CorpusSettings, table: ExistingTable) -> dict[str, str]:
    """Return the files that corpus.split leaves out, each with the reason."""
    split = settings.split
    if not split or split == ALL or not sources or any(source.declared_split for source in sources):
        return {}
    named = _read_names(sources, settings, table)
    in_name = re.compile(rf"(?<![^\W_]){re.escape(split)}(?![^\W_])", re.IGNORECASE)
    chosen = [source for source, names in zip(sources, named, strict=True) if names == (get_standard_name(split),)]
    chosen = chosen or [source for source in sources if in_name.search(source.name)]
    if not chosen:
        problem = f"corpus.path has no file of the split {split}"
        splits = order_splits(name for names in named for name in names)
        raise explain_splits(problem, splits) if all(named) else WordtableError(f"{problem}. Check their names.")
    others = {source.name for source in sources} - {source.name for source in chosen} - table.splits.keys()
    return dict.fromkeys(others, f"they are not of corpus.split={split}")


def assign_splits(
    sources: Sequence[Source], settings: CorpusSettings, table: ExistingTable | None
) -> tuple[list[Source], WordtableError | None]:
    """Assign each file to a split and sort the files by split. If that fails, return them unchanged with the error."""
    if settings.splits is False or settings.split not in (None, ALL):
        return list(sources), None
    if settings.split_paths:
        splits = _assign_by_mapping(sources, settings, is_new=not table)
    else:
        named = _read_names(sources, settings, table or ExistingTable())
        if table and table.has_splits:
            pairs = zip(sources, named, strict=True)
            named = [(table.splits[one.name],) if one.name in table.splits else names for one, names in pairs]
        elif not (settings.splits or settings.split):
            if table:
                return list(sources), _check_new_files(sources, named, settings, table)
            if _count_kinds(named) < 2:
                return list(sources), None
        if unnamed := [source.name for source, names in zip(sources, named, strict=True) if len(names) != 1]:
            problem = f"The files' names show splits, but these files match none or several: {list_some(unnamed, 20)}."
            suggestions = _suggest_splits(sources, named, settings)
            others = [source for source, names in zip(sources, named, strict=True) if len(names) == 1]
            if not table and len(others) > len(unnamed) and (globs := write_corpus_path(others, sources, settings)):
                suggestions.append(suggest("To leave those out", path=globs))
            return list(sources), WordtableError(problem, suggestions=suggestions)
        splits = [name for [name] in named]
    order = order_splits([*settings.split_paths, *splits])
    divided = [source.read_as(split=split) for source, split in zip(sources, splits, strict=True)]
    return sorted(divided, key=lambda source: order.index(source.split)), None


def _read_names(sources: Sequence[Source], settings: CorpusSettings, table: ExistingTable) -> list[Names]:
    """List the splits that each file's name mentions. A folder common to all files, such as eval-data, is ignored."""
    shards = [match[1] for source in sources if (match := _SHARD.search(source.path))]
    if len(shards) == len(sources) and not (settings.dataset or table.is_legacy):
        return [(get_standard_name(name),) for name in shards]
    names = [*(source.name for source in sources), *table.splits]
    shared = len(posixpath.commonprefix(names).rpartition("/")[0])
    ways = ([name[shared:] for name in names], map(posixpath.basename, names))
    named = next((found for way in ways if _count_kinds(found := list(map(list_named_splits, way))) > 1), None)
    is_declared = settings.split or not settings.dataset  # by default, `datasets` calls any files train
    return [
        (re.sub(r"\W", "_", one.declared_split, flags=re.ASCII),) if one.declared_split and is_declared else found
        for one, found in zip(sources, named or map(list_named_splits, names), strict=False)
    ]


def _count_kinds(named: Sequence[Names]) -> int:
    return len(set(filter(None, named)))


def _check_new_files(
    sources: Sequence[Source], named: list[Names], settings: CorpusSettings, table: ExistingTable
) -> WordtableError | None:
    """Return an error if a new file's name shows another split than the files of a table without splits."""
    gone = list(map(list_named_splits, table.splits.keys() - {source.name for source in sources}))
    everything = [*named, *gone]
    new = {one.name: names for one, names in zip(sources, named, strict=True) if names and one.name not in table.splits}
    if table.is_legacy:  # it may already mix splits, so refuse only test or validation files beside training files
        new = {name: names for name, names in new.items() if names != (TRAIN,) and (TRAIN,) in everything}
    if not new or _count_kinds(everything) < 2:
        return None
    problem = f"The table has one split, and by their names these files belong to another: {list_some(list(new), 20)}."
    can_divide = set(gone) <= {(), (TRAIN,)}  # the rows of a file that is gone cannot move to their own split
    return WordtableError(
        f"{problem}\nMove them away, or make a table with corpus.splits in another output.dir.",
        suggestions=_suggest_splits(sources, named, settings) if can_divide else [],
    )


def _suggest_splits(sources: Sequence[Source], named: list[Names], settings: CorpusSettings) -> list[Suggestion]:
    if all(len(names) == 1 for names in named):
        return [suggest("To divide the files by their names", splits=True)]
    groups: dict[str, list[Source]] = {}
    for source, names in zip(sources, named, strict=True):
        own_name = re.sub(r"[^A-Za-z_].*", "", source.name.split("/")[0]).strip("_").removesuffix(ALL) or "other"
        groups.setdefault("_".join(names) or own_name, []).append(source)
    if settings.dataset or 2 * sum(map(bool, named)) < len(named):
        return [suggest("If the names mean nothing, and all files are one split", splits=False)]
    mapping = {split: write_globs(files, sources) for split, files in groups.items()}
    return [suggest("To give those splits of their own", splits=mapping)] if all(mapping.values()) else []


def _assign_by_mapping(sources: Sequence[Source], settings: CorpusSettings, is_new: bool) -> list[str]:
    """Match each file with an entry of corpus.splits, by its path or, if corpus.path is set, by its relative name."""
    entries = [
        (split, url, locate("corpus.splits", url, settings.storage_options)[1])
        for split, urls in settings.split_paths.items()
        for url in urls
    ]
    splits: list[str] = []
    problems = []
    for source in sources:
        found = {
            split
            for split, url, path in entries
            if is_matched(source.path, path) or (settings.path and is_matched(source.name, url))
        }
        if len(found) != 1:
            problems.append(f"{one_line(source.name)} to {' and '.join(order_splits(sorted(found))) or 'no split'}")
        splits += found
    if problems:
        raise WordtableError(f"corpus.splits gives {list_some(problems, 20)}.\nPut each file in only one split.")
    if is_new and (empty := [split for split in settings.split_paths if split not in splits]):
        raise WordtableError(f"corpus.splits gives the split {empty[0]} no file of the corpus. Check its name.")
    return splits
