import shutil

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from wordtable import WordtableError, open_table


@pytest.fixture
def folder(tables, tmp_path):
    return shutil.copytree(tables / "occurrences", tmp_path / "table")


def test_whole_and_in_batches(folder):
    table, right = open_table(folder), pq.read_table(folder / "data")
    assert (len(table), table.dim, table.complete) == (170, 32, True)
    assert table.rows() == right
    assert (table.vectors() == np.stack(right["embedding"].to_numpy())).all()
    rows, vectors = zip(*table.batches(7, columns=["word"]), strict=True)
    assert max(map(len, rows)) == 7
    assert pa.concat_tables(rows) == right.select(["word"])
    assert (np.concatenate(vectors) == table.vectors()).all()


@pytest.mark.parametrize("manifest", [True, False])
def test_an_unfinished_table_is_refused_unless_asked_for(folder, manifest):
    lost = min((folder / "data").iterdir())
    rows = pq.read_metadata(lost).num_rows
    lost.unlink()
    if not manifest:
        (folder / "_manifest.json").unlink()
    with pytest.raises(WordtableError, match="unfinished"):
        open_table(folder)
    table = open_table(folder, allow_unfinished=True)
    assert not table.complete
    assert len(table) == len(table.vectors()) == 170 - rows


def test_what_cannot_be_read_is_named(folder, tmp_path):
    with pytest.raises(WordtableError, match="holds no table"):
        open_table(tmp_path)
    with pytest.raises(WordtableError, match="no column 'lemma'"):
        open_table(folder).rows(["lemma"])
    shard = max((folder / "data").iterdir())
    shard.write_bytes(shard.read_bytes()[:-20])
    with pytest.raises(WordtableError, match=shard.name):
        open_table(folder).vectors()
