"""`stage=align`, against the methods as their papers give them."""

import csv
import gzip
import json
import re
from itertools import pairwise

import numpy as np
import pytest
import torch
from icu4py.breakers import WordBreaker

from tests.advice import follow_advice
from tests.corpus.files import save, tuples
from tests.models import tiny_model
from tests.plain import Plain
from tests.running import refusal, stage
from tests.texts import LINES, SAMPLE, awkward
from wordtable import WordEmbedder, open_table
from wordtable.readouts.links import Sides, find_links
from wordtable.settings.schema import AlignSettings

PAIRS = [(line, " ".join(reversed(other.split()))) for line, other in pairwise(LINES[:13])]
PAIRS[2:2] = [("", "alone"), ("alone", ""), ("", ""), ("sea", "the old sea"), ("\u200b", "x")]


def find_mutual_best(matrix):
    return (matrix == matrix.max(1, keepdims=True)) & (matrix == matrix.max(0, keepdims=True))


def split_plainly(side):
    is_raw_chinese = " " not in side and re.search("[一-鿿]", side)
    return list(WordBreaker(side, "und")) if is_raw_chinese else side.split()


def link_plainly(plain, pair, method):
    """Give each link's score, by its two words' numbers."""
    states, words = [], []
    for text in pair:
        layers, places = plain.states(text)
        ends = [0]
        for word in split_plainly(text):
            ends.append(text.index(word, ends[-1]) + len(word))
        states.append(layers[1][1:-1].astype(float))
        words.append(np.searchsorted(ends[1:], [end for _, end in places[1:-1]]))
    products = states[0] @ states[1].T
    if not products.size:
        return {}
    cosine = products / np.outer(*(np.linalg.norm(side, axis=1) for side in states))
    linked = find_mutual_best(cosine)
    free = ~linked.any(1)[:, None], ~linked.any(0)[None, :]
    if method == "itermax" and min(cosine.shape) > 2 and free[0].any() and free[1].any():
        weights = np.minimum(0.9 * free[0] + 0.9 * free[1], 1)
        linked |= find_mutual_best((cosine + 1) / 2 * weights) & (weights > 0)
    if method == "softmax":
        linked = np.all([np.exp(products) / np.exp(products).sum(axis, keepdims=True) > 1e-3 for axis in (0, 1)], 0)
    links = {}
    for i, j in sorted(np.argwhere(linked).tolist(), key=lambda place: cosine[*place]):
        links[words[0][i], words[1][j]] = cosine[i, j]
    return dict(sorted(links.items()))


def write_pairs(path, pairs):
    path.write_text("".join(" ||| ".join(pair) + "\n" if any(pair) else "\n" for pair in pairs))
    return f"corpus.path={path}"


@pytest.fixture
def job(tiny, tmp_path):
    keys = [f"model.name={tiny}", "model.precision=fp32", "output.shard_bytes=300", f"output.dir={tmp_path}/out"]
    return ["stage=align", *keys]


def export(tmp_path, *keys):
    files = [f"table.path={tmp_path}/out", f"output.dir={tmp_path}/files", "output.overwrite=true"]
    stage("stage=export", "export.format=pharaoh", *files, *keys)
    return (tmp_path / "files/links.txt").read_text().split("\n")[:-1]


@pytest.fixture(scope="module")
def right(tiny):
    plain = Plain(tiny)
    return [" ".join(f"{i}-{j}" for i, j in link_plainly(plain, pair, "softmax")) for pair in PAIRS]


@pytest.mark.parametrize("cells", [1 << 21, 100], ids=["batches of pairs", "blocks of one pair"])
@pytest.mark.parametrize("method", ["softmax", "mutual", "itermax"])
def test_the_links_are_those_of_a_plain_loop(job, tiny, tmp_path, monkeypatch, method, cells):
    monkeypatch.setattr("wordtable.readouts.links._CELLS_AT_ONCE", cells)
    stage(*job, write_pairs(tmp_path / "a.src-tgt", PAIRS), f"align.method={method}")
    rows = open_table(tmp_path / "out").rows()
    assert rows.column_names == ["doc_index", "doc_id", "source_index", "target_index", "source", "target", "score"]
    plain = Plain(tiny)
    right = [
        (
            number,
            f"a.src-tgt:{number + 1}",
            i,
            j,
            split_plainly(pair[0])[i],
            split_plainly(pair[1])[j],
            pytest.approx(score, 1e-3),
        )
        for number, pair in enumerate(PAIRS)
        for (i, j), score in link_plainly(plain, pair, method).items()
    ]
    assert [tuple(row.values()) for row in rows.to_pylist()] == right
    assert stage("stage=verify", job[-1]) == 0


