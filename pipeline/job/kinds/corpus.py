"""A table made from a corpus. It can be updated when the corpus changes."""

import json
import logging
import uuid
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...corpus.columns.kept import keep_lists_whole, refuse_clashes
from ...corpus.columns.wanted import Columns
from ...corpus.decision.decide import Decision, decide
from ...corpus.decision.existing import ExistingTable
from ...corpus.decision.report import log_decision
from ...corpus.listing.files import list_files
from ...corpus.listing.hub_files import is_on_hub
from ...corpus.listing.parallel import Parallel, find_translations
from ...corpus.plan.files import EMPTY_DIGEST, FileTask
from ...corpus.plan.shards import InputChanged, Plan
from ...corpus.reader import Corpus
from ...corpus.sources import Reading, Source
from ...corpus.word_list import read_word_list
from ...errors import Suggestion, WordtableError
from ...runtime.logs import list_some, pluralize, say
from ...runtime.roles import find_role
from ...settings.formats import FORMATS
from ...settings.recorded import record_settings
from ...settings.schema import CorpusSettings, Settings, reads_key
from ...settings.splits import order_splits
from ...table.manifest import read_job
from ...table.records import Input, JobRecord, Manifest, Update
from ...words.rules import describe_rule
from ...words.selection import Selection
from ...words.targets import Targets
from ..plan.changes import PlanChanges
from ..plan.classes import InheritedClasses
from ..plan.differences import Difference, compare_inputs, compare_settings, describe_change
from ..plan.document_index import write_index
from ..plan.dropped_ids import DroppedIds, IdLists
from ..plan.edits import count_documents, describe_segment
from ..plan.holds import identify_unread_files
from ..plan.hub_corpus import list_for_job
from ..plan.identity import compute_fingerprint, describe_list
from ..plan.inheriting import inherit_keys
from ..plan.matching import list_tasks
from ..plan.new_table import plan_new_table
from ..plan.planner import FilePlanner, end_planning, forget_unreadable
from ..plan.preview import preview_corpus
from ..plan.reindexing import rebuild_index
from ..plan.sampling import sample_corpus
from ..plan.spelling import require_spelled
from ..protocol.folder import read_runs
from ..protocol.recording import Draft, Losses
from ..protocol.reporting import format_now
from ..protocol.tasks import Computation, Executor, Task
from ..work.corpus_shards import CorpusShards
from .embedding import EmbeddedTable, EmbeddingJob

if TYPE_CHECKING:
    from ...model.source import ModelSource

log = logging.getLogger(__name__)

MOST_SHARD_BYTES = 5_000_000


@dataclass(frozen=True)
class CorpusTable(EmbeddedTable):
    """Describes a table whose text is the corpus that the corpus.* keys name."""

    own_columns: Sequence[str] = ()  # the names that no column of corpus.keep_columns may take
    extra_columns: Mapping[str, str] = field(default_factory=dict)  # other columns to read, each with its key


