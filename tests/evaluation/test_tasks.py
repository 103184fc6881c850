"""Each task's score for one layer and pooling, worked out again from WordEmbedder's vectors."""

import json
import random
import shutil
from functools import partial
from itertools import pairwise

import numpy as np
import pytest
from scipy.stats import spearmanr

from tests.advice import follow_advice
from tests.plain import vectors
from tests.running import stage
from tests.texts import LINES, SAMPLE
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.evaluation import alignment
from wordtable.evaluation.similarity import read_pairs

PAIRS = [("river", "bank", 6.5), ("kite", "herons", 4), ("Stradivarius", "canoe", 0.5), ("bookshop", "account", 2)]
PAIRS += [("train", "bridge", 3), ("absent", "river", 1)]


@pytest.fixture
def evaluate(tiny, tmp_path):
    def evaluate(task, content, *overrides, name="data.txt"):
        (tmp_path / name).write_text(content, encoding="utf-8")
        keys = [f"evaluate.task={task}", f"evaluate.path={tmp_path / name}", f"model.name={tiny}"]
        stage("stage=evaluate", *keys, "model.precision=fp32", f"output.dir={tmp_path / 'out'}", *overrides)
        assert (tmp_path / "out" / "scores.png").read_bytes().startswith(b"\x89PNG")
        report = json.loads((tmp_path / "out" / "scores.json").read_text())
        return report, {(row["layer"], row["pooling"]): row["score"] for row in report["scores"]}

    return evaluate


@pytest.fixture
def embed(tiny):
    return WordEmbedder(tiny, layers=[1], pooling="max", precision="fp32").embed


def unit(x):
    return x / np.linalg.norm(x, axis=-1, keepdims=True)


@pytest.mark.parametrize("over_corpus", [False, True])
@pytest.mark.slow
def test_similarity(evaluate, embed, capsys, over_corpus):
    text = "".join(f"{a}\t{b}\t{rating}\n" for a, b, rating in PAIRS)
    report, scores = evaluate("similarity", text, *[f"corpus.path={SAMPLE}"] * over_corpus)
    table = embed(LINES if over_corpus else sorted({word for pair in PAIRS for word in pair[:2]}))
    words, pairs = np.array(table["word"].to_pylist()), PAIRS[: len(PAIRS) - over_corpus]
    means = {word: unit(vectors(table)[words == word].mean(axis=0)) for pair in pairs for word in pair[:2]}
    right = spearmanr([means[a] @ means[b] for a, b, _ in pairs], [pair[2] for pair in pairs]).statistic
    assert len(scores) == 3 * 5
    assert scores[1, "max"] == pytest.approx(right, abs=1e-5)
    assert report["basis"].startswith(f"{len(pairs)} of 6 pairs")
    layers, pooling = report["overrides"]
    assert scores[int(layers[-2]), pooling.removeprefix("pooling=")] == max(scores.values())
    assert f"Use: '{layers}' {pooling}" in capsys.readouterr().out


@pytest.mark.parametrize(
    "text", ["a b 1.5\n", "\ufeffword 1,word 2,score\r\na,b,1.5\r\n", "a;b;1,5\n;;\n", "# rated\na\tb\tN\t1.5\t9\n"]
)
def test_rated_pairs_as_people_save_them(tmp_path, text):
    (tmp_path / "pairs").write_bytes(text.encode())
    assert read_pairs(str(tmp_path / "pairs")) == [("a", "b", 1.5)]


def test_alignment(evaluate, embed, tmp_path):
    sides = [("the red kite flew", "the kite rouge flew away"), ("a Stradivarius", "un Stradivarius")]
    sure, possible = {(0, 0, 0), (0, 1, 2), (0, 2, 1), (1, 1, 1)}, {(0, 3, 3), (0, 3, 4), (1, 0, 0)}
    (tmp_path / "links").write_text("1-1 2-3 3-2 4p4 4p5\n1p1 2-2\n")
    report, scores = evaluate("alignment", "\n".join(map(" ||| ".join, sides)), f"evaluate.links={tmp_path}/links")
    found = set()
    for number, (source, target) in enumerate(sides):
        near = unit(vectors(embed([source]))) @ unit(vectors(embed([target]))).T
        found |= {(number, i, j) for i, j in enumerate(near.argmax(1).tolist()) if near[:, j].argmax() == i}
    right = 1 - (len(found & sure) + len(found & (sure | possible))) / (len(found) + len(sure))
    assert scores[1, "max"] == pytest.approx(right, abs=1e-5)
    assert report["lower_is_better"]


@pytest.mark.parametrize("method", ["softmax", "mutual", "itermax"])
def test_a_methods_score_is_that_of_the_links_of_its_stage(evaluate, tiny, tmp_path, method):
    pairs = "\n".join(map(" ||| ".join, pairwise(LINES[:5])))
    (tmp_path / "links").write_text("1-1 2-2 3-3\n" * 4)
    report, _ = evaluate("alignment", pairs, f"evaluate.links={tmp_path}/links")
    model = [f"model.name={tiny}", "model.precision=fp32", "model.layers=[1]", f"align.method={method}"]
    stage("stage=align", *model, f"corpus.path={tmp_path}/data.txt", f"output.dir={tmp_path}/table")
    links = open_table(tmp_path / "table").rows().to_pandas()
    hits = len(links.query("source_index == target_index < 3"))
    by_method = {(row["layer"], row["method"]): row["score"] for row in report["scores"] if "method" in row}
    assert by_method[1, method] == pytest.approx(1 - 2 * hits / (len(links) + 12), abs=1e-5)
    layer, best = min(by_method, key=by_method.get)
    assert report["align_overrides"] == [f"model.layers=[{layer}]", f"align.method={best}"]


