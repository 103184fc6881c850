"""A tiny random model of any architecture that transformers has, and its comparison with transformers' forward pass."""

import contextlib
import inspect
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from transformers.models.auto import modeling_auto

from wordtable import WordEmbedder, WordtableError, vectors
from wordtable.checkpoint.files import find_model
from wordtable.model.source import ModelSource
from wordtable.settings.schema import Settings

from .fixtures import make_tokenizer

TEXTS = [
    "Otters swim up the river at dawn, and sleep on the bank by noon.",
    "Yes.",
    "A heron waits.",
    "Cold water runs.",
]
_MOST_WEIGHTS = 120_000_000
_WIDTHS = """hidden_size d_model n_embd dim embed_dim emb_dim embedding_size embedding_dim word_embed_proj_dim d_embed
    true_hidden_size pooler_hidden_size projection_dim attention_hidden_size lru_width intra_bottleneck_size
    input_embedding_size output_embedding_size text_hidden_size out_hidden_size audio_hidden_size codebook_dim"""
_INNER = """intermediate_size d_ff ffn_dim encoder_ffn_dim decoder_ffn_dim hidden_dim n_inner d_inner dff dim_ff
    moe_intermediate_size ffn_hidden_size shared_expert_intermediate_size intermediate_size_mlp
    shared_intermediate_size expert_ffn_hidden_size dense_intermediate_size"""
_DEPTHS = """num_hidden_layers num_layers n_layer n_layers encoder_layers decoder_layers num_decoder_layers
    num_encoder_layers depth"""
_HEADS = """num_attention_heads num_heads n_head n_heads encoder_attention_heads decoder_attention_heads
    num_key_value_heads attention_heads linear_num_heads"""
_SMALL = {
    **dict.fromkeys(_WIDTHS.split(), 64),
    **dict.fromkeys(_INNER.split(), 96),
    **dict.fromkeys(_DEPTHS.split(), 4),
    **dict.fromkeys(_HEADS.split(), 2),
    **dict.fromkeys(["head_dim", "d_kv", "d_head", "dim_head", "kv_channels", "global_head_dim"], 32),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "moe_num_experts", "mamba_n_heads"], 4),
    **dict.fromkeys(["num_experts_per_tok", "moe_topk", "moe_k"], 2),
    **dict.fromkeys(["n_group", "topk_group", "first_k_dense_replace", "mamba_n_groups", "n_groups"], 1),
    **dict.fromkeys(["rotary_dim", "mamba_d_state", "state_size", "mamba_chunk_size", "chunk_size"], 16),
    **dict.fromkeys(
        ["vocab_size", "vocab_size_per_layer_input", "src_vocab_size", "tgt_vocab_size", "entity_vocab_size"], 256
    ),
    "num_kv_shared_layers": 0,
    "n_shared_experts": 1,
    "mamba_d_head": 32,
    "mamba_d_ssm": 128,
}
_NEEDED = (
    "vocab_size",
    "n_routed_experts",
    "num_experts_per_tok",
    "n_shared_experts",
    "num_experts",
    "head_dim",
    "num_key_value_heads",
)


def list_architectures() -> list[str]:
    """List the model types whose base model takes input_ids."""
    found = []
    for kind, name in modeling_auto.MODEL_MAPPING_NAMES.items():
        with contextlib.suppress(Exception):  # it needs a library that is not installed
            model = getattr(transformers, name if isinstance(name, str) else name[0])
            if "input_ids" in inspect.signature(model.forward).parameters:
                found.append(kind)
    return sorted(found)


