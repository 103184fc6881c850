"""Listing a hub data set once per job, at a fixed commit, so that later commits do not invalidate its shards."""

import json
from dataclasses import replace
from functools import partial
from typing import Any

from ...corpus.listing.hub_files import HubListing, list_hub_files
from ...settings.schema import CorpusSettings, Settings
from ...table.manifest import read_job
from ..protocol.folder import read_runs
from ..protocol.tasks import Executor, Workspace
from .differences import compare_settings


def _list_files(settings: CorpusSettings, workspace: Workspace) -> dict[str, Any]:
    return list_hub_files(settings).to_json()


def list_for_job(settings: Settings, executor: Executor) -> HubListing:
    """List the data set at the stored job's commit. Only a new table, or the start of an update, takes the latest."""
    store = executor.workspace.store
    corpus = settings.corpus
    stored = read_job(store)
    if stored and compare_settings(stored, settings):
        stored = None
    starts_update = stored and settings.output.update and read_runs(store).manifest == stored.run
    if stored and not (corpus.revision or starts_update):
        corpus = replace(corpus, revision=stored.corpus_commit)
    key = [corpus.dataset, corpus.revision, corpus.subset, corpus.split, corpus.data_files]
    found = executor.compute_once(partial(_list_files, corpus), "listing", key, "list the data set")
    listing = HubListing.from_json(json.loads(found))
    if settings.worker.dry_run:
        list_hub_files(replace(corpus, revision=listing.commit), fetch=True)
    name = (corpus.dataset or "").rstrip("/").rpartition("/")[2]
    return replace(listing, streams_parquet=bool(stored and [one.name for one in stored.inputs[:1]] == [name]))
