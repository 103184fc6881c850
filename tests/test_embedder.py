import os
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace

import datasets
import numpy as np
import pandas
import pyarrow as pa
import pytest
import torch
from datasets.fingerprint import Hasher
from transformers import AutoModel, AutoTokenizer

import wordtable
from tests.models import tiny_model
from tests.plain import assert_exact, vectors
from tests.running import settings, stage
from tests.texts import LINES, ROOT, SAMPLE
from wordtable import WordEmbedder, WordtableError, open_table


@pytest.fixture(scope="module")
def embedder(tiny):
    return WordEmbedder(tiny, precision="fp32", context_chars=5)


def test_it_gives_what_the_stage_gives(embedder, tiny, tmp_path):
    keys = ["model.precision=fp32", "output.context_chars=5"]
    stage(f"corpus.path={SAMPLE}", f"model.name={tiny}", f"output.dir={tmp_path}", *keys)
    stored, table = open_table(tmp_path).rows(), embedder.embed(iter(LINES))
    assert table.column_names == stored.column_names
    assert table.drop_columns(["doc_id", "embedding"]) == stored.drop_columns(["doc_id", "embedding"])
    assert_exact(vectors(table), vectors(stored))


def test_a_sentence_and_a_word_of_it_are_not_taken_for_two_words(embedder):
    sentence = "I went to the bank"
    with pytest.raises(WordtableError, match=r"(?s)Document 1 .* given words.*only=\[word\].*spans="):
        embedder.embed(["fine", (sentence, "bank")])
    by_word, by_span = embedder.embed([sentence], only=["bank"]), embedder.embed([sentence], spans=[[(14, 18)]])
    assert by_word["word"].to_pylist() == by_span["word"].to_pylist() == ["bank"]
    for words in ([sentence, "bank"], ("New York", "York"), (sentence, "river"), (sentence, "bank", "to")):
        assert embedder.embed([words])["word"].to_pylist() == list(words)


@pytest.mark.parametrize("name", sorted(path.stem for path in ROOT.glob("conf/model/*.yaml")))
def test_a_preset_has_the_settings_of_the_commands_model_group(name):
    class Recorder(WordEmbedder):
        def __init__(self, model, **arguments):
            self.keys = {"name": model, **arguments}

    keys = Recorder.preset(name, device="cpu").keys
    assert replace(settings().model, **keys) == settings(f"model={name}", "model.device=cpu").model


def test_the_errors_of_preset_and_the_constructor_name_each_other(tiny, hub):
    assert "layers [1]" in repr(WordEmbedder.preset("mbert", model=tiny, layers=[1]))
    with pytest.raises(WordtableError, match=r"(?s)presets are bert, .*WordEmbedder\('org/name'\)"):
        WordEmbedder.preset("org/name")
    with pytest.raises(WordtableError, match=r"WordEmbedder.preset\('mbert'\)"):
        WordEmbedder("mbert")
    with pytest.raises(WordtableError) as refused:
        WordEmbedder("org/name")
    assert "preset" not in str(refused.value)


def test_text_and_given_words_mix_and_empty_documents_keep_their_index(embedder):
    table = embedder.embed(["one, two", [], "", ["New York", "", "x"]])
    assert table["word"].to_pylist() == ["one", ",", "two", "New York", "", "x"]
    assert table["doc_index"].to_pylist() == [0, 0, 0, 3, 3, 3]
    assert table["word_index"].to_pylist() == [0, 1, 2, 0, 1, 2]
    assert table["context"].to_pylist()[:3] == ["one, two"] * 3


@pytest.mark.parametrize("documents", [[], [""], [[]], ["\u200b"]])
def test_nothing_to_embed_still_gives_the_columns(embedder, documents):
    assert embedder.embed(documents).schema == embedder.embed(["a"]).schema


@pytest.mark.parametrize(
    ("documents", "says"),
    [
        ("text", r"embed\(\[text\]\)"),
        (["a", None], "Document 1"),
        ([["a", 2]], "Document 0"),
        (["\ud800"], "surrogate"),
    ],
)
def test_what_is_no_document_is_refused(embedder, documents, says):
    with pytest.raises(WordtableError, match=says):
        embedder.embed(documents)


@pytest.mark.parametrize("make", [dict, pandas.DataFrame, pa.table, datasets.Dataset.from_dict])
def test_a_whole_table_is_refused_and_its_column_is_taken(embedder, make):
    data = make({"text": ["a bank", "river"]})
    with pytest.raises(WordtableError, match=r'data\["text"\]'):
        embedder.embed(data)
    assert embedder.embed(data["text"])["word"].to_pylist() == ["a", "bank", "river"]


