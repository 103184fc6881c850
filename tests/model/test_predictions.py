"""A classifier's labels and logits against transformers, and in tables."""

import json

import datasets
import numpy as np
import pandas
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.conftest import SHARED
from tests.models import tiny_byte_level_model, tiny_classifier
from tests.running import read_rows, refusal, stage
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.model import encoder
from wordtable.vector_columns import list_vector_columns

TEXTS = [
    "The old herons stood, unhurried, by the river bank.",
    "Stradivarius",
    "old man",
    "the sea",
    "a (very) old bank",
]
LABELS = ["none", "who", "where"]
NO_PIECES = "\u200b"
FAMILIES = {
    "bert": {},
    "distilbert": {"hidden_dim": 64},
    "roberta": {},
    "electra": {"embedding_size": 16},
    "albert": {"embedding_size": 16},
    "deberta-v2": {"pooler_hidden_size": 32},
    "modernbert": {"classifier_pooling": "mean"},
    "gpt2": {"pad_token_id": None},
    "llama": {"pad_token_id": 3},  # the tokenizer ends each text with it, so the head reads the token before
}


def get_logits(rows):
    return np.array(rows["logits"].to_pylist())


def load(name, head):
    model = getattr(transformers, f"AutoModelFor{head}Classification").from_pretrained(name).requires_grad_(False)
    return model, transformers.AutoTokenizer.from_pretrained(name)


def classify_plainly(name, head, texts, rows):
    model, tokenizer = load(name, head)
    encoded = [tokenizer(text, return_tensors="pt") for text in texts]
    logits = [model(input_ids=one.input_ids).logits[0].numpy() for one in encoded]
    if head == "Sequence":
        return np.array(logits)
    places = zip(rows["doc_index"].to_pylist(), rows["start"].to_pylist(), strict=True)
    return np.array([logits[document][encoded[document].char_to_token(start)] for document, start in places])


def predict(name, head, texts, **arguments):
    embedder = WordEmbedder(name, predictions=True, **{"precision": "fp32"} | arguments)
    return embedder.embed(texts) if head == "Token" else embedder.embed_documents(texts)


@pytest.fixture(scope="module")
def models(tmp_path_factory):
    return {head: tiny_classifier(tmp_path_factory.mktemp(head), head) for head in ("Token", "Sequence")}


def write_corpus(path, texts):
    path.write_text("".join(json.dumps({"id": name, "text": text, "tag": name}) + "\n" for name, text in texts.items()))


def list_keys(tmp_path, model, head):
    write_corpus(tmp_path / "corpus.jsonl", dict(zip("abcde", TEXTS, strict=True)))
    return [
        *(f"stage={'extract' if head == 'Token' else 'documents'}", f"corpus.path={tmp_path}/corpus.jsonl"),
        *(f"model.name={model}", "model.precision=fp32", "output.predictions=true", f"output.dir={tmp_path}/out"),
    ]


@pytest.mark.parametrize("head", ["Token", "Sequence"])
@pytest.mark.parametrize("family", FAMILIES)
def test_the_logits_are_those_of_transformers(tmp_path, family, head):
    tiny_classifier(tmp_path, head, family, **FAMILIES[family])
    rows = predict(tmp_path, head, TEXTS, layers=[1], pooling="max")
    right = classify_plainly(tmp_path, head, TEXTS, rows)
    np.testing.assert_allclose(get_logits(rows), right, atol=2e-4)
    assert rows["prediction"].to_pylist() == right.argmax(1).tolist()


@pytest.mark.parametrize("head", ["Token", "Sequence"])
@pytest.mark.parametrize(
    "key", ["output.dim=2", "output.dtype=int8", "output.vectors=false", "model.backend=reference"]
)
def test_the_keys_for_vectors_leave_the_logits_alone(models, tmp_path, head, key):
    rows = read_rows(*list_keys(tmp_path, models[head], head), key)
    np.testing.assert_allclose(get_logits(rows), classify_plainly(models[head], head, TEXTS, rows), atol=2e-4)
    assert [column.name for column in list_vector_columns(rows.schema)] == ["embedding"] * ("vectors" not in key)


