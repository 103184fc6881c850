"""The plan: one pass over a corpus that checks every record and notes where each shard starts.

It depends on the inputs and settings alone. Where shards end, and what the digests cover, is part of the stored
format: an unfinished run can only go on if a later release cuts the same shards.
"""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from itertools import islice
from typing import Any, NamedTuple

from xxhash import xxh3_128

from ..errors import WordtableError
from .documents import BadRecord, Document
from .kept import KeptSurvey
from .reader import Corpus, Place, Record, Walk

log = logging.getLogger(__name__)

_REPORTS_KEPT = 1000
_NEAR = 50_000  # rows of Parquet worth reading past, since a seek starts again at the top of a row group


class Shard(NamedTuple):
    start: Place
    records: int
    size: int  # bytes of text
    digest: str


@dataclass
class Plan:
    shards: list[Shard] = field(default_factory=list)
    digests: list[str] = field(default_factory=list)  # of each source's records, as far as they were read
    kept: list[Any] = field(default_factory=list)  # see KeptColumn.stored
    documents: int = 0
    bad_records: int = 0
    bad_record_reports: list[str] = field(default_factory=list)
    respaced_documents: int = 0

    @staticmethod
    def restored(stored: dict[str, Any]) -> "Plan":
        shards = [Shard(Place(*start), *rest) for start, *rest in stored["shards"]]
        return replace(Plan(**stored), shards=shards)


def survey(corpus: Corpus, shard_bytes: int, advance: Callable[[int], None]) -> dict[str, Any]:
    """The plan as plain values. `advance` is told of the bytes of text as they are read."""
    reported: set[int] = set()  # the indices of the bad records
    plan, kept = _survey(corpus, shard_bytes, advance, reported)
    if any(each and misfits for each, misfits in zip(kept.per_row(), kept.misfits, strict=True)):
        corpus.per_row = kept.per_row()  # now that this is known, a list of another length is a bad record
        plan, kept = _survey(corpus, shard_bytes, advance, reported)
    if not plan.documents:
        raise corpus.empty()
    plan.kept = [column.stored() for column in kept.result()]
    return vars(plan)


def _survey(
    corpus: Corpus, shard_bytes: int, advance: Callable[[int], None], reported: set[int]
) -> tuple[Plan, KeptSurvey]:
    plan, kept, walk = Plan(), KeptSurvey(corpus.columns), Walk(corpus)
    sources: list[Any] = []
    start, digest, size = Place(), xxh3_128(), 0

    def end_shard() -> None:
        plan.shards.append(Shard(start, walk.index - start.index, size, digest.hexdigest()))

    for record in islice(walk, corpus.settings.limit):
        if walk.index - 1 == start.index and walk.source != start.source:
            start = Place(start.index, walk.source)  # spares a reader the whole of the file before
        while len(sources) <= walk.source:
            sources.append(xxh3_128())
        content = _content(record, corpus.names[walk.source])
        sources[walk.source].update(content)
        digest.update(content)
        if isinstance(record, BadRecord):
            _note_bad(plan, corpus.tolerate(record, walk.source, plan.bad_records + 1), walk.index in reported)
            reported.add(walk.index)
            continue
        if record.respaced:
            _note_respaced(plan, f"{corpus.names[walk.source]}:{record.line}")
        kept.see(record)
        plan.documents += 1
        size += record.size
        advance(record.size)
        if size >= shard_bytes:
            end_shard()
            start, digest, size = walk.place(), xxh3_128(), 0
    if size:
        end_shard()
    kept.settle()
    walk.close()
    plan.digests = [source.hexdigest() for source in sources]
    return plan, kept


def _note_bad(plan: Plan, report: str, already_reported: bool) -> None:
    if not already_reported:
        log.warning("Skipped %s", report)
    plan.bad_records += 1
    if plan.bad_records <= _REPORTS_KEPT:
        plan.bad_record_reports.append(report)


def _note_respaced(plan: Plan, where: str) -> None:
    plan.respaced_documents += 1
    if plan.respaced_documents == 1:
        log.warning(
            "%s: the given words are not in the text beside them. In such records the model reads the words joined "
            "by spaces, and start and end refer to that. The manifest counts them.",
            where,
        )


def _content(record: Record, name: str) -> bytes:
    """What a record gives to the table, less the file's name, so that a copied file is the same input."""
    if isinstance(record, BadRecord):
        return b"bad %d\n" % record.line
    own_id = "" if record.id == f"{name}:{record.line}" else record.id
    rest = f"{record.spans!a} {record.words!a} {record.kept!a}" if record.spans is not None or record.kept else ""
    return f"{record.line} {len(record.text)} {own_id!a} {rest}\n{record.text}".encode()


class ShardReader:
    """Reads planned shards. Asked in rising order, it goes through a source that cannot seek only once."""

    def __init__(self, corpus: Corpus, plan: Plan) -> None:
        self._corpus, self._plan = corpus, plan
        self._walk: Walk | None = None
        corpus.per_row = [per_row for _, _, per_row in plan.kept]

    def read(self, number: int) -> list[Document]:
        shard = self._plan.shards[number]
        walk = self._walk_to(shard.start)
        digest, documents = xxh3_128(), []
        for record in islice(walk, shard.records):
            digest.update(_content(record, self._corpus.names[walk.source]))
            if isinstance(record, Document):
                documents.append(record)
        if digest.hexdigest() != shard.digest:
            names = ", ".join(source.name for source in self._corpus.sources[shard.start.source : walk.source + 1][:5])
            raise WordtableError(
                f"The input has changed since this run was planned: {names}.\n"
                "Put it back as it was, or start again with output.overwrite=true."
            )
        return documents

    def _walk_to(self, start: Place) -> Walk:
        walk = self._walk
        if walk and walk.source == start.source and (ahead := start.index - walk.index) > 0:
            source = self._corpus.sources[start.source]
            if not source.seeks or (source.format == "parquet" and ahead < _NEAR):
                for _ in islice(walk, ahead):
                    pass
        if walk is None or walk.index != start.index:
            if walk:
                walk.close()
            walk = self._walk = Walk(self._corpus, start)
        return walk
