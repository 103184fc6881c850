"""`words.rule=record` with a list in `corpus.context`: a row for each region of a stimulus."""

import csv
from itertools import groupby

import numpy as np
import pandas
import pytest
import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

from tests.advice import follow_advice
from tests.corpus.files import put, read, save, tuples
from tests.models import GPT2
from tests.running import read_rows, refusal, stage
from tests.texts import LINES, ROOT
from wordtable import WordEmbedder, open_table

STIMULI = ROOT / "examples/garden-paths.csv"
REGIONS = ["corpus.context=[item,condition]", "words.rule=record"]
SCORES = ["surprisal", "corrected_surprisal", "entropy"]


@pytest.fixture
def keys(byte_level, tmp_path):
    scoring = [f"output.scores=[{','.join(SCORES)}]", "model.precision=fp32"]
    return [f"model.name={byte_level}", *scoring, *REGIONS, f"output.dir={tmp_path / 'out'}"]


def write_stimuli(folder, *sentences):
    records = [{"item": n, "condition": "a", "text": text} for n, texts in enumerate(sentences) for text in texts]
    return f"corpus.path={save(folder / 'stimuli.jsonl', records)}"


def stack(rows, names=SCORES):
    return np.stack([rows[name].to_numpy() for name in names], axis=1)


def score_whole_sentences(name):
    """Give each region of the example its summed surprisal and entropy, from transformers on its whole sentence."""
    tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name).eval()
    with STIMULI.open(newline="") as file:
        records = list(csv.DictReader(file))
    for _, regions in groupby(records, lambda record: (record["item"], record["condition"])):
        sentence, spans = "", []
        for text in (region["text"] for region in regions):
            start = len(sentence)
            sentence += text if text in ("", ",", ".") or not sentence else f" {text}"
            spans.append((start, len(sentence)))
        encoded = tokenizer(sentence, return_offsets_mapping=True, add_special_tokens=False)
        with torch.no_grad():
            logits = model(torch.tensor([[tokenizer.bos_token_id, *encoded.input_ids]])).logits[0, :-1]
        bits = -logits.double().log_softmax(-1).numpy() / np.log(2)
        of_piece = np.stack([bits[range(len(bits)), encoded.input_ids], (np.exp2(-bits) * bits).sum(1)], axis=1)
        ends = np.array([end for _, end in encoded.offset_mapping])
        for start, end in spans:
            yield of_piece[(start < ends) & (ends <= end)].sum(0) if end > start else [np.nan, np.nan]


@pytest.mark.parametrize("model", ["tiny", GPT2])
def test_the_exported_regions_have_the_scores_of_whole_sentences(model, byte_level, tmp_path):
    model = byte_level if model == "tiny" else model
    wanted = ["corpus.keep_columns=[item,condition,region]", "output.scores=[surprisal,entropy]"]
    table = tmp_path / "table"
    stage(f"corpus.path={STIMULI}", *REGIONS, *wanted, f"model.name={model}", f"output.dir={table}")
    stage("stage=export", "export.format=tsv", f"table.path={table}", f"output.dir={tmp_path / 'tsv'}")
    found = pandas.read_csv(tmp_path / "tsv/rows.tsv", sep="\t").rename(columns={"word": "text"})
    given = pandas.read_csv(STIMULI)
    pandas.testing.assert_frame_equal(found[given.columns], given)
    assert list(found["status"]) == ["no_pieces" if empty else "ok" for empty in given["text"].isna()]
    np.testing.assert_allclose(found[["surprisal", "entropy"]], list(score_whole_sentences(model)), atol=0.01)


@pytest.mark.parametrize("window", [[], ["window.words_before=2"]])
def test_empty_regions_and_outer_spaces_change_no_score(keys, tmp_path, window):
    tidy = read_rows(write_stimuli(tmp_path, ["The old man", "the boats", "."]), *keys, *window)
    untidy = ["", "  The old man ", None, " \t", "the boats\u00a0", "", " .", ""]
    rows = read_rows(write_stimuli(tmp_path, [""], untidy, ["", " "]), *keys, *window)
    filled = [2, 5, 7]
    assert tuples(rows.take(filled), "word", "start") == [("The old man", 2), ("the boats", 0), (".", 1)]
    np.testing.assert_allclose(stack(rows.take(filled)), stack(tidy), atol=1e-4)
    empty = rows.take([row for row in range(11) if row not in filled])
    assert set(tuples(empty, "word", "start", "end", "status", *SCORES)) == {("", 0, 0, "no_pieces", None, None, None)}


def test_a_shard_of_only_empty_records_has_their_rows(keys, tmp_path):
    rows = read_rows(write_stimuli(tmp_path, [""] * 20, ["The old man"], [""]), *keys, "output.shard_bytes=10")
    assert rows["status"].to_pylist() == ["no_pieces"] * 20 + ["ok", "no_pieces"]


def test_a_region_has_the_sum_of_its_words_also_beyond_a_window(keys, tmp_path):
    corpus = write_stimuli(tmp_path, ["The old", " ".join(LINES[:2]), "man by the sea", ",", "it fell"])
    regions = read_rows(corpus, *keys, "window.size=32")
    words = read_rows(corpus, *keys, "window.size=32", "words.rule=whitespace")
    assert regions["status"].to_pylist() == ["ok", "cut", "ok", "ok", "ok"]
    sums = words.to_pandas().groupby("doc_index")[SCORES[:2]].sum()
    np.testing.assert_allclose(stack(regions, SCORES[:2]), sums, rtol=1e-5)