@pytest.mark.parametrize("shape", ["line", "files", "csv", "jsonl"])
def test_every_pair_has_its_line_however_it_is_given(job, right, tmp_path, shape):
    (tmp_path / "a.en").write_text("".join(f"{source}\r\n" for source, _ in PAIRS), encoding="utf-8-sig")
    (tmp_path / "a.fr.gz").write_bytes(gzip.compress("\n".join(target for _, target in PAIRS).encode()))
    with open(tmp_path / "a.csv", "w", newline="") as file:
        csv.writer(file).writerows([("text", "fr", "n"), *((*pair, n) for n, pair in enumerate(PAIRS))])
    (tmp_path / "a.jsonl").write_text("".join(json.dumps({"t": {"en": a, "fr": b or None}}) + "\n" for a, b in PAIRS))
    keys = {
        "line": [write_pairs(tmp_path / "a.txt", PAIRS)],
        "files": [f"corpus.path={tmp_path}/a.en", f"align.target={tmp_path}/a.fr.gz"],
        "csv": [f"corpus.path={tmp_path}/a.csv", "align.target=fr", "corpus.keep_columns=[n]"],
        "jsonl": [f"corpus.path={tmp_path}/a.jsonl", "corpus.text_column=t.en", "align.target=t.fr"],
    }
    stage(*job, *keys[shape])
    assert export(tmp_path) == right
    assert str(tmp_path) not in (tmp_path / "out/_manifest.json").read_text()
    rows = open_table(tmp_path / "out").rows().to_pylist()
    assert all(int(row.get("n", row["doc_index"])) == row["doc_index"] for row in rows)


@pytest.mark.parametrize(("layer", "method"), [(1, "softmax"), (-2, "softmax"), (-1, "mutual")])
def test_the_default_takes_a_softmax_only_in_the_layer_that_its_threshold_is_for(job, tmp_path, layer, method):
    keys = [*job, write_pairs(tmp_path / "pairs.txt", PAIRS), f"model.layers=[{layer}]"]
    stage(*keys)
    stage(*keys, f"align.method={method}", f"output.dir={tmp_path}/named")
    assert open_table(tmp_path / "out").rows() == open_table(tmp_path / "named").rows()


def test_a_chunk_never_divides_a_pair(job, tmp_path, monkeypatch):
    texts = [" ".join(text.split()) for text in awkward(1, 120, 12)]
    corpus = write_pairs(tmp_path / "a.txt", list(zip(texts[::2], texts[1::2], strict=True)))
    stage(*job, corpus, "output.shard_bytes=1000000", "window.size=8")
    whole = export(tmp_path)
    monkeypatch.setattr("wordtable.readouts.links.Links.most_rows", 3)
    stage(*job, corpus, "output.overwrite=true", "window.size=8")
    assert export(tmp_path) == whole
    assert len(whole) == 60


def test_an_update_follows_the_files(job, right, tmp_path):
    (tmp_path / "corpus").mkdir()
    keys = [*job, f"corpus.path={tmp_path}/corpus", "output.update=sync", "output.max_drop=1"]
    write_pairs(tmp_path / "corpus/a.align", PAIRS[10:])
    write_pairs(tmp_path / "corpus/b.align", PAIRS[5:8])
    stage(*keys)
    write_pairs(tmp_path / "corpus/a.align", PAIRS[:5])
    write_pairs(tmp_path / "corpus/b.align", PAIRS[5:])
    stage(*keys)
    assert export(tmp_path) == right
    assert stage("stage=verify", job[-1]) == 0


@pytest.mark.parametrize("extra", [(1, 0), (0, 1), (0, 3)])
def test_sides_of_unequal_length_are_refused(job, tmp_path, extra):
    for name, more in zip(("a.en", "a.fr"), extra, strict=True):
        (tmp_path / name).write_text("the sea\n" * (1500 + more))
    keys = [*job, f"corpus.path={tmp_path}/a.en", f"align.target={tmp_path}/a.fr"]
    assert f"a.en has 1,50{extra[0]} lines and a.fr has 1,50{extra[1]}" in refusal(*keys)
    assert "second file" in refusal(*keys, "output.update=append")
    assert "is not a file" in refusal(*keys, "align.target=a.de")


