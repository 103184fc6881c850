"""Joins the small shards of a table. The rows and their order stay as they are."""

from ..job.kinds.compaction import CompactedTable
from ..job.run import make_table
from ..runtime.logs import say
from ..settings.schema import Settings


def run(settings: Settings) -> None:
    say(make_table(settings, CompactedTable(settings.compact.max_bytes)))
