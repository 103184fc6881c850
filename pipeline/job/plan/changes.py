"""Planning an update: which records a table lacks, and which of its rows go or change."""

import logging
from collections import Counter
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np

from ...arrays import from_ranges, to_ranges
from ...corpus.plan.files import EMPTY_DIGEST, REPORTS_KEPT, Ends, FilePlan, FileTask
from ...corpus.plan.shards import Plan, PlanBuilder, PlanFiles, Segment
from ...corpus.sources import Source
from ...errors import Suggestion, WordtableError
from ...runtime.logs import list_some, one_line, pluralize
from ...settings.splits import order_splits
from ...table.records import Input, Manifest, ShardEntry, overlaps
from ..migrate import place_documents
from ..protocol.recording import was_dropped
from ..protocol.tasks import Workspace
from .classes import add_class_numbers, retire_classes
from .document_index import read_index
from .holds import ends_in_bad_record, find_absent, get_accepted_bad_records, has_new_damage, list_new_unreadable
from .kept_types import settle_update
from .losses import count_losses, find_lost_share
from .matching import Matches, find_first_new, list_tasks, match_files
from .planner import FilePlanner

log = logging.getLogger(__name__)


def describe_segment(key: str, segment: Segment, source: Source, before: Input | None = None) -> Input:
    """Return the `Input` of a file after a segment of it is added. `before` is its `Input` in the base, if any."""
    old = before or Input(key=key, name=segment.name, digest="", split=segment.split)
    count = segment.end - segment.first
    return replace(
        old,
        digest=segment.digest,
        stamp=source.hash_stamp() if segment.digest != EMPTY_DIGEST else None,  # None retries an unreadable file
        reading=source.reading.to_json(),
        ranges=[*old.ranges, [segment.doc_index, count]] if count else old.ranges,
        documents=old.documents + count - segment.bad_records,
        bad_records=old.bad_records + segment.bad_records,
        ends=segment.ends and list(segment.ends),
        list_counts=segment.list_counts,
        accepted_bad_records=dict(get_accepted_bad_records(old)) if old.held else segment.bad_record_counts,
        class_numbers=segment.class_numbers,
    )


def count_documents(inputs: Collection[Input]) -> dict[str, Any]:
    """Sum the document counts of the inputs, as fields of a job record."""
    return {
        "documents": sum(one.stored_documents for one in inputs),
        "bad_records": sum(one.bad_records for one in inputs),
        "respaced_documents": sum(one.respaced_documents for one in inputs),
    }


@dataclass
class _Edits:
    """The changes that an update makes to the table's inputs, collected during planning."""

    inputs: dict[str, Input]  # by their names after the update
    reports: list[str]  # the error messages of bad records
    removed: dict[str, Input] = field(default_factory=dict)
    dropped: set[tuple[int, int]] = field(default_factory=set)
    renamed: dict[str, str] = field(default_factory=dict)
    counts: Counter[str] = field(default_factory=Counter)
    waiting_for: set[str] = field(default_factory=set)  # the unreadable files because of which removals are postponed

    def remove(self, name: str) -> None:
        self.removed[name] = self.inputs.pop(name)
        self.dropped.update((first, count) for first, count in self.removed[name].all_ranges)
        self.forget_reports(f"{one_line(name)}:")

    def rename(self, new_names: Mapping[str, str]) -> None:
        """Rename inputs all at once, since one may take the name of another."""
        self.renamed = dict(new_names)
        renamed = (replace(one, name=new_names.get(name, name)) for name, one in self.inputs.items())
        self.inputs = {one.name: one for one in renamed}
        places = {f"{one_line(old)}:": f"{one_line(new)}:" for old, new in new_names.items()}
        for number, report in enumerate(self.reports):
            place = next((old for old in places if report.startswith(old)), "")
            self.reports[number] = places.get(place, "") + report.removeprefix(place)

    def cut_back(self, name: str, file: FilePlan, first: int, by_whole_ranges: bool) -> int:
        """Remove an input's records from `first` on. Return the number of the first record that must be embedded."""
        one = self.inputs[name]
        was_bad = (file.sizes[: file.known or 0] == 0).tolist()
        if file.completes_last and one.ends:
            was_bad.append(Ends(*one.ends).last_length is None)
            self.forget_reports(f"{one_line(name)}:{Ends(*one.ends).last_line}:")
        has_rows = not all(was_bad[first:])
        ranges = list(one.ranges)
        end = len(was_bad)
        while end > first:
            start, count = ranges.pop()
            kept = 0 if by_whole_ranges and has_rows else max(count - (end - first), 0)
            ranges += [[start, kept]] if kept else []
            if has_rows:
                self.dropped.add((start + kept, count - kept))
            end -= count - kept
        bad = sum(was_bad[end:])
        documents = one.documents - (len(was_bad) - end - bad)
        self.inputs[name] = replace(one, ranges=ranges, documents=documents, bad_records=one.bad_records - bad)
        return end

    def forget_reports(self, place: str) -> None:
        self.reports = [report for report in self.reports if not report.startswith(place)]


