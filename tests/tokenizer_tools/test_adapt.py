import json
import shutil

import pyarrow.parquet as pq
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file
from transformers import AutoConfig, AutoModel, AutoTokenizer

from tests.tokenizer_tools.workshop import KINDS, REVIEWS, load, pieces
from wordtable.errors import WordtableError

SHAPE = {"hidden_size": 8, "num_hidden_layers": 1, "num_attention_heads": 1, "intermediate_size": 8}
TEXT = "the lawn and the houses"


def model_folder(shop, name="BertModel", kind="wordpiece", spare=0, dtype=torch.float32, shard="1GB", **config):
    """A random model, biases included, with a small tokenizer of our own."""
    folder = shop.train(kind)
    architecture = getattr(transformers, name)
    rows = load(folder).get_vocab_size() + spare
    torch.manual_seed(0)
    model = architecture(architecture.config_class(vocab_size=rows, **SHAPE | config))
    for parameter in model.parameters():
        torch.nn.init.normal_(parameter, std=0.5)
    model.to(dtype).save_pretrained(folder, max_shard_size=shard)
    return folder


def adapt(shop, model, *overrides, **tokenizer):
    return shop.make("adapt_model", f"model.name={model}", *overrides, **tokenizer)


def matrix(folder):
    return AutoModel.from_pretrained(folder).get_input_embeddings().weight.detach()


def outputs(folder, name, text=TEXT):
    model, report = getattr(transformers, name).from_pretrained(folder, output_loading_info=True)
    assert not any(report.values())
    with torch.no_grad():
        return model(**AutoTokenizer.from_pretrained(folder)(text, return_tensors="pt"))[0][0]


def test_listed_words_get_the_mean_of_their_pieces_and_extract_runs(shop, tiny):
    words = ["wordtable", "token-embeddings"]
    folder = adapt(shop, tiny, keep_whole=words)
    assert (
        f"keep their rows: {len(matrix(tiny))}. New ones, which start as the mean of their old pieces: 2." in shop.said
    )
    assert "further training" not in shop.said
    before, old, new = AutoTokenizer.from_pretrained(tiny), matrix(tiny), matrix(folder)
    means = torch.stack([old[before(word, add_special_tokens=False).input_ids].mean(0) for word in words])
    assert torch.equal(new[: len(old)], old)
    torch.testing.assert_close(new[len(old) :], means)

    keys = f"model.name={folder}", f"corpus.path={shop.lines(['Wordtable token-embeddings'])}"
    contextual, static = (
        pq.read_table(shop.make("extract", *keys, f"model.static={flag}") / "data").to_pydict()
        for flag in (False, True)
    )
    assert (contextual["n_pieces"], contextual["status"]) == ([1, 1], ["ok", "ok"])
    torch.testing.assert_close(torch.tensor(static["embedding"]), means)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.slow
def test_a_new_tokenizer_of_each_kind(shop, kind):
    model = model_folder(shop)
    tokenizer = shop.train(kind, corpus=["the awesome straw"] * 3)
    folder = adapt(shop, model, path=tokenizer)
    assert "needs further training" in shop.said
    before, after, old, new = load(model), load(folder), matrix(model), matrix(folder)
    assert after.get_vocab() == load(tokenizer).get_vocab()
    assert len(new) == after.get_vocab_size()
    assert len(pieces(before, "straw")) > 1
    for word in ("[CLS]", "awesome", "straw"):
        number = after.encode("the " + word, add_special_tokens=False).ids[-1]
        torch.testing.assert_close(new[number], old[before.encode(word, add_special_tokens=False).ids].mean(0))
    table = shop.make("extract", f"model.name={folder}", f"corpus.path={shop.lines(['the straw'])}")
    assert pq.read_table(table / "data")["n_pieces"].to_pylist() == [1, 1]


def test_a_piece_inside_a_word_starts_from_inner_pieces(shop):
    model = model_folder(shop)
    folder = adapt(shop, model, path=shop.lines(["[UNK]", "##hd", "hd"]), template="bert")
    number, old, new = load(model).token_to_id, matrix(model), matrix(folder)
    torch.testing.assert_close(new[1], (old[number("##h")] + old[number("##d")]) / 2)
    torch.testing.assert_close(new[2], (old[number("h")] + old[number("##d")]) / 2)


@pytest.mark.parametrize("name", ["BertForSequenceClassification", "BertForTokenClassification"])
def test_a_task_head_is_kept(shop, name):
    # As many labels as entries, so that only the architecture tells the head from the embedding matrix.
    labels = load(shop.train()).get_vocab_size()
    model = model_folder(shop, name, num_labels=labels)
    folder = adapt(shop, model, keep_whole=["wordtable"])
    assert AutoConfig.from_pretrained(folder).architectures == [name]
    torch.testing.assert_close(outputs(folder, name), outputs(model, name), rtol=0, atol=0)


@pytest.mark.parametrize("tied", [True, False])
@pytest.mark.parametrize("name", ["BertForMaskedLM", "RobertaForMaskedLM", "GPT2LMHeadModel"])
@pytest.mark.slow
def test_a_language_head_scores_a_new_word_as_the_mean_of_its_pieces(shop, name, tied):
    model = model_folder(shop, name, tie_word_embeddings=tied)
    folder = adapt(shop, model, keep_whole=["straw"])
    old, new = outputs(model, name), outputs(folder, name)
    torch.testing.assert_close(new[:, :-1], old)
    torch.testing.assert_close(new[:, -1], old[:, load(model).encode("straw", add_special_tokens=False).ids].mean(1))