def test_similarity_of_a_stored_table(tiny, tmp_path):
    table = [f"model.name={tiny}", f"corpus.path={SAMPLE}", "types.lowercase=true", f"output.dir={tmp_path}/types"]
    stage("stage=types", *table)
    (tmp_path / "rated").write_text("".join(f"{one}\t{other}\t{rating}\n" for one, other, rating in PAIRS))
    keys = ["evaluate.task=similarity", f"evaluate.path={tmp_path}/rated", f"table.path={tmp_path}/types"]
    stage("stage=evaluate", *keys, f"output.dir={tmp_path}/out")
    types = open_table(tmp_path / "types")
    of_word = dict(zip(types.rows()["word"].to_pylist(), unit(types.vectors()), strict=True))
    cosines = [of_word[one.lower()] @ of_word[other] for one, other, _ in PAIRS[:-1]]
    report = json.loads((tmp_path / "out/scores.json").read_text())
    assert report["scores"] == [{"score": pytest.approx(spearmanr(cosines, [pair[2] for pair in PAIRS[:-1]])[0])}]
    assert "5 of 6" in report["basis"]


def treebank(tag_of):
    draw, lines = random.Random(0), []
    for _ in range(100):
        for number, word in enumerate(draw.choices(["river", "bank", "swim", "rise"], k=5), 1):
            lines.append(f"{number}\t{word}\t_\t{tag_of(word, draw)}\t_\t_\t0\troot\t_\t_")
        lines.append("")
    return "\n".join(lines)


@pytest.mark.parametrize(
    ("tag_of", "least", "most"),
    [
        (lambda word, draw: "NOUN" if word in ("river", "bank") else "VERB", 0.99, 1),
        (lambda word, draw: draw.choice("ABCDE"), 0, 0.35),  # noise is not learnt, as it would be on the training set
    ],
)
@pytest.mark.slow
def test_probe(evaluate, tag_of, least, most):
    report, scores = evaluate("probe", treebank(tag_of), name="bank.conllu")
    assert all(least <= score <= most for score in scores.values())
    assert report["basis"] == "upos of 100 held-out words, trained on 400"


@pytest.mark.parametrize(
    ("task", "content", "links", "says"),
    [
        ("similarity", "a b 1\nc d high\n", "", r"data\.txt:2"),
        ("alignment", "a ||| b\n", "0-0\n", r"evaluate\.first_index=0"),
        ("alignment", "a ||| b\nc ||| d\n", "1-1\n", "Each pair needs its line"),
        ("alignment", "a b\n", "1-1\n", r"data\.txt:1"),
        ("probe", "plain text\n", "", "upos"),
    ],
)
def test_bad_data_is_named(evaluate, tmp_path, task, content, links, says):
    (tmp_path / "links").write_text(links)
    with pytest.raises(WordtableError, match=says):
        evaluate(task, content, *([f"evaluate.links={tmp_path}/links"] if task == "alignment" else []))


def test_the_other_numbering_is_suggested_only_if_every_link_fits_it(evaluate, tmp_path):
    run = partial(
        evaluate, "alignment", "old sea ||| sea old\n", f"evaluate.links={tmp_path}/links", "output.overwrite=true"
    )
    (tmp_path / "links").write_text("1-2 2-1\n")
    right = run()
    assert follow_advice(run, "evaluate.first_index=0") == {"evaluate.first_index": right}
    (tmp_path / "links").write_text("0-1 1-0\n")
    assert follow_advice(run) == {"evaluate.first_index": right}
    (tmp_path / "links").write_text("0-1 2-1\n")
    with pytest.raises(WordtableError, match=r"lies outside its sentences, with words counted from 1\.$"):
        run()


def test_an_ideographic_space_is_a_word_that_the_links_count(tmp_path):
    (tmp_path / "pairs").write_text("a \u3000 b ||| x y\n", encoding="utf-8")
    (tmp_path / "links").write_text("3-2\n")
    (pair,) = alignment.read_pairs(str(tmp_path / "pairs"), str(tmp_path / "links"), 1)
    assert (pair.source, pair.sure[2, 1]) == (["a", "\u3000", "b"], True)


RATED = "".join(f"{first}\t{second}\t{rating}\n" for first, second, rating in PAIRS)


def test_the_files_name_a_local_model_without_its_path(evaluate, tiny):
    report, _ = evaluate("similarity", RATED)
    assert report["model"] == f".../{tiny.name}"


def test_the_checkpoints_default_prompt_is_read(evaluate, tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "prompted")
    prompts = {"prompts": {"query": "the old man: "}, "default_prompt_name": "query"}
    (model / "config_sentence_transformers.json").write_text(json.dumps(prompts))
    unasked = evaluate("similarity", RATED, f"model.name={model}")[1]
    assert unasked == evaluate("similarity", RATED, "model.prefix=the old man: ", "output.overwrite=true")[1]
    assert unasked != evaluate("similarity", RATED, "output.overwrite=true")[1]


def test_line_numbers_are_not_scored_as_words(tmp_path):
    (tmp_path / "pairs.csv").write_text(",word1,word2,score\n0,old,new,1.5\n1,river,bank,6\n2,kite,sea,2\n")
    with pytest.raises(WordtableError, match="starts with a number"):
        read_pairs(str(tmp_path / "pairs.csv"))
