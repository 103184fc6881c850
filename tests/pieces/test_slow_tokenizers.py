"""Tokenizers without offsets: their own ids, and places that are proved or not claimed."""

import random
import re
import sys
import unicodedata

import numpy as np
import pytest
import torch
from transformers import AutoConfig, AutoModel, AutoTokenizer

from tests.plain import assert_exact, vectors
from tests.running import refusal, stage
from tests.slow_tokenizers import KINDS, build_slow_tokenizer
from wordtable import WordEmbedder, open_table
from wordtable.corpus.decision.decide import open_corpus
from wordtable.corpus.documents import Document
from wordtable.pieces.layout import STATUSES
from wordtable.pieces.preparer import Preparer
from wordtable.pieces.slow_tokenizer import SlowSplitter
from wordtable.settings.schema import CorpusSettings, WordSettings
from wordtable.words.selection import Selection

TEXTS = [
    "The old herons waited by the weir, and nobody minded them.",
    "Tôi là sinh viên trường đại học.",
    "東京の川は静かに流れています。",
    'She said "wait", and left… «Café» isn’t open — see http://example.org/a, @sam!',
]
MODELS = {"byt5": "t5", "canine": "canine", "flaubert": "flaubert", "xlm": "xlm", "japanese": "bert"}
ODD = "ａＡ１①ﬁßİıςΣé̃\u0301\u0323\u200b\u200d\ufeff\xa0\u3000\t\n\x00\x07😀ｶﾞ한ทำ@#▁Ġ<>/\"'.,«»…—。、"


@pytest.fixture(scope="module", params=KINDS)
def kind(request):
    return request.param


@pytest.fixture(scope="module")
def tokenizer(kind, tmp_path_factory):
    return build_slow_tokenizer(kind, TEXTS * 3, tmp_path_factory.mktemp(kind), size=200)


def prepare(tokenizer, documents):
    return Preparer(SlowSplitter(tokenizer), None, Selection(WordSettings())).prepare(documents)


def list_pieces(prepared):
    alignment = prepared.layout.alignment
    return [
        alignment.solid[first : first + count] for first, count in zip(alignment.first, alignment.count, strict=True)
    ]


def spell(tokenizer, tokens):
    """The characters that some tokens spell, in any order, case or Unicode form."""
    text = "".join(re.sub(r"^##(?=.)|(?<=.)(@@|</w>)$", "", token) for token in tokens)
    return sorted("".join(unicodedata.normalize("NFKD", text).casefold().split()))


def test_a_row_that_is_ok_has_the_pieces_of_its_own_word_on_random_unicode(kind, tokenizer):
    draw = random.Random(0)
    parts = [*" ".join(TEXTS).split(), *ODD, *[" "] * 40, *(chr(draw.randrange(0x20, 0xD7FF)) for _ in range(30))]
    texts = ["a" + "".join(draw.choices(parts, k=draw.randrange(25))) for _ in range(150)]
    prepared = prepare(tokenizer, [Document(text) for text in texts])
    ids = [number for text in texts for number in tokenizer.encode(text, add_special_tokens=False)]
    assert prepared.layout.ids.tolist() == ids
    tokens = [token for text in texts for token in tokenizer.tokenize(text)]
    is_ok = prepared.layout.status == STATUSES.index("ok")
    assert is_ok.mean() > 0.3
    for word, pieces, ok in zip(prepared.rows.words.to_pylist(), list_pieces(prepared), is_ok, strict=True):
        alone = tokenizer.tokenize("".join(word.split()))
        if (
            ok
            and tokenizer.unk_token not in alone
            and not (kind == "bertweet-normalizing" and re.match("http|www|@", word))
        ):
            assert spell(tokenizer, [tokens[piece] for piece in pieces]) == spell(tokenizer, alone), word


def describe(tokenizer, text):
    prepared = prepare(tokenizer, [Document(text)])
    tokens = tokenizer.tokenize(text)
    spelled = [re.sub("@@|</w>|##", "", "".join(tokens[at] for at in pieces)) for pieces in list_pieces(prepared)]
    return list(zip(spelled, (STATUSES[status] for status in prepared.layout.status), strict=True))


def test_marks_that_moses_rewrites_and_swaps_keep_their_own_rows(tmp_path):
    found = describe(build_slow_tokenizer("xlm", TEXTS, tmp_path), "«Wait», old… Café")
    assert found == [(pieces, "ok") for pieces in ['"', "wait", '"', ",", "old", "...", "cafe"]]


def test_words_that_became_one_token_say_so(tmp_path):
    found = describe(build_slow_tokenizer("bertweet-normalizing", TEXTS, tmp_path), "see http://a.org the @sam weir")
    assert [row for row in found if row[1] == "ok"] == [("see", "ok"), ("the", "ok"), ("weir", "ok")]
    assert {row for row in found if row[1] != "ok"} == {("HTTPURL", "shared"), ("@USER", "shared")}


