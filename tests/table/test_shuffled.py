"""Shuffled batches of rows."""

import copy
import errno
import json
import multiprocessing
import random
import tracemalloc

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader

from tests.running import stage
from wordtable import WordtableError, open_table

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")

ROWS = 1001
SPAWN = pytest.param("spawn", marks=pytest.mark.slow)


def make(tiny, folder, *keys, out=None):
    """Make a table of two splits, in which `number` is the number of the row."""
    draw = random.Random(0)
    for name, numbers in {"train": range(900), "test": range(900, ROWS)}.items():
        with (folder / f"{name}.jsonl").open("w") as file:
            for start in range(0, len(numbers), 10):
                ids = list(numbers[start : start + 10])
                words = draw.choices(["the", "old", "man", "sea"], k=len(ids))
                tags = [None if word == "the" else word for word in words]
                print(json.dumps({"words": words, "tag": tags, "number": ids}), file=file)
    corpus = [f"corpus.path={folder}/*.jsonl", "corpus.words_column=words", "corpus.keep_columns=[tag,number]"]
    out = out or f"{folder}/out"
    stage(
        *corpus, "corpus.class_columns=[tag]", f"model.name={tiny}", "model.precision=fp32", *keys, f"output.dir={out}"
    )
    return out


@pytest.fixture(scope="module")
def path(tiny, tmp_path_factory):
    return make(tiny, tmp_path_factory.mktemp("shuffled"), "output.shard_bytes=1")


@pytest.fixture
def small_buffer(monkeypatch):
    """Make a small table take several fills of the buffer."""
    monkeypatch.setattr("wordtable.table.shuffled._BUFFER_ROWS", 200)
    monkeypatch.setattr("wordtable.table.shuffled._RUNS_IN_BUFFER", 50)


def list_numbers(batches):
    return [batch["number"].tolist() for batch in batches]


def join(batches):
    return [number for batch in batches for number in batch]


@pytest.mark.parametrize(("dtype", "out"), [("float32", None), ("float16", None), ("int8", "memory://shuffled")])
def test_the_batches_hold_the_tables_rows(dtype, out, tiny, tmp_path, monkeypatch, small_buffer):
    monkeypatch.setattr("wordtable.table.vector_pages._PAGE_BYTES", 1000)
    monkeypatch.setattr("wordtable.table.shards._MOST_ROWS", 70)
    table = open_table(make(tiny, tmp_path, f"output.dtype={dtype}", out=out))
    rows = table.rows().to_pydict()
    data = table.shuffled(64, columns=table.schema.names)
    batches = list(data)
    numbers = join(list_numbers(batches))
    assert [len(batch["word"]) for batch in batches] == [64] * 15 + [41]
    assert len(data) == 16
    assert sorted(numbers) == rows["number"] != numbers
    found = torch.cat([batch["embedding"] for batch in batches])
    assert found.dtype == torch.float32
    assert np.array_equal(found, table.vectors()[numbers])
    assert join(batch["word"] for batch in batches) == [rows["word"][number] for number in numbers]
    tags = [-100 if tag is None else tag for tag in rows["tag"]]
    assert join(batch["tag"].tolist() for batch in batches) == [tags[number] for number in numbers]


def test_a_split_gives_only_its_rows(path):
    batches = open_table(path, split="test").shuffled(5000, columns=["number"])
    assert [sorted(batch) for batch in list_numbers(batches)] == [list(range(900, ROWS))]


