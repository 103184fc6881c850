"""Imported once by the process that workers are forked from, so that none of them waits for torch."""

import gc
import importlib
import tempfile

from transformers import AutoModel, AutoTokenizer

from tests.models import tiny_model

for module in (
    "hydra",
    "pandas",
    "s3fs",
    "wordtable.cli",
    "wordtable.job.work.shard_embedder",
    "wordtable.job.run",
):
    importlib.import_module(module)
with tempfile.TemporaryDirectory() as folder:
    AutoModel.from_pretrained(tiny_model(folder))
    AutoTokenizer.from_pretrained(folder)
gc.freeze()