def test_a_loaded_model_is_known_by_its_class(models):
    model, tokenizer = load(models["Token"], "Token")
    model.config.architectures = ["BertForMaskedLM"]  # as after fine-tuning
    embedder = WordEmbedder(model, tokenizer=tokenizer, predictions=True, precision="fp32")
    rows = embedder.embed(TEXTS)
    np.testing.assert_allclose(get_logits(rows), classify_plainly(models["Token"], "Token", TEXTS, rows), atol=2e-4)
    assert embedder.classes == {"prediction": LABELS}


def test_a_long_text_has_the_mean_of_its_windows_by_their_pieces(models):
    rows = predict(models["Sequence"], "Sequence", ["old man old sea the sea"], window_size=6)
    first, second = classify_plainly(models["Sequence"], "Sequence", ["old man old sea", "the sea"], None)
    np.testing.assert_allclose(get_logits(rows)[0], (4 * first + 2 * second) / 6, atol=2e-4)


def test_a_word_is_classified_in_the_window_of_its_vector(models):
    rows = predict(models["Token"], "Token", [" ".join(TEXTS)], window_size=10, pooling="first")
    assert "cut" in rows["status"].to_pylist()
    right = load(models["Token"], "Token")[0].classifier(torch.tensor(rows["embedding"].to_pylist()))
    np.testing.assert_allclose(get_logits(rows), right, atol=2e-4)


@pytest.mark.parametrize("head", ["Token", "Sequence"])
def test_a_row_without_pieces_has_no_label(models, head):
    rows = predict(models[head], head, [[NO_PIECES], ["old"]])
    assert rows["prediction"].is_null().to_pylist() == [True, False]
    assert get_logits(rows).any(axis=1).tolist() == [False, True]


@pytest.mark.parametrize(
    "config", [{"labels": ["score"]}, {"problem_type": "regression"}, {"problem_type": "multi_label_classification"}]
)
def test_a_head_that_chooses_no_class_gives_only_logits(tmp_path, config):
    model = tiny_classifier(tmp_path / "model", "Sequence", **config)
    stage(*list_keys(tmp_path, model, "Sequence"))
    table = open_table(tmp_path / "out")
    assert "prediction" not in table.schema.names
    assert not table.classes
    np.testing.assert_allclose(get_logits(table.rows()), classify_plainly(model, "Sequence", TEXTS, None), atol=2e-4)


@pytest.mark.parametrize("plan_only", [[], ["worker.plan_only=true"]])
def test_other_checkpoints_and_keys_are_refused(models, tiny, tmp_path, plan_only):
    def refuse(model, head, *keys):
        return refusal(*list_keys(tmp_path, model, head), *keys, *plan_only)

    assert "is a BertModel" in refuse(tiny, "Token")
    assert "come from stage=documents" in refuse(models["Sequence"], "Token")
    assert "come from stage=extract" in refuse(models["Token"], "Sequence")
    assert "classifies each text alone" in refuse(models["Sequence"], "Sequence", "documents.in_context=true")
    assert "No checkpoint is both" in refuse(models["Token"], "Token", "output.surprisal=true")
    assert "a name for each class" in refuse(tiny_classifier(tmp_path / "twice", "Token", labels="aa"), "Token")
    assert "'logits'" in refuse(models["Token"], "Token", "corpus.keep_columns=[tag as logits]")


def test_an_embedder_refuses_what_its_model_cannot_give(models):
    with pytest.raises(WordtableError, match="needs the model to run"):
        WordEmbedder(models["Token"], predictions=True, static=True)
    with pytest.raises(WordtableError, match="is a sequence classifier"):
        WordEmbedder(models["Sequence"], predictions=True).embed(TEXTS)
    with pytest.raises(WordtableError, match="is a token classifier"):
        WordEmbedder(models["Token"], predictions=True).embed_documents(TEXTS)


