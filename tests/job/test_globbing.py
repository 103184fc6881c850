"""Readers that list data/, or go by the card, never get the shards of two tables."""

import shutil
from unittest.mock import patch

import datasets
import pyarrow.parquet as pq
import pytest

from tests.job.nights import records
from wordtable import open_table
from wordtable.job.protocol import publishing
from wordtable.storage.store import Store
from wordtable.storage.swap import can_swap


def copy_at_each_change(nights, folder):
    """Run a sync, and return a copy of the table as each change to it leaves it."""
    copies = []

    def copy_after(real):
        def change(*arguments, **options):
            result = real(*arguments, **options)
            if "_manifest.json" in str(arguments) or "README" in str(arguments) or "data" in str(arguments[1:]):
                ignored = shutil.ignore_patterns("tmp", "workers", "claims")
                copies.append(shutil.copytree(nights.out, folder / str(len(copies)), ignore=ignored))
            return result

        return change

    with (
        patch.multiple(
            Store, **{name: copy_after(getattr(Store, name)) for name in ("write", "copy", "remove_guarded")}
        ),
        patch.object(publishing, "swap_folder", copy_after(publishing.swap_folder)),
    ):
        nights.run("output.update=sync")
    return copies


@pytest.mark.parametrize("swaps", [True, False])
def test_each_moment_of_publishing_shows_the_old_table_or_the_new(nights, swaps, tmp_path, monkeypatch):
    if not swaps:
        monkeypatch.setattr(publishing, "can_swap", lambda *_: False)
    nights.run_nights(3)
    if swaps and not can_swap(Store("output.dir", str(nights.out)), "data"):
        pytest.skip("this file system cannot exchange two folders")
    old = open_table(nights.out).rows()["doc_id"].to_pylist()
    nights.write("2.jsonl", records(9, 5))
    copies = copy_at_each_change(nights, tmp_path / "copies")
    new = open_table(nights.out).rows()["doc_id"].to_pylist()
    seen = []
    for copy in copies:
        assert open_table(copy).rows()["doc_id"].to_pylist() in (old, new)
        seen.append(list(datasets.load_dataset(str(copy), streaming=True)["train"]["doc_id"]))
        if swaps:
            seen.append(pq.read_table(copy / "data")["doc_id"].to_pylist())
    assert set(map(tuple, seen)) == {tuple(old), tuple(new)}
