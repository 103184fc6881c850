"""The classes of a table's label columns: inheriting them from `from_table`, and removing unused ones.

A class never changes its number. A removed class gets a placeholder name, so that its number is not reused.
"""

from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property

from ...arrays import Ranges, is_among
from ...corpus.columns.classes import blank_classes, name_removed_class, pack_numbers, unpack_numbers
from ...corpus.columns.kept import KeptColumn, find_class_numbers
from ...corpus.plan.files import FileTask
from ...corpus.plan.shards import Plan, PlanFiles
from ...corpus.sources import Source
from ...settings.recorded import shorten_location
from ...settings.schema import Settings
from ...storage.cache import hash_key
from ...table.classes import find_used_numbers
from ...table.records import Input, JobRecord, Manifest
from ..protocol.tasks import Workspace
from .kept_types import read_kept_columns
from .recipe import open_recipe

_KEY = "from_table"


class InheritedClasses:
    """The classes that a table inherits from `from_table`. The table records them as one of its inputs."""

    def __init__(self, settings: Settings, columns: Collection[str]) -> None:
        self._settings = settings
        self._columns = columns

    @cached_property
    def _record(self) -> Manifest | None:
        return open_recipe(self._settings) if self._settings.from_table and self._columns else None

    @property
    def classes(self) -> dict[str, list[str]]:
        """Return the classes of `from_table` for the columns that this table also keeps."""
        inherited = self._record.classes if self._record else {}
        return {name: names for name, names in inherited.items() if name in self._columns}

    def describe(self, columns: Collection[str]) -> list[Input]:
        """Return the `Input` for the classes that a new table inherits in these columns, if it inherits any."""
        return self._make_inputs({name: names for name, names in self.classes.items() if name in columns})

    def list_inputs(self, stored: JobRecord) -> list[Input]:
        """Return a stored table's `Input` for inherited classes, or a new one if `from_table` has renumbered them.

        Classes that either table has added since are not compared.
        """
        counts = _count_borrowed(stored)
        for name, names in self.classes.items():
            if not _are_numbered_alike(stored.classes.get(name, [])[: counts.get(name)], names):
                return self.describe(stored.classes)
        return [one for one in stored.inputs if one.key == _KEY]

    def follow(self, base: Manifest) -> Manifest:
        """Add to `base` the classes that `from_table` has gained since, if their numbers are still free."""
        if not self._record or self._record.run == base.run:
            return base
        classes = dict(base.classes)
        counts = _count_borrowed(base)
        for name, names in self.classes.items():
            if name in classes and _are_numbered_alike(classes[name], names):
                own = set(classes[name])
                gained = list(enumerate(names))[len(own) :]
                classes[name] = classes[name] + [name_removed_class(at) if one in own else one for at, one in gained]
                counts[name] = max(len(names), counts.get(name, 0))
        inherited = self._make_inputs({name: classes[name][:count] for name, count in counts.items()})
        return replace(base, classes=classes, inputs=[*(one for one in base.inputs if one.key != _KEY), *inherited])

    def _make_inputs(self, inherited: Mapping[str, list[str]]) -> list[Input]:
        if not inherited:
            return []
        name = f"the class numbering of {shorten_location(self._settings.from_table or '')}"
        numbers = {column: pack_numbers(range(len(names))) for column, names in inherited.items()}
        return [Input(key=_KEY, name=name, digest=hash_key(inherited), class_numbers=numbers)]


def _count_borrowed(stored: JobRecord) -> dict[str, int]:
    packed = next((one.class_numbers for one in stored.inputs if one.key == _KEY), None) or {}
    return {name: len(unpack_numbers(numbers)) for name, numbers in packed.items()}


def _are_numbered_alike(ours: Sequence[str], theirs: Sequence[str]) -> bool:
    """Tell whether two lists of classes agree on every number. A removed class agrees with any name."""
    pairs = enumerate(zip(ours, theirs, strict=False))
    return all(one == other or name_removed_class(number) in (one, other) for number, (one, other) in pairs)


def add_class_numbers(
    inputs: Mapping[str, Input], sources: Sequence[Source], kept: Sequence[KeptColumn], read_plans: PlanFiles
) -> dict[str, Input]:
    """Fill in `class_numbers` for inputs that an earlier release added, if the corpus still has those files."""
    tasks = [FileTask(one) for one in sources if one.name in inputs and inputs[one.name].class_numbers is None]
    completed = dict(inputs)
    for task, file in zip(tasks, read_plans(tasks), strict=True):
        name = task.source.name
        completed[name] = replace(inputs[name], class_numbers=find_class_numbers(file.kept, kept))
    return completed


def retire_classes(
    workspace: Workspace, base: Manifest, files: Iterable[Input], plan: Plan, dropped: Ranges
) -> dict[str, list[str]]:
    """Return the classes after an update, with placeholders for those that no input and no row uses any more.

    `files` are the corpus's inputs after the update. The rows are read only if some class belongs to no input.
    """
    inputs = [*files, *(one for one in base.inputs if not one.is_corpus)]
    holdings = [*(one.class_numbers for one in inputs), *(segment.class_numbers for segment in plan.segments)]
    classes = {}
    for column in plan.kept:
        if column.classes is None:
            continue
        held: set[int] = set()
        for packed in {one[column.name] for one in holdings if one and column.name in one}:
            held.update(unpack_numbers(packed))
        if column.name in base.columns and blank_classes(column.classes, held) != column.classes:
            groups = read_kept_columns(workspace, base, ["doc_index", column.name])
            remaining = (rows[column.name].filter(~is_among(rows["doc_index"], dropped)) for rows in groups)
            held |= find_used_numbers(remaining)
        classes[column.name] = blank_classes(column.classes, held)
    return classes
