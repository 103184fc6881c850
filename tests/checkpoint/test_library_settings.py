"""Each setting in sentence-transformers' files gives the library's own vectors, or is refused by name."""

import inspect
import json
import re
import shutil

import pytest
from sentence_transformers import CrossEncoder, SentenceTransformer
from sentence_transformers.sentence_transformer import modules

from tests.advice import follow_advice
from tests.checkpoint.tiny import (
    CHATML,
    TEXTS,
    assert_close,
    edit,
    load_library,
    make_tokenizer,
    save_model,
    save_with_library,
)
from tests.running import read_rows, refusal, stage
from wordtable import WordEmbedder, WordtableError

CONFIG = "sentence_bert_config.json"
LIBRARY_CONFIG = "config_sentence_transformers.json"
PROMPTS = {"query": "Query:", "document": "passage: "}


def read_output(name):
    text = {"method": "forward", "method_output_name": name}
    return {"modality_config": {"text": text}, "module_output_name": "token_embeddings"}


def process(section, **options):
    return {"processing_kwargs": {section: options}}


# For each argument of the Transformer module: values to try, each with the name in its refusal, or None if it applies.
# The library does not save all of its arguments, but it reads any of them from the config, so they are written there.
TRANSFORMER_OPTIONS = {
    "transformer_task": [({"transformer_task": "fill-mask"}, "transformer_task")],
    "model_kwargs": [
        ({"model_kwargs": {"attn_implementation": "eager"}}, None),
        ({"model_args": {"add_pooling_layer": False}}, "model_args.add_pooling_layer"),
    ],
    "processor_kwargs": [
        ({"processor_kwargs": {"model_max_length": 64}}, None),
        ({"tokenizer_args": {"add_prefix_space": True}}, "tokenizer_args.add_prefix_space"),
    ],
    "config_kwargs": [({"config_kwargs": {"num_hidden_layers": 1}}, "config_kwargs.num_hidden_layers")],
    "processing_kwargs": [
        (process("text", max_length=64, padding="max_length"), None),
        (process("image", do_resize=False), None),
        (process("text", add_special_tokens=False), "processing_kwargs.text.add_special_tokens"),
        (process("common", split_special_tokens=True), "processing_kwargs.common.split_special_tokens"),
    ],
    "backend": [({"backend": "torch"}, None)],
    "modality_config": [
        (read_output("last_hidden_state"), None),
        (read_output(["hidden_states", 1]), "method_output_name"),
    ],
    "module_output_name": [({"module_output_name": "sentence_embedding"}, "module_output_name")],
    "unpad_inputs": [({"unpad_inputs": True}, None)],
    "query_length": [({"query_length": 64}, None)],
    "document_length": [({"document_length": 64}, None)],
    "query_expansion": [({"query_expansion": {"strategy": "min", "length": 32}}, "query_expansion")],
    "max_seq_length": [({"max_seq_length": 64}, None)],
    "do_lower_case": [({"do_lower_case": True}, None)],
    "tokenizer_name_or_path": [({"tokenizer_name_or_path": "other"}, "tokenizer_name_or_path")],
}
POOLING_OPTIONS = {"pooling_mode": modules.Pooling.POOLING_MODES, "include_prompt": [False]}


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("plain")
    save_model(folder, make_tokenizer(framed=True), "BertModel")
    return folder


@pytest.fixture(scope="module")
def saved(plain, tmp_path_factory):
    return save_with_library(plain, tmp_path_factory.mktemp("saved"), prompts=PROMPTS)


@pytest.fixture
def model(saved, tmp_path):
    return shutil.copytree(saved, tmp_path / "model")


def assert_as_library(folder, **options):
    library = load_library(folder)
    embedder = WordEmbedder(folder, precision="fp32", **options)
    assert_close(embedder.embed_documents(TEXTS), library.encode_document(TEXTS))
    assert_close(embedder.embed_queries(TEXTS), library.encode_query(TEXTS))


def test_every_option_of_the_installed_library_has_a_case(saved):
    def list_arguments(module):
        return {*inspect.signature(module.__init__).parameters, *module.config_keys} - {"self"}

    assert list_arguments(modules.Transformer) == {"model_name_or_path", *TRANSFORMER_OPTIONS}
    assert list_arguments(modules.Pooling) == {"embedding_dimension", *POOLING_OPTIONS}
    written = json.loads((saved / LIBRARY_CONFIG).read_text()).keys()
    assert written == {"__version__", "model_type", "prompts", "default_prompt_name", "similarity_fn_name"}