class CorpusJob(EmbeddingJob):
    def __init__(self, settings: Settings, executor: Executor, kind: CorpusTable) -> None:
        """List the corpus's files, and decide how each one is read."""
        super().__init__(settings, executor, kind)
        _check_keys(settings)
        if settings.unit != "word":
            settings = replace(settings, corpus=keep_lists_whole(settings.corpus))
        words = replace(settings.words, rule="whitespace") if settings.unit == "pair" else settings.words
        output = settings.output
        self._store = executor.store
        self._own_columns = kind.own_columns
        self._id_lists = IdLists(output)
        self._runs_at_start = read_runs(self._store)
        stored = read_job(self._store)
        extra = dict(kind.extra_columns) | ({} if words.match == "word" else {words.match: "words.match"})
        extra |= {words.sample_by: "words.sample_by"} if words.sample_by else {}
        if output.shard_bytes > MOST_SHARD_BYTES:
            log.info("A shard is held in memory, so it ends at 5 MB of text. stage=compact makes larger files.")
        may_be_empty = bool(stored) and output.update in ("append", "upsert")
        hub = list_for_job(self._settings, executor) if is_on_hub(settings.corpus) else None
        self._commit = {"corpus_commit": hub.commit if hub else None}
        parallel = _find_translations(settings) if settings.unit == "pair" else None
        corpus, translations, partner = parallel or (settings.corpus, None, None)
        self._partner: Source | None = partner
        extra |= {translations: "align.target"} if translations else {}
        # A stage whose rows combine many documents has no splits.
        self._corpus_settings = corpus if reads_key(settings.stage, "corpus.splits") else replace(corpus, splits=False)
        self._extra = extra
        self._list_corpus = partial(list_files, corpus, output.required_dir(), hub=hub)
        self._listing = self._list_corpus(may_be_empty=may_be_empty)
        self._decisions: dict[str | None, Decision] = {}  # cached for this listing, by the stored job's run id
        columns = Columns(corpus, extra)
        decided = self._decide(None if not stored or compare_settings(stored, self._settings) else stored).require()
        log_decision(decided)
        if words.rule == "record":
            _refuse_given_rows(corpus, decided.sources)
        refuse_clashes(columns, list(kind.own_columns))
        targets = Targets(read_word_list("words.only", words.only), words.ignore_case) if words.only else None
        column = None if words.match == "word" else columns.kept_as.index(words.match)
        group = columns.kept_as.index(words.sample_by) if words.sample_by else None
        parts = settings.documents if settings.unit == "text" else None
        side = columns.kept.index(translations) if translations else None
        self._selection = Selection(words, targets, column, group, parts, side, has_pairs=side is not None)
        if settings.worker.plan_only and not find_role(settings.worker).rank:
            say(*preview_corpus(decided, self._select_for(stored).rule))
        self._word_rule = None if settings.corpus.words_column else describe_rule(self._selection.rule)
        self._lists = describe_list("words.only", words.only, sorted(self._selection.entries or ()))
        self._inherited = InheritedClasses(settings, columns.kept_as)
        self._shard_bytes = min(output.shard_bytes, MOST_SHARD_BYTES)
        self._has_ids = reads_key(settings.stage, "output.drop_ids")  # the stage can leave out single documents
        self._first_ids = DroppedIds()  # those that a new table leaves out
        self._used_plans: set[str] = set()
        self._is_listing_used = False

    def draft_table(self) -> Draft:
        self._first_ids = self._id_lists.apply(self._store, read_job(self._store)) if self._has_ids else DroppedIds()
        return self._add_index(super().draft_table(), None, self._first_ids)

    def is_behind(self, stored: JobRecord) -> bool:
        output = self._settings.output
        if output.update == "upsert" and stored.repeated_ids:
            return True
        is_listed = output.drop_ids or output.restore_ids
        return bool(is_listed) and self._id_lists.apply(self._store, stored).digest != stored.dropped_ids

    def draft_update(self, base: Manifest, lost: Sequence[str]) -> Draft | None:
        output = self._settings.output
        base = self._inherited.follow(base)
        corpus = self._decide_for_planning(base)
        sources = corpus.sources
        planner = FilePlanner(corpus, self._shard_bytes)
        ids = self._id_lists.apply(self._store, base)
        self._ensure_index(planner, base, lost, ids)
        changes = PlanChanges(planner, sources, base, lost, output.update or "append", output.drop, ids)
        listed = [(source.name, source.split) for source in sources]
        inherited = self._inherited.list_inputs(base)
        key = [base.run, lost, output.update, output.drop, ids.digest, listed, corpus.list_unopened_files(), inherited]
        found = self._plan_with(planner, changes.list_tasks(), changes.compute, key)
        if not found:
            return None
        self._projections.check_growth(base.projection, base.dim)
        settings = self._model.resolve_settings(base)
        files = _order_as_listed(list(map(Input.from_json, found["inputs"])), sources)
        inputs = [*files, *self._lists, *inherited, *self._projections.list_inputs(base)]
        predicted = {name: names for name, names in base.classes.items() if name in self._own_columns}
        classes = {"classes": found["facts"]["classes"] | predicted}  # the plan knows only those of kept columns
        record = base.follow_with(
            Update(run=uuid.uuid4().hex, mode=changes.mode, time=format_now(), **found["changes"]),
            **found["facts"] | self._commit | classes,
            fingerprint=compute_fingerprint(settings, inputs, base.model, ids.digest),
            dropped_ids=ids.digest,
            settings=record_settings(settings),
            inputs=inputs,
            word_rule=base.word_rule or self._word_rule,
        )
        return self._add_index(Draft(record, found["plan"], losses=Losses(**found["losses"])), base, ids)

    def conclude(self, manifest: Manifest) -> None:
        end_planning(self._executor.workspace.cache, self._used_plans)
        self._report_repeated_ids(manifest)
        if never := [entry for entry, counts in (manifest.entries or {}).items() if not counts["found"]]:
            hint = "" if self._settings.words.ignore_case else " words.ignore_case=true matches in any letter case."
            log.info("%d of the entries of words.only never matched: %s.%s", len(never), list_some(never, 20), hint)

    def _add_index(self, draft: Draft, base: Manifest | None, ids: DroppedIds) -> Draft:
        if self._settings.worker.makes_no_rows:
            self._report_repeated_ids(draft.record)
        if draft.record.merged and not draft.record.keeps_sums:  # it can never be updated
            return draft
        indexing = partial(write_index, self._executor.workspace, base, Plan.from_json(draft.plan), ids)
        return replace(draft, write_index=indexing)

    def _ensure_index(self, planner: FilePlanner, base: Manifest, lost: Sequence[str], ids: DroppedIds) -> None:
        """Have the index of a table's documents built, if the table has none."""
        if not (self._store.exists(base.index_path) or self._executor.workspace.cache.exists(base.index_path)):
            names = {one.name for one in base.inputs if one.is_corpus}
            tasks = list_tasks([source for source in planner.corpus.sources if source.name in names], base, names)
            planner.plan_files(self._executor, tasks)
            rebuilding = partial(rebuild_index, planner, base, lost, tasks, ids)
            self._executor.run([Task(base.index_path, rebuilding)], "index the table's documents")

    def _report_repeated_ids(self, record: JobRecord) -> None:
        if record.repeated_ids and self._settings.corpus.id_column:
            can_upsert = self._has_ids and not self._settings.corpus.context
            log.warning(
                "%s repeated, and the table has every version. output.update=upsert keeps only the last one%s.",
                f"{pluralize(record.repeated_ids, 'id')} {'is' if record.repeated_ids == 1 else 'are'}",
                "" if can_upsert else ", in a table of stage=extract or documents without corpus.context",
            )

    def _compare_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Difference]:
        """Compare the inputs with a stored job's. Files are read only if their stamps show a possible change."""
        before, now = stored.settings.get("align.target"), self._settings.align.target
        if before != now and not self._partner:  # a column name. A second file is compared by content below
            return [describe_change("align.target", before, now)]
        files = [one for one in stored.inputs if one.is_corpus]
        if with_corpus:
            sources = self._decide(stored).require().sources
            stamps = [(source.name, source.hash_stamp(), source.split) for source in sources]
            is_untouched = stamps == [(one.name, one.stamp, one.split) for one in files]
            if not is_untouched or stored.bad_records > self._settings.corpus.max_bad_records:
                files = self._list_files(stored)
        others = [*self._lists, *self._inherited.list_inputs(stored), *self._projections.list_inputs(stored)]
        return compare_inputs(stored, [*files, *others])

    def _compare_tools(self, stored: JobRecord, has_work: bool) -> list[Difference]:
        if has_work and stored.word_rule not in (None, self._word_rule):
            return [Difference(f"its words were found by {stored.word_rule}, and this icu4py has {self._word_rule}")]
        return super()._compare_tools(stored, has_work)

    def _list_files(self, stored: JobRecord | None = None) -> list[Input]:
        _, facts = self._plan_table(stored, DroppedIds(), False)
        return [one for one in facts["inputs"] if one.is_corpus]

    def _plan_text(self, model: "ModelSource", settings: Settings) -> tuple[Any, dict[str, Any]]:
        return self._plan_table(None, self._first_ids, settings.output.update == "upsert")

    def _plan_table(self, stored: JobRecord | None, ids: DroppedIds, is_upsert: bool) -> tuple[Any, dict[str, Any]]:
        corpus = self._decide_for_planning(stored)
        found = self._plan_whole(FilePlanner(corpus, self._shard_bytes), corpus.sources, ids, is_upsert)
        plan = Plan.from_json(found["plan"])
        key = "corpus.dataset" if self._settings.corpus.dataset else "corpus.path"
        inputs = []
        for segment, source in zip(plan.segments, corpus.sources, strict=False):  # corpus.limit leaves some files out
            ranges = [[segment.doc_index, segment.end]] if segment.end else []
            skipped = found["skipped"].get(segment.name, {})
            inputs.append(replace(describe_segment(key, segment, source), ranges=ranges, **skipped))
        facts = count_documents(inputs) | plan.describe() | self._commit | found["ids"] | {"dropped_ids": ids.digest}
        unread = identify_unread_files(corpus, {one.name for one in inputs if not one.stamp})
        inherited = self._inherited.describe([column.name for column in plan.kept if column.classes is not None])
        return plan.to_json(), facts | {
            "inputs": [*inputs, *self._lists, *inherited],
            "word_rule": self._word_rule,
            "first_bad_files": list(unread.values()),
            "next_doc_index": plan.records,
            "bad_record_reports": plan.bad_record_reports,
            "splits": order_splits(one.split for one in inputs),
        }

    def _open_text(
        self, inputs: Sequence[Input], plan: Any, model: "ModelSource", settings: Settings, stored: JobRecord | None
    ) -> CorpusShards:
        """Open a plan's shards on the corpus's current files. If the plan is not stored, compute it again."""
        files = [one for one in inputs if one.is_corpus]
        if plan:
            planned = Plan.from_json(plan)
            corpus, sources = self._find_sources([segment.name for segment in planned.segments], files, stored)
        else:
            corpus, sources = self._find_sources([one.name for one in files], files, stored)
            as_in_format_1 = FilePlanner(corpus, self._settings.output.shard_bytes, weighs_kept=False)
            found = self._plan_whole(as_in_format_1, [source for source in sources if source], DroppedIds(), False)
            planned = Plan.from_json(found["plan"])
            is_same = [segment.digest for segment in planned.segments] == [one.digest for one in files]
            if not is_same or any(one.absent for one in files):  # only the plan said which records to skip
                raise InputChanged(
                    "The input has changed since this run was planned.\n"
                    "Put it back as it was, or start again with output.overwrite=true."
                )
        column = self._selection.match_column
        if column is not None and pa.types.is_nested(planned.kept[column].type):
            raise WordtableError(f"words.match={planned.kept[column].name} does not have one value for each word.")
        shards = CorpusShards(corpus, planned, sources, self._select_for(stored))
        if self._settings.words.max_per_word:
            shards.sample, shards.found = sample_corpus(self._executor, shards)
        return shards

    def _check_text(self, shards: CorpusShards, model: "ModelSource", fingerprint: str) -> None:
        require_spelled(self._executor, shards, model.splitter, model.name, fingerprint)

    def _select_for(self, stored: JobRecord | None) -> Selection:
        """Return the `Selection` of words, with the defaults of release 0.3 if that release began the stored job."""
        return replace(self._selection, is_legacy=bool(stored and stored.is_legacy))

    def _find_sources(
        self, names: list[str], files: Sequence[Input], stored: JobRecord | None
    ) -> tuple[Corpus, list[Source | None]]:
        """Find a job's input files in the corpus. Each keeps its recorded name, even if it has been renamed since."""
        corpus = self._decide(stored).corpus
        is_whole_corpus = names == [one.name for one in files] and len(corpus.sources) >= len(names)
        if is_whole_corpus and not self._settings.output.update:
            pairs = zip(files, corpus.sources, strict=False)
            return corpus, [_read_as_recorded(source, one) for one, source in pairs]
        if not {source.name for source in corpus.sources} >= set(names):  # another worker may have seen newer files
            self._list_again()
            corpus = self._decide(stored).corpus
        listed = {source.name: source for source in corpus.sources}
        inputs = {one.name: one for one in files}
        return corpus, [_read_as_recorded(listed[name], inputs[name]) if name in listed else None for name in names]

    def _decide(self, stored: JobRecord | None) -> Decision:
        """Decide how the listed files are read for a stored job, or else for a new table."""
        run = stored.run if stored else None
        if run not in self._decisions:
            settings = self._corpus_settings
            if stored:
                settings = inherit_keys(replace(self._settings, corpus=settings), stored).corpus
            table = _describe_table(stored) if stored else None
            self._decisions[run] = decide(self._listing, settings, self._extra, table, self._partner)
        return self._decisions[run]

    def _decide_for_planning(self, stored: JobRecord | None) -> Corpus:
        """Return the corpus to plan. For an update, list it again if the listing may be older than the base table."""
        if self._settings.output.update and (self._is_listing_used or read_runs(self._store) != self._runs_at_start):
            self._list_again()
        self._is_listing_used = True
        return self._decide(stored).require()

    def _list_again(self) -> None:
        self._listing = self._list_corpus(may_be_empty=True)
        self._decisions.clear()

    def _plan_whole(self, planner: FilePlanner, sources: Sequence[Source], ids: DroppedIds, is_upsert: bool) -> Any:
        tasks = [FileTask(source) for source in sources]
        inherited = self._inherited.classes
        key = [[one.split for one in sources], inherited, ids.digest, is_upsert]
        return self._plan_with(
            planner, tasks, partial(plan_new_table, planner, sources, inherited, ids, is_upsert), key
        )

    def _plan_with(
        self, planner: FilePlanner, tasks: Sequence[FileTask], assembling: Computation[Any], key: Any
    ) -> Any:
        """Plan each file, then run `assembling`, which combines the files' plans, and return its result."""
        corpus = self._settings.corpus
        names = list(map(planner.name, tasks))
        try:
            if not corpus.limit:  # with a limit, files are planned one by one, since each reduces the limit of the next
                self._used_plans.update(names)
                planner.plan_files(self._executor, tasks)
            if corpus.max_bad_files:  # not cached, since a file may be unreadable only for a while
                return self._executor.compute(assembling)
            key = [key, corpus.limit, corpus.max_bad_records, names]
            return json.loads(self._executor.compute_once(assembling, "plan", key, "put the plan together", "Planning"))
        except WordtableError:
            forget_unreadable(self._executor.workspace.cache)
            raise


