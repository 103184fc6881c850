"""A corpus as the source of a job's shards."""

import contextlib
import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from ...corpus.file_plan import EMPTY_DIGEST, FileTask
from ...corpus.plan import InputChanged, Plan, plan_shards
from ...corpus.reader import Corpus
from ...corpus.sources import Source
from ...corpus.word_list import read_word_list
from ...errors import WordtableError
from ...runtime.logs import list_some, pluralize
from ...settings.schema import Settings
from ...storage.ownership import DATA, JOB, MANIFEST, SUMS
from ...storage.store import Store
from ...table.records import Input, JobRecord, Manifest
from ...table.shards import BadShard, open_shard
from ...words.selection import Selection
from ...words.targets import Targets
from ..launch.team import Team
from ..table_job import SourcePlan
from ..work.corpus_shards import CorpusShards
from .changes import describe_segment, find_changes, follow_moves, hash_stamp, list_tasks
from .identity import describe_list
from .planner import FilePlanner
from .spelling import count_unspelled, require_spelled

if TYPE_CHECKING:
    from ...model.source import ModelSource

log = logging.getLogger(__name__)


class CorpusSource:
    def __init__(self, settings: Settings, team: Team, extra: Mapping[str, str] | None = None) -> None:
        """List the corpus and check its beginning. `extra` maps further columns to the keys that ask for them."""
        words, output, extra = settings.words, settings.output, dict(extra or {})
        _check_keys(settings)
        if words.match != "word":
            extra[words.match] = "words.match"
        is_used = team.store.exists(JOB) or team.store.exists(MANIFEST)
        may_be_empty = is_used and output.update == "append"
        has_table = is_used and not output.overwrite
        self.corpus = Corpus(settings.corpus, output.required_dir(), extra, may_be_empty, has_table)
        self._settings, self._team, self._key = (
            settings,
            team,
            "corpus.dataset" if settings.corpus.dataset else "corpus.path",
        )
        targets = Targets(read_word_list("words.only", words.only), words.ignore_case) if words.only else None
        column = None if words.match == "word" else self.corpus.columns.kept_as.index(words.match)
        self.selection = Selection(words, targets, column)
        self._lists = describe_list("words.only", words.only, sorted(self.selection.entries or ()))
        self._planner = FilePlanner(self.corpus, output.shard_bytes, team.claims, team.recruit, team.shows_bar)
        self._is_listing_used = False
        if (output.overwrite or not is_used) and self.corpus.sources and not settings.corpus.max_bad_files:
            self.corpus.check_beginning(self.corpus.sources[0])

    def list_inputs(self, stored: JobRecord, corpus: bool) -> list[Input]:
        """Describe the inputs. The files are planned only if they are not just as the stored job found them."""
        files, sources = [one for one in stored.inputs if one.is_corpus], self.corpus.sources
        is_untouched = [(one.name, one.stamp) for one in files] == [(one.name, hash_stamp(one)) for one in sources]
        if not corpus or (is_untouched and stored.bad_records <= self._settings.corpus.max_bad_records):
            return [*files, *self._lists]
        return self.plan().facts["inputs"]

    def plan(self, model: "ModelSource | None" = None) -> SourcePlan:
        sources = self._take_listing()
        plan = self._plan_whole(sources)
        pairs = zip(plan.segments, sources, strict=False)
        inputs = [describe_segment(self._key, segment, hash_stamp(source)) for segment, source in pairs]
        facts = {
            name: sum(getattr(one, name) for one in inputs)
            for name in ("documents", "bad_records", "respaced_documents")
        }
        facts |= {"next_doc_index": plan.records, "planned_shards": len(plan.shards)}
        lists = {
            "inputs": inputs + self._lists,
            "bad_record_reports": plan.bad_record_reports,
            "bad_files": plan.bad_files,
        }
        return SourcePlan(facts | lists, plan.to_json())

    def plan_update(self, base: Manifest, lost: Sequence[str], sync: bool) -> tuple[SourcePlan, dict[str, int]] | None:
        """Plan what the table lacks. Return that and the counts for its history, or None if it is up to date."""
        sources, store = self._take_listing(), self._team.store
        if not sync:
            sources = follow_moves(sources, base.inputs)
        tasks = list_tasks(sources, base, bool(lost))

        def compute() -> dict[str, Any]:
            fixed = self._read_types(store, base, lost)
            changes = find_changes(self.corpus, sources, self._planner.read, store, base, lost, sync=sync, fixed=fixed)
            return vars(changes) | {"plan": changes.plan.to_json(), "inputs": [one.to_json() for one in changes.inputs]}

        key = [base.run, lost, sync, [source.name for source in sources]]
        found = self._assemble(tasks, key, compute)
        if not lost and not any(found["counts"].values()):
            return None
        inputs = [*map(Input.from_json, found["inputs"]), *self._lists]
        facts = found["facts"] | {"inputs": inputs, "planned_shards": len(found["plan"]["shards"])}
        return SourcePlan(facts, found["plan"]), found["counts"]

    def open_shards(self, inputs: Sequence[Input], plan: Any, model: "ModelSource", settings: Settings) -> CorpusShards:
        """Match a plan with the files as they are now. Rows get the names that the job recorded."""
        files = [one for one in inputs if one.is_corpus]
        by_name = {source.name: source for source in follow_moves(self.corpus.sources, files)}
        planned = plan and Plan.from_json(plan)
        names = [segment.name for segment in planned.segments] if planned else [one.name for one in files]
        sources: list[Source | None] = [by_name.get(name) for name in names]
        is_whole = names == [one.name for one in files]
        if is_whole and not self._settings.output.update and len(self.corpus.sources) >= len(names):
            sources = [replace(source, name=name) for source, name in zip(self.corpus.sources, names, strict=False)]
        elif None in sources:  # another worker's listing may be later than ours
            by_name = {source.name: source for source in follow_moves(self.corpus.list_again(), files)}
            sources = [by_name.get(name) for name in names]
        if not planned:
            planned = self._plan_whole([source for source in sources if source])
            if [segment.digest for segment in planned.segments] != [one.digest for one in files]:
                raise InputChanged(
                    "The input has changed since this run was planned.\n"
                    "Put it back as it was, or start again with output.overwrite=true."
                )
        if (column := self.selection.match_column) is not None and pa.types.is_nested(planned.kept[column].type):
            raise WordtableError(f"words.match={planned.kept[column].name} does not have one value for each word.")
        return CorpusShards(self.corpus, planned, sources, self.selection, self._team)

    def check_spelling(self, shards: CorpusShards, model: "ModelSource", fingerprint: str | None) -> None:
        words = self._settings.words
        if words.max_unknown == 1:
            return
        count = partial(count_unspelled, shards, model.splitter, words)
        if fingerprint:
            total, unspelled = self._team.claims.compute_once("spelling", "try the tokenizer", fingerprint, count)
        else:
            total, unspelled = count()
        require_spelled(total, unspelled, words, model.name)

    def conclude(self, manifest: Manifest) -> None:
        self._planner.forget_unreadable()
        self._planner.remove_unused()
        self._planner.end_planning()
        if self._settings.output.update and (late := self._find_late(manifest)):
            log.info(
                "%s arrived or changed after this run's listing, and the next run takes that up: %s.",
                *(pluralize(len(late), "file"), list_some(late)),
            )

    def _find_late(self, manifest: Manifest) -> list[str]:
        """Name the files that differ from the table, other than those that this worker has compared with it."""
        seen = {(one.moved_to or one.name, one.stamp) for one in manifest.inputs}
        if self._is_listing_used and not self._team.has_joined_other_listing(manifest):
            seen |= {(source.name, hash_stamp(source)) for source in self.corpus.sources}
        skipped = {one.name for one in manifest.inputs if one.digest == EMPTY_DIGEST}
        with contextlib.suppress(WordtableError):
            return [
                one.name
                for one in self.corpus.list_again()
                if (one.name, hash_stamp(one)) not in seen and one.name not in skipped
            ]
        return []

    def _take_listing(self) -> list[Source]:
        """Return the files. An update must go by a listing that is later than the table that it starts from."""
        if self._settings.output.update and (self._is_listing_used or self._team.has_folder_moved_on()):
            self.corpus.sources = self.corpus.list_again()
        self._is_listing_used = True
        return self.corpus.sources

    def _plan_whole(self, sources: Sequence[Source]) -> Plan:
        def compute() -> dict[str, Any]:
            return plan_shards(self.corpus, sources, self._settings.output.shard_bytes, self._planner.read).to_json()

        return Plan.from_json(self._assemble([FileTask(source) for source in sources], None, compute))

    def _assemble(self, tasks: Sequence[FileTask], key: Any, compute: Callable[[], Any]) -> Any:
        """Have all workers plan the files, and one of them put the plans together."""
        corpus = self._settings.corpus
        key = [key, corpus.limit, corpus.max_bad_records, corpus.max_bad_files, list(map(self._planner.name, tasks))]
        try:
            if not corpus.limit:  # with a limit, each file decides how much is read of the next
                self._planner.share(tasks)
            if corpus.max_bad_files:  # a stored answer would keep a passing failure for ever
                return compute()
            return self._team.claims.compute_once("plan", "put the plan together", key, compute)
        except WordtableError:
            self._planner.forget_unreadable()
            raise

    def _read_types(self, store: Store, base: Manifest, lost: Sequence[str]) -> dict[str, pa.DataType]:
        """Read the types that the table gives to the corpus's columns."""
        names = [f"{SUMS}/{entry.name}" for entry in base.sums] or [
            f"{DATA}/{entry.name}" for entry in base.shards if entry.name not in lost
        ]
        for name in names if self.corpus.columns.kept else ():
            with contextlib.suppress(FileNotFoundError, BadShard), open_shard(store, name) as shard:
                columns = list(base.columns)[: list(base.columns).index("count")] if base.merged else shard.schema.names
                return dict(zip(columns, shard.schema.types, strict=False))
        return {}


def _check_keys(settings: Settings) -> None:
    words = settings.words
    if words.match != "word" and not words.only:
        raise WordtableError(f"words.match={words.match} says what words.only is compared with. Set that too.")
    for key, value in {"corpus.limit": settings.corpus.limit, "words.max_per_word": words.max_per_word}.items():
        if value and settings.output.update:
            raise WordtableError(
                f"output.update does not go with {key}: new files would change which of the old rows belong in the "
                "table.\nLeave one of them out."
            )