def test_roberta_keeps_its_positions_when_the_padding_id_moves(shop):
    model = model_folder(shop, "RobertaModel", pad_token_id=0, type_vocab_size=1)
    entries = (model / "vocab.txt").read_text().splitlines()
    folder = adapt(shop, model, path=shop.lines(entries[::-1]))
    assert AutoConfig.from_pretrained(folder).pad_token_id == len(entries) - 1
    assert "token_type_ids" not in AutoTokenizer.from_pretrained(folder).model_input_names
    torch.testing.assert_close(outputs(folder, "RobertaModel"), outputs(model, "RobertaModel"))
    with pytest.raises(WordtableError, match=r"needs a padding token.*\n.*template=bert"):
        adapt(shop, model, path=shop.lines(entries[1:]))
    [(keys, folder)] = shop.follow(
        "adapt_model", f"model.name={model}", f"tokenizer.path={shop.lines(entries[1:])}"
    ).items()
    assert (keys, AutoTokenizer.from_pretrained(folder).pad_token) == ("tokenizer.template", "[PAD]")
    torch.testing.assert_close(outputs(folder, "RobertaModel"), outputs(model, "RobertaModel"))


def test_shards_dtype_and_spare_rows_stay(shop):
    model = model_folder(shop, spare=9, dtype=torch.bfloat16, shard="4KB")
    folder = adapt(shop, model, keep_whole=["straw"])
    assert (folder / "model.safetensors.index.json").exists()
    old, new = matrix(model), matrix(folder)
    assert (new.dtype, new.shape) == (torch.bfloat16, old.shape)
    assert (new != old).any(1).nonzero().flatten().tolist() == [load(folder).token_to_id("straw")]


def test_a_pickled_checkpoint_with_tied_weights(shop):
    model = model_folder(shop, "BertForMaskedLM")
    expected = outputs(model, "BertForMaskedLM")
    torch.save(transformers.BertForMaskedLM.from_pretrained(model).state_dict(), model / "pytorch_model.bin")
    (model / "model.safetensors").unlink()
    torch.testing.assert_close(outputs(adapt(shop, model, keep_whole=["straw"]), "BertForMaskedLM")[:, :-1], expected)


def test_a_corpus_counts_the_words_that_changed(shop):
    adapt(shop, model_folder(shop), f"corpus.path={REVIEWS}", keep_whole=["stra"])
    assert "1 of 82 other words changed" in shop.said


def test_errors(shop):
    model = model_folder(shop)
    with pytest.raises(WordtableError, match="nothing to adapt the model to"):
        adapt(shop, model)
    with pytest.raises(WordtableError, match="do not belong together"):
        adapt(shop, model_folder(shop, spare=-1), keep_whole=["straw"])

    def refused(message):
        with pytest.raises(WordtableError, match=message):
            adapt(shop, model, f"output.dir={shop.folder}/new", keep_whole=["straw"])
        assert not (shop.folder / "new").exists()

    weights, name = model / "model.safetensors", "embeddings.word_embeddings.weight"
    tensors = {key: tensor.clone() for key, tensor in load_file(weights).items()}
    config = json.loads((model / "config.json").read_text())
    (model / "config.json").write_text(json.dumps(config | {"quantization_config": {"bits": 4}}))
    refused("is quantized")
    (model / "config.json").write_text(json.dumps(config | {"model_type": "qwen2"}))
    refused("transformers rebuilds the saved tokenizer")
    (model / "config.json").write_text(json.dumps(config))
    save_file(tensors | {name: tensors[name][1:]}, weights)
    refused("does not have the .* rows")
    save_file({key: tensor for key, tensor in tensors.items() if key != name}, weights)
    refused("has no embedding matrix")
    weights.write_bytes(b"cut off")
    refused("cannot be read")
    weights.unlink()
    refused("has no model.safetensors")


def test_what_sentence_transformers_does_to_each_token_is_kept_or_refused(shop, tiny):
    model = shutil.copytree(tiny, shop.fresh())
    prompt = {"prompts": {"query": "query: "}, "default_prompt_name": "query"}
    (model / "config_sentence_transformers.json").write_text(json.dumps(prompt))
    modules = [{"type": f"sentence_transformers.models.{kind}", "path": ""} for kind in ("Transformer", "Dense")]
    (model / "modules.json").write_text(json.dumps(modules))
    with pytest.raises(WordtableError, match="a Dense module"):
        shop.make("adapt_model", f"model.name={model}", keep_whole=["riverbank"])
    (model / "modules.json").unlink()
    folder = shop.make("adapt_model", f"model.name={model}", keep_whole=["riverbank"])
    assert json.loads((folder / "config_sentence_transformers.json").read_text()) == prompt


def test_weights_that_cannot_be_read_are_named(shop):
    model = model_folder(shop)

    def check(name):
        with pytest.raises(WordtableError, match=f"{name} cannot be read"):
            adapt(shop, model, keep_whole=["wordtable"])

    (model / "model.safetensors").write_bytes(b"half a download")
    check("model.safetensors")
    (model / "model.safetensors").unlink()
    (model / "pytorch_model.bin").write_bytes(b"half a download")
    check("pytorch_model.bin")
    torch.save({"epoch": 3}, model / "pytorch_model.bin")
    check("pytorch_model.bin")
