"""A corpus as the source of a job's shards."""

import json
import logging
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...corpus.decision.splits import divide_sources
from ...corpus.listing.hub_files import is_on_hub
from ...corpus.listing.parallel import Parallel, find_translations
from ...corpus.plan.files import FileTask
from ...corpus.plan.shards import InputChanged, Plan
from ...corpus.reader import Corpus
from ...corpus.sources import Source
from ...corpus.word_list import read_word_list
from ...errors import WordtableError
from ...settings.schema import Settings
from ...settings.splits import TRAIN, order_splits
from ...settings.stages import reads_key
from ...table.records import Input, JobRecord, Manifest
from ...words.rules import describe_rule
from ...words.selection import Selection
from ...words.targets import Targets
from ..protocol.folder import read_runs
from ..protocol.losses import Losses
from ..protocol.tasks import Executor, compute_once
from ..work.corpus_shards import CorpusShards
from .changes import PlanChanges, count_documents, describe_segment
from .hub_corpus import list_for_job
from .identity import describe_list
from .matching import hash_stamp
from .planner import CutShards, FilePlanner, end_planning, forget_unreadable
from .sampling import draw_sample
from .sources import SourcePlan
from .spelling import CountUnspelled, require_spelled

if TYPE_CHECKING:
    from ...model.source import ModelSource

log = logging.getLogger(__name__)

MOST_SHARD_BYTES = 5_000_000


