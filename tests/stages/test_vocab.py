import numpy as np
import pytest

from tests.models import GPT2, MBERT, MINILM, T5, tiny_model
from tests.plain import Plain, assert_exact, vectors
from tests.running import stage
from wordtable import WordEmbedder, open_table


def vocab(model, folder, *overrides, words=None):
    if words:
        (folder / "words.txt").write_text("\n".join(words), encoding="utf-8")
        overrides += (f"vocab.words={folder / 'words.txt'}",)
    out = folder / str(len(list(folder.iterdir())))
    stage("stage=vocab", f"model.name={model}", f"output.dir={out}", *overrides)
    return open_table(out).rows()


def matrix_of(plain):
    return plain.model.get_input_embeddings().weight.detach().numpy()


@pytest.mark.slow
def test_multilingual_bert(tmp_path):
    plain, table = Plain(MBERT), vocab(MBERT, tmp_path)
    assert table.column_names == ["word", "pieces", "n_pieces", "status", "embedding"]
    words = table["word"].to_pylist()
    assert len(set(words)) == len(words) == 75_835
    assert table["embedding"][words.index("only")].as_py() == matrix_of(plain)[plain.tokenizer.vocab["only"]].tolist()
    listed, ids = vocab(MBERT, tmp_path, words=["ONLY"]), plain.tokenizer("ONLY").input_ids[1:-1]
    assert listed["pieces"].to_pylist() == [plain.tokenizer.tokenize("ONLY")]
    assert len(ids) == 3
    assert_exact(vectors(listed), matrix_of(plain)[ids].mean(axis=0, keepdims=True))


@pytest.mark.parametrize(("tokenizer", "entry"), [(MINILM, "river"), (GPT2, "Ġriver"), (T5, "▁river")])
def test_whole_words_are_spelled_as_a_person_would(tmp_path, tokenizer, entry):
    model = tiny_model(tmp_path / "model", tokenizer=tokenizer)
    plain, table = Plain(model), vocab(model, tmp_path)
    words, pieces = table["word"].to_pylist(), [entries[0] for entries in table["pieces"].to_pylist()]
    assert len(set(words)) == len(words)
    assert pieces[words.index("river")] == entry
    assert ("café" in words) == (tokenizer != MINILM)
    assert not set(pieces) & {*plain.tokenizer.all_special_tokens, "[unused1]", "##ing", "tion"}
    assert all(word == word.strip() and "▁" not in word and "Ġ" not in word for word in words)
    assert (vectors(table) == matrix_of(plain)[plain.tokenizer.convert_tokens_to_ids(pieces)]).all()
    every = vocab(model, tmp_path, "vocab.all_entries=true")
    assert every["word"].to_pylist() == plain.tokenizer.convert_ids_to_tokens(range(len(plain.tokenizer)))
    listed = vocab(model, tmp_path, words=["river", "New York"])
    assert listed["pieces"].to_pylist() == [[entry], plain.tokenizer.tokenize("river New York")[1:]]


def test_without_static_each_word_goes_through_the_model_alone(tiny, tmp_path):
    words = ["river", "New York", "Stradivarius", "\u200b"]
    table = vocab(tiny, tmp_path, "model.static=false", "model.precision=fp32", words=words)
    assert table["status"].to_pylist() == ["ok", "ok", "ok", "no_pieces"]
    places = WordEmbedder(tiny, static=True).embed([[word] for word in words])
    assert_exact(vectors(table), Plain(tiny).vectors(words, places))
    own = vocab(tiny, tmp_path, "model.static=false", "model.precision=fp32")
    assert_exact(vectors(own.filter(np.array(own["word"].to_pylist()) == "river")), vectors(table)[:1])