def _describe_table(stored: JobRecord) -> ExistingTable:
    files = [one for one in stored.inputs if one.is_corpus]
    readings = {(one.name, one.stamp): Reading.from_json(one.reading) for one in files if one.reading and one.stamp}
    splits = {one.name: one.split for one in files if one.digest != EMPTY_DIGEST}
    return ExistingTable(splits, readings, stored.has_splits, stored.is_legacy)


def _order_as_listed(inputs: Sequence[Input], sources: Sequence[Source]) -> list[Input]:
    """Sort a table's inputs in the corpus's order. A file that is gone stays after the file that it followed."""
    listed = {source.name: place for place, source in enumerate(sources)}
    places = {}
    place = -1
    for one in inputs:
        place = places[one.name] = listed.get(one.name, place)
    return sorted(inputs, key=lambda one: places[one.name])


def _read_as_recorded(source: Source, recorded: Input) -> Source:
    """Give a file the name, split and `Reading` that the job recorded. Earlier releases recorded no `Reading`."""
    if recorded.reading:
        source = replace(source, reading=Reading.from_json(recorded.reading), problem=None)
    return replace(source, name=recorded.name).read_as(split=recorded.split)


def _find_translations(settings: Settings) -> Parallel:
    parallel = find_translations(settings.corpus, settings.align.target)
    if parallel.partner and settings.output.update:
        raise WordtableError(
            "output.update cannot be combined with a second file in align.target.\n"
            "Leave it out, or put each pair on one line, with ||| between its sides."
        )
    return parallel