@dataclass(frozen=True)
class PlanChanges:
    """Compares the files with the table, and plans the records that it lacks."""

    planner: FilePlanner
    sources: Sequence[Source]
    base: Manifest
    lost: Sequence[str]  # the paths of the table's files that are missing or truncated
    sync: bool
    drop: Sequence[str]  # the value of output.drop

    def list_tasks(self) -> list[FileTask]:
        again = {source.name for source in self.sources} if self.lost else set(self.drop)
        again |= {one.name for one in self.base.inputs if one.held}
        return list_tasks(self.sources, self.base, again)

    def compute(self, workspace: Workspace) -> dict[str, Any] | None:
        """Return the update's inputs, record fields, plan, counts and losses, or None if the table is up to date."""
        corpus = self.planner.corpus
        read_plans = partial(self.planner.read_plans, workspace)
        tasks, kept, retyped = settle_update(workspace, corpus, self.base, self.list_tasks(), read_plans)
        base = place_documents(workspace.store, self.base, self.lost, tasks, read_plans)
        edits = _Edits({one.name: one for one in base.inputs if one.is_corpus}, list(base.bad_record_reports))
        asked = self._check_drop(workspace, edits.inputs)
        listed = {source.name for source in self.sources}
        matches = match_files(
            {name: edits.inputs[name] for name in edits.inputs if name not in asked}, listed, tasks, read_plans
        )
        builder = PlanBuilder(corpus, self.planner.shard_bytes, kept, base.next_doc_index)
        for problem in matches.problems.values():
            builder.skip(problem)

        incomplete = _find_incomplete(edits.inputs, base.parts, self.lost, base.next_doc_index)
        if matches.changed and not self.sync:
            raise self._explain_changed([edits.inputs[name] for name in sorted(matches.changed)], matches, read_plans)
        before = dict(edits.inputs)
        blockers = self._list_blockers(before, matches, read_plans)
        self._postpone_unindexed(workspace, edits, matches, matches.changed - incomplete, blockers)
        successors = self._remove_and_rename(edits, matches, asked, incomplete, blockers)
        self._add_records(
            edits, matches, set(successors.values()), [column.per_row for column in kept], read_plans, builder
        )
        plan = builder.finish()
        now_named = {old: new for new, old in matches.continues.items()} | successors
        replaced = {name: name for name in edits.removed if name in edits.inputs}  # another file has taken the name
        for old, new in (replaced | now_named).items():
            if old not in asked and new in matches.tasks and (old in edits.removed or before[old].held):
                (file,) = read_plans([matches.tasks[new]])
                self._hold_absent(workspace, edits, before[old], new, file, blockers, old in now_named)
        if edits.waiting_for:
            log.warning(
                "Some documents are no longer found, and may be in what cannot be read: %s. Their rows stay until that "
                "is mended or removed, or until output.drop names their file.",
                list_some(sorted(edits.waiting_for)),
            )
        for source in self.sources:  # refresh the `Reading` of files that were touched, moved or added long ago
            if (one := edits.inputs.get(source.name)) and one.stamp == source.hash_stamp():
                edits.inputs[source.name] = replace(one, reading=source.reading.to_json())
        if not any(one.digest != EMPTY_DIGEST for one in edits.inputs.values()):
            raise corpus.empty(plan.bad_files)
        is_reported = (plan.bad_files, sorted(edits.waiting_for)) == (base.bad_files, base.waiting_for)
        if is_reported and not (self.lost or edits.counts.total() or retyped):
            return None

        shrunk = [name for name, one in before.items() if name in edits.removed or one.held]
        remade = {name: edits.inputs.get(now_named.get(name, "" if name in edits.removed else name)) for name in shrunk}
        losses = count_losses(workspace, base, {name: find_lost_share(before[name], remade[name]) for name in shrunk})
        facts = count_documents(edits.inputs.values()) | self._describe_update(plan, edits) | {"retyped": retyped}
        if facts["classes"] and (edits.dropped or edits.removed or base.may_name_dropped_classes):
            edits.inputs = add_class_numbers(edits.inputs, self.sources, kept, read_plans)
            facts["classes"] = retire_classes(workspace, base, edits.inputs.values(), plan, sorted(edits.dropped))
        return {
            "inputs": [one.to_json() for one in edits.inputs.values()],
            "facts": facts,
            "plan": plan.to_json(),
            "changes": {
                **edits.counts,
                "documents_added": _count_added(base, edits.inputs, edits.renamed | successors),
                "documents_embedded": plan.records - plan.bad_records,
                "dropped_by_name": sorted(asked),
            },
            "losses": vars(replace(losses, asked=sorted(asked))),
        }

    def _check_drop(self, workspace: Workspace, inputs: Collection[str]) -> set[str]:
        """Return the inputs that output.drop names. Refuse unknown names, unless an earlier run has dropped them."""
        absent = [name for name in self.drop if name not in inputs]
        if unknown := [name for name in absent if not was_dropped(workspace.store, self.base, name)]:
            raise WordtableError(
                f"output.drop names {list_some(unknown)}, and the table has no such file.\n"
                f"Its files are {list_some(list(inputs), 10)}. `inputs` in its manifest lists them all."
            )
        return {name for name in self.drop if name in inputs}

    def _list_blockers(self, inputs: Mapping[str, Input], matches: Matches, read_plans: PlanFiles) -> list[str]:
        """List the new files that cannot be read to their end. Documents that seem deleted may have moved into them."""
        new = [task for name, task in matches.tasks.items() if name not in inputs and name not in matches.continues]
        ends: dict[str, Sequence[Any] | None]
        ends = {one.name: one.ends for one in inputs.values() if one.name in self.base.waiting_for and not one.held}
        again = [*new, *(task for name, task in matches.tasks.items() if name in ends)]
        ends |= {task.source.name: file.ends for task, file in zip(again, read_plans(again), strict=True)}
        cut_off = [source.name for source in self.sources if ends_in_bad_record(ends.get(source.name))]
        return [*list_new_unreadable(self.base, self.planner.corpus, matches.problems), *cut_off]

    def _postpone_unindexed(
        self, workspace: Workspace, edits: _Edits, matches: Matches, changed: set[str], blockers: Sequence[str]
    ) -> None:
        """Skip a changed file for now if its removals must be postponed and the document index does not cover it."""
        for name in sorted(changed - matches.continues.keys()):
            one = edits.inputs[name]
            (file,) = self.planner.read_plans(workspace, [matches.tasks[name]])
            has_shrunk = len(file) < one.documents + one.bad_records
            causes = [name] if has_new_damage(one, file) else blockers if has_shrunk else []
            if causes and len(read_index(workspace.store, self.base, one.all_ranges)) < one.stored_documents:
                log.warning("%s is left as the table has it, since this table can only replace it whole.", name)
                edits.waiting_for.update(causes)
                matches.changed.remove(name)
                del matches.tasks[name]

    def _hold_absent(
        self,
        workspace: Workspace,
        edits: _Edits,
        old: Input,
        name: str,
        file: FilePlan,
        blockers: Sequence[str],
        is_same_file: bool,
    ) -> None:
        """Hold or drop the documents of the input `old` that are absent from the file now called `name`."""
        candidates = old.all_ranges if old.name in edits.removed else old.held
        causes = [name] if has_new_damage(old, file) else blockers
        held = []
        if causes or not self.sync:
            indexed = read_index(workspace.store, self.base, candidates)
            held = to_ranges(np.sort(find_absent(indexed, file) if is_same_file else indexed["doc_index"].to_numpy()))
        if old.name not in edits.removed and held != old.held:
            edits.counts["files_redone"] += 1
        edits.dropped -= {(first, count) for first, count in candidates}
        absent = to_ranges(np.setdiff1d(from_ranges(candidates), from_ranges(held)))
        edits.dropped.update((first, count) for first, count in absent)
        edits.waiting_for.update(causes if held else ())
        accepted = dict(get_accepted_bad_records(old)) if held and name in causes else file.count_bad_records()
        if held or name in edits.inputs:
            one = edits.inputs.get(name) or Input(key=old.key, name=name, digest=file.digest, split=old.split)
            others = [span for span in one.held if span not in candidates]
            edits.inputs[name] = replace(one, held=[*others, *held], accepted_bad_records=accepted)

    def _remove_and_rename(
        self, edits: _Edits, matches: Matches, asked: set[str], incomplete: set[str], blockers: Sequence[str]
    ) -> dict[str, str]:
        """Remove the inputs that are dropped or must be embedded again, and rename those that have moved.

        Return the current file name of each input that is embedded again.
        """
        now_named = {old: new for new, old in matches.continues.items()}
        readable = {source.name for source in self.sources} - matches.problems.keys()
        for name in edits.inputs.keys() & readable - matches.continues.keys():
            now_named.setdefault(name, name)
        is_still_listed = {source.name for source in self.sources} - matches.continues.keys()
        gone = {name for name in edits.inputs if name not in now_named and name not in is_still_listed}
        moved = {old: new for old, new in now_named.items() if old != new}
        if self.sync and gone - asked:
            edits.waiting_for.update(blockers)
        # A missing file cannot stay an input if another file has taken its name. Its documents are held under that name
        # instead.
        unwanted = asked | ((gone & matches.continues.keys() if blockers else gone) if self.sync else set())
        stale = matches.changed | incomplete | {old for old, new in moved.items() if self._name_affects_rows(old, new)}
        splits = {source.name: source.split for source in self.sources}
        stale |= {old for old, new in now_named.items() if edits.inputs[old].split != splits[new]}
        removed = _add_sharing_ranges(edits.inputs, unwanted | stale)
        if absent := removed - unwanted - now_named.keys():
            since = f", since the table has lost {list_some(self.lost)}" if self.lost else ""
            raise WordtableError(
                f"The rows of {list_some(sorted(absent))} have to be made again{since}, "
                "and the corpus no longer has that as a file that can be read.\nPut either back.",
                suggestions=[Suggestion("To give up those rows, and no others", self._write_drop(absent))],
            )
        for name in sorted(removed):
            edits.remove(name)
        edits.rename({old: new for old, new in moved.items() if old not in removed})
        successors = {name: now_named[name] for name in removed if name in now_named}
        edits.counts.update(files_redone=len(successors), files_dropped=len(removed) - len(successors))
        edits.counts.update(files_moved=len(edits.renamed))
        return successors

    def _write_drop(self, names: Collection[str]) -> dict[str, Any]:
        return {"output.update": "sync" if self.sync else "append", "output.drop": sorted({*self.drop, *names})}

    def _explain_changed(self, changed: Sequence[Input], matches: Matches, read_plans: PlanFiles) -> WordtableError:
        """Build the error for changed files. Suggest embedding them again only if they look edited, not replaced."""
        names = [one.name for one in changed]
        files = read_plans([matches.tasks[name] for name in names])
        documents = pluralize(sum(one.documents for one in changed), "document")
        redo = Suggestion("To replace those by what it holds now", self._write_drop(names))
        return WordtableError(
            f"output.update=append only adds, and the table's records of {list_some(names)} have changed.\n"
            "If a file has been overwritten with new documents, give it a new name: then the old ones stay in the "
            "table, and the new ones are added. Otherwise put it back as it was. Naming it in output.drop would remove "
            f"the table's {documents} from it.",
            suggestions=[redo] if all(map(_is_edited, changed, files)) else [],
        )

    def _name_affects_rows(self, old_name: str, new_name: str) -> bool:
        """Tell whether renaming a file changes its rows in more than doc_id, so that it must be embedded again."""
        columns = self.planner.corpus.new_columns()
        values = []
        for name in (old_name, new_name):
            columns.take_name(name)
            values.append(columns.from_name)
        return (self.base.merged and "doc_id" in self.base.key_columns) or values[0] != values[1]

    def _add_records(
        self,
        edits: _Edits,
        matches: Matches,
        redone: set[str],
        per_row: list[bool],
        read_plans: PlanFiles,
        builder: PlanBuilder,
    ) -> None:
        """Add each file's new records to the plan and to the inputs."""
        key = next(one.key for one in self.base.inputs if one.is_corpus)
        tasks = []
        for source in (one for one in self.sources if one.name in matches.tasks or one.name in redone):
            task = matches.tasks.get(source.name) or FileTask(source, per_row=per_row)
            # A plan made against known records omits their bad-record reports, so plan a whole file without them.
            is_whole = source.name not in edits.inputs and task.known_digest is not None
            tasks.append(replace(task, known_digest=None, known_ends=None) if is_whole else task)
        for task, file in zip(tasks, read_plans(tasks), strict=True):
            name = task.source.name
            first = 0
            if name in edits.inputs:
                first = edits.cut_back(name, file, find_first_new(file), not self.base.has_occurrences)
            before = edits.inputs.get(name)
            if first < len(file):
                edits.inputs[name] = describe_segment(key, builder.add(task.source, file, first), task.source, before)
                if name not in redone:
                    edits.counts["files_grown" if before else "files_added"] += 1
            elif before:
                edits.inputs[name] = replace(before, stamp=task.source.hash_stamp(), ends=file.ends and list(file.ends))

    def _describe_update(self, plan: Plan, edits: _Edits) -> dict[str, Any]:
        return plan.describe() | {
            "splits": order_splits([*self.base.splits, *(one.split for one in edits.inputs.values())]),
            "bad_record_reports": list(dict.fromkeys([*edits.reports, *plan.bad_record_reports]))[:REPORTS_KEPT],
            "lost": list(self.lost),
            "dropped": sorted(map(list, edits.dropped)),
            "renamed": sorted(map(list, edits.renamed.items())),
            "waiting_for": sorted(edits.waiting_for),
            "unplaced": None,
            "next_doc_index": self.base.next_doc_index + plan.records,
        }