@pytest.mark.parametrize("lost", ["classifier.weight", "bert.pooler.dense.bias"])
def test_a_head_is_never_random(tmp_path, lost):
    path = tiny_classifier(tmp_path, "Sequence") / "model.safetensors"
    save_file({name: weight.clone() for name, weight in load_file(path).items() if name != lost}, path)
    with pytest.raises(WordtableError, match=f"lacks {lost}"):
        predict(tmp_path, "Sequence", TEXTS)


def test_an_adapter_is_refused_until_it_is_merged(models, tmp_path):
    peft = pytest.importorskip("peft")
    model, tokenizer = load(models["Token"], "Token")
    adapted = peft.get_peft_model(model, peft.LoraConfig(task_type="TOKEN_CLS", init_lora_weights=False))
    adapted.save_pretrained(tmp_path)
    for given in (tmp_path, adapted):
        with pytest.raises(WordtableError, match="merge_and_unload"):
            WordEmbedder(given, tokenizer=tokenizer, predictions=True)
    merged = adapted.merge_and_unload().eval().requires_grad_(False)
    right = merged(**tokenizer("old man", return_tensors="pt")).logits[0, 1:-1]
    np.testing.assert_allclose(get_logits(predict(merged, "Token", ["old man"], tokenizer=tokenizer)), right, atol=2e-4)


def test_a_classifier_that_reads_its_decoder_is_refused(tmp_path):
    tiny_classifier(tmp_path, "Sequence", "bart", decoder_layers=1, encoder_ffn_dim=32, decoder_ffn_dim=32)
    with pytest.raises(WordtableError, match="reads its decoder"):
        WordEmbedder(tmp_path, predictions=True)


@pytest.mark.parametrize("head", ["Token", "Sequence"])
def test_a_causal_classifier_gets_no_bos_whatever_the_layers(tmp_path, head):
    tokenizer = transformers.AutoTokenizer.from_pretrained(tiny_byte_level_model(tmp_path))
    loader = getattr(transformers, f"AutoModelFor{head}Classification")
    loader.from_config(transformers.AutoConfig.from_pretrained(tmp_path)).save_pretrained(tmp_path)
    assert tokenizer.bos_token_id not in tokenizer("old").input_ids
    rows = predict(tmp_path, head, ["old", "sea"], layers=[1])
    np.testing.assert_allclose(get_logits(rows), classify_plainly(tmp_path, head, ["old", "sea"], rows), atol=2e-4)


def test_a_head_that_reads_neighbouring_tokens_is_refused(models):
    model, tokenizer = load(models["Token"], "Token")
    model.classifier.register_forward_hook(lambda _, __, logits: logits + logits.roll(1, 1))
    with pytest.raises(WordtableError, match="logits cannot be computed from the hidden states"):
        WordEmbedder(model, tokenizer=tokenizer, predictions=True)


def test_auto_tries_no_precision_that_would_change_labels(models, monkeypatch):
    monkeypatch.setattr(encoder, "list_precisions", lambda *_, **__: ["int8", "bf16", "fp32"])
    monkeypatch.setattr(encoder, "order_by_speed", lambda listed, _: listed[::-1])
    monkeypatch.setattr(encoder, "is_faithful", lambda *_: True)
    assert WordEmbedder(models["Token"], predictions=True)._load().precision == "fp32"