def _refuse_given_rows(corpus: CorpusSettings, sources: Sequence[Source]) -> None:
    """Refuse a corpus that gives its own words or spans, which would get the rows in place of its records."""
    is_tagged = any(one.format in FORMATS and FORMATS[one.format].is_tagged for one in sources)
    if is_tagged or corpus.words_column or corpus.spans_column:
        raise WordtableError(
            "words.rule=record gives one row for each record, but this corpus gives its own words or spans.",
            suggestions=[Suggestion("For a row for each of those", {"words.rule": "unicode"})],
        )


def _check_keys(settings: Settings) -> None:
    words = settings.words
    if words.match != "word" and not words.only:
        raise WordtableError(
            f"words.match={words.match} chooses the column that words.only is compared with. Set words.only too."
        )
    if settings.output.drop and not settings.output.update:
        raise WordtableError("output.drop takes rows out of a table as part of an update. Add output.update=append.")
    if settings.output.update == "upsert" and not settings.corpus.id_column:
        raise WordtableError("output.update=upsert replaces documents by their ids. Set corpus.id_column.")
    if settings.output.update == "upsert" and settings.corpus.context:
        raise WordtableError(
            "output.update=upsert cannot be combined with corpus.context, since one record is only a part of its "
            "text.\n"
            "Use output.update=sync."
        )
    for key, value in {"corpus.limit": settings.corpus.limit, "words.max_per_word": words.max_per_word}.items():
        if value and settings.output.update:
            raise WordtableError(
                f"output.update cannot be combined with {key}: new files would change which of the old rows belong in "
                "the table.\nLeave one of them out."
            )
