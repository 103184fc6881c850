import numpy as np
import pytest
import torch
import transformers

from tests.models import GPT2, small_tokenizer, tiny_model
from tests.texts import LINES, awkward
from wordtable import WordEmbedder, WordtableError


def bits(model, ids):
    """Return the surprisal of each piece after the first."""
    with torch.no_grad():
        logits = model(input_ids=torch.tensor([ids])).logits[0, :-1].double()
    return (torch.nn.functional.cross_entropy(logits, torch.tensor(ids[1:]), reduction="none") / np.log(2)).numpy()


@pytest.fixture(scope="module", params=["gpt2", "llama", "gemma2"])
def causal(request, tmp_path_factory):
    folder, tokenizer = tmp_path_factory.mktemp("causal"), small_tokenizer()
    shape = {
        "hidden_size": 32,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
        "num_key_value_heads": 2,
        "initializer_range": 0.3,
    }
    extra = {} if request.param == "gpt2" else {"intermediate_size": 64, "head_dim": 16}
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(request.param, vocab_size=len(tokenizer), **shape, **extra)
    model = transformers.AutoModelForCausalLM.from_config(config).eval()
    model.save_pretrained(folder)
    tokenizer.backend_tokenizer.post_processor = None
    tokenizer = transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer.backend_tokenizer, bos_token="[CLS]", unk_token="[UNK]"
    )
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


def test_words_add_up_to_the_models_total_and_the_vectors_stay(causal):
    folder, model, tokenizer = causal
    rows = WordEmbedder(folder, surprisal=True, bos=True, layers=[1]).embed(LINES[:5])
    totals = np.bincount(rows["doc_index"], rows["surprisal"].fill_null(0).to_numpy())
    right = [
        bits(model, [tokenizer.bos_token_id, *tokenizer(text, split_special_tokens=True).input_ids]).sum()
        for text in LINES[:5]
    ]
    assert totals == pytest.approx(right, rel=1e-5)
    assert rows.drop_columns("surprisal") == WordEmbedder(folder, bos=True, layers=[1], precision="fp32").embed(
        LINES[:5]
    )


def test_the_first_word_has_none_without_bos_and_targets_have_the_same_as_among_all(causal):
    embedder = WordEmbedder(causal[0], surprisal=True, bos=False)
    values = embedder.embed(["the old bank"])["surprisal"].to_pylist()
    assert values[0] is None
    assert values[1:] == pytest.approx(bits(causal[1], causal[2]("the old bank").input_ids), rel=1e-4)
    assert embedder.embed(["the old bank"], only=["bank"])["surprisal"].to_pylist() == pytest.approx(values[2:])


def test_a_word_without_a_piece_of_its_own_has_none(causal):
    folder, model, tokenizer = causal
    embedder = WordEmbedder(folder, surprisal=True, bos=True)
    right = bits(model, [tokenizer.bos_token_id, *tokenizer("the bank old").input_ids])
    rows = embedder.embed(["the bank \u200b old"], spans=[[(0, 3), (4, 6), (6, 8), (9, 10), (11, 14)]])
    assert rows["status"].to_pylist() == ["ok", "shared", "shared", "no_pieces", "ok"]
    assert rows["surprisal"].is_null().to_pylist() == [False, False, True, True, False]
    assert rows["surprisal"].drop_null().to_pylist() == pytest.approx(right, rel=1e-4)


@pytest.mark.parametrize("overlap", [0, 3])
def test_in_a_long_text_each_piece_is_scored_where_it_has_most_on_its_left(causal, overlap):
    folder, model, tokenizer = causal
    text = " ".join("abcdefghijklmnopqrstuvwxyz")
    ids, found = (
        tokenizer(text).input_ids,
        WordEmbedder(folder, surprisal=True, bos=True, window_size=9, window_overlap=overlap).embed([text]),
    )
    right = []
    for start in range(0, len(ids), 8 - overlap):
        right += bits(model, [tokenizer.bos_token_id, *ids[start : start + 8]]).tolist()[len(right) - start :]
    assert found["surprisal"].to_pylist()[:18] == pytest.approx(right[:18], rel=1e-4)


@pytest.mark.slow
def test_real_pieces_of_whitespace_and_bytes_each_count_once():
    model, tokenizer = (
        transformers.AutoModelForCausalLM.from_pretrained(GPT2),
        transformers.AutoTokenizer.from_pretrained(GPT2),
    )
    texts = [f"{text} end" for text in awkward(5, 25, longest=8)]
    rows = WordEmbedder(GPT2, surprisal=True, bos=True).embed(texts)
    right = [
        bits(model, [tokenizer.bos_token_id, *tokenizer(text, split_special_tokens=True).input_ids]).sum()
        for text in texts
    ]
    assert np.bincount(rows["doc_index"], rows["surprisal"].fill_null(0).to_numpy()) == pytest.approx(right, rel=1e-4)


def test_a_model_that_cannot_predict_is_refused(tiny, tmp_path):
    with pytest.raises(WordtableError, match="language-model head"):
        WordEmbedder(tiny, surprisal=True)
    with pytest.raises(WordtableError, match="lacks lm_head"):
        WordEmbedder(tiny_model(tmp_path, "llama"), surprisal=True)
