"""A corpus as the source of a job's shards."""

from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from xxhash import xxh3_128_hexdigest

from ..corpus.documents import BadRecord, Document
from ..corpus.kept import KeptColumn
from ..corpus.reader import Corpus, Walk
from ..corpus.survey import Plan, ShardReader, survey
from ..corpus.word_list import read_word_list
from ..errors import WordtableError
from ..settings.schema import Settings
from ..settings.secrets import redact
from ..table.shards import FORMAT_VERSION
from ..words.targets import Targets
from .peers import Peers
from .progress import Progress

if TYPE_CHECKING:
    from ..engine import Engine, Prepared


class CorpusFeed:
    def __init__(self, settings: Settings) -> None:
        self._settings = settings
        self.corpus = Corpus(settings.corpus, settings.output.required_dir())
        only = settings.words.only
        self._targets = Targets(read_word_list("words.only", only)) if only else None
        self.seeks = all(source.seeks for source in self.corpus.sources)
        with closing(Walk(self.corpus)) as walk:  # most mistakes show in the first record, before a model is loaded
            first = next(iter(walk), None)
            if first is None:
                raise self.corpus.empty()
            if isinstance(first, BadRecord):
                self.corpus.tolerate(first, walk.source, 1)

    def inputs(self, peers: Peers, bar: bool) -> list[dict[str, str]]:
        """Plans the corpus, unless some worker has planned these very files with these settings."""
        settings, sources = self._settings, self.corpus.sources

        def make_plan() -> dict[str, Any]:
            with closing(Progress("Planning", None, bar)) as progress:

                def advance(size: int) -> None:
                    progress.advance(size)
                    peers.beat()

                return survey(self.corpus, settings.output.shard_bytes, advance)

        reading = replace(settings.corpus, path=None, storage_options=None, max_bad_records=0)
        key = [FORMAT_VERSION, reading, settings.output.shard_bytes, [source.stamp for source in sources]]
        self._plan = plan = Plan.restored(peers.once("plan", "plan the corpus", key, make_plan))
        if plan.bad_records > settings.corpus.max_bad_records:
            raise WordtableError(
                f"{plan.bad_record_reports[0]}\nThe corpus has {plan.bad_records} bad records, "
                f"which is more than corpus.max_bad_records={settings.corpus.max_bad_records}."
            )
        self.sizes = [shard.size for shard in plan.shards]
        self.kept = [KeptColumn.restored(stored) for stored in plan.kept]
        counted = ("documents", "bad_records", "bad_record_reports", "respaced_documents")
        self.counts = {name: getattr(plan, name) for name in counted}
        named = "corpus.dataset" if settings.corpus.dataset else "corpus.path"
        found = [{"key": named, "name": s.name, "digest": d} for s, d in zip(sources, plan.digests, strict=False)]
        only = sorted(self._targets.entries) if self._targets else None
        return found + list_input("words.only", settings.words.only, only)

    def start(self, engine: "Engine") -> None:
        self._engine, self._reader = engine, ShardReader(self.corpus, self._plan)

    def adopt_names(self, inputs: list[dict[str, str]]) -> None:
        planned = len(self._plan.digests)
        self.corpus.names[:planned] = [one["name"] for one in inputs[:planned]]

    def read(self, number: int) -> list[Document]:
        return self._reader.read(number)

    def prepare(self, read: list[Document]) -> "Prepared":
        return self._engine.prepare(read, self._targets)


def list_input(key: str, url: str | None, entries: list[str] | None) -> list[dict[str, str]]:
    """A word list as one of a job's inputs, if there is one."""
    if not url or not entries:
        return []
    return [{"key": key, "name": redact(url), "digest": xxh3_128_hexdigest("\n".join(entries).encode())}]