def test_spans_ids_and_targets(embedder):
    texts = ["The river bank", "In New York now"]
    rows = embedder.embed(texts, spans=[[(4, 9)], np.array([(0, 2), (3, 11)])], ids=["a", 7])
    assert (rows["word"].to_pylist(), rows["doc_id"].to_pylist()) == (["river", "In", "New York"], ["a", "7", "7"])
    assert_exact(wordtable.vectors(embedder.embed(texts, only=["river", "New York"])), wordtable.vectors(rows)[[0, 2]])
    assert wordtable.vectors(embedder.embed(texts, only=[])).shape == (0, 32)


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({"spans": [[(0, 9)]]}, "outside its text"),
        ({"spans": []}, "spans has only 0 items"),
        ({"spans": [["x"]]}, "not .start, end."),
        ({"ids": ["a", "b"]}, "documents has only 1"),
        ({"ids": "a"}, "list of ids"),
        ({"only": "bank"}, r"only=\['bank'\]"),
        ({"only": [3]}, "each a string"),
    ],
)
def test_what_the_caller_can_mend(embedder, options, says):
    with pytest.raises(WordtableError, match=says):
        embedder.embed(["a bank"], **options)


@pytest.mark.parametrize(
    "options",
    [
        {"precision": "fp32"},
        {"precision": "bf16", "backend": "reference"},
        {"precision": "int16", "backend": "reference"},
    ],
)
def test_loaded_objects_are_used_and_left_as_they_were(tiny, options):
    model, tokenizer = AutoModel.from_pretrained(tiny).train(), AutoTokenizer.from_pretrained(tiny)
    tokenizer.backend_tokenizer.enable_truncation(4)
    ids = torch.tensor([[2, 9, 3]])

    def describe():
        torch.manual_seed(0)
        states = model(ids).last_hidden_state
        return states.tolist(), states.requires_grad, model.config.to_dict(), tokenizer.backend_tokenizer.to_str()

    before = describe()
    embedder = WordEmbedder(model, tokenizer=tokenizer, **options)
    first = embedder.embed(LINES)
    assert first == WordEmbedder(tiny, **options).embed(LINES)
    assert describe() == before
    with torch.no_grad():
        model.encoder.layer[1].output.dense.weight.mul_(30)
    assert embedder.embed(LINES) != first
    with pytest.raises(WordtableError, match="needs its tokenizer"):
        WordEmbedder(model)


def test_a_pickle_is_small_and_follows_the_weights(tiny, tmp_path):
    model = shutil.copytree(tiny, tmp_path / "model")
    embedder = WordEmbedder(model)
    stored, rows = pickle.dumps(embedder), embedder.embed(LINES)
    assert len(stored) < 5000
    assert pickle.loads(stored).embed(LINES) == rows
    assert Hasher.hash(embedder) == Hasher.hash(WordEmbedder(model))
    tiny_model(model, seed=1)
    assert Hasher.hash(embedder) != Hasher.hash(WordEmbedder(model))
    with pytest.raises(WordtableError, match="have changed"):
        pickle.loads(stored).embed(LINES)


@pytest.mark.slow
def test_it_works_in_datasets_map_with_processes_and_the_cache(tiny, tmp_path):
    datasets.Dataset.from_dict({"text": LINES}).save_to_disk(tmp_path / "data")
    (tmp_path / "script.py").write_text(
        "import datasets, wordtable\n"
        f"embedder = wordtable.WordEmbedder({str(tiny)!r})\n"
        "embedder.embed(['The threads are running. ' * 50])\n"
        "data = datasets.load_from_disk('data')\n"
        "embed = lambda batch: embedder.embed(batch['text'])\n"
        "rows = data.map(embed, batched=True, remove_columns=['text'], num_proc=2)\n"
        "print(len(rows), rows.cache_files)\n"
    )
    env = os.environ | {"OMP_NUM_THREADS": "2"}
    first, second = (
        subprocess.run(
            [sys.executable, "script.py"], cwd=tmp_path, env=env, capture_output=True, text=True, timeout=120
        )
        for _ in range(2)
    )
    assert first.stdout.startswith("170 [{"), first.stderr
    assert second.stdout == first.stdout


def test_the_public_names():
    assert wordtable.__all__ == ["WordEmbedder", "WordtableError", "open_table", "run", "vectors"]
