"""The pass over a corpus that draws the sample of `words.max_per_word`."""

from collections import Counter
from dataclasses import dataclass

import numpy as np

from ...storage.store import Revoked
from ...table.shards import BadShard, open_shard, write_shard
from ...words.sampling import SAMPLE_SCHEMA, Sample, Sampler
from ..protocol.tasks import CACHED_RESULTS, Executor, Workspace, hash_key
from ..work.corpus_shards import CorpusShards

_MOST_TASKS = 64


@dataclass(frozen=True)
class SamplePart:
    output: str
    shards: CorpusShards
    numbers: list[int]

    def run(self, workspace: Workspace) -> None:
        sampler = Sampler(self.shards.selection)
        for number in self.numbers:
            sampler.add_documents(self.shards.read_documents(number))
            workspace.report_progress(self.shards.sizes[number])
        facts = {"fingerprint": "", "entry_counts": sampler.found}
        write_shard(workspace.cache, self.output, SAMPLE_SCHEMA, [sampler.result()], lambda: facts)


def draw_sample(executor: Executor, shards: CorpusShards) -> tuple[Sample, Counter[str]]:
    """Have parts of the corpus sampled, and put the parts together. Also count each entry of words.only."""
    selection = shards.selection
    digests = [(shard.digest, shard.records) for shard in shards.plan.shards]
    key = hash_key([digests, selection.settings, selection.entries, [one.name for one in shards.plan.segments]])
    parts = np.array_split(np.arange(len(digests)), min(len(digests), _MOST_TASKS))
    tasks = [
        SamplePart(f"{CACHED_RESULTS}/sample-{key}-{number}.parquet", shards, part.tolist())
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
