"""The prompt, the pooling, the BOS and the status that a text gets, in a new table and in one of release 0.3."""

from unittest import mock

import numpy as np
import pytest
import torch
import transformers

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
from tests.plain import vectors
from tests.running import read_rows, refusal, stage
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.settings.recorded import record_settings

LIBRARY_CONFIG = "config_sentence_transformers.json"


def open_embedder(model, **options):
    return WordEmbedder(model, precision="fp32", **options)


def read_states(model, ids):
    with torch.no_grad():
        return model.base_model(input_ids=torch.tensor([ids])).last_hidden_state[0].numpy()


@pytest.fixture(scope="module", params=["bytes", "metaspace"])
def encoder(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("encoder")
    save_model(folder / "plain", make_tokenizer(request.param, framed=True), "BertModel")
    return save_with_library(folder / "plain", folder / "saved", pooling={"include_prompt": False})


@pytest.mark.parametrize("prompt", ["Query:", "passage", "user\n", "query: "])
def test_a_prompt_is_tokenized_together_with_its_text(prompt, encoder):
    right = load_library(encoder).encode(TEXTS, prompt=prompt)
    assert_close(open_embedder(encoder, prefix=prompt).embed_documents(TEXTS), right)


def test_every_window_of_a_long_text_has_the_whole_prompt(tmp_path):
    tokenizer = make_tokenizer()
    model = save_model(tmp_path, tokenizer, "BertModel")
    text = "//old man of the sea"
    ids, prompt = tokenizer(f"Query:{text}").input_ids, tokenizer("Query:").input_ids
    assert tokenizer.convert_ids_to_tokens(ids[:3]) == ["Query", "://", "old"]
    assert len(ids) == 7
    windows = [read_states(model, one).mean(0) for one in (ids[:5], prompt + ids[5:])]
    rows = open_embedder(tmp_path, prefix="Query:", window_size=6).embed_documents([text])
    assert_close(rows, [np.average(windows, axis=0, weights=[4, 2])])


@pytest.mark.parametrize(
    ("prompts", "default", "document", "query"),
    [
        ({"query": "a ", "document": "old "}, None, "old ", "a "),
        ({"query": "a ", "document": "", "passage": "old "}, "query", "old ", "a "),
        ({"query": "a "}, None, "", "a "),
        ({"document": "old "}, None, "old ", ""),
        ({"other": "sea "}, "other", "sea ", "sea "),
    ],
)
def test_documents_and_queries_get_their_own_prompts(prompts, default, document, query, tiny, tmp_path):
    edit(save_with_library(tiny, tmp_path) / LIBRARY_CONFIG, prompts=prompts, default_prompt_name=default)
    library, embedder = load_library(tmp_path), open_embedder(tmp_path)
    assert_close(embedder.embed_queries(TEXTS), library.encode(TEXTS, prompt=query))
    assert_close(embedder.embed_documents(TEXTS), library.encode(TEXTS, prompt=document))


def test_queries_get_a_stated_prefix_if_the_checkpoint_has_no_prompt_for_them(tiny):
    assert_close(open_embedder(tiny, prefix="a ").embed_queries(TEXTS), load_library(tiny).encode(TEXTS, prompt="a "))


@pytest.fixture
def job(tmp_path):
    (tmp_path / "in").mkdir()
    (tmp_path / "in/a.txt").write_text("the sea\n")
    return [f"corpus.path={tmp_path}/in", "model.precision=fp32", f"output.dir={tmp_path}/out", "output.update=append"]


def find_cosine(table, capsys, *keys):
    capsys.readouterr()
    stage("stage=neighbors", f"table.path={table}", "neighbors.text=the sea", "neighbors.k=1", *keys)
    return float(capsys.readouterr().out.splitlines()[1].split("\t")[1])


@pytest.mark.parametrize("source", ["checkpoint", "preset"])
def test_a_table_has_passages_and_is_searched_with_queries(source, job, tiny, tmp_path, capsys):
    prompts = {"query": "query: ", "document": "passage: "}
    model = save_with_library(tiny, tmp_path / "model", prompts=prompts if source == "checkpoint" else None)
    job = [*job, *(["model=e5-small"] if source == "preset" else []), f"model.name={model}"]
    stage(*job, "stage=documents")
    query, passage = (load_library(model).encode(["the sea"], prompt=prompt) for prompt in prompts.values())
    assert_close(open_table(tmp_path / "out").rows(), passage)
    cosine = (query @ passage.T).item() / np.linalg.norm(query) / np.linalg.norm(passage)
    assert cosine < 0.999
    assert find_cosine(tmp_path / "out", capsys) == pytest.approx(cosine, abs=2e-4)
    assert find_cosine(tmp_path / "out", capsys, "model.prefix=passage: ") == 1
    embedder = WordEmbedder.from_table(tmp_path / "out")
    assert_close(embedder.embed_queries(["the sea"]), query)
    assert_close(embedder.embed_documents(["the sea"]), passage)
    stage(*job, "output.overwrite=true")
    assert open_table(tmp_path / "out").manifest["settings"]["model.prefix"] == {"preset": "query: "}.get(source)


@pytest.mark.parametrize("architecture", ["LlamaForCausalLM", "LlamaModel", "GPT2LMHeadModel"])
def test_a_plain_causal_model_is_pooled_as_by_the_library_and_never_with_our_bos(architecture, tmp_path):
    tokenizer = make_tokenizer()
    model = save_model(tmp_path, tokenizer, architecture)
    right = load_library(tmp_path).encode(TEXTS)
    assert_close(open_embedder(tmp_path).embed_documents(TEXTS), right)
    assert_close(open_embedder(model, tokenizer=tokenizer).embed_documents(TEXTS), right)
    states = [read_states(model, [0, *tokenizer(text).input_ids])[1:] for text in TEXTS]
    right = [one[-1] if architecture.endswith("ForCausalLM") else one.mean(0) for one in states]
    assert_close(open_embedder(tmp_path, bos=True).embed_documents(TEXTS), right)
    assert_close(open_embedder(tmp_path, layers=[2]).embed_documents(TEXTS), right)


@pytest.mark.parametrize("in_context", [False, True])
@pytest.mark.parametrize("pooling", ["mean", "first", "last", "max", "sum"])
def test_a_stated_pooling_is_obeyed(pooling, in_context, job, tmp_path):
    tokenizer = make_tokenizer()
    states = read_states(save_model(tmp_path / "model", tokenizer), [0, *tokenizer("the sea").input_ids])[1:]
    right = {"first": states[0], "last": states[-1]}.get(pooling)
    keys = [
        f"model.name={tmp_path}/model",
        "model.bos=true",
        f"pooling={pooling}",
        f"documents.in_context={in_context}",
    ]
    stage(*job, *keys, "stage=documents")
    rows = open_table(tmp_path / "out").rows()
    assert_close(rows, [getattr(states, pooling)(0) if right is None else right])
    assert_close(WordEmbedder.from_table(tmp_path / "out").embed_documents(["the sea"]), vectors(rows))


@pytest.mark.parametrize("in_context", [False, True])
def test_a_text_is_unknown_if_most_of_its_letters_and_symbols_are(in_context, tiny):
    statuses = {
        "ผมชอบกินข้าวผัด!": "unknown",
        "😂😂!": "unknown",
        "🫩 (2024)": "unknown",
        "a b รัฐบาลขึ้นภาษี": "unknown",
        "¿": "unknown",
        "the old man 😂😂": "ok",
        "a 😂": "ok",
        "2024!": "ok",
        "«a»": "ok",
        "": "no_pieces",
    }
    rows = open_embedder(tiny).embed_documents(list(statuses), in_context=in_context)
    assert dict(zip(statuses, rows["status"].to_pylist(), strict=True)) == statuses


def total_surprisal(model, ids):
    with torch.no_grad():
        return model(torch.tensor([ids]), labels=torch.tensor([ids])).loss.item() * (len(ids) - 1) / np.log(2)


INSTRUCT = {"bos_token": "<|im_start|>", "eos_token": "<|im_end|>", "chat_template": CHATML}


@pytest.mark.parametrize(
    "roles",
    [
        INSTRUCT,
        INSTRUCT | {"chat_template": None},
        INSTRUCT | {"bos_token": None},
        INSTRUCT | {"bos_token": "<turn>", "chat_template": CHATML.replace("<|im_start|>", "<turn>")},
        {"chat_template": "{% for message in messages %}{{ message.content }}{{ eos_token }}{% endfor %}"},
    ],
    ids=["SmolLM2", "no template", "only an EOS", "another marker", "DialoGPT"],
)
def test_an_instruct_model_starts_with_the_token_that_separates_documents(roles, tmp_path):
    tokenizer = make_tokenizer(**roles)
    model = save_model(tmp_path / "instruct", tokenizer)
    scores = ["surprisal", "corrected_surprisal"]
    rows = open_embedder(tmp_path / "instruct", scores=scores).embed(["the old man"])
    right = total_surprisal(model, [0, *tokenizer("the old man").input_ids])
    assert sum(rows["surprisal"].to_pylist()) == pytest.approx(right, abs=1e-3)
    save_model(tmp_path / "base", make_tokenizer(), eos_token_id=[0, tokenizer.eos_token_id])
    assert rows.select(scores) == open_embedder(tmp_path / "base", scores=scores).embed(["the old man"]).select(scores)


def test_a_bos_that_opens_a_whole_chat_is_kept(tmp_path):
    tokenizer = make_tokenizer(**INSTRUCT | {"bos_token": "<turn>", "chat_template": "{{ bos_token }}" + CHATML})
    states = read_states(save_model(tmp_path, tokenizer), [3, *tokenizer("the sea").input_ids])
    assert_close(open_embedder(tmp_path).embed(["the sea"]), states[1:])


def make_as_release_3(*keys):
    """Make a table by the earlier rules, without the keys that release 0.3 did not record."""

    def record_fewer(settings):
        newer = ["model.rules", "model.prompts", *(["pooling"] if settings.stage == "documents" else [])]
        return {key: value for key, value in record_settings(settings).items() if key not in newer}

    with mock.patch("wordtable.job.kinds.table_job.record_settings", record_fewer):
        stage(*keys, "model.rules=1")


def test_an_earlier_table_of_documents_goes_on_as_it_was_made(job, tmp_path, capsys, logged):
    tokenizer = make_tokenizer("metaspace", **INSTRUCT)
    model = save_model(tmp_path / "plain", tokenizer)
    edit(tmp_path / "plain" / LIBRARY_CONFIG, prompts={"query": "a ", "document": "old "}, novel=True)
    job = [*job, "stage=documents", f"model.name={tmp_path}/plain", "model.bos=true"]
    make_as_release_3(*job, "model.prefix=Query:")
    (tmp_path / "in/b.txt").write_text("the sea\nผมชอบ!\n")
    stage(*job, "model=e5-small")
    assert "model.rules=1, where a new table would have 2" in logged.text

    ids = [1, *tokenizer("Query:").input_ids, *tokenizer("the sea").input_ids]
    right = read_states(model, ids).mean(0)
    rows = open_table(tmp_path / "out").rows()
    assert_close(rows[:2], [right, right])
    assert rows["status"].to_pylist() == ["ok"] * 3
    assert find_cosine(tmp_path / "out", capsys) == 1
    assert_close(WordEmbedder.from_table(tmp_path / "out").embed_queries(["the sea"]), [right])
    again = read_rows(job[0], "stage=documents", f"from_table={tmp_path}/out", f"output.dir={tmp_path}/again")
    assert_close(again, vectors(rows))

    assert "model.rules was 1 and is now 2" in refusal(*job, "model.rules=2")
    edit(tmp_path / "plain" / LIBRARY_CONFIG, novel=None)
    stage(*job, "model.rules=2", "output.overwrite=true")
    rows = open_table(tmp_path / "out").rows()
    assert rows["status"].to_pylist() == ["ok", "ok", "unknown"]
    assert not np.allclose(vectors(rows)[0], right, atol=0.01)


def test_an_earlier_table_of_scores_keeps_its_bos(job, tmp_path):
    tokenizer = make_tokenizer(**INSTRUCT)
    model = save_model(tmp_path / "model", tokenizer)
    job = [*job, f"model.name={tmp_path}/model", "output.surprisal=true"]
    make_as_release_3(*job)
    (tmp_path / "in/b.txt").write_text("the old man\n")
    stage(*job)
    found = sum(open_table(tmp_path / "out").rows()["surprisal"].to_pylist()[2:])
    assert found == pytest.approx(total_surprisal(model, [1, *tokenizer("the old man").input_ids]), abs=1e-3)


def test_a_prompt_with_another_name_is_refused(tiny):
    with pytest.raises(WordtableError, match="cannot have passage"):
        WordEmbedder(tiny, prompts={"passage": "a "})


def test_a_slow_tokenizer_reads_a_prompt_together_with_its_text(tmp_path):
    save_model(tmp_path, transformers.ByT5Tokenizer(), "BertModel")
    right = load_library(tmp_path).encode(TEXTS, prompt="Query:")
    assert_close(open_embedder(tmp_path, prefix="Query:").embed_documents(TEXTS), right)
