"""Each score against a plain loop over transformers."""

import numpy as np
import pytest
import torch
import transformers
from tokenizers import Tokenizer, models, pre_tokenizers, trainers

from tests.models import GPT2, small_tokenizer
from tests.plain import Plain, assert_exact, vectors
from tests.texts import LINES
from wordtable import WordEmbedder, WordtableError
from wordtable.model.kernels.choice import find_kernel
from wordtable.model.rounded_head import RoundedHead, choose_head
from wordtable.readouts.head import CausalHead

CAUSAL = ["surprisal", "corrected_surprisal", "entropy"]
TEXTS = ["The old herons stood, unhurried, by the river bank.", "Stradivarius", "a (very) well-known bank"]
SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.3}


def predict(model, ids):
    """Give log2 p of every entry at each place."""
    with torch.no_grad():
        return (model(input_ids=torch.tensor([ids])).logits[0].double().log_softmax(-1) / np.log(2)).numpy()


def list_own_pieces(tokenizer, text, rows):
    """Give the ids, and for each row the places of the pieces that end in its word or in the space before it."""
    encoded = tokenizer(text, return_offsets_mapping=True, add_special_tokens=False)
    owner = np.searchsorted(rows["end"].to_numpy(), [end for _, end in encoded.offset_mapping])
    return encoded.input_ids, [np.flatnonzero(owner == row) for row in range(len(rows))]


def score_causally(model, tokenizer, marker, text, rows):
    ids, own = list_own_pieces(tokenizer, text, rows)
    logs = predict(model, [tokenizer.eos_token_id, *ids])
    entries = tokenizer.convert_ids_to_tokens(range(len(tokenizer)))
    begins = np.array([bool(marker) and entry.startswith(marker) for entry in entries])
    is_end = np.arange(len(entries)) == tokenizer.eos_token_id

    def cost(place, allowed):
        return -np.log2(np.exp2(logs[place, allowed | is_end]).sum())

    for places in own:
        first, after = places[0], places[-1] + 1
        surprisal = corrected = -sum(logs[place, ids[place]] for place in places)
        if marker and (after == len(ids) or begins[ids[after]]):
            corrected += cost(after, begins)
        if marker and (first == 0 or begins[ids[first]]):
            corrected -= cost(first, begins if begins[ids[first]] else ~begins)
        yield surprisal, corrected, -(np.exp2(logs[first]) * logs[first]).sum()


@pytest.fixture(scope="module", params=["Ġ", "▁", None])
def causal(request, tmp_path_factory):
    """A model whose tokenizer marks a word's start as GPT-2's or Llama's does, or marks its end."""
    marker = request.param
    suffix = {} if marker else {"end_of_word_suffix": "</w>"}
    backend = Tokenizer(models.BPE(**suffix))
    splitters = {"Ġ": pre_tokenizers.ByteLevel(add_prefix_space=False), "▁": pre_tokenizers.Metaspace()}
    backend.pre_tokenizer = splitters.get(marker, pre_tokenizers.Whitespace())
    trainer = trainers.BpeTrainer(vocab_size=500, special_tokens=["<e>"], show_progress=False, **suffix)
    backend.train_from_iterator([*LINES, *TEXTS], trainer)
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=backend, eos_token="<e>", bos_token="<e>")
    torch.manual_seed(0)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), intermediate_size=64, eos_token_id=0, **SHAPE)
    model = transformers.LlamaForCausalLM(config).eval()
    folder = tmp_path_factory.mktemp("causal")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer, marker


def stack(rows, names=CAUSAL):
    return np.stack([rows[name].to_numpy() for name in names], axis=1)


@pytest.mark.parametrize(("precision", "bits"), [("fp32", 1e-3), ("auto", 0.005)])
def test_the_causal_scores(causal, precision, bits):
    folder, *plain = causal
    embedder = WordEmbedder(folder, scores=CAUSAL, rule="whitespace", vectors=False, precision=precision)
    for text in TEXTS:
        rows = embedder.embed([text])
        np.testing.assert_allclose(stack(rows), list(score_causally(*plain, text, rows)), atol=bits)


@pytest.mark.skipif(not find_kernel("int16"), reason="needs the int16 kernel")
@pytest.mark.parametrize(("spread", "is_rounded"), [(1, True), (100, False)])
def test_the_head_is_rounded_only_if_the_scores_hold(causal, spread, is_rounded):
    """All states and all entries share a large part, as in GPT-2. That must cost no accuracy."""
    torch.manual_seed(0)
    head = CausalHead(causal[1], torch.device("cpu"))
    head.weight = head.weight.detach() + 10
    head.bias = torch.randn(len(head.weight))
    states = spread * torch.randn(200, 32) + 30 * torch.eye(1, 32)
    assert isinstance(choose_head(head, states, np.arange(200)), RoundedHead) == is_rounded


@pytest.mark.skipif(not find_kernel("int16"), reason="needs the int16 kernel")
@pytest.mark.parametrize(("precision", "is_tried"), [("auto", True), ("fp32", False)])
def test_fp32_keeps_the_head_exact(causal, monkeypatch, caplog, precision, is_tried):
    monkeypatch.setattr("wordtable.model.rounded_head.order_by_speed", lambda *_: ["int16", "fp32"])
    with caplog.at_level("INFO"):
        WordEmbedder(causal[0], scores=CAUSAL, precision=precision).embed(TEXTS)
    assert ("head runs in int16" in caplog.text) == is_tried