def test_a_batch_mixes_rows_from_most_shards(path, monkeypatch):
    monkeypatch.setattr("wordtable.table.shuffled._BUFFER_ROWS", 512)
    monkeypatch.setattr("wordtable.table.shuffled._RUNS_IN_BUFFER", 256)
    table = open_table(path)
    assert len(table.manifest["shards"]) == 101
    for batch in list_numbers(table.shuffled(251, columns=["number"])):
        assert len({number // 10 for number in batch}) > 70


@pytest.mark.parametrize("start", ["fork", SPAWN])
def test_the_order_follows_the_seed_and_the_epoch_with_any_workers(start, path, request):
    if start == "fork":  # a spawned worker would not see the patch
        request.getfixturevalue("small_buffer")
    table = open_table(path)
    alone = table.shuffled(30, seed=1, columns=["number", "word"])
    data = table.shuffled(30, seed=1, columns=["number"])
    copied = copy.deepcopy(data)
    loader = DataLoader(copied, batch_size=None, num_workers=3, multiprocessing_context=start, persistent_workers=True)
    orders = []
    for epoch in (0, 1, 0):
        alone.set_epoch(epoch)
        copied.set_epoch(epoch)
        orders.append(list_numbers(loader))
        assert orders[-1] == list_numbers(alone)
        assert sorted(join(orders[-1])) == list(range(ROWS))
    assert orders[0] == orders[2] != orders[1]
    assert list_numbers(table.shuffled(30, columns=["number"])) not in orders


@pytest.mark.parametrize("ranks", [2, 3, 7])
def test_ranks_get_equally_many_batches_and_each_row_once(ranks, path, monkeypatch, small_buffer):
    table = open_table(path)
    for size in (1, 2, 100, 333, 5000):
        data = table.shuffled(size, columns=["number"])
        shares = []
        for rank in range(ranks):
            monkeypatch.setattr(data, "_find_rank", lambda rank=rank: (rank, ranks))
            shares.append(list_numbers(data))
            assert len(shares[-1]) == len(data)
        assert sorted(join(join(shares))) == list(range(ROWS))
        assert all(0 < len(batch) <= size for batch in join(shares))
        assert size == 1 or len(set(map(len, shares))) == 1


def read_as_rank(rank, path, folder, start):
    data = open_table(path).shuffled(100, columns=["number"])  # before the process group exists
    torch.distributed.init_process_group("gloo", init_method=f"file://{folder}/group", rank=rank, world_size=2)
    loader = DataLoader(data, batch_size=None, num_workers=3 * rank, multiprocessing_context=start if rank else None)
    (folder / str(rank)).write_text(json.dumps(list_numbers(loader)))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("start", ["fork", SPAWN])
def test_two_ranks_of_a_process_group_share_an_epoch(start, path, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    context = multiprocessing.get_context("fork")
    ranks = [context.Process(target=read_as_rank, args=(rank, path, tmp_path, start)) for rank in range(2)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join(120)
        rank.kill()
    first, second = (json.loads((tmp_path / name).read_text()) for name in "01")
    assert len(first) == len(second) == 6
    assert sorted(join(first + second)) == list(range(ROWS))


def test_the_order_of_a_huge_table_is_never_stored():
    from wordtable.table.shuffled import _find_rows

    tracemalloc.start()
    rows = _find_rows(range(10**11, 10**11 + 16_384), 10**12, 32, np.random.default_rng(0))
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 10**7
    assert len(set(rows.tolist())) == 16_384
    assert len(set((rows // 10**10).tolist())) > 90


def test_damage_is_noticed_before_and_after_the_start(tiny, tmp_path):
    table = open_table(make(tiny, tmp_path))
    data = table.shuffled(64)
    shard = max((tmp_path / "out/data").iterdir())
    content = bytearray(shard.read_bytes())
    content[content.index(table.vectors()[0].tobytes())] ^= 1
    shard.write_bytes(content)
    with pytest.raises(WordtableError, match=shard.name):
        list(data)
    with pytest.raises(WordtableError, match="checksum"):
        table.shuffled(64)


def test_a_full_temporary_folder_is_not_blamed_on_the_table(path, monkeypatch):
    def fail(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("wordtable.table.random_access.VectorIndex.add_shard", fail)
    with pytest.raises(WordtableError, match="TMPDIR"):
        open_table(path).shuffled(64)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"batch_size": 0}, "batch_size cannot be 0"),
        ({"batch_size": 2.5}, "batch_size cannot be 2.5"),
        ({"seed": -1}, "seed cannot be -1"),
        ({"seed": ["tag"]}, "seed cannot be"),
        ({"columns": "tag"}, "a list of names"),
        ({"columns": ["pos"]}, "no column 'pos'"),
        ({"column": "tag"}, "no vectors in a column 'tag'"),
    ],
)
def test_bad_arguments_are_refused(arguments, message, path):
    with pytest.raises(WordtableError, match=message):
        open_table(path).shuffled(**{"batch_size": 8} | arguments)
