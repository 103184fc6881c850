"""The pass over a corpus or a table that draws the sample of `words.max_per_word`."""

from collections import Counter
from collections.abc import Callable
from functools import partial

import numpy as np

from ...storage.cache import hash_key
from ...storage.store import Revoked
from ...table.shards import BadShard, open_shard, write_shard
from ...words.sampling import SAMPLE_SCHEMA, Sample, Sampler
from ...words.selection import Selection
from ..protocol.tasks import CACHED_RESULTS, Executor, Task, Workspace
from ..work.corpus_shards import CorpusShards

_MOST_TASKS = 64


AddShard = Callable[[Sampler, int, Workspace], None]  # gives a sampler the rows of the shard with that number


def sample_corpus(executor: Executor, shards: CorpusShards) -> tuple[Sample, Counter[str]]:
    selection = shards.selection
    digests = [(shard.digest, shard.records) for shard in shards.plan.shards]
    key = hash_key([digests, selection.settings, selection.entries, [one.name for one in shards.plan.segments]])
    return draw_sample(executor, selection, len(digests), partial(_add_documents, shards), key)


def _add_documents(shards: CorpusShards, sampler: Sampler, number: int, workspace: Workspace) -> None:
    sampler.add_documents(shards.read_documents(number))
    workspace.report_progress(shards.sizes[number])


def _sample_part(
    selection: Selection, add_shard: AddShard, numbers: list[int], output: str, workspace: Workspace
) -> None:
    sampler = Sampler(selection)
    for number in numbers:
        add_shard(sampler, number, workspace)
    facts = {"fingerprint": "", "entry_counts": sampler.found}
    write_shard(workspace.cache, output, SAMPLE_SCHEMA, [sampler.result()], lambda: facts)


def draw_sample(
    executor: Executor, selection: Selection, shards: int, add_shard: AddShard, key: str
) -> tuple[Sample, Counter[str]]:
    """Sample the shards in parallel tasks and merge the results. Also count the matches of each entry of words.only."""
    parts = np.array_split(np.arange(shards), min(shards, _MOST_TASKS))
    sampling = partial(_sample_part, selection, add_shard)
    tasks = [
        Task(f"{CACHED_RESULTS}/sample-{key}-{number}.parquet", partial(sampling, part.tolist()))
        for number, part in enumerate(parts)
    ]
    executor.run(tasks, "sample a part of the corpus", "Sampling")
    sampler = Sampler(selection)
    for task in tasks:
        executor.workspace.report_progress()
        try:
            with open_shard(executor.workspace.cache, task.output) as part:
                sampler.found.update(part.footer.entry_counts)
                for table in part.read_groups():
                    sampler.add_table(table)
        except FileNotFoundError:
            raise Revoked("the sample was cleared away") from None
        except BadShard:
            executor.workspace.cache.remove(task.output)
            raise Revoked("a part of the sample was damaged") from None
    return Sample.of(sampler.result()), sampler.found