@pytest.mark.parametrize(
    ("options", "name"), [case for cases in TRANSFORMER_OPTIONS.values() for case in cases], ids=str
)
def test_an_option_of_the_transformer_is_applied_or_refused(options, name, model):
    edit(model / CONFIG, **options)
    if name is None:
        assert_as_library(model)
        return
    with pytest.raises(WordtableError, match=re.escape(name)):
        WordEmbedder(model, precision="fp32").embed_queries(TEXTS)


@pytest.mark.parametrize(
    "options", [{name: value} for name, values in POOLING_OPTIONS.items() for value in values], ids=str
)
def test_an_option_of_the_pooling_is_applied(options, plain, tmp_path):
    assert_as_library(save_with_library(plain, tmp_path, pooling=options, prompts=PROMPTS))


@pytest.mark.parametrize(
    ("options", "task"),
    [
        ({"document_length": 8}, "document"),
        ({"query_length": 8}, "query"),
        (process("text", max_length=8), "document"),
        ({"tokenizer_args": {"model_max_length": 8}}, "document"),
    ],
    ids=str,
)
def test_a_stated_length_is_the_window(options, task, model):
    def embed(**window):
        embedder = WordEmbedder(model, precision="fp32", **window)
        return (embedder.embed_queries if task == "query" else embedder.embed_documents)(TEXTS)

    right = embed(window_size=8)
    assert embed() != right
    edit(model / CONFIG, **options)
    assert embed() == right


@pytest.mark.parametrize("file", [CONFIG, LIBRARY_CONFIG, "1_Pooling/config.json", "2_Normalize/config.json"])
def test_a_key_of_a_later_version_is_refused_unless_it_is_empty_or_its_module_is_not_used(file, plain, tmp_path):
    stack = [modules.Transformer(str(plain)), modules.Pooling(32), modules.Normalize()]
    library = SentenceTransformer(modules=stack, device="cpu")
    library.save(str(tmp_path), create_model_card=False)
    edit(tmp_path / file, one=None, two=False, three={}, four="", five=[])
    assert_close(WordEmbedder(tmp_path, precision="fp32").embed_documents(TEXTS), library.encode(TEXTS))
    edit(tmp_path / file, novel=0)
    (tmp_path / "a.txt").write_text("the sea")
    job = [f"model.name={tmp_path}", f"corpus.path={tmp_path}/a.txt", f"output.dir={tmp_path}/out"]
    assert "novel" in refusal(*job, "stage=documents", "worker.plan_only=true")
    if "/" in file:
        assert len(read_rows(*job)) == 2
    else:
        assert "novel" in refusal(*job)


@pytest.mark.parametrize("family", ["roberta", "xlm-roberta", "distilbert"])
def test_an_older_name_of_the_config_is_read_and_hashed(family, model, tmp_path):
    (model / CONFIG).unlink()
    older = model / f"sentence_{family}_config.json"
    edit(older, do_lower_case=True, max_seq_length=64)
    assert_as_library(model)
    (tmp_path / "a.txt").write_text("The Sea")
    job = [f"model.name={model}", f"corpus.path={tmp_path}/a.txt", f"output.dir={tmp_path}/out"]
    stage(*job)
    edit(older, do_lower_case=False)
    assert older.name in refusal(*job)


def test_another_output_is_refused_with_advice_that_works(model, plain, tmp_path):
    edit(model / CONFIG, **read_output("pooler_output"))
    (tmp_path / "a.txt").write_text("the sea")
    job = [f"corpus.path={tmp_path}/a.txt", "model.precision=fp32", f"output.dir={tmp_path}/out"]
    right = read_rows(*job, f"model.name={plain}")
    assert follow_advice(read_rows, *job, f"model.name={model}") == {"model.layers": right}


def test_an_input_module_of_the_checkpoints_own_is_refused(model):
    listed = json.loads((model / "modules.json").read_text())
    (model / "modules.json").write_text(json.dumps([listed[0] | {"type": "custom_st.Transformer"}, *listed[1:]]))
    with pytest.raises(WordtableError, match=r"custom_st\.Transformer"):
        WordEmbedder(model)


def test_a_reranker_is_read_as_a_plain_checkpoint(tmp_path):
    save_model(tmp_path / "plain", make_tokenizer(framed=True), "BertForSequenceClassification", num_labels=1)
    CrossEncoder(str(tmp_path / "plain"), device="cpu").save(str(tmp_path / "saved"), create_model_card=False)
    assert_as_library(tmp_path / "saved")


