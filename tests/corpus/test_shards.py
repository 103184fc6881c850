"""Documents do not depend on where shards end, nor on the order in which they are asked for."""

import random

import pytest

from tests.corpus.files import planned, put, save
from wordtable import WordtableError
from wordtable.corpus.plan.shards import ShardReader

WORDS = ["a", "bank", "été", "今天", "😀", '"', ",", "#", "007", "x" * 700]


def corpus_of(folder, name, chance, encoding="utf-8"):
    """Three random files, and the keys that read them."""
    for part in "abc":
        sentences = [chance.choices(WORDS, k=chance.randint(1, 5)) for _ in range(chance.randint(1, 30))]
        path, kind = folder / (part + name), name.split(".")[1] if name else "saved"
        if kind == "txt":
            lines = [" ".join(words) + chance.choice(["", "\n", "\n \n"]) for words in sentences]
        elif kind == "conll":
            lines = ["".join(f"{word}\tO\n" for word in words) for words in sentences]
        elif kind == "conllu":
            lines = ["".join(f"{n}\t{w}" + "\t_" * 8 + "\n" for n, w in enumerate(words, 1)) for words in sentences]
        else:
            records = [{"text": chance.choice(" \n").join(words[1:]), "tag": words[0]} for words in sentences]
            if kind == "jsonl":
                records.insert(chance.randint(0, len(records)), {"broken": True})
            save(path, records)
            if encoding != "utf-8":
                put(path, path.read_bytes().decode().encode(encoding))
            continue
        content = "\n".join(lines) if part != "b" or chance.random() < 0.5 else ""
        put(path, content.replace("\n", chance.choice(["\n", "\r\n", "\r"])).encode(encoding))
    keys = {"keep_columns": {"txt": (), "conllu": ("upos",)}.get(kind, ("tag",)), "max_bad_records": 3}
    if kind in ("csv", "tsv"):
        keys["quoted"] = True  # by chance, each line of a quoted cell may look like a row
    return keys


NAMES = [".txt", ".jsonl", ".json", ".csv", ".tsv", ".parquet", ".conllu", ".conll", ".txt.gz", ".csv.zst"]
CASES = [(name, {}) for name in NAMES]
CASES += [("", {}), (".parquet", {"dataset": True}), (".jsonl", {"limit": 17}), (".conll.xz", {})]
CASES += [(name, {"unit": unit}) for name in (".txt", ".txt.bz2") for unit in ("paragraph", "file")]
CASES += [(name, {"encoding": code}) for name in (".txt", ".csv") for code in ("utf-16", "utf-8-sig", "gb18030")]


@pytest.mark.parametrize(("name", "keys"), CASES, ids=str)
@pytest.mark.slow
def test_seeking_to_a_shard_equals_reading_through(tmp_path, name, keys):
    for seed in range(3):
        chance, folder = random.Random(f"{name} {keys} {seed}"), tmp_path / str(seed)
        given = keys | corpus_of(folder, name, chance, keys.get("encoding", "utf-8"))
        paths = [] if given.pop("dataset", False) else [folder]
        given |= {} if paths else {"dataset": str(folder)}
        corpus, whole = planned(*paths, **given)
        expected = list(corpus.documents())
        for shard_bytes in (1 if paths else 1500, chance.randint(500, 3000)):
            corpus, plan = planned(*paths, shard_bytes=shard_bytes, **given)
            assert (plan.kept, plan.segments) == (whole.kept, whole.segments)
            reader, numbers = ShardReader(corpus, plan, corpus.sources), range(len(plan.shards))
            shards = {number: reader.read(number) for number in chance.sample(numbers, len(numbers))}
            assert [document for number in numbers for document in shards[number]] == expected


def test_rows_do_not_depend_on_shard_bytes(tmp_path, extract):
    corpus_of(tmp_path, ".jsonl", random.Random(0))
    overrides = [f"corpus.path={tmp_path}", "corpus.keep_columns=[tag]", "corpus.max_bad_records=3"]
    whole = extract(*overrides)
    assert extract(*overrides, "output.shard_bytes=1000").equals(whole)
    assert len(list((extract.folder / "data").iterdir())) > 3


def test_a_file_edited_after_planning_is_noticed(tmp_path):
    corpus, plan = planned(put(tmp_path / "a.txt", "one\ntwo\n"))
    put(tmp_path / "a.txt", "one\ntoo\n")
    with pytest.raises(WordtableError, match=r"has changed.*a\.txt"):
        ShardReader(corpus, plan, corpus.sources).read(0)
