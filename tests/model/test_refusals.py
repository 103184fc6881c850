import json
import shutil

import pytest
import transformers
from safetensors.torch import load_file, save_file

from tests.advice import follow_advice
from tests.models import ROBERTA, tiny_model
from tests.plain import assert_exact, vectors
from tests.running import read_rows
from wordtable import WordEmbedder, WordtableError


@pytest.fixture
def model(tiny, tmp_path):
    return shutil.copytree(tiny, tmp_path / "model")


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


@pytest.mark.parametrize(
    ("arguments", "says"),
    [
        ({"layers": [3]}, "layer 3.*has 2 layers"),
        ({"layers": [-4]}, "layer -4"),
        ({"window_size": 513}, "limit is 512"),
        ({"window_size": 2}, "no room"),
        ({"window_size": 16, "window_overlap": 14}, "window.overlap=14"),
        ({"pooling": "median"}, "one of mean, first, last, max, sum"),
        ({"device": "abacus"}, "model.device=abacus"),
    ],
)
def test_a_setting_that_the_model_cannot_meet(tiny, arguments, says):
    with pytest.raises(WordtableError, match=says):
        WordEmbedder(tiny, **arguments)


@pytest.mark.slow
def test_roberta_takes_two_positions_fewer_than_it_declares(tmp_path):
    model = tiny_model(tmp_path, "roberta", ROBERTA, max_position_embeddings=34)
    assert len(WordEmbedder(model).embed(["word " * 100])) == 100
    with pytest.raises(WordtableError, match="limit is 32"):
        WordEmbedder(model, window_size=33)


def test_missing_encoder_weights(model):
    weights = load_file(model / "model.safetensors")
    save_file({name: w for name, w in weights.items() if "layer.1.output" not in name}, model / "model.safetensors")
    with pytest.raises(WordtableError, match=r"missing 4 of the encoder's weights"):
        WordEmbedder(model)


def test_a_tokenizer_without_its_vocabulary(model):
    (model / "tokenizer.json").unlink()
    with pytest.raises(WordtableError, match="has no vocabulary file"):
        WordEmbedder(model)


def test_a_tokenizer_with_more_entries_than_the_model(model):
    (model / "tokenizer.json").unlink()
    (model / "tokenizer_config.json").write_text('{"tokenizer_class": "CanineTokenizer"}')
    with pytest.raises(WordtableError, match="1,114,112"):
        WordEmbedder(model)


def test_a_models_own_code_does_not_run_unasked(model, tmp_path):
    (model / "own.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w').close()")
    edit(model / "config.json", model_type="own", auto_map={"AutoConfig": "own.Config", "AutoModel": "own.Model"})
    with pytest.raises(WordtableError, match=r"model\.trust_remote_code=true"):
        WordEmbedder(model)
    assert not (tmp_path / "ran").exists()


@pytest.mark.slow
def test_a_model_without_an_embedding_matrix_is_run_on_each_word(tmp_path):
    shape = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 32}
    transformers.CanineModel(transformers.CanineConfig(**shape)).save_pretrained(tmp_path / "model")
    transformers.CanineTokenizer().save_pretrained(tmp_path / "model")
    (tmp_path / "words.txt").write_text("heron\nweir\n")
    job = ["stage=vocab", f"model.name={tmp_path}/model", f"vocab.words={tmp_path}/words.txt"]
    [(keys, rows)] = follow_advice(read_rows, *job, f"output.dir={tmp_path}/out").items()
    assert (keys, rows["word"].to_pylist()) == ("model.static", ["heron", "weir"])


def test_layers_of_different_widths_can_be_concatenated(tmp_path):
    model = tiny_model(tmp_path / "model", "opt", word_embed_proj_dim=16, ffn_dim=32, pad_token_id=0)
    (tmp_path / "text.txt").write_text("the old sea")
    job = [
        f"model.name={model}",
        "model.precision=fp32",
        f"corpus.path={tmp_path}/text.txt",
        f"output.dir={tmp_path}/out",
    ]
    [(keys, rows)] = follow_advice(read_rows, *job, "model.layers=[1,2]").items()
    assert keys == "model.combine"
    assert_exact(vectors(rows)[:, :32], vectors(read_rows(*job, "model.layers=[1]")))
    assert_exact(vectors(rows)[:, 32:], vectors(read_rows(*job, "model.layers=[2]")))
