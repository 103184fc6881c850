"""The pass over a corpus that draws the sample of `words.max_per_word`."""

from collections import Counter
from functools import partial

import numpy as np

from ...storage.cache import hash_key
from ...storage.store import Revoked
from ...table.shards import BadShard, open_shard, write_shard
from ...words.sampling import SAMPLE_SCHEMA, Sample, Sampler
from ..protocol.tasks import CACHED_RESULTS, Executor, Task, Workspace
from ..work.corpus_shards import CorpusShards

_MOST_TASKS = 64


def _sample_part(shards: CorpusShards, numbers: list[int], output: str, workspace: Workspace) -> None:
    sampler = Sampler(shards.selection)
    for number in numbers:
        sampler.add_documents(shards.read_documents(number))
        workspace.report_progress(shards.sizes[number])
    facts = {"fingerprint": "", "entry_counts": sampler.found}
    write_shard(workspace.cache, output, SAMPLE_SCHEMA, [sampler.result()], lambda: facts)


def draw_sample(executor: Executor, shards: CorpusShards) -> tuple[Sample, Counter[str]]:
    """Sample the corpus in parallel tasks and merge the results. Also count the matches of each entry of words.only."""
    selection = shards.selection
    digests = [(shard.digest, shard.records) for shard in shards.plan.shards]
    key = hash_key([digests, selection.settings, selection.entries, [one.name for one in shards.plan.segments]])
    parts = np.array_split(np.arange(len(digests)), min(len(digests), _MOST_TASKS))
    tasks = [
        Task(f"{CACHED_RESULTS}/sample-{key}-{number}.parquet", partial(_sample_part, shards, part.tolist()))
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