@pytest.mark.skipif(not find_kernel("int16"), reason="needs the int16 kernel")
def test_rounding_does_not_add_up_over_a_long_word(causal, monkeypatch):
    monkeypatch.setattr("wordtable.model.rounded_head.order_by_speed", lambda *_: ["int16", "fp32"])
    texts = [f"{TEXTS[0]} {'xz' * 100}"]
    found, right = (
        stack(WordEmbedder(causal[0], scores=CAUSAL, precision=one).embed(texts)) for one in ("auto", "fp32")
    )
    assert (found[:-1] != right[:-1]).any()
    np.testing.assert_allclose(found[-1], right[-1], rtol=0, atol=2e-5)


@pytest.mark.slow
@pytest.mark.parametrize("rule", ["unicode", "whitespace"])
def test_the_causal_scores_of_a_real_model(rule):
    plain = transformers.AutoModelForCausalLM.from_pretrained(GPT2), transformers.AutoTokenizer.from_pretrained(GPT2)
    embedder = WordEmbedder(GPT2, scores=CAUSAL, rule=rule)
    for text in TEXTS:
        rows = embedder.embed([text])
        np.testing.assert_allclose(stack(rows), list(score_causally(*plain, "Ġ", text, rows)), atol=0.01)


@pytest.mark.parametrize("overlap", [0, 4])
def test_across_windows_the_correction_only_moves_cost_between_words(causal, overlap):
    options = {"window_size": 16, "window_overlap": overlap} | {"rule": "whitespace", "scores": CAUSAL}
    text = " ".join([TEXTS[0]] * 5)
    surprisal, corrected, entropy = stack(WordEmbedder(causal[0], **options).embed([text])).T
    assert np.isfinite([surprisal, corrected, entropy]).all()
    # What one word takes on, the next gives up. So the sum up to a word is that of the text which ends there.
    embedder = WordEmbedder(causal[0], **options)
    for words in (3, 9, 14, 20, 31):
        shorter = stack(embedder.embed([" ".join(text.split()[:words])]))

        np.testing.assert_allclose(shorter[:-1, 1], corrected[: words - 1], atol=1e-3)
    moved = np.cumsum(corrected - surprisal)
    assert np.abs(moved).max() < 10
    assert (np.abs(moved).max() > 0.01) == bool(causal[3])


@pytest.fixture(scope="module", params=["bert", "distilbert", "electra", "modernbert"])
def masked(request, tmp_path_factory):
    tokenizer = small_tokenizer()
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(request.param, vocab_size=len(tokenizer), pad_token_id=0, **SHAPE)
    model = transformers.AutoModelForMaskedLM.from_config(config).eval()
    folder = tmp_path_factory.mktemp("masked")
    model.save_pretrained(folder)
    tokenizer.save_pretrained(folder)
    return folder, model, tokenizer


def score_masked(model, tokenizer, text, rows):
    ids, own = list_own_pieces(tokenizer, text, rows)
    for places in own:
        total = 0
        for place in places:
            copy = np.array(ids)
            copy[places[places >= place]] = tokenizer.mask_token_id
            total -= predict(model, [tokenizer.cls_token_id, *copy, tokenizer.sep_token_id])[place + 1, ids[place]]
        yield total


def test_pseudo_surprisal_beside_the_vectors(masked):
    folder, *plain = masked
    embedder = WordEmbedder(folder, scores=["pseudo_surprisal"])
    for text in TEXTS:
        rows = embedder.embed([text])
        np.testing.assert_allclose(rows["pseudo_surprisal"], list(score_masked(*plain, text, rows)), atol=0.01)
    assert_exact(vectors(rows), vectors(WordEmbedder(folder, precision="fp32").embed([text])))


@pytest.mark.slow
def test_pseudo_surprisal_of_a_real_model():
    name = "FacebookAI/roberta-base"
    plain = transformers.AutoModelForMaskedLM.from_pretrained(name), transformers.AutoTokenizer.from_pretrained(name)
    rows = WordEmbedder(name, scores=["pseudo_surprisal"], vectors=False).embed(TEXTS[:1])
    np.testing.assert_allclose(rows["pseudo_surprisal"], list(score_masked(*plain, TEXTS[0], rows)), atol=0.01)


def test_a_score_that_the_model_cannot_give_names_the_kind_that_can(causal, tiny):
    with pytest.raises(WordtableError, match="needs a masked model"):
        WordEmbedder(causal[0], scores=["entropy", "pseudo_surprisal"])
    with pytest.raises(WordtableError, match="needs a causal model"):
        WordEmbedder(tiny, scores=["entropy"])


@pytest.mark.parametrize(("before", "after"), [(2, None), (None, 1), (1, 3), (0, 0)])
def test_each_word_is_read_with_exactly_so_many_words(tiny, before, after):
    words = TEXTS[0].split()
    embedder = WordEmbedder(tiny, rule="whitespace", precision="fp32", words_before=before, words_after=after)
    found = vectors(embedder.embed(["the text before", TEXTS[0], "and after"]))[3:-2]
    whole = WordEmbedder(tiny, rule="whitespace", precision="fp32")
    for at in range(len(words)):
        first = max(at - (before or 0), 0)
        context = " ".join(words[first : at + 1 + (after or 0)])
        assert_exact(found[at : at + 1], Plain(tiny).vectors([context], whole.embed([context]))[at - first][None])


def test_scores_with_a_limited_memory(causal):
    folder, model, tokenizer, _ = causal
    rows = WordEmbedder(folder, scores=CAUSAL, rule="whitespace", words_before=2).embed(TEXTS[:1])
    ids, own = list_own_pieces(tokenizer, TEXTS[0], rows)
    for at, places in enumerate(own):
        first = own[max(at - 2, 0)][0]
        logs = predict(model, [tokenizer.eos_token_id, *ids[first : places[-1] + 1]])
        right = -sum(logs[place - first, ids[place]] for place in places)
        assert rows["surprisal"][at].as_py() == pytest.approx(right, abs=1e-3)