class CorpusSource:
    """A `ShardSource` that can follow a changing corpus."""

    def __init__(self, settings: Settings, executor: Executor, extra: Mapping[str, str] | None = None) -> None:
        """List the corpus and check its beginning. `extra` maps further columns to the keys that ask for them."""
        _check_keys(settings)
        words = settings.words
        output = settings.output
        self._settings = settings
        self._executor = executor
        self._store = executor.workspace.store
        self._runs_at_start = read_runs(self._store)
        has_table = any(self._runs_at_start)
        is_new = output.overwrite or not has_table
        extra = dict(extra or {}) | ({} if words.match == "word" else {words.match: "words.match"})
        extra |= {words.sample_by: "words.sample_by"} if words.sample_by else {}
        if output.shard_bytes > MOST_SHARD_BYTES:
            log.info("A shard is held in memory, so it ends at 5 MB of text. stage=compact makes larger files.")
        may_be_empty = has_table and output.update == "append"
        hub = list_for_job(settings, executor) if is_on_hub(settings.corpus) else None
        self._commit = {"corpus_commit": hub.commit if hub else None}
        parallel = _find_translations(settings) if settings.stage == "align" else None
        corpus, translations, partner = parallel or (settings.corpus, None, None)
        extra |= {translations: "align.target"} if translations else {}
        self.corpus = Corpus(corpus, output.required_dir(), extra, may_be_empty, not is_new, hub, partner)
        targets = Targets(read_word_list("words.only", words.only), words.ignore_case) if words.only else None
        column = None if words.match == "word" else self.corpus.columns.kept_as.index(words.match)
        group = self.corpus.columns.kept_as.index(words.sample_by) if words.sample_by else None
        parts = settings.documents if settings.stage == "documents" else None
        side = self.corpus.columns.kept.index(translations) if translations else None
        self.selection = Selection(words, targets, column, group, parts, side)
        self.word_rule = None if settings.corpus.words_column else describe_rule(words.rule)
        self._lists = describe_list("words.only", words.only, sorted(self.selection.entries or ()))
        self._planner = FilePlanner(self.corpus, min(output.shard_bytes, MOST_SHARD_BYTES))
        self._used_plans: set[str] = set()
        self._is_listing_used = False
        if is_new and self.corpus.sources and not settings.corpus.max_bad_files:
            self.corpus.check_beginning(self.corpus.sources[0])

    def list_inputs(self, stored: JobRecord, with_corpus: bool) -> list[Input]:
        """Describe the inputs. The files are planned only if they are not just as the stored job found them."""
        files = [one for one in stored.inputs if one.is_corpus]
        if not with_corpus:
            return [*files, *self._lists]
        sources = self._divide(self.corpus.sources, stored.has_splits)
        stamps = [(source.name, hash_stamp(source), source.split) for source in sources]
        is_untouched = stamps == [(one.name, one.stamp, one.split) for one in files]
        if is_untouched and stored.bad_records <= self._settings.corpus.max_bad_records:
            return [*files, *self._lists]
        return self._plan_table(stored.has_splits).inputs

    def list_files(self) -> list[Input]:
        return self.plan().inputs

    def plan(self, model: "ModelSource | None" = None) -> SourcePlan:
        return self._plan_table(None)

    def _plan_table(self, has_splits: bool | None) -> SourcePlan:
        sources = self._divide(self._take_listing(), has_splits)
        plan = self._plan_whole(self._planner, sources)
        key = "corpus.dataset" if self._settings.corpus.dataset else "corpus.path"
        pairs = zip(plan.segments, sources, strict=False)  # corpus.limit leaves the last files out
        inputs = [describe_segment(key, segment, hash_stamp(source)) for segment, source in pairs]
        facts = count_documents(inputs) | plan.describe() | self._commit
        facts |= {
            "next_doc_index": plan.records,
            "bad_record_reports": plan.bad_record_reports,
            "splits": order_splits(one.split for one in inputs),
        }
        return SourcePlan(inputs + self._lists, facts, plan.to_json())

    def plan_update(self, base: Manifest, lost: Sequence[str]) -> SourcePlan | None:
        output = self._settings.output
        sources = self._divide(self._take_listing(), base.has_splits)
        planning = PlanChanges(self._planner, sources, base, lost, output.update == "sync", output.drop)
        key = [base.run, lost, output.update, output.drop, [(source.name, source.split) for source in sources]]
        found = self._plan_with(planning, planning.list_tasks(), key)
        if not found:
            return None
        inputs = [*map(Input.from_json, found["inputs"]), *self._lists]
        facts = found["facts"] | self._commit
        return SourcePlan(**found | {"inputs": inputs, "facts": facts, "losses": Losses(**found["losses"])})

    def open_shards(self, inputs: Sequence[Input], plan: Any, model: "ModelSource", settings: Settings) -> CorpusShards:
        """Match a plan with the files as they are now. A job whose plan is not stored is planned again."""
        files = [one for one in inputs if one.is_corpus]
        if plan:
            planned = Plan.from_json(plan)
            sources = self._find_sources([segment.name for segment in planned.segments], files)
        else:
            sources = self._find_sources([one.name for one in files], files)
            as_in_format_1 = FilePlanner(self.corpus, self._settings.output.shard_bytes, weighs_kept=False)
            planned = self._plan_whole(as_in_format_1, [source for source in sources if source])
            if [segment.digest for segment in planned.segments] != [one.digest for one in files]:
                raise InputChanged(
                    "The input has changed since this run was planned.\n"
                    "Put it back as it was, or start again with output.overwrite=true."
                )
        column = self.selection.match_column
        if column is not None and pa.types.is_nested(planned.kept[column].type):
            raise WordtableError(f"words.match={planned.kept[column].name} does not have one value for each word.")
        shards = CorpusShards(self.corpus, planned, sources, self.selection)
        if self._settings.words.max_per_word:
            shards.sample, shards.found = draw_sample(self._executor, shards)
        return shards

    def check_spelling(self, shards: CorpusShards, model: "ModelSource", key: Any) -> None:
        words = self._settings.words
        if words.max_unknown < 1:
            counting = CountUnspelled(shards, model.splitter, words)
            counts = compute_once(self._executor, counting, "spelling", [key, words.max_unknown], "try the tokenizer")
            shards.close()
            total, unspelled = json.loads(counts)
            require_spelled(total, unspelled, words, model.name)

    def conclude(self) -> None:
        end_planning(self._executor.workspace.cache, self._used_plans)

    def _find_sources(self, names: list[str], files: Sequence[Input]) -> list[Source | None]:
        """Find the files that a job knows by these names. Their rows get those names, whatever they are called now."""
        listed = self.corpus.sources
        splits = {one.name: one.split for one in files}
        is_whole_corpus = names == [one.name for one in files] and len(listed) >= len(names)
        if is_whole_corpus and not self._settings.output.update:
            listed = self._divide(listed, any(split != TRAIN for split in splits.values()))
            return [replace(source, name=name) for source, name in zip(listed, names, strict=False)]
        by_name = {source.name: source for source in listed}
        if not by_name.keys() >= set(names):  # another worker's listing may be later than ours
            by_name = {source.name: source for source in self.corpus.list_again()}
        return [replace(by_name[name], split=splits.get(name, TRAIN)) if name in by_name else None for name in names]

    def _divide(self, sources: Sequence[Source], has_splits: bool | None) -> list[Source]:
        """Give the files their splits. A stage whose rows are each from many documents has none."""
        if not reads_key(self._settings.stage, "corpus.splits"):
            return list(sources)
        return divide_sources(sources, self._settings.corpus, has_splits)

    def _take_listing(self) -> list[Source]:
        """Return the files. An update must go by a listing that is later than the table that it starts from."""
        if self._settings.output.update and (self._is_listing_used or read_runs(self._store) != self._runs_at_start):
            self.corpus.sources = self.corpus.list_again()
        self._is_listing_used = True
        return self.corpus.sources

    def _plan_whole(self, planner: FilePlanner, sources: Sequence[Source]) -> Plan:
        tasks = [FileTask(source) for source in sources]
        return Plan.from_json(self._plan_with(CutShards(planner, sources), tasks, [one.split for one in sources]))

    def _plan_with(self, assembling: CutShards | PlanChanges, tasks: Sequence[FileTask], key: Any) -> Any:
        """Have the files planned, and then their plans put together."""
        corpus = self._settings.corpus
        names = list(map(assembling.planner.name, tasks))
        try:
            if not corpus.limit:  # with a limit, each file decides how much is read of the next
                self._used_plans.update(names)
                assembling.planner.plan_files(self._executor, tasks)
            if corpus.max_bad_files:  # a cached result would keep a passing failure for ever
                return self._executor.compute(assembling)
            key = [key, corpus.limit, corpus.max_bad_records, names]
            return json.loads(
                compute_once(self._executor, assembling, "plan", key, "put the plan together", "Planning")
            )
        except WordtableError:
            forget_unreadable(self._executor.workspace.cache)
            raise


def _find_translations(settings: Settings) -> Parallel:
    parallel = find_translations(settings.corpus, settings.align.target)
    if parallel.partner and settings.output.update:
        raise WordtableError(
            "output.update does not go with a second file in align.target.\n"
            "Leave it out, or put each pair on one line, with ||| between its sides."
        )
    return parallel


def _check_keys(settings: Settings) -> None:
    words = settings.words
    if words.match != "word" and not words.only:
        raise WordtableError(f"words.match={words.match} says what words.only is compared with. Set that too.")
    if settings.output.drop and not settings.output.update:
        raise WordtableError("output.drop takes rows out of a table as part of an update. Add output.update=append.")
    for key, value in {"corpus.limit": settings.corpus.limit, "words.max_per_word": words.max_per_word}.items():
        if value and settings.output.update:
            raise WordtableError(
                f"output.update does not go with {key}: new files would change which of the old rows belong in the "
                "table.\nLeave one of them out."
            )