def _shrink(values: dict[str, Any], skipped: tuple[str, ...]) -> dict[str, Any]:
    small = {}
    depth = values.get("num_hidden_layers") or values.get("num_layers")
    for name, value in values.items():
        if isinstance(value, dict) and name.endswith(("config", "encoder", "decoder")):
            value = _shrink(value, skipped)
        elif name == "per_layer_config" or name in skipped:
            value = value if name in skipped or not value else {at: one for at, one in value.items() if int(at) < 4}
        elif name in ("rope_parameters", "rope_scaling") and isinstance(value, dict) and "mrope" in skipped:
            half = int(16 * value.get("partial_rotary_factor", 1))
            value = value | {"mrope_section": [half // 2, half // 4, half // 4]}
        elif name in _SMALL and (type(value) is int or (value is None and name in _NEEDED and "unset" not in skipped)):
            value = _SMALL[name]
        elif name == "max_position_embeddings" and type(value) is int and 0 < value < 128:
            value = 128
        elif name == "pad_token_id" and value is None:
            value = 0
        elif type(value) is int and name.endswith(("token_id", "token_index")) and value > 255:
            value = 0 if name.startswith("pad") else 250
        elif isinstance(value, list) and len(value) == depth and "num_hidden_layers" not in skipped:
            value = [*value[:3], value[-1]] if len(value) > 3 else (value * 4)[:4]
        small[name] = value
    return small


def make_tiny(kind: str, folder: Path) -> Any:
    """Save a small model that runs, trying ever milder ways to shrink it. Return None if there is none."""
    ways = [
        (),
        ("head_dim",),
        ("mrope",),
        ("unset",),
        tuple(_DEPTHS.split()),
        (*_HEADS.split(), *_WIDTHS.split(), "head_dim", "mamba_n_heads", "mamba_d_head"),
    ]
    saved = None
    for skipped in ways:
        with contextlib.suppress(Exception):
            default = transformers.AutoConfig.for_model(kind)
            config = type(default).from_dict(_shrink(default.to_dict(), skipped))
            with torch.device("meta"):
                if transformers.AutoModel.from_config(config).num_parameters() > _MOST_WEIGHTS:
                    continue
            torch.manual_seed(0)
            model = transformers.AutoModel.from_config(config, dtype=torch.float32).eval()
            model.save_pretrained(folder)
            for part in model.modules():
                if hasattr(getattr(part, "config", None), "use_cache"):
                    part.config.use_cache = False
            saved = model
            if run_forward(model, [2, 5, 6, 7, 8, 3]) is not None:
                break
    if saved is not None:
        tokenizer = make_tokenizer()
        special = {"unk_token": "[UNK]", "pad_token": "[PAD]"}
        transformers.PreTrainedTokenizerFast(tokenizer_object=tokenizer.backend_tokenizer, **special).save_pretrained(
            folder
        )
    return saved


def run_forward(model: Any, ids: list[int]) -> np.ndarray | None:
    """Return the last hidden states of the whole model, its encoder or its text side, whichever reads text alone."""
    parts = [model.get_encoder()] if getattr(model.config, "is_encoder_decoder", False) else [model]
    parts += [
        part for name, part in model.named_modules() if name.endswith(("language_model", "text_model", "text_encoder"))
    ]
    for part in parts:
        with contextlib.suppress(Exception), torch.no_grad():
            inputs = {"input_ids": torch.tensor([ids]), "attention_mask": torch.ones(1, len(ids), dtype=torch.long)}
            output = part(**inputs, output_hidden_states=True)
            states = output.hidden_states[-1]
            states = output.last_hidden_state if isinstance(states, tuple) or states.ndim > 3 else states
            if states.ndim == 3 and len(states) == 1 and states.shape[1] >= len(ids) and states.isfinite().all():
                return states[0, : len(ids)].numpy()
    return None


def judge(kind: str, folder: Path) -> tuple[str, str]:
    """Return a verdict, and what it rests on. The verdicts in capitals are failures."""
    model = make_tiny(kind, folder)
    if model is None:
        return "not built", "no small model of it could be made"
    encoded = [make_tokenizer()(text, return_offsets_mapping=True) for text in TEXTS]
    right = [run_forward(model, one.input_ids) for one in encoded]
    try:
        embedder = WordEmbedder(folder, bos=False, precision="fp32", device="cpu")
        runs = [[embedder.embed([text]) for text in TEXTS], [embedder.embed(TEXTS)]]
    except WordtableError as error:
        return "refused" if right[0] is None else "WRONGLY REFUSED", str(error).splitlines()[0].replace(
            str(folder), kind
        )
    except Exception as error:
        return "TRACEBACK", repr(error)[:200]
    if any(states is None for states in right):
        return "UNCHECKED", "it gave vectors, and transformers' forward pass gave none to compare with"
    pooled = [
        states[
            [at for at, (start, end) in enumerate(one.offset_mapping) if row["start"] <= start < end <= row["end"]]
        ].mean(axis=0)
        for states, one, rows in zip(right, encoded, runs[0], strict=True)
        for row in rows.select(["start", "end"]).to_pylist()
    ]
    for tables, how in zip(runs, ("alone", "in a batch"), strict=True):
        found = np.concatenate(list(map(vectors, tables)))
        if (
            found.shape != np.shape(pooled)
            or (np.abs(found - pooled).max(axis=1) > 1e-4 * np.linalg.norm(pooled, axis=1)).any()
        ):
            return "WRONG", how
    fault = _check_plan(folder)
    if fault:
        return "WRONGLY REFUSED", f"in a plan: {fault}"
    return "matches", embedder._load().backend


def _check_plan(folder: Path) -> str | None:
    """Return a refusal of the check without weights, for settings that the loaded model takes."""
    settings = Settings()
    try:
        ModelSource(find_model(str(folder), weights=False), settings).check_settings(settings)
    except WordtableError as error:
        return str(error).splitlines()[0]
    return None