def test_a_changed_second_file_is_noticed(job, tmp_path):
    keys = [*job, f"corpus.path={tmp_path}/a.en", f"align.target={tmp_path}/a.fr"]
    (tmp_path / "a.en").write_text("the sea\n")
    (tmp_path / "a.fr").write_text("la mer\n")
    stage(*keys)
    (tmp_path / "a.fr").write_text("le lac bleu\n")
    assert "output.overwrite" in refusal(*keys)


@pytest.mark.parametrize(
    ("line", "cause"),
    [("no mark", "then |||"), ("a ||| b ||| c", "then |||"), ("a ||| " + "b " * 5001, "10,000")],
    ids=range(3),
)
def test_a_bad_pair_is_refused_or_gets_a_blank_line(job, tmp_path, line, cause):
    (tmp_path / "a.txt").write_text(f"sea ||| sea\n{line}\nold ||| old\n")
    assert cause in refusal(*job, f"corpus.path={tmp_path}/a.txt")
    stage(*job, f"corpus.path={tmp_path}/a.txt", "corpus.max_bad_records=1")
    assert export(tmp_path) == ["0-0", "", "0-0"]


def test_the_defaults_reach_the_published_error_rate(data, tmp_path):
    stage("stage=align", f"corpus.path={data}/alignment/enfr.src-tgt", f"output.dir={tmp_path}/out")
    hits = size = 0
    for line, gold in zip(export(tmp_path), (data / "alignment/enfr.gold").read_text().splitlines(), strict=True):
        found = {"-".join(str(int(index) + 1) for index in link.split("-")) for link in line.split()}
        sure = {link for link in gold.split() if "-" in link}
        hits += len(found & sure) + len(found & set(gold.replace("p", "-").split()))
        size += len(found) + len(sure)
    assert round(1 - hits / size, 3) <= 0.056


@pytest.mark.parametrize("form", ["word2vec", "word2vec_binary", "projector", "npy", "model2vec"])
def test_an_export_of_vectors_from_links_suggests_the_formats_for_links(form, job, right, tmp_path):
    stage(*job, write_pairs(tmp_path / "pairs.txt", PAIRS))
    given = ["stage=export", f"table.path={tmp_path}/out", f"export.format={form}", f"output.dir={tmp_path}/files"]
    assert "has no vectors, because it holds the links" in refusal(*given)

    def read_lines(*arguments):
        stage(*arguments)
        name = "links.txt" if "export.format=pharaoh" in arguments else "rows.tsv"
        return (tmp_path / "files" / name).read_text().splitlines()

    [[links, rows]] = follow_advice(read_lines, *given).values()
    assert links == right
    found = [f"{row['source_index']}-{row['target_index']}" for row in csv.DictReader(rows, delimiter="\t")]
    assert found == " ".join(right).split()


@pytest.mark.parametrize("kind", ["links", "scores"])
def test_every_stage_says_what_a_table_without_vectors_holds(kind, job, tmp_path):
    if kind == "links":
        stage(*job, write_pairs(tmp_path / "pairs.txt", PAIRS))
    else:
        model = tiny_model(tmp_path / "causal", "gpt2")
        keys = [f"model.name={model}", "output.vectors=false", "output.scores=[surprisal]"]
        stage(*keys, f"corpus.path={SAMPLE}", f"output.dir={tmp_path}/out")
    (tmp_path / "rated.txt").write_text("old sea 1\nold man 2\nman sea 3\n")
    result = f"output.dir={tmp_path}/result"
    for keys in (
        ["stage=export", result],
        ["stage=export", "table.column=embedding_1", result],
        ["stage=neighbors", "neighbors.word=sea"],
        ["stage=evaluate", "evaluate.task=similarity", f"evaluate.path={tmp_path}/rated.txt"],
        ["stage=types", result],
        ["stage=compare", "compare.by=doc_index"],
        ["stage=senses", result],
    ):
        message = refusal(*keys, f"table.path={tmp_path}/out")
        assert re.search("link" if kind == "links" else r"output\.vectors=false", message.replace(str(tmp_path), ""))
        assert "rows()" not in message
    if kind == "scores":
        outcomes = follow_advice(stage, "stage=export", f"table.path={tmp_path}/out", result)
        assert outcomes == {"export.format": 0}
        assert len((tmp_path / "result/rows.tsv").read_text().splitlines()) == len(open_table(tmp_path / "out")) + 1


