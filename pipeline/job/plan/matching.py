"""Matching the corpus's current files with a table's inputs, even if they have been renamed."""

import posixpath
from collections import Counter, defaultdict
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace

from ...corpus.plan.files import EMPTY_DIGEST, Ends, FilePlan, FileTask
from ...corpus.plan.shards import PlanFiles
from ...corpus.sources import Source
from ...errors import WordtableError
from ...runtime.logs import one_line
from ...table.records import Input, Manifest


@dataclass
class Matches:
    """How the files that had to be read correspond to the table's inputs."""

    tasks: dict[str, FileTask] = field(default_factory=dict)  # the task of each readable file, by name
    continues: dict[str, str] = field(default_factory=dict)  # maps a file to the input whose records it starts with
    changed: set[str] = field(default_factory=set)  # inputs whose file has other records now, and that have not moved
    problems: dict[str, str] = field(default_factory=dict)  # the error of each unreadable file


def list_tasks(sources: Sequence[Source], base: Manifest, again: Collection[str]) -> list[FileTask]:
    """List the files to read: those that the table lacks, that may have changed since, or that are wanted `again`."""
    files = [one for one in base.inputs if one.is_corpus]
    for listing in (sources, files):
        if repeated := [name for name, count in Counter(one.name for one in listing).items() if count > 1]:
            raise WordtableError(
                "output.update identifies files by their names, and the corpus has two files named "
                f"{one_line(repeated[0])}.\n"
                "List each file once in corpus.path."
            )
    known = {one.name: one for one in files}
    return [
        _compare_with(FileTask(source), known[source.name]) if source.name in known else FileTask(source)
        for source in sources
        if source.name not in known or source.name in again or known[source.name].stamp != source.hash_stamp()
    ]


def match_files(
    inputs: Mapping[str, Input], listed: Collection[str], tasks: Sequence[FileTask], read_plans: PlanFiles
) -> Matches:
    """Match files with inputs by name. Match the other files by content, with inputs that are gone or overwritten."""
    matches = Matches()
    unmatched = {}
    for task, file in zip(tasks, read_plans(tasks), strict=True):
        name = task.source.name
        if file.problem:
            matches.problems[name] = file.problem
            continue
        matches.tasks[name] = task
        if name in inputs and file.known is not None:
            matches.continues[name] = name
        else:
            unmatched[name] = (file.digest, file.ends)
    matches.changed = inputs.keys() & unmatched.keys()
    free = _UnmatchedInputs([one for name, one in inputs.items() if name not in listed or name in matches.changed])
    for by_beginning in (False, True):  # exact copies are matched before files that only start with an input's records
        for name, (digest, ends) in unmatched.items():
            if name in matches.continues or not ends:
                continue
            candidate = free.find_related(name, ends) if by_beginning else free.find_equal(digest)
            if candidate:
                task = _compare_with(matches.tasks[name], candidate)
                (file,) = read_plans([task])
                if file.known is not None:
                    free.take(candidate)
                    matches.tasks[name] = task
                    matches.continues[name] = candidate.name
                    matches.changed.discard(candidate.name)
    return matches


def find_first_new(file: FilePlan) -> int:
    """Find a file's first record to embed. If new records extend a corpus.context group, that is the group's start."""
    first = file.known or 0
    while 0 < first < len(file) and file.continues[first]:
        first -= 1
    return first


class _UnmatchedInputs:
    """The inputs whose file is gone or overwritten. They are the candidates for a renamed file."""

    def __init__(self, inputs: Sequence[Input]) -> None:
        self._taken: set[str] = set()
        self._by_digest = defaultdict(list)
        self._by_first_record = defaultdict(list)
        for one in (one for one in inputs if one.digest != EMPTY_DIGEST):
            self._by_digest[one.digest].append(one)
            self._by_first_record[Ends(*one.ends).first_hash if one.ends else None].append(one)

    def find_equal(self, digest: str) -> Input | None:
        return next((one for one in self._by_digest[digest] if one.name not in self._taken), None)

    def find_related(self, name: str, ends: Ends) -> Input | None:
        """Find the latest input that may have grown into this file: a.txt into a.txt.gz, old/a.txt or a-1.txt."""
        for one in reversed([*self._by_first_record[None], *self._by_first_record[ends.first_hash]]):
            if one.name not in self._taken and one.name != name and _is_named_after(name, one.name):
                return one
        return None

    def take(self, one: Input) -> None:
        self._taken.add(one.name)


def _compare_with(task: FileTask, one: Input) -> FileTask:
    return replace(task, known_digest=one.digest, known_ends=Ends(*one.ends) if one.ends else None)


def _is_named_after(name: str, old_name: str) -> bool:
    stem = posixpath.basename(old_name).partition(".")[0]
    rest = posixpath.basename(name).removeprefix(stem)
    return rest != posixpath.basename(name) and not rest[:1].isalnum()
