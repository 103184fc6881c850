"""A tiny random model with any of peft's adapters, and its comparison with the unmerged model that peft loads."""

import math
import warnings
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import peft
import torch
import transformers

from wordtable import WordEmbedder, WordtableError, vectors

from .fixtures import make_tokenizer

TEXTS = ["A heron waits by the old weir, and otters swim.", "Yes.", "Cold water runs."]
_TOKENIZER = make_tokenizer()
_TOKENIZER.add_tokens([f"spare{number}" for number in range(-len(_TOKENIZER) % 8)])  # some types divide the head by 8
_ENTRIES = len(_TOKENIZER)
_RARE = _TOKENIZER.convert_tokens_to_ids(["Y", "C"])  # in the texts, and in few windows that are drawn at random
_INVOCATION = _TOKENIZER("waits", add_special_tokens=False).input_ids
_SHAPE = {"hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 2, "initializer_range": 0.2}
_BASES: dict[str, tuple[str, dict[str, Any]]] = {
    "llama": ("llama", {"intermediate_size": 64, "attention_bias": True}),
    "tied": ("llama", {"intermediate_size": 64, "attention_bias": True, "tie_word_embeddings": True}),
    "gemma": ("gemma", {"intermediate_size": 64, "head_dim": 16, "num_key_value_heads": 2}),
    "moe": (
        "qwen3_moe",
        {"moe_intermediate_size": 16, "num_experts": 4, "num_experts_per_tok": 2, "num_key_value_heads": 2},
    ),
    "gpt2": ("gpt2", {}),
    "bert": ("bert", {"intermediate_size": 64}),
    "t5": ("t5", {"d_kv": 16, "d_ff": 64, "decoder_start_token_id": 0}),
}
_TASKS = {
    "CAUSAL_LM": "ForCausalLM",
    "SEQ_2_SEQ_LM": "ForSeq2SeqLM",
    "SEQ_CLS": "ForSequenceClassification",
    "TOKEN_CLS": "ForTokenClassification",
    "QUESTION_ANS": "ForQuestionAnswering",
    "FEATURE_EXTRACTION": "",
}
_ATTENTION = ["q_proj", "v_proj"]
_VIRTUAL = {"num_virtual_tokens": 4}
# What a type needs beside its defaults, at this size.
_NEEDED: dict[str, dict[str, Any]] = {
    **dict.fromkeys(["PROMPT_TUNING", "MULTITASK_PROMPT_TUNING", "PREFIX_TUNING", "CARTRIDGE"], _VIRTUAL),
    "P_TUNING": _VIRTUAL | {"encoder_hidden_size": 8},
    "CPT": {"cpt_token_ids": [5, 6], "cpt_mask": [1, 1], "cpt_tokens_type_mask": [1, 1]},
    "ADALORA": {"total_step": 10},
    "ADAMSS": {"r": 8, "num_subspaces": 2},
    "ADAPTION_PROMPT": {"adapter_len": 4, "adapter_layers": 2, "target_modules": None},
    "IA3": {"target_modules": ["v_proj", "down_proj"], "feedforward_modules": ["down_proj"]},
    "LN_TUNING": {"target_modules": ["input_layernorm", "norm"]},
    "OFT": {"oft_block_size": 8},
    "FOURIERFT": {"n_frequency": 50, "scaling": 20},
    "WAVEFT": {"n_frequency": 50},
    "VBLORA": {"vector_length": 8, "num_vectors": 8},
    "MISS": {"r": 8},
    "ROAD": {"group_size": 8},
    "C3A": {"block_size": 8},
    "SHIRA": {"r": 4},
    "GRALORA": {"r": 8},
    "PSOFT": {"r": 4},
    "RANDLORA": {"r": 4, "randlora_alpha": 8},
    "UNILORA": {"theta_d_length": 64},
    "TRAINABLE_TOKENS": {"target_modules": ["embed_tokens"], "token_indices": _RARE},
    "SHADOW": {"target_modules": None},
}


@dataclass(frozen=True)
class Case:
    kind: str = "LORA"  # a name in peft.PeftType
    options: dict[str, Any] = field(default_factory=dict)
    base: str = "llama"
    task: str | None = "CAUSAL_LM"
    adds_token: bool = False
    saving: dict[str, Any] = field(default_factory=dict)


def list_cases() -> dict[str, Case]:
    """Name a case for each of peft's types, alone and on tied weights, and for LoRA's options and tasks."""
    cases = {}
    for kind in (one.value for one in peft.PeftType):
        cases[kind.lower()] = Case(kind)
        if not {"target_modules", "num_virtual_tokens", "cpt_mask"} & _NEEDED.get(kind, {}).keys():
            cases[f"{kind.lower()}-tied-head"] = Case(kind, {"target_modules": ["q_proj", "lm_head"]}, "tied")
    options: dict[str, dict[str, Any]] = {
        "dora": {"use_dora": True},
        "rslora": {"use_rslora": True},
        "bias-all": {"bias": "all"},
        "bias-lora-only": {"bias": "lora_only"},
        "lora-bias": {"lora_bias": True},
        "all-linear": {"target_modules": "all-linear"},
        "regex": {"target_modules": r"model\.layers\.0\..*_proj"},
        "some-layers": {"layers_to_transform": [1]},
        "patterns": {"rank_pattern": {"q_proj": 2}, "alpha_pattern": {"v_proj": 3}},
        "dropout": {"lora_dropout": 0.5},
        "saved-norm": {"modules_to_save": ["norm"]},
        "replication": {"layer_replication": [[0, 2], [1, 2]]},
        "replication-dora": {"layer_replication": [[0, 2], [0, 2]], "use_dora": True},
        "alora": {"alora_invocation_tokens": _INVOCATION},
        "qalora": {"use_qalora": True},
        "velora": {"velora_config": {"num_groups": 4}},
        "monteclora": {"monteclora_config": {}},
        "kasa": {"kasa_config": {}},
        "bdlora": {"use_bdlora": {"target_modules_bd_a": ["q_proj"], "target_modules_bd_b": ["v_proj"], "nblocks": 2}},
    }
    for init in ("gaussian", "pissa", "pissa_niter_32", "olora", "orthogonal", "eva", "mica", "nora"):
        options[f"init-{init}"] = {"init_lora_weights": init}
    cases |= {f"lora-{name}": Case("LORA", chosen) for name, chosen in options.items()}
    on_embeddings: dict[str, dict[str, Any]] = {
        "embeddings": {"target_modules": ["q_proj", "embed_tokens"]},
        "embeddings-dora": {"target_modules": ["embed_tokens"], "use_dora": True},
        "both-ends": {"target_modules": ["embed_tokens", "lm_head"]},
        "both-ends-kept-tied": {"target_modules": ["embed_tokens", "lm_head"], "ensure_weight_tying": True},
        "head-pissa": {"target_modules": ["lm_head"], "init_lora_weights": "pissa"},
        "saved-embeddings": {"modules_to_save": ["embed_tokens"]},
        "saved-head": {"modules_to_save": ["lm_head"]},
        "saved-kept-tied": {"modules_to_save": ["embed_tokens"], "ensure_weight_tying": True},
        "tokens": {"trainable_token_indices": _RARE},
        "head-tokens": {"trainable_token_indices": {"lm_head": _RARE}},
    }
    added = {
        "added-saved": Case(options={"modules_to_save": ["embed_tokens", "lm_head"]}),
        "added-resized": Case(),
        "added-targeted": Case(options={"target_modules": ["embed_tokens", "lm_head"]}),
        "added-tokens": Case(options={"trainable_token_indices": [_ENTRIES]}),
    }
    for base in ("llama", "tied", "gemma"):
        cases |= {f"lora-{name}-{base}": Case("LORA", chosen, base) for name, chosen in on_embeddings.items()}
        cases |= {
            f"lora-{name}-{base}": Case("LORA", one.options, base, adds_token=True) for name, one in added.items()
        }
    unsaved = {"save_embedding_layers": False}
    cases["lora-added-alone"] = Case("LORA", added["added-tokens"].options, "tied", adds_token=True, saving=unsaved)
    cases["trainable_tokens-tied"] = Case("TRAINABLE_TOKENS", base="tied")
    cases["lora-gpt2"] = Case("LORA", {"target_modules": ["c_attn", "wpe", "lm_head"]}, "gpt2")
    cases["lora-experts"] = Case("LORA", {"target_parameters": ["experts.gate_up_proj"]}, "moe")
    for task in ("SEQ_CLS", "TOKEN_CLS", "QUESTION_ANS", "FEATURE_EXTRACTION", None):
        targets = {"target_modules": ["query", "dense", "word_embeddings"]}
        cases[f"lora-bert-{task}".lower()] = Case("LORA", targets, "bert", task)
    cases["lora-llama-seq_cls"] = Case(task="SEQ_CLS")
    cases["lora-llama-feature_extraction"] = Case(task="FEATURE_EXTRACTION")
    cases["lora-t5"] = Case("LORA", {"target_modules": ["q", "v"]}, "t5", "SEQ_2_SEQ_LM")
    cases["lora-t5-tied-head"] = Case("LORA", {"target_modules": ["q", "lm_head"]}, "t5", "SEQ_2_SEQ_LM")
    cases["lily-bert"] = Case("LILY", {"target_modules": ["query"]}, "bert", "TOKEN_CLS")
    cases["lily-t5"] = Case("LILY", {"target_modules": ["q"]}, "t5", "SEQ_2_SEQ_LM")
    return cases


def make_adapter(case: Case, folder: Path) -> Path:
    """Save a base and an adapter whose weights are far from their start. Return the adapter's folder."""
    torch.manual_seed(0)
    kind, shape = _BASES[case.base]
    config = transformers.AutoConfig.for_model(kind, vocab_size=_ENTRIES, pad_token_id=0, **_SHAPE, **shape)
    loader = getattr(transformers, "AutoModel" + _TASKS[case.task or "FEATURE_EXTRACTION"])
    loader.from_config(config).save_pretrained(folder / "base")
    tokenizer = transformers.PreTrainedTokenizerFast(tokenizer_object=_TOKENIZER.backend_tokenizer, unk_token="[UNK]")
    tokenizer.save_pretrained(folder / "base")
    base = loader.from_pretrained(folder / "base")
    if case.adds_token:
        tokenizer.add_tokens(["heron"])
        base.resize_token_embeddings(len(tokenizer), mean_resizing=False)
    options = _NEEDED.get(case.kind, {}) | case.options
    if case.kind == "XLORA":
        experts = {str(number): str(make_adapter(Case(), folder / str(number))) for number in range(2)}
        options = {"hidden_size": 32, "adapters": experts}
        base.config.use_cache = False
    config_class = peft.PEFT_TYPE_TO_CONFIG_MAPPING[case.kind]
    if "target_modules" in config_class.__dataclass_fields__:
        options = {"target_modules": _ATTENTION} | options
    model = peft.get_peft_model(base, config_class(task_type=case.task, **options))
    for weight in model.parameters():
        if weight.requires_grad:
            weight.data += 0.1 * torch.randn_like(weight)
    model.save_pretrained(folder / "adapter", **case.saving)
    tokenizer.save_pretrained(folder / "adapter")
    return folder / "adapter"


def load_with_peft(case: Case, folder: Path) -> Any:
    torch.manual_seed(0)
    suffix = (_TASKS[case.task] or "ForFeatureExtraction") if case.task else ""
    return getattr(peft, f"AutoPeftModel{suffix}").from_pretrained(str(folder)).eval()


@torch.no_grad()
def compute_right(model: Any, tokenizer: Any, rows: Any, static: bool) -> tuple[np.ndarray, list[float]]:
    """Pool each row's vector from the model's forward pass, and add up its surprisal if the model has a head."""
    pooled = []
    bits = []
    for number, text in enumerate(TEXTS):
        encoded = tokenizer(text, return_offsets_mapping=True)
        ids = torch.tensor([encoded.input_ids])
        reader = model.get_encoder() if model.config.is_encoder_decoder else model
        output = reader(input_ids=ids, attention_mask=torch.ones_like(ids), output_hidden_states=True, use_cache=False)
        states = output.hidden_states[-1][0]
        if static:
            scale = math.sqrt(model.config.hidden_size) if model.config.model_type == "gemma" else 1
            states = model.get_input_embeddings()(ids)[0] / scale
        for row in (row for row in rows.to_pylist() if row["doc_index"] == number):
            own = [at for at, (a, b) in enumerate(encoded.offset_mapping) if row["start"] <= a < b <= row["end"]]
            pooled.append(states[own].mean(0).numpy())
            if "surprisal" in row:
                nats = sum(-output.logits[0, at - 1].log_softmax(-1)[ids[0, at]].item() for at in own)
                bits.append(nats / math.log(2))
    return np.array(pooled), bits


@torch.no_grad()
def _looks_ahead(model: Any) -> bool:
    """Tell whether the first token's logits depend on later tokens. Lily averages its routing over all of them."""
    one, other = (model(input_ids=torch.tensor([ids])).logits[0, 0] for ids in ([5, 6, 7], [5, 8, 9]))
    return not torch.allclose(one, other, atol=1e-5)


def judge(case: Case, folder: Path) -> tuple[str, str]:
    """Return a verdict, and what it rests on. The verdicts in capitals are failures."""
    with warnings.catch_warnings(action="ignore"):
        try:
            adapter = make_adapter(case, folder)
        except Exception as error:
            return "not built", f"peft cannot make it: {error!r}"[:160]
        return _judge_saved(case, adapter)


def _judge_saved(case: Case, adapter: Path) -> tuple[str, str]:
    tokenizer = transformers.PreTrainedTokenizerFast.from_pretrained(adapter)
    try:
        model = load_with_peft(case, adapter)
        ids = torch.tensor([[5, 6, 7]])
        (model.get_encoder() if model.config.is_encoder_decoder else model)(input_ids=ids, use_cache=False)
    except Exception:
        model = None
    may_refuse = model is None or model.active_peft_config.is_prompt_learning
    ways: dict[str, dict[str, Any]] = {"vectors": {}, "static": {"static": True}}
    if case.task == "CAUSAL_LM":
        ways["surprisal"] = {"surprisal": True}
    looks_ahead = not may_refuse and case.task == "CAUSAL_LM" and _looks_ahead(model)
    sources = {"from files": {"model": adapter}, "loaded": {"model": model, "tokenizer": tokenizer}}
    backends = []
    refusals = []
    for source, given in sources.items():
        for way, keys in ways.items() if given["model"] is not None else ():
            try:
                embedder = WordEmbedder(**given, **keys, bos=False, precision="fp32", device="cpu")
                rows = embedder.embed(TEXTS)
            except WordtableError as error:
                reason = str(error).splitlines()[0].replace(str(adapter), "it")
                if way == "surprisal" and looks_ahead:
                    continue
                if not may_refuse:
                    return "WRONGLY REFUSED", f"{way}, {source}: {reason}"
                refusals.append(reason)
                continue
            except Exception as error:
                return "TRACEBACK", f"{way}, {source}: {error!r}"[:200]
            if may_refuse:
                return "UNCHECKED", f"{way}, {source}: it gave vectors, and peft gave none to compare with"
            right, bits = compute_right(model, tokenizer, rows, way == "static")
            is_close = np.abs(vectors(rows) - right).max(axis=1) <= 1e-4 * np.linalg.norm(right, axis=1)
            if not is_close.all() or (bits and not np.allclose(rows["surprisal"], bits, atol=1e-3, rtol=1e-4)):
                return "WRONG", f"{way}, {source}"
            backends.append(embedder._load().backend)
    if refusals:
        return "refused", refusals[0]
    return "matches", f"{backends[0]}; no surprisal, since it looks ahead" if looks_ahead else backends[0]