def test_the_prediction_is_a_class_column_for_every_reader(models, tmp_path):
    stage(*list_keys(tmp_path, models["Token"], "Token"))
    table = open_table(tmp_path / "out")
    rows = table.rows()
    names = [LABELS[number] for number in rows["prediction"].to_pylist()]
    loaded = datasets.load_dataset(str(tmp_path / "out"), split="train", cache_dir=str(tmp_path / "cache"))
    assert loaded.features["prediction"].names == LABELS
    assert loaded[0]["logits"] == rows["logits"][0].as_py()

    documents = table.by_document(["prediction", "logits"])
    batch = documents.collate(list(documents))
    assert batch["logits"][batch["mask"]].tolist() == rows["logits"].to_pylist()
    assert set(batch["prediction"][~batch["mask"]].tolist()) == {-100}

    source = f"table.path={tmp_path}/out"
    stage("stage=export", "export.format=tsv", source, f"output.dir={tmp_path}/tsv")
    assert pandas.read_csv(tmp_path / "tsv/rows.tsv", sep="\t")["prediction"].tolist() == names
    stage("stage=types", "types.by=[prediction]", source, f"output.dir={tmp_path}/types")
    assert len(open_table(tmp_path / "types")) == len(set(names))


@pytest.mark.parametrize("head", ["Token", "Sequence"])
@pytest.mark.parametrize("kept", [[], ["corpus.keep_columns=[tag]", "corpus.class_columns=[tag]"]])
def test_updates_keep_the_classes_and_the_predictions(models, tmp_path, head, kept):
    folder = tmp_path / "corpus"
    folder.mkdir()
    keys = [*list_keys(tmp_path, models[head], head), f"corpus.path={folder}", "corpus.id_column=id", *kept]
    keys += ["output.max_drop=1", "output.shard_bytes=20"]
    texts = dict(zip("abcde", TEXTS, strict=True))

    def check(ids):
        table = open_table(tmp_path / "out")
        assert table.classes["prediction"] == LABELS
        assert "'2': where" in (tmp_path / "out/README.md").read_text()
        rows = table.rows().sort_by("doc_id")
        right = predict(models[head], head, [texts[name] for name in ids])
        np.testing.assert_allclose(get_logits(rows), get_logits(right), atol=2e-4)
        assert rows["prediction"].to_pylist() == right["prediction"].to_pylist()

    def update(mode, file, ids, *more):
        write_corpus(folder / file, {name: texts[name] for name in ids})
        stage(*keys, f"output.update={mode}", *more)

    update("append", "1.jsonl", "ab")
    update("append", "2.jsonl", "c")
    check("abc")
    texts["d"] = texts["a"]  # so its rows are copied
    update("sync", "1.jsonl", "bde")
    check("bcde")
    texts["c"] = "another man"
    update("upsert", "3.jsonl", "c")
    (tmp_path / "ids.txt").write_text("b\nd\ne\n")
    stage(*keys, "output.update=upsert", f"output.drop_ids={tmp_path}/ids.txt")
    check("c")
    stage(*keys, "output.update=append", "output.drop=[1.jsonl]")
    stage("stage=compact", f"output.dir={tmp_path}/out")
    check("c")
    stage("stage=export", "export.format=hub", f"table.path={tmp_path}/out", f"output.dir={tmp_path}/hub")
    assert open_table(tmp_path / "hub").classes["prediction"] == LABELS


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "head"),
    [("dslim/bert-base-NER", "Token"), ("distilbert/distilbert-base-uncased-finetuned-sst-2-english", "Sequence")],
)
def test_real_classifiers_agree_with_transformers(name, head):
    path = SHARED / "data/ud/en_ewt-ud-dev.conllu"
    if not path.exists():
        pytest.skip("it needs the public corpora in ../shared/data")
    lines = path.read_text(encoding="utf-8").splitlines()
    texts = [line.removeprefix("# text = ") for line in lines if line.startswith("# text = ")][:6]
    rows = predict(name, head, texts)
    right = classify_plainly(name, head, texts, rows)
    np.testing.assert_allclose(get_logits(rows), right, atol=1e-3)
    assert predict(name, head, texts, precision="auto")["prediction"].to_pylist() == right.argmax(1).tolist()