@pytest.mark.parametrize("model", [GPT2])
def test_a_piece_in_two_regions_counts_for_the_first(model, keys, tmp_path):
    corpus = write_stimuli(tmp_path, ["She said", '"no"', "."], ["She said", '"no".'])
    rows = read_rows(corpus, *keys, f"model.name={model}")
    assert rows["status"].to_pylist() == ["ok", "shared", "shared", "ok", "ok"]
    _, divided, period, _, whole = rows["surprisal"].to_pylist()
    assert period is None
    assert divided == pytest.approx(whole, abs=1e-3)


@pytest.mark.parametrize(
    ("values", "continues"),
    [
        ([(1, "a"), (1, "a"), (1, "b"), (2, "b"), (1, "b")], [False, True, False, False, False]),
        ([(1, None), (1, ""), (1, "a"), (None, "a"), (None, "a")], [False, True, False, False, True]),
        ([(None, ""), (None, ""), (0, ""), (0, "")], [False, False, False, True]),
        ([("a,b", "c"), ("a", "b,c")], [False, False]),
        ([("1", "é"), (" 1", "e\u0301 "), ("1", "É")], [False, True, False]),
    ],
)
def test_a_group_agrees_in_all_columns(tmp_path, values, continues):
    path = save(tmp_path / "a.jsonl", [{"item": item, "condition": one, "text": "x"} for item, one in values])
    assert [document.continues for document in read(path, context=("item", "condition"))] == continues


def test_a_list_of_one_column_is_that_column(keys, tmp_path):
    corpus = write_stimuli(tmp_path, ["The old", "man"])
    assert stage(corpus, *keys, "corpus.context=item") == 0
    assert stage(corpus, *keys, "corpus.context=[item]") == 0
    assert open_table(tmp_path / "out").manifest["settings"]["corpus.context"] == "item"
    assert "corpus.context was" in refusal(corpus, *keys)


def test_an_update_embeds_only_the_changed_sentence(keys, tmp_path):
    same = ["The old", "", "man"]
    stage(write_stimuli(tmp_path, same, ["A heron", "", "stood"]), *keys, "output.update=sync")
    corpus = write_stimuli(tmp_path, ["A heron", "that", "stood"], same)
    assert stage(corpus, *keys, "output.update=sync", "output.max_drop=1") == 0
    table = open_table(tmp_path / "out")
    assert table.manifest["updates"][-1]["documents_embedded"] == 3
    updated = table.rows().sort_by("doc_id")
    fresh = read_rows(corpus, *keys, f"output.dir={tmp_path / 'fresh'}")
    assert tuples(updated, "doc_id", "word", "status") == tuples(fresh, "doc_id", "word", "status")
    np.testing.assert_allclose(stack(updated), stack(fresh), atol=1e-4)


def test_the_embedder_scores_texts_and_their_spans(keys, byte_level, tmp_path):
    regions = read_rows(write_stimuli(tmp_path, ["The old man", "", "the boats"]), *keys)
    embedder = WordEmbedder(byte_level, rule="record", scores=SCORES, precision="fp32")
    rows = embedder.embed(["The old man", ""])
    assert rows["word"].to_pylist() == ["The old man", ""]
    np.testing.assert_allclose(stack(rows), stack(regions[:2]), atol=1e-4)
    spans = embedder.embed(["The old man the boats"], spans=[[(0, 11), (11, 11), (12, 21)]])
    np.testing.assert_allclose(stack(spans), stack(regions), atol=1e-4)


def test_the_spelling_check_counts_words(tiny, tmp_path):
    run = [f"model.name={tiny}", "model.static=true", *REGIONS, f"output.dir={tmp_path / 'out'}"]
    assert "cannot spell" in refusal(write_stimuli(tmp_path, ["ёж " * 50] * 30), *run)


def test_other_stages_take_whole_records(tiny, tmp_path):
    run = [write_stimuli(tmp_path, ["old man", "", "the sea"], ["old man"]), f"model.name={tiny}", *REGIONS]
    means = read_rows("stage=types", *run, f"output.dir={tmp_path / 'types'}")
    assert tuples(means, "word", "count") == [("old man", 2), ("", 1), ("the sea", 1)]
    stage(*run, f"output.dir={tmp_path / 'all'}")
    only = [f"words.only={put(tmp_path / 'only.txt', 'the sea')}", f"output.dir={tmp_path / 'some'}"]
    for source in (run, ["stage=derive", f"table.path={tmp_path / 'all'}"]):
        assert read_rows(*source, *only)["word"].to_pylist() == ["the sea"]


@pytest.mark.parametrize("name", ["evaluate", "audit", "train_tokenizer"])
def test_stages_that_need_words_refuse(name):
    assert "needs words" in refusal(f"stage={name}", f"corpus.path={STIMULI}", "words.rule=record")


@pytest.mark.parametrize(
    ("name", "content", "given"),
    [("a.conll", "old O\nman O\n", []), ("a.jsonl", '{"w": ["old", "man"]}', ["corpus.words_column=w"])],
)
def test_a_corpus_with_its_own_words_is_refused(name, content, given, tiny, tmp_path):
    run = [f"corpus.path={put(tmp_path / name, content)}", f"model.name={tiny}", f"output.dir={tmp_path / 'out'}"]
    found = follow_advice(lambda *keys: read_rows(*keys)["word"].to_pylist(), *run, *given, "words.rule=record")
    assert found == {"words.rule": ["old", "man"]}


@pytest.mark.parametrize(
    ("context", "problem"), [("[item,newdoc]", "cannot combine newdoc with columns"), ("[item,list]", "column 'list'")]
)
def test_a_wrong_name_in_the_list_is_refused(keys, tmp_path, context, problem):
    for corpus in (f"corpus.path={STIMULI}", write_stimuli(tmp_path, ["The old", "man"])):
        assert problem in refusal(corpus, *keys, f"corpus.context={context}")
