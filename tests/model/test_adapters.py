"""An adapter gives what peft's unmerged model gives, or a refusal with the cause."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
import transformers
from safetensors.torch import load_file, save_file

from tests.plain import assert_exact, vectors
from tests.running import parse_settings, refusal, stage
from tests.texts import ROOT
from wordtable import WordEmbedder, WordtableError, open_table
from wordtable.checkpoint.files import find_model
from wordtable.model.source import MEASURES, ModelSource
from wordtable.table.records import JobRecord

peft = pytest.importorskip("peft")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


@pytest.fixture
def sweep(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    from trials import adapters

    return adapters


def edit(path, **changes):
    path.write_text(json.dumps(json.loads(path.read_text()) | changes))


def assert_like(sweep, folder, model, **options):
    rows = WordEmbedder(folder, precision="fp32", bos=False, **options).embed(sweep.TEXTS)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    right, bits = sweep.compute_right(model.eval(), tokenizer, rows, static=False)
    assert_exact(vectors(rows), right)
    if bits:
        assert rows["surprisal"].to_pylist() == pytest.approx(bits, rel=1e-3)


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("lora-tied-head", ("matches", "tuned")),
        ("lora-embeddings-tied", ("matches", "tuned")),
        ("lora-replication", ("matches", "tuned")),
        ("lora-added-saved-llama", ("matches", "tuned")),
        ("lora-tokens-llama", ("matches", "tuned")),
        ("lora-bert-token_cls", ("matches", "tuned")),
        ("lora-alora", ("matches", "reference")),
        ("prefix_tuning", ("refused",)),
    ],
)
def test_an_adapter_matches_the_unmerged_model(sweep, name, verdict, tmp_path):
    found = sweep.judge(sweep.list_cases()[name], tmp_path)
    assert found[: len(verdict)] == verdict, found


def test_a_merge_that_changes_the_result_is_not_used(sweep, tmp_path, monkeypatch):
    case = sweep.list_cases()["lora-tied-head"]
    folder = sweep.make_adapter(case, tmp_path)
    monkeypatch.setattr(peft.tuners.lora.Linear, "get_delta_weight", lambda layer, _: 0 * layer.weight)
    assert_like(sweep, folder, sweep.load_with_peft(case, folder), surprisal=True)


@pytest.mark.parametrize("name", ["lora-tied-head", "lora-alora"])
def test_an_adapter_is_kept_when_the_model_is_offloaded(sweep, name, tmp_path, monkeypatch):
    case = sweep.list_cases()[name]
    folder = sweep.make_adapter(case, tmp_path)
    places = dict.fromkeys(["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu")
    monkeypatch.setattr("accelerate.infer_auto_device_map", lambda *_, **__: places | {"model.layers": "disk"})
    assert_like(sweep, folder, sweep.load_with_peft(case, folder), device_map="auto")


@pytest.mark.parametrize("is_part", [False, True])
def test_a_loaded_adapter_that_changes_one_token_is_kept(sweep, is_part, tmp_path):
    case = sweep.Case(options={"target_modules": ["embed_tokens"]})
    folder = sweep.make_adapter(case, tmp_path)
    model = sweep.load_with_peft(case, folder)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    trained = model.get_input_embeddings().lora_embedding_A["default"]  # it stays zero for tokens that were not seen
    trained.data[:, torch.arange(len(tokenizer)) != tokenizer.convert_tokens_to_ids("C")] = 0  # not in the probe
    given = model.get_base_model().model if is_part else model
    rows = WordEmbedder(given, tokenizer=tokenizer, bos=False, precision="fp32").embed(sweep.TEXTS)
    assert_exact(vectors(rows), sweep.compute_right(model, tokenizer, rows, static=False)[0])


def stack(sweep, folder, outer_targets):
    """Save two adapters for one base, and lay the second on the first."""
    inner = sweep.make_adapter(sweep.Case(options={"target_modules": ["q_proj"]}), folder / "one")
    outer = sweep.make_adapter(sweep.Case(options={"target_modules": outer_targets}), folder / "two")
    edit(outer / "adapter_config.json", base_model_name_or_path=str(inner))
    return inner, outer


@pytest.mark.parametrize("beside", [False, True])
def test_an_adapter_on_another_keeps_both(sweep, beside, tmp_path):
    inner, outer = stack(sweep, tmp_path, ["v_proj"])
    right = sweep.load_with_peft(sweep.Case(), outer)
    if beside:
        shutil.copytree(inner.parent / "base", inner, dirs_exist_ok=True)
    assert_like(sweep, outer, right, surprisal=True)
    assert inner / "adapter_model.safetensors" in find_model(str(outer)).shaping().values()


def test_two_adapters_on_one_module_are_refused_with_advice_that_works(sweep, tmp_path):
    inner, outer = stack(sweep, tmp_path, ["q_proj"])
    with pytest.raises(WordtableError, match=r"both change .*q_proj(.|\n)*merge_and_unload"):
        WordEmbedder(outer, bos=False)
    sweep.load_with_peft(sweep.Case(), inner).merge_and_unload().save_pretrained(tmp_path / "merged")
    edit(outer / "adapter_config.json", base_model_name_or_path=str(tmp_path / "merged"))
    assert_like(sweep, outer, sweep.load_with_peft(sweep.Case(), outer))


@pytest.mark.parametrize(
    ("changes", "says"),
    [
        ({"r": 4}, r"size mismatch for .*q_proj.*\[8, 32\]"),
        ({"target_modules": ["q_proj"]}, "v_proj.* is in only one"),
        ({"target_modules": ["q_proj", "v_proj", "k_proj"]}, "k_proj.* is in only one"),
        ({"use_next_years_method": True}, "use_next_years_method"),
        ({"base_model_name_or_path": "adapter"}, "names itself as its base model"),
    ],
)
def test_an_adapter_that_does_not_fit_is_refused_with_the_cause(sweep, changes, says, tmp_path):
    folder = sweep.make_adapter(sweep.Case(), tmp_path)
    edit(folder / "adapter_config.json", **changes)
    with pytest.raises(WordtableError, match=says):
        WordEmbedder(folder, bos=False)


def test_a_head_whose_new_rows_would_be_random_is_refused(sweep, tmp_path):
    options = sweep.list_cases()["lora-added-alone"].options
    case = sweep.Case(options=options, adds_token=True, saving={"save_embedding_layers": False})
    folder = sweep.make_adapter(case, tmp_path)
    assert_like(sweep, folder, sweep.load_with_peft(case, folder))
    with pytest.raises(WordtableError, match="save_embedding_layers=True"):
        WordEmbedder(folder, bos=False, surprisal=True)


def test_a_classifier_of_any_size_is_left_out(sweep, tmp_path):
    case = sweep.list_cases()["lora-bert-seq_cls"]
    folder = sweep.make_adapter(case, tmp_path)
    right = sweep.load_with_peft(case, folder)
    weights = load_file(folder / "adapter_model.safetensors")
    weights["base_model.model.classifier.weight"] = torch.zeros(7, 32)
    save_file(weights, folder / "adapter_model.safetensors")
    assert_like(sweep, folder, right)


def test_a_start_that_draws_random_numbers_is_the_same_in_every_worker(sweep, tmp_path):
    folder = sweep.make_adapter(sweep.Case(options={"init_lora_weights": "pissa_niter_1"}), tmp_path)
    one, other = (vectors(WordEmbedder(folder, bos=False, precision="fp32").embed(["otters"])) for _ in range(2))
    assert np.array_equal(one, other)


def test_a_plan_counts_replicated_layers(sweep, tmp_path):
    files = find_model(str(sweep.make_adapter(sweep.list_cases()["lora-replication"], tmp_path)), weights=False)
    settings = parse_settings("model.layers=all", "model.combine=concat")
    source = ModelSource(files, settings)
    assert source.guess_width(settings) == 4 * 32
    source.check_settings(parse_settings("model.layers=[3]"))
    with pytest.raises(WordtableError, match="has 3 layers"):
        source.check_settings(parse_settings("model.layers=[4]"))


@pytest.mark.slow
def test_the_sweep():
    chosen = ["adalora", "shadow", "lily", "poly", "lora-dora", "lora-init-olora", "lora-t5-tied-head"]
    command = [sys.executable, ROOT / "scripts/sweep_adapters.py", *chosen]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count(" matches  ") == len(chosen) - 1


def test_an_embedder_follows_an_adapter_that_is_switched_off(sweep, tmp_path):
    case = sweep.Case(options={"target_modules": ["q_proj", "v_proj"]})
    folder = sweep.make_adapter(case, tmp_path)
    model = sweep.load_with_peft(case, folder)
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(folder)
    embedder = WordEmbedder(model, tokenizer=tokenizer, bos=False, precision="fp32")
    adapted = vectors(embedder.embed(sweep.TEXTS))
    with model.disable_adapter():
        rows = embedder.embed(sweep.TEXTS)
        assert_exact(vectors(rows), sweep.compute_right(model, tokenizer, rows, static=False)[0])
    assert not np.allclose(vectors(rows), adapted, atol=1e-3)


@pytest.mark.parametrize(
    ("name", "grows"), [("lora-tied-head", False), ("lora-replication", False), ("lora-bert-token_cls", True)]
)
def test_a_table_whose_adapter_was_merged_into_shared_weights_does_not_grow(sweep, name, grows, tmp_path):
    job = [f"model.name={sweep.make_adapter(sweep.list_cases()[name], tmp_path)}", f"corpus.path={tmp_path}/a.txt"]
    job += [f"output.dir={tmp_path}/out", "output.update=append", f"output.surprisal={name == 'lora-tied-head'}"]
    for nights in (1, 2):
        (tmp_path / "a.txt").write_text("the bank\n" * nights)
        stage(*job)
    manifest = json.loads((tmp_path / "out/_manifest.json").read_text())
    del manifest["model_measures"], manifest["checksum"]  # as the second release wrote it
    (tmp_path / "out/_manifest.json").write_text(json.dumps(manifest | {"format_version": 2}))
    (tmp_path / "a.txt").write_text("the bank\n" * 3)
    if not grows:
        assert "its rows are wrong" in refusal(*job)
        job.append("output.overwrite=true")
    stage(*job)
    assert open_table(tmp_path / "out").manifest["documents"] == 3


def test_the_measures_of_an_earlier_release_become_identifiers():
    stored = json.loads((Path(__file__).parents[1] / "stored/format-3/extract/_manifest.json").read_text())
    phrases = ["giving it its token types", "keeping its adapter apart from the weights"]
    assert JobRecord.from_json(stored | {"model_measures": phrases}).model_measures == list(MEASURES)
