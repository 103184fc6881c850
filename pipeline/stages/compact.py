"""Joins the small shards of a table. The rows and their order stay as they are."""

from ..job.kinds.compaction import CompactedTable
from ..job.run import make_table
from ..runtime.logs import say
from ..settings.declare import set_keys
from ..settings.schema import Settings


def run(settings: Settings) -> None:
    _, url, storage_options = settings.locate_table()
    settings = set_keys(settings, {"output.dir": url, "output.storage_options": storage_options})
    say(make_table(settings, CompactedTable(settings.compact.max_bytes)))
