"""What `stage=compare` pairs, what it calls more than chance, and what it puts first."""

import csv
import io
import random
import re
from functools import partial

import pyarrow.parquet as pq
import pytest

from tests.advice import follow_advice
from tests.corpus.files import save
from tests.models import MINILM
from tests.running import refusal, stage
from wordtable import open_table

WORDS = ["old", "man", "sea", "river", "bank", "the", "a", "b", "c", "d", "e", "f"]
GROUPS = {
    "month": ["Jan", "Feb", "Mar", "Apr"],
    "date": ["2024-9", "2024-10", "2024-12", "2025-1"],
    "genre": ["fiction", "law", "news", "web"],
}
# Each first word is given the usages of the second in one group.
PLANTED = [
    *[("film", "river"), ("city", "album"), ("song", "ship"), ("game", "storm"), ("church", "army")],
    *[("season", "road"), ("team", "species"), ("king", "water"), ("school", "battle"), ("series", "building")],
]


def compare(capsys, table, *overrides):
    capsys.readouterr()
    stage("stage=compare", f"table.path={table}", *overrides)
    return list(csv.DictReader(io.StringIO(capsys.readouterr().out), delimiter="\t"))


@pytest.fixture(scope="module")
def table(tiny, tmp_path_factory):
    """Words in random places, but for `z`. On one side it comes first, and on the other last."""
    draw = random.Random(0)
    records = []
    for number in range(120):
        words = draw.sample(WORDS, 6) + [str(number % 30)] * (number < 60)
        draw.shuffle(words)
        side = draw.choice("ab")
        text = " ".join(["z", *words] if side == "a" else [*words, "z"]) if number % 4 == 0 else " ".join(words)
        groups = {name: values[number // 30] for name, values in GROUPS.items()}
        name = "".join(draw.choices("klmnop", k=12))
        records.append({"text": text, "side": side, "chance": draw.choice("ab"), "name": name, **groups})
    folder = tmp_path_factory.mktemp("ranking")
    corpus = save(folder / "a.csv", records)
    kept = "corpus.keep_columns=[side,chance,name,month,date,genre]"
    stage(f"corpus.path={corpus}", f"model.name={tiny}", kept, "output.shard_bytes=2000", f"output.dir={folder}/table")
    return folder / "table"


def test_a_changed_word_leads_and_is_marked_in_every_output(table, tmp_path, capsys):
    lines = compare(capsys, table, "compare.by=side", f"output.dir={tmp_path}")
    assert [line["key"] for line in lines if line["beyond_chance"] == "true"] == [lines[0]["key"]] == ["z"]
    stored = pq.read_table(tmp_path / "comparison.parquet").to_pydict()
    assert stored["beyond_chance"] == [True] + [False] * len(WORDS)
    assert stored["p_value"] == sorted(stored["p_value"])
    page = (tmp_path / "comparison.html").read_text(encoding="utf-8")
    assert re.findall(r'<tr class="beyond-chance">.*?<bdi>(.*?)</bdi>', page) == ["z"]
    assert compare(capsys, table, "compare.by=side") == lines


def test_a_random_split_has_no_word_beyond_chance(table, capsys):
    assert {line["beyond_chance"] for line in compare(capsys, table, "compare.by=chance")} == {"false"}


def test_each_group_needs_min_count_usages(table, capsys):
    assert {line["key"] for line in compare(capsys, table, "compare.by=side")} == {"z", *WORDS}
    assert len(compare(capsys, table, "compare.by=side", "compare.min_count=1")) > len(WORDS) + 1
    message = refusal("stage=compare", f"table.path={table}", "compare.by=side", "compare.min_count=999")
    assert compare(capsys, table, "compare.by=side", re.search(r"compare\.min_count=\d+", message)[0])
    outcomes = follow_advice(partial(compare, capsys, table), "compare.by=side", "compare.min_count=999")
    rows = open_table(table).rows(["word", "side"]).to_pandas()
    rarer = rows.groupby(["word", "side"]).size().unstack(fill_value=0).min(axis=1)
    assert {keys: {line["key"] for line in lines} for keys, lines in outcomes.items()} == {
        "compare.min_count": set(rarer[rarer == rarer.max()].index)
    }


@pytest.mark.parametrize(
    ("by", "pairs"),
    [
        ("month", "Jan>Feb Feb>Mar Mar>Apr"),
        ("date", "2024-9>2024-10 2024-10>2024-12 2024-12>2025-1"),
        ("genre", "fiction>law fiction>news fiction>web law>news law>web news>web"),
    ],
)
def test_consecutive_groups_are_paired_or_else_all(table, capsys, by, pairs):
    lines = compare(capsys, table, f"compare.by={by}")
    assert sorted(f"{line['first']}>{line['second']}" for line in lines if line["key"] == "old") == sorted(
        pairs.split()
    )


def test_too_many_groups_without_an_order_are_refused(table):
    message = refusal("stage=compare", f"table.path={table}", "compare.by=name")
    assert "120 values without a single natural order" in message


def embed_planted(data, folder, sentences, usages):
    """Embed WikiText sentences once, with two columns for each seed: a random split, and one with a planted change."""
    text = "".join((data / "wikitext-2" / name).read_text(encoding="utf-8") for name in ("valid.txt", "test.txt"))
    found = [part.split() for part in dict.fromkeys(re.split(r"(?<= \.) |\n", text)) if "<unk>" not in part]
    found = [words for words in found if 8 <= len(words) <= 30]
    draw = random.Random(0)
    draw.shuffle(found)
    planted = {word for pair in PLANTED for word in pair}
    records = []
    for words in [words for words in found if planted.isdisjoint(words)][:sentences]:
        sides = {f"{kind}{seed}": draw.choice("ab") for kind in ("planted", "random") for seed in range(10)}
        records.append({"text": " ".join(words), **sides})
    for seed, pair in enumerate(PLANTED):
        for side, source in zip("ab", pair, strict=True):
            for words in [words for words in found if source in words][:usages]:
                changed = " ".join(pair[0] if word == source else word for word in words)
                records.append(dict.fromkeys(records[0], "") | {"text": changed, f"planted{seed}": side})
    corpus = save(folder / "a.csv", records)
    kept = f"corpus.keep_columns=[{','.join(list(records[0])[1:])}]"
    stage(
        f"corpus.path={corpus}", f"model.name={MINILM}", kept, "output.context_chars=80", f"output.dir={folder}/table"
    )
    return folder / "table"


def test_a_planted_change_leads_with_a_real_model(data, tmp_path, capsys):
    table = embed_planted(data, tmp_path, sentences=700, usages=15)
    leads = 0
    quiet = 0
    for seed, (word, _) in enumerate(PLANTED):
        leads += word in [line["key"] for line in compare(capsys, table, f"compare.by=planted{seed}")[:3]]
        quiet += compare(capsys, table, f"compare.by=random{seed}")[0].get("beyond_chance") == "false"
    assert leads >= 9
    assert quiet >= 8
