"""Planning an update: which records a table lacks, and which of its rows go or change."""

import logging
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np

from ...arrays import from_ranges, is_among, to_ranges
from ...corpus.plan.files import EMPTY_DIGEST, REPORTS_KEPT, Ends, FilePlan, FileTask
from ...corpus.plan.shards import SKIP, Plan, PlanBuilder, PlanFiles, Segment
from ...corpus.sources import Source
from ...errors import Suggestion, WordtableError
from ...runtime.logs import list_some, pluralize
from ...settings.splits import order_splits
from ...table.records import Input, Manifest, ShardEntry, overlaps
from ..migrate import place_documents
from ..protocol.recording import was_dropped
from ..protocol.tasks import Workspace
from .classes import add_class_numbers, retire_classes
from .document_index import UNKNOWN_TEXT, count_ids, index_records, read_index
from .documents import Addition, DocumentChanges, find_owners
from .dropped_ids import DroppedIds
from .edits import Edits, count_documents, describe_segment
from .holds import ends_in_bad_record, find_absent, get_accepted_bad_records, has_new_damage, list_new_unreadable
from .kept_types import settle_update
from .losses import count_losses, find_lost_share
from .matching import Matches, find_first_new, list_tasks, match_files
from .planner import FilePlanner

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PlanChanges:
    """Compares the files with the table, and plans the records that it lacks."""

    planner: FilePlanner
    sources: Sequence[Source]
    base: Manifest
    lost: Sequence[str]  # the paths of the table's files that are missing or truncated
    mode: str  # the value of output.update
    drop: Sequence[str]  # the value of output.drop
    ids: DroppedIds

    @property
    def sync(self) -> bool:
        return self.mode == "sync"

    @property
    def upsert(self) -> bool:
        return self.mode == "upsert"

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
        before = {one.name: one for one in base.inputs if one.is_corpus}
        index = cache(partial(self._read_index, workspace, base))
        edits = Edits(index, dict(before), list(base.bad_record_reports))
        asked = self._check_drop(workspace, edits.inputs)
        listed = {source.name for source in self.sources}
        current = {name: one for name, one in before.items() if name not in asked and not one.is_replaced}
        matches = match_files(current, listed, tasks, read_plans)
        builder = PlanBuilder(corpus, self.planner.shard_bytes, kept, base.next_doc_index)
        for problem in matches.problems.values():
            builder.skip(problem)

        incomplete = _find_incomplete(edits.inputs, base.parts, self.lost, base.next_doc_index)
        if matches.changed and self.mode == "append":
            raise self._explain_changed([edits.inputs[name] for name in sorted(matches.changed)], matches, read_plans)
        blockers = [] if self.upsert else self._list_blockers(before, matches, read_plans)
        if self.sync:
            self._postpone_unindexed(workspace, edits, matches, matches.changed - incomplete, blockers)
        successors = self._remove_and_rename(edits, matches, asked, incomplete, blockers)
        per_row = [column.per_row for column in kept]
        additions = self._add_records(edits, matches, successors, per_row, read_plans, builder)
        now_named = {old: new for new, old in matches.continues.items()} | successors
        replaced = {name: name for name in edits.removed if name in edits.inputs}  # another file has taken the name
        for old, new in (replaced | now_named).items():
            if old not in asked and new in matches.tasks and (old in edits.removed or before[old].held):
                (file,) = read_plans([matches.tasks[new]])
                self._hold_absent(edits, before[old], new, file, blockers, old in now_named)
                del file  # its hashes would stay in memory
        if edits.waiting_for:
            log.warning(
                "Some documents are no longer found, and may be in these unreadable inputs: %s. Their rows stay until "
                "those inputs are fixed or removed, or until output.drop names their file.",
                list_some(sorted(edits.waiting_for)),
            )
        for source in self.sources:  # refresh the `Reading` of files that were touched, moved or added long ago
            if (one := edits.inputs.get(source.name)) and one.stamp == source.hash_stamp():
                edits.inputs[source.name] = replace(one, reading=source.reading.to_json())
        if not any(one.digest != EMPTY_DIGEST for one in edits.inputs.values()):
            raise corpus.empty(builder.bad_files)
        is_reported = (builder.bad_files, sorted(edits.waiting_for)) == (base.bad_files, base.waiting_for)
        has_id_changes = self.ids.digest != base.dropped_ids or (self.upsert and base.repeated_ids != 0)
        if is_reported and not (self.lost or edits.counts.total() or retyped or has_id_changes):
            return None

        documents = self._place_documents(list(before.values()), edits, additions, read_plans, builder)
        plan = builder.finish()
        dropped = documents.list_dropped()
        shares = {}
        for (name, one), surviving in zip(before.items(), documents.count_surviving().tolist(), strict=True):
            if name in edits.removed or one.held:
                remade = edits.inputs.get(now_named.get(name, "" if name in edits.removed else name))
                shares[name] = min(find_lost_share(one, remade), max(1 - surviving / max(one.stored_documents, 1), 0))
        losses = count_losses(workspace, base, shares)
        id_counts = documents.count_ids()
        has_unique_ids = not any([*id_counts.values(), *count_ids([index()]).values()])
        facts = count_documents(edits.inputs.values()) | self._describe_update(plan, edits) | id_counts
        facts |= {"retyped": retyped, "dropped": dropped}
        facts["keeps_history"] = has_unique_ids and base.has_occurrences and not self.lost
        if facts["classes"] and (dropped or edits.removed or base.may_name_dropped_classes):
            edits.inputs = add_class_numbers(edits.inputs, self.sources, kept, read_plans)
            facts["classes"] = retire_classes(workspace, base, edits.inputs.values(), plan, dropped)
        return {
            "inputs": [one.to_json() for one in edits.inputs.values()],
            "facts": facts,
            "plan": plan.to_json(),
            "changes": {
                **edits.counts,
                **documents.counts,
                "documents_removed": max(base.documents + documents.counts["documents_added"] - facts["documents"], 0),
                "dropped_by_name": sorted(asked),
            },
            "losses": vars(replace(losses, asked=sorted(asked))),
        }

    def _read_index(self, workspace: Workspace, base: Manifest) -> np.ndarray:
        """Read the table's index, in which the documents of a lost shard count as having an unknown text."""
        index = read_index(workspace, base)
        for path in self.lost if base.has_occurrences else ():
            first, last = base.parts[path].doc_range or (0, base.next_doc_index)
            index["text_hash"][is_among(index["doc_index"], [[first, last + 1 - first]])] = UNKNOWN_TEXT
        return index

    def _place_documents(
        self,
        before: Sequence[Input],
        edits: Edits,
        additions: Sequence[tuple[Addition, Segment]],
        read_plans: PlanFiles,
        builder: PlanBuilder,
    ) -> DocumentChanges:
        """Decide on each document, cut the shards, and give the inputs their new ranges and counts."""
        added = [addition for addition, _ in additions]
        documents = DocumentChanges(edits.read_index(), before, sorted(edits.dropped), added, read_plans, self.ids)
        if self.sync and self.base.has_occurrences:
            listed = {source.name for source in self.sources}
            waiting = (one.held if name in listed else one.all_ranges for name, one in edits.inputs.items())
            documents.release([span for ranges in waiting for span in ranges])
        elif self.upsert or any(one.has_superseded for one in before):
            documents.keep_last_versions(self.upsert)
        documents.match(can_reuse=self.base.has_occurrences)
        superseded = {edits.renamed.get(name, name) for name in documents.superseded_old} | documents.superseded
        remaining = {name: documents.count_remaining(one.all_ranges) for name, one in edits.inputs.items()}
        files = read_plans([addition.task for addition in added])
        for (_, segment), file, (origins, stays) in zip(additions, files, documents.list_origins(), strict=True):
            one = edits.inputs[segment.name]
            edits.inputs[one.name] = replace(one, ranges=[*one.ranges, *builder.place(segment, file, origins, stays)])
            remaining[one.name] += len(origins) - segment.bad_records - int((origins == SKIP).sum())
        for name, one in edits.inputs.items():
            if one.absent or superseded or self.ids.digest:  # otherwise the index may lack some of an older table's
                absent = max(one.stored_documents + one.absent - remaining[name], 0)
                has_superseded = bool(absent) and (one.has_superseded or name in superseded)
                edits.inputs[name] = replace(one, absent=absent, has_superseded=has_superseded)
        return documents

    def _list_refilled(self, edits: Edits, asked: Collection[str]) -> set[str]:
        """List the inputs that are unchanged, and are read again because the table needs other documents of them."""
        inputs = list(edits.inputs.values())
        names = {one.name for one in inputs if one.absent and self.ids.has_restored}
        names |= {one.name for one in inputs if one.has_superseded and (self.sync or asked)}
        if self.planner.corpus.settings.context and len(self.ids.newly_listed):  # their neighbours lose some context
            index = edits.read_index()
            owners = find_owners(inputs, index["doc_index"][np.isin(index["id_hash"], self.ids.hashes)])
            names |= {inputs[owner].name for owner in np.unique(owners)}
        return names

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
        self, workspace: Workspace, edits: Edits, matches: Matches, changed: set[str], blockers: Sequence[str]
    ) -> None:
        """Skip a changed file for now if its removals must be postponed and the document index does not cover it."""
        for name in sorted(changed - matches.continues.keys()):
            one = edits.inputs[name]
            (file,) = self.planner.read_plans(workspace, [matches.tasks[name]])
            has_shrunk = len(file) < one.documents + one.bad_records
            causes = [name] if has_new_damage(one, file) else blockers if has_shrunk else []
            if causes and len(self._list_indexed(edits, one.all_ranges, True)) < one.stored_documents:
                log.warning("%s keeps its old rows, since this table can only replace a file as a whole.", name)
                edits.waiting_for.update(causes)
                matches.changed.remove(name)
                del matches.tasks[name]

    def _list_indexed(self, edits: Edits, ranges: list[list[int]], needs_text: bool = False) -> np.ndarray:
        """Return the index entries in some ranges. A table of means has none, since it cannot hold single documents."""
        index = edits.read_index()
        entries = index[is_among(index["doc_index"], ranges if self.base.has_occurrences else [])]
        return entries[entries["text_hash"] != UNKNOWN_TEXT] if needs_text else entries

    def _hold_absent(
        self,
        edits: Edits,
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
            indexed = self._list_indexed(edits, candidates)
            held = to_ranges(
                find_absent(indexed, index_records(file, self.ids)) if is_same_file else indexed["doc_index"]
            )
        if old.name not in edits.removed and held != old.held:
            edits.counts["files_redone"] += 1
        edits.dropped -= {(first, count) for first, count in candidates}
        documents = np.sort(from_ranges(candidates))
        absent = to_ranges(documents[~is_among(documents, held)])
        edits.dropped.update((first, count) for first, count in absent)
        edits.waiting_for.update(causes if held else ())
        accepted = dict(get_accepted_bad_records(old)) if held and name in causes else file.count_bad_records()
        if held or name in edits.inputs:
            one = edits.inputs.get(name) or Input(key=old.key, name=name, digest=file.digest, split=old.split)
            others = [span for span in one.held if span not in candidates]
            edits.inputs[name] = replace(one, held=[*others, *held], accepted_bad_records=accepted)

    def _remove_and_rename(
        self, edits: Edits, matches: Matches, asked: set[str], incomplete: set[str], blockers: Sequence[str]
    ) -> dict[str, str]:
        """Remove the inputs that are dropped or must be embedded again, and rename those that have moved.

        Return the current file name of each input that is embedded again.
        """
        now_named = {old: new for new, old in matches.continues.items()}
        readable = {source.name for source in self.sources} - matches.problems.keys()
        overwritten = matches.changed if self.upsert else set()  # their documents stay, under another name
        for name in edits.inputs.keys() & readable - matches.continues.keys() - overwritten:
            now_named.setdefault(name, name)
        is_still_listed = {source.name for source in self.sources} - matches.continues.keys()
        gone = {name for name in edits.inputs if name not in now_named and name not in is_still_listed}
        moved = {old: new for old, new in now_named.items() if old != new}
        if self.sync and gone - asked:
            edits.waiting_for.update(blockers)
        # A missing file cannot stay an input if another file has taken its name. Its documents are held under that name
        # instead.
        unwanted = asked | ((gone & matches.continues.keys() if blockers else gone) if self.sync else set())
        stale = (matches.changed - overwritten) | incomplete | (self._list_refilled(edits, asked) & now_named.keys())
        stale |= {old for old, new in moved.items() if self._name_affects_rows(old, new)}
        splits = {source.name: source.split for source in self.sources}
        stale |= {old for old, new in now_named.items() if edits.inputs[old].split != splits[new]}
        removed = _add_sharing_ranges(edits.inputs, unwanted | stale)
        if absent := removed - unwanted - now_named.keys():
            since = f", since the table has lost {list_some(self.lost)}" if self.lost else ""
            raise WordtableError(
                f"The rows of {list_some(sorted(absent))} have to be made again{since}, "
                "and that input is now missing from the corpus or cannot be read.\n"
                "Restore that input file, or the table's own file if it was lost.",
                suggestions=[Suggestion("To remove only those rows from the table", self._write_drop(absent))],
            )
        for name in sorted(removed):
            edits.remove(name)
        moved = {old: new for old, new in moved.items() if old not in removed}
        retired = {name: f"{name} (before update {self.base.generation + 1})" for name in overwritten - removed}
        edits.inputs |= {name: replace(edits.inputs[name], is_replaced=True) for name in retired}
        edits.rename(moved | retired)
        successors = {name: now_named[name] for name in removed if name in now_named}
        edits.counts.update(files_redone=len(successors), files_dropped=len(removed) - len(successors))
        edits.counts.update(files_moved=len(moved))
        return successors

    def _write_drop(self, names: Collection[str]) -> dict[str, Any]:
        return {"output.update": self.mode, "output.drop": sorted({*self.drop, *names})}

    def _explain_changed(self, changed: Sequence[Input], matches: Matches, read_plans: PlanFiles) -> WordtableError:
        """Build the error for changed files. Suggest embedding them again only if they look edited, not replaced."""
        names = [one.name for one in changed]
        files = read_plans([matches.tasks[name] for name in names])
        documents = pluralize(sum(one.documents for one in changed), "document")
        redo = Suggestion("To replace the old rows with the file's current content", self._write_drop(names))
        return WordtableError(
            f"output.update=append can only add documents, and these input files have changed: {list_some(names)}.\n"
            "If a file was overwritten with new documents, give it a new name. The table then keeps the old documents "
            "and gains the new ones.\n"
            "If its records have ids, you can use output.update=upsert, which also replaces documents by their ids.\n"
            "If the file was changed by mistake, restore it.\n"
            f"Beware that output.drop would remove the table's {documents} from the changed files.",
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
        edits: Edits,
        matches: Matches,
        successors: Mapping[str, str],
        per_row: list[bool],
        read_plans: PlanFiles,
        builder: PlanBuilder,
    ) -> list[tuple[Addition, Segment]]:
        """Add each file's new records to the inputs, and return them for the plan."""
        redone = {new: edits.removed[old] for old, new in successors.items()}
        by_digest = {one.digest: one for one in self.base.inputs if one.is_corpus}
        additions = []
        key = next(one.key for one in self.base.inputs if one.is_corpus)
        tasks = []
        for source in (one for one in self.sources if one.name in matches.tasks or one.name in redone):
            task = matches.tasks.get(source.name) or FileTask(source, per_row=per_row)
            # A plan made against known records omits their bad-record reports, so plan a whole file without them.
            is_whole = source.name not in edits.inputs and source.name in matches.continues
            tasks.append(replace(task, known_digest=None, known_ends=None) if is_whole else task)
        for task, file in zip(tasks, read_plans(tasks), strict=True):
            name = task.source.name
            first = 0
            if name in edits.inputs:
                first = edits.cut_back(name, file, find_first_new(file), not self.base.has_occurrences)
            before = edits.inputs.get(name)
            if first < len(file):
                segment = builder.describe(task.source, file, first)
                edits.inputs[name] = describe_segment(key, segment, task.source, before)
                # The table has had these records before if the file is read once more, or is a copy under a new name.
                earlier = redone.get(name) if name in matches.continues or name not in matches.tasks else None
                if self.upsert and (name in redone or name not in matches.changed):
                    earlier = earlier or (None if before else by_digest.get(file.digest))
                additions.append((Addition(task, first, earlier.ranges if earlier else ()), segment))
                if name not in redone:
                    edits.counts["files_grown" if before else "files_added"] += 1
            elif before:
                edits.inputs[name] = replace(before, stamp=task.source.hash_stamp(), ends=file.ends and list(file.ends))
        return additions

    def _describe_update(self, plan: Plan, edits: Edits) -> dict[str, Any]:
        return plan.describe() | {
            "splits": order_splits([*self.base.splits, *(one.split for one in edits.inputs.values())]),
            "bad_record_reports": list(dict.fromkeys([*edits.reports, *plan.bad_record_reports]))[:REPORTS_KEPT],
            "lost": list(self.lost),
            "renamed": sorted(map(list, edits.renamed.items())),
            "waiting_for": sorted(edits.waiting_for),
            "unplaced": None,
            "next_doc_index": self.base.next_doc_index + plan.records,
        }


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