def test_a_word_between_unknown_ones_is_placed_only_where_it_has_one_place(tmp_path):
    japanese = build_slow_tokenizer("japanese", TEXTS, tmp_path)
    assert [status for _, status in describe(japanese, "猫の犬 the 鳥 魚 old")] == [
        *("unknown", "ok", "unknown", "ok", "unknown", "unknown", "ok")
    ]


@pytest.fixture(scope="module")
def model(kind, tokenizer, tmp_path_factory):
    folder = tmp_path_factory.mktemp("model")
    shape = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2}
    shape |= {"d_ff": 64, "d_kv": 16} if kind == "byt5" else {"intermediate_size": 64}
    shape |= {} if kind == "canine" else {"vocab_size": len(tokenizer)}
    torch.manual_seed(0)
    AutoModel.from_config(AutoConfig.for_model(MODELS.get(kind, "roberta"), **shape)).save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder


def test_a_table_has_the_vectors_of_the_models_own_forward_pass(model, tmp_path):
    tokenizer = AutoTokenizer.from_pretrained(model)
    text = "The old herons waited by the weir"
    (tmp_path / "in.txt").write_text("\n".join([text, *TEXTS]))
    keys = [f"corpus.path={tmp_path}/in.txt", f"model.name={model}", "model.precision=fp32"]
    stage(*keys, f"output.dir={tmp_path}/out")
    loaded = AutoModel.from_pretrained(model).eval()
    loaded = loaded.get_encoder() if loaded.config.is_encoder_decoder else loaded
    with torch.no_grad():
        states = loaded(input_ids=torch.tensor([tokenizer.encode(text)])).last_hidden_state[0].numpy()
    first = tokenizer.build_inputs_with_special_tokens([-1]).index(-1)
    ends = [(match.start(), match.end()) for match in re.finditer(r"\S+", text)]
    right = [states[slice(*(first + len(tokenizer.tokenize(text[:at])) for at in span))].mean(0) for span in ends]
    assert_exact(open_table(tmp_path / "out").vectors()[:7], np.array(right))
    embedder = WordEmbedder(loaded, tokenizer=tokenizer, precision="fp32", window_size=24)
    rows = embedder.embed([" ".join(TEXTS)])
    assert "no_pieces" not in rows["status"].to_pylist()
    assert vectors(rows).any(axis=1).all()


@pytest.mark.parametrize("kind", ["japanese"], indirect=True)
def test_processes_give_the_same_rows_and_a_missing_package_is_named(model, tmp_path, monkeypatch):
    (tmp_path / "in.txt").write_text("\n".join([*TEXTS, "the [SEP] old"]))
    keys = [f"corpus.path={tmp_path}/in.txt", f"model.name={model}", "model.static=true"]
    for preparers in (0, 1):
        stage(*keys, f"worker.preparers={preparers}", f"output.dir={tmp_path}/{preparers}")
    assert open_table(tmp_path / "0").rows() == open_table(tmp_path / "1").rows()
    assert open_table(tmp_path / "0").rows()["word"].to_pylist()[-4:] == ["[", "SEP", "]", "old"]
    monkeypatch.setitem(sys.modules, "fugashi", None)
    assert "pip install fugashi" in refusal(*keys, f"output.dir={tmp_path}/none")


@pytest.mark.parametrize("kind", ["phobert"], indirect=True)
def test_a_vocabulary_and_the_tokenizer_stages(model, tmp_path):
    stage("stage=vocab", f"model.name={model}", f"output.dir={tmp_path}/vocab")
    words = open_table(tmp_path / "vocab").rows()["word"].to_pylist()
    assert "the" in words
    assert not any(word.endswith("@@") for word in words)
    assert "written in Python" in refusal("stage=audit", f"model.name={model}", "audit.ask=[the]")


@pytest.mark.parametrize("kind", ["phobert", "xlm", "byt5"], indirect=True)
def test_a_treebanks_words_are_placed(kind, data, tmp_path):
    documents = list(open_corpus(CorpusSettings(path=(str(data / "ud/fr_gsd-ud-dev.conllu"),), limit=300)).documents())
    prepared = prepare(
        build_slow_tokenizer(kind, [" ".join(document.words) for document in documents], tmp_path), documents
    )
    assert prepared.rows.words.to_pylist() == [word for document in documents for word in document.words]
    statuses = prepared.layout.status[~prepared.rows.twin]  # those are like the de and le of du
    assert np.mean(statuses == STATUSES.index("ok")) > 0.99
