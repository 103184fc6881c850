"""Joins the small shards of a table. The rows and their order stay as they are."""

from functools import partial

from ..job.decide import Request
from ..job.kinds.compaction import COMPACT, CompactionJob
from ..job.run import make_table
from ..runtime.logs import say
from ..settings.schema import Settings


def run(settings: Settings) -> None:
    request = Request(None, COMPACT, plan_only=settings.worker.plan_only)
    say(make_table(settings, partial(CompactionJob, settings.compact.max_bytes), request).summary)