@pytest.mark.parametrize("name", ["pairs.jsonl", "pairs.csv", "pairs.parquet"])
def test_both_sides_may_be_lists_of_words(name, tiny, tmp_path):
    words = ["the", "old man", "saw", "the sea"]
    path = save(tmp_path / name, [{"src": words, "tgt": words}])
    keys = [f"corpus.path={path}", "stage=align", f"model.name={tiny}", f"output.dir={tmp_path}/out"]
    stage(*keys, "corpus.text_column=src", "align.target=tgt", "align.method=mutual")
    links = tuples(open_table(tmp_path / "out").rows(), "source_index", "target_index", "source", "target")
    assert links == [(number, number, word, word) for number, word in enumerate(words)]


def test_a_table_of_pairs_without_the_name_of_its_translations(tiny, tmp_path):
    path = save(tmp_path / "pairs.csv", [{"en": "the sea", "fr": "la mer"}])
    message = refusal(f"corpus.path={path}", "stage=align", f"model.name={tiny}", f"output.dir={tmp_path}/out")
    assert message.startswith("pairs.csv is a csv file, and align.target is not set.")


@pytest.mark.parametrize("raw", ["今天在河边散步。", "私は緑茶が好きです。", "ฉันชอบดื่มชาเขียว", "😀iPhone很好"])
def test_a_side_without_spaces_has_the_words_of_extract(job, tiny, tmp_path, raw):
    words = WordEmbedder(tiny, static=True).embed([raw])["word"].to_pylist()
    assert len(words) > 2
    tokenized = ["今天在 河边散步 。", "Mr.", "안녕하세요.", "the sea."]
    sides = [(raw, words), *((side, side.split()) for side in tokenized), (f" {raw} ", words)]
    path = save(tmp_path / "a.jsonl", [{"text": side, "other": side} for side, _ in sides])
    stage(*job, f"corpus.path={path}", "align.target=other", "align.method=softmax", "align.threshold=0")
    rows = open_table(tmp_path / "out").rows()
    right = {(pair, index, word) for pair, (_, words) in enumerate(sides) for index, word in enumerate(words)}
    for side in ("source", "target"):
        assert set(tuples(rows, "doc_index", f"{side}_index", side)) == right


def test_one_unknown_character_does_not_make_a_whole_side_unspelled(job, tmp_path):
    assert (
        stage(
            *job,
            "output.shard_bytes=100000",
            write_pairs(tmp_path / "a.txt", [("今天。河边。鸟", "河边。今天。鸟")] * 500),
        )
        == 0
    )


@pytest.mark.parametrize("method", ["softmax", "mutual", "itermax"])
def test_no_matrix_of_all_pieces_is_made_for_a_long_pair(method):
    pieces = torch.randn(6000, 16, generator=torch.Generator().manual_seed(0))
    with torch.profiler.profile(profile_memory=True) as profile:
        find_links(pieces, Sides(np.arange(6000), np.array([0, 3000, 6000])), AlignSettings(method=method))
    assert 0 < max(event.self_cpu_memory_usage for event in profile.events()) < 3000 * 3000 * 4 / 2


def test_the_pharaoh_export_keeps_the_order_of_corpus_path_through_compaction_and_updates(tiny, tmp_path):
    for name, pair in {"a": "the old sea ||| old sea the", "b": "man ||| man", "c": "old man ||| old man"}.items():
        (tmp_path / f"{name}.txt").write_text(f"{pair}\n")

    def make(names, table, *keys):
        paths = ",".join(f"{tmp_path}/{name}.txt" for name in names)
        keys = [*keys, f"model.name={tiny}", f"corpus.path=[{paths}]", "output.shard_bytes=1"]
        stage("stage=align", *keys, f"output.dir={tmp_path}/{table}")

    def export(table):
        keys = [f"table.path={tmp_path}/{table}", f"output.dir={tmp_path}/links", "output.overwrite=true"]
        stage("stage=export", "export.format=pharaoh", *keys)
        return (tmp_path / "links/links.txt").read_text()

    make("ba", "t")
    before = export("t")
    assert before.startswith("0-0\n")
    stage("stage=compact", f"output.dir={tmp_path}/t")
    assert len(open_table(tmp_path / "t").manifest["shards"]) == 1
    assert export("t") == before
    make("bca", "t", "output.update=append")
    make("bca", "once")
    assert export("t") == export("once")