def _count_added(base: Manifest, inputs: Mapping[str, Input], new_names: Mapping[str, str]) -> int:
    """Count the documents that the files have gained. Documents that are only embedded again do not count."""
    before = Counter[str]()
    taken = set(new_names.values())
    for one in base.inputs:
        if one.is_corpus and (one.name in new_names or one.name not in taken):
            before[new_names.get(one.name, one.name)] += one.documents
    return sum(max(one.documents - before[name], 0) for name, one in inputs.items())


def _is_edited(before: Input, file: FilePlan) -> bool:
    """Tell whether a file looks edited: it keeps its first or last record, and has at least half as many records."""
    if not (before.ends and file.ends):
        return False
    old = Ends(*before.ends)
    shares_end = old.first_hash == file.ends.first_hash or old.last_text_hash == file.ends.last_text_hash
    return shares_end and 2 * len(file) >= old.records


def _find_incomplete(
    inputs: Mapping[str, Input], parts: Mapping[str, ShardEntry], lost: Sequence[str], end: int
) -> set[str]:
    """Find the inputs that had rows in a lost part. A part without a doc_range spans the gap between its neighbours."""
    ranges = [part.doc_range for part in parts.values()]
    found = set()
    for number, (path, part) in enumerate(parts.items()):
        if path in lost and part.rows:
            gap_start = max((last + 1 for _, last in filter(None, ranges[:number])), default=0)
            gap_end = min((first for first, _ in filter(None, ranges[number + 1 :])), default=end)
            first, last = part.doc_range or (gap_start, gap_end - 1)
            found |= {name for name, one in inputs.items() if overlaps(first, last, one.all_ranges)}
    return found


def _add_sharing_ranges(inputs: Mapping[str, Input], names: set[str]) -> set[str]:
    """Extend `names` by the inputs that share a doc_index range with one of them, and would lose their rows too."""
    ranges = {tuple(span) for name in names for span in inputs[name].ranges}
    return names | {name for name, one in inputs.items() if ranges.intersection(map(tuple, one.ranges))}
