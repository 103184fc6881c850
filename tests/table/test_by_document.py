"""Training from a table."""

import json
import random

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.running import stage
from wordtable import WordtableError, open_table


@pytest.fixture
def make(tiny, tmp_path, monkeypatch):
    """Make a table whose documents cross pages and row groups."""
    monkeypatch.setattr("wordtable.table.vector_pages._PAGE_BYTES", 1000)
    monkeypatch.setattr("wordtable.table.shards._MOST_ROWS", 70)
    draw = random.Random(0)
    with (tmp_path / "a.jsonl").open("w") as file:
        for number in range(40):
            words = draw.choices(["the", "old", "man", "sea"], k=draw.choice([0, 1, 5, 90]))
            print(json.dumps({"words": words, "tag": words, "n": number, "gap": number or None}), file=file)

    def make(*keys, out=str(tmp_path / "out")):
        corpus = [f"corpus.path={tmp_path}/a.jsonl", "corpus.words_column=words", "corpus.keep_columns=[tag,n,gap]"]
        model = [f"model.name={tiny}", "model.precision=fp32", "output.shard_bytes=900"]
        stage(*corpus, *model, "corpus.class_columns=[tag]", *keys, f"output.dir={out}")
        return open_table(out)

    return make


@pytest.mark.parametrize("where", [{}, {"out": "memory://by-document"}], ids=["local", "remote"])
@pytest.mark.parametrize("dtype", ["float32", "float16", "int8"])
def test_the_items_are_the_tables_documents(dtype, where, make):
    table = make(f"output.dtype={dtype}", "output.overwrite=true", **where)
    items = list(table.by_document(["doc_index", "word", "tag", "gap"]))
    rows = table.rows()
    assert [set(item["doc_index"].tolist()) for item in items] == [{one} for one in rows["doc_index"].unique().tolist()]
    found = torch.cat([item["embedding"] for item in items])
    assert found.dtype == torch.float32
    assert np.array_equal(found, table.vectors())
    assert [word for item in items for word in item["word"]] == rows["word"].to_pylist()
    assert torch.cat([item["tag"] for item in items]).tolist() == rows["tag"].to_pylist()


@pytest.mark.parametrize("start", ["fork", pytest.param("spawn", marks=pytest.mark.slow)])
def test_a_shuffled_epoch_with_workers_has_each_word_once(start, make):
    table = make()
    data = table.by_document(["doc_index", "tag", "n"])
    options = {"num_workers": 2, "multiprocessing_context": start}
    seen = {}
    for batch in DataLoader(data, batch_size=7, shuffle=True, collate_fn=data.collate, **options):
        mask = batch["mask"]
        assert not batch["embedding"][~mask].any()
        assert (batch["tag"][~mask] == -100).all()
        seen |= {int(batch["doc_index"][at, 0]): batch["embedding"][at, mask[at]] for at in range(len(mask))}
    assert list(seen) != sorted(seen)
    assert np.array_equal(torch.cat([seen[number] for number in sorted(seen)]), table.vectors())


def test_damage_and_a_replaced_table_are_named(make, tmp_path):
    data = make().by_document()
    table = make("pooling=max", "output.overwrite=true")
    with pytest.raises(WordtableError, match="replaced"):
        data[0]
    shard = min((tmp_path / "out/data").iterdir())
    content = bytearray(shard.read_bytes())
    content[content.index(table.vectors()[0].tobytes())] ^= 1
    shard.write_bytes(content)
    with pytest.raises(WordtableError, match=shard.name):
        table.by_document()


@pytest.mark.parametrize("dtype", ["float32", "int8"])
def test_further_vector_columns_come_with_the_first(dtype, make):
    table = make(f"output.dtype={dtype}", "output.extra_vectors=[0,1]")
    names = ["embedding", "embedding_0", "embedding_1"]
    data = table.by_document(names[1:])
    padded = data.collate(list(data))
    rows = list(table.shuffled(50, columns=[*names[1:], "doc_index", "word_index"]))
    order = np.lexsort([torch.cat([batch[name] for batch in rows]) for name in ("word_index", "doc_index")])
    assert list(padded) == [*names, "mask"]
    for name in names:
        assert np.array_equal(padded[name][padded["mask"]], table.vectors(name))
        assert np.array_equal(torch.cat([batch[name] for batch in rows])[order], table.vectors(name))