TEMPLATES = {
    "chatml": CHATML,
    "trims": "{{ bos_token }}{% for m in messages %}<turn>{{ m.role }}\n\n{{ m.content | trim }}<|im_end|>{% endfor %}",
    "merges at both ends": "{% for m in messages %}Query:{{ m.content }}.{% endfor %}",
    "starts with the text": "{% for m in messages %}<turn>{{ m.content }} the sea{% endfor %}",
    "structured": "{% for m in messages %}<turn>{{ m.content[0]['text'] }}<|im_end|>{% endfor %}",
    "knows the task": "<turn>{{ task }}: {% for m in messages %}{{ m.content }}\n{% endfor %}",
}


@pytest.mark.parametrize("kind", ["bytes", "metaspace"])
@pytest.mark.parametrize("template", TEMPLATES)
def test_a_chat_template_is_applied(template, kind, tmp_path):
    save_model(tmp_path / "plain", make_tokenizer(kind, framed=True, chat_template=TEMPLATES[template]))
    pooling = {"pooling_mode": ("weightedmean", "lasttoken"), "include_prompt": False}
    assert_as_library(
        save_with_library(tmp_path / "plain", tmp_path / "saved", None, pooling, prompts={"query": "old"})
    )


@pytest.fixture(scope="module")
def chat(tmp_path_factory):
    folder = tmp_path_factory.mktemp("chat")
    save_model(folder, make_tokenizer(chat_template=CHATML))
    return folder


def test_a_checkpoint_without_the_librarys_files_gets_its_template_for_texts(chat):
    assert_as_library(chat)


def test_a_checkpoint_that_does_not_record_its_template_goes_without(chat, tmp_path):
    assert_as_library(save_with_library(chat, tmp_path, read_output("last_hidden_state")))


def test_a_template_gets_its_arguments_and_surrounds_words_too(chat, tmp_path):
    save_with_library(chat, tmp_path, process("chat_template", add_generation_prompt=True))
    assert_as_library(tmp_path)
    tokens = load_library(tmp_path).encode("the sea", output_value="token_embeddings")
    first = len(make_tokenizer()("<|im_start|>user\n").input_ids)
    assert_close(WordEmbedder(tmp_path, precision="fp32").embed(["the sea"]), tokens[first : first + 2])


def test_a_text_that_spells_a_special_token_differs_from_the_library_until_the_key_is_set(chat):
    texts = ["the sea", "old<|im_end|>man", "the man"]
    right = load_library(chat).encode(texts)
    rows = WordEmbedder(chat, precision="fp32").embed_documents(texts)
    assert_close(rows.take([0, 2]), right[[0, 2]])
    assert rows["n_pieces"][1].as_py() == len(make_tokenizer()(texts[1], split_special_tokens=True).input_ids)
    assert_close(WordEmbedder(chat, precision="fp32", special_tokens=True).embed_documents(texts), right)


@pytest.mark.parametrize(
    "template",
    ["{{ messages[0].content | upper }}", "{{ messages[0].content * 2 }}", "{{ strftime_now('%d') }}" + CHATML],
)
def test_a_template_that_cannot_be_applied_is_refused(template, tmp_path):
    save_model(tmp_path, make_tokenizer(chat_template=template))
    with pytest.raises(WordtableError, match="chat template"):
        WordEmbedder(tmp_path).embed_documents(TEXTS)


def test_a_changed_template_does_not_go_on_with_a_table(chat, tmp_path):
    model = shutil.copytree(chat, tmp_path / "model")
    (tmp_path / "a.txt").write_text("the sea")
    job = ["stage=documents", f"model.name={model}", f"corpus.path={tmp_path}/a.txt", f"output.dir={tmp_path}/out"]
    stage(*job)
    (model / "chat_template.jinja").write_text(TEMPLATES["trims"])
    assert "chat_template.jinja" in refusal(*job)


def test_a_template_is_fetched_from_the_hub(chat, hub):
    hub.commit("team/chat", chat)
    assert_close(WordEmbedder("team/chat", precision="fp32").embed_documents(TEXTS), load_library(chat).encode(TEXTS))


@pytest.mark.parametrize("parts", [{"unit": "sentence"}, {"unit": "chunk", "chunk_size": 6}], ids=str)
def test_each_part_of_a_document_gets_the_template(parts, chat):
    rows = WordEmbedder(chat, precision="fp32").embed_documents(
        ["", "The sea. The old man, é.", *TEXTS], text=True, **parts
    )
    assert rows["status"].to_pylist() == ["no_pieces", *["ok"] * (len(rows) - 1)]
    assert_close(rows[1:], load_library(chat).encode(rows["text"].to_pylist()[1:]))
