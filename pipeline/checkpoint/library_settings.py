"""The keys in sentence-transformers' config files. Each is applied, is known to be harmless, or is refused by name."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any, Literal

from ..errors import Suggestion, WordtableError
from .files import ModelFiles
from .layout import LIBRARY_CONFIG, MODULES, TOKEN_EMBEDDINGS, Module

# What a whole text is embedded as, by the library's own names. A run for words has no task.
Task = Literal["document", "query"]

_LIBRARY_KEYS = {
    *("prompts", "default_prompt_name", "truncate_dim", "model_type"),
    *("__version__", "requirements", "similarity_fn_name"),  # harmless
    *("activation_fn", "max_active_dims"),  # for the heads of rerankers and sparse encoders, which do not run
}
# PyLate's keys for retrieval with a vector for each token. A table of words has no queries or documents to mark.
_RETRIEVAL_KEYS = {
    *("query_prefix", "document_prefix", "query_length", "document_length"),
    *("do_query_expansion", "attend_to_expansion_tokens", "skiplist_words"),
}
_MODULE_KEYS = {"idx", "name", "path", "type", "kwargs"}
_TRANSFORMER_KEYS = {
    *("max_seq_length", "query_length", "document_length", "do_lower_case"),
    *("transformer_task", "modality_config", "module_output_name"),  # see `_list_other_outputs`
    *("backend", "unpad_inputs"),  # harmless
}
_MODEL_OPTIONS = {"trust_remote_code", "dtype", "torch_dtype", "attn_implementation", "use_safetensors"}
_TOKENIZER_OPTIONS = {"trust_remote_code", "model_max_length", "padding_side", "truncation_side"}
_CONFIG_OPTIONS = {"trust_remote_code", "use_cache"}
# The keys that hold options for transformers, with the options that are applied or harmless.
_OPTIONS = {
    "model_args": _MODEL_OPTIONS,
    "model_kwargs": _MODEL_OPTIONS,
    "tokenizer_args": _TOKENIZER_OPTIONS,
    "processor_kwargs": _TOKENIZER_OPTIONS,
    "config_args": _CONFIG_OPTIONS,
    "config_kwargs": _CONFIG_OPTIONS,
}
_CALL_OPTIONS = {"max_length", "truncation", "return_tensors"}  # of processing_kwargs
_TEXT_SECTIONS = ("chat_template", "common", "text")  # of processing_kwargs. The first that has an option decides
# Arguments of `apply_chat_template` that change the tokenizing. Any other goes to the template.
_TOKENIZING_ARGUMENTS = {"padding", "tokenize", "tokenizer_kwargs", "return_dict", "return_assistant_tokens_mask"}
_LAST_LAYER = {"method": "forward", "method_output_name": "last_hidden_state"}


def list_unknown_keys(config: Mapping[str, Any], known: Collection[str]) -> list[str]:
    """List the keys that are not known, except for those that are null, false or empty."""
    return sorted(key for key, value in config.items() if key not in known and not _is_empty(value))


def refuse_unapplied_settings(files: ModelFiles, task: Task | None, depth: int, wants_output: bool) -> None:
    """Refuse a checkpoint with a setting that would be ignored.

    `wants_output` says that the run is for the checkpoint's own output, and not for chosen layers of its transformer.
    """
    for file, key in _list_unapplied(files, task):
        raise WordtableError(
            f"{files.name} sets {key} in its {file}, which wordtable cannot apply, so the vectors could differ from "
            "those of sentence-transformers.\nChoose another model. If the setting does not matter to you, remove it "
            "from a copy of the checkpoint."
        )
    if wants_output and files.model_type not in ("CrossEncoder", "SparseEncoder"):
        for setting in _list_other_outputs(files, task):
            own_layer = Suggestion("To read the transformer's last layer instead", {"model.layers": [depth]})
            raise WordtableError(
                f"{files.name} has {setting}. wordtable cannot give that output.", suggestions=[own_layer]
            )


def read_longest_input(files: ModelFiles | None, tokenizer: Any, task: Task | None) -> int:
    """Return the number of tokens at which the library would truncate a text."""
    config = files.transformer_config if files else {}
    stated = [config.get("max_seq_length"), min(tokenizer.model_max_length, 1 << 30)]
    if files and not files.is_legacy:
        processing = config.get("processing_kwargs") or {}
        sections = [name for name in _TEXT_SECTIONS if name != "chat_template" or files.message_config]
        tokenizer_options = config.get("tokenizer_args") or config.get("processor_kwargs") or {}
        stated = [
            *((processing.get(name) or {}).get("max_length") for name in sections),
            config.get(f"{task}_length"),
            tokenizer_options.get("model_max_length"),
            *stated,
        ]
    return int(next(filter(None, stated)))


def read_template_arguments(files: ModelFiles | None) -> dict[str, Any]:
    """Return what the checkpoint passes to its chat template, such as add_generation_prompt."""
    processing = (files.transformer_config.get("processing_kwargs") if files else None) or {}
    arguments = processing.get("chat_template") or {}
    return {name: value for name, value in arguments.items() if name not in {*_CALL_OPTIONS, "restore_suffix"}}


def _is_empty(value: Any) -> bool:
    return value is None or value is False or value in ("", [], {})


def _list_unapplied(files: ModelFiles, task: Task | None) -> Iterator[tuple[str, str]]:
    """Yield the file and the name of each setting that is neither applied nor harmless."""
    library = files.read_json(LIBRARY_CONFIG)
    for key in list_unknown_keys(library, _LIBRARY_KEYS if task else _LIBRARY_KEYS | _RETRIEVAL_KEYS):
        yield LIBRARY_CONFIG, key
    for entry in files.read_json(MODULES):
        if (entry.get("path") or "") == files.subfolder:
            yield from ((MODULES, key) for key in list_unknown_keys(entry, _MODULE_KEYS))

    file, config = files.transformer_config_name, files.transformer_config
    known = {*_TRANSFORMER_KEYS, *_OPTIONS, "processing_kwargs"}
    if task != "query":
        known.add("query_expansion")
    yield from ((file, key) for key in list_unknown_keys(config, known))
    # An option that is false is not harmless, since transformers' own default may be true.
    for key, options in _OPTIONS.items():
        yield from ((file, f"{key}.{name}") for name in _list_stated(config.get(key)) if name not in options)
    for section, options in (config.get("processing_kwargs") or {}).items():
        for name in _list_stated(options) if section not in ("image", "audio", "video") else ():
            if not _is_known_call_option(section, name, options[name]):
                yield file, f"processing_kwargs.{section}.{name}"
    for name, modality in _select_text_modality(files).items():
        for key in list_unknown_keys(modality, {*_LAST_LAYER, "format"}):
            yield file, f"modality_config.{name}.{key}"


def _list_stated(options: Mapping[str, Any] | None) -> list[str]:
    return [name for name, value in (options or {}).items() if value is not None]


def _is_known_call_option(section: str, name: str, value: Any) -> bool:
    if section == "chat_template":
        return name not in _TOKENIZING_ARGUMENTS
    is_harmless = name in ("padding", "padding_side", "pad_to_multiple_of", "logits_to_keep")  # padding is masked
    return section in _TEXT_SECTIONS and (
        name in _CALL_OPTIONS or is_harmless or (name == "add_special_tokens" and value is True)
    )


def _select_text_modality(files: ModelFiles) -> dict[str, Any]:
    """Return the one entry of modality_config by which the library reads text."""
    name = "message" if files.message_config else "text"
    modalities = files.transformer_config.get("modality_config") or {"text": _LAST_LAYER}
    return {name: modalities.get(name) or {}}


def _list_other_outputs(files: ModelFiles, task: Task | None) -> Iterator[str]:
    """Describe each setting by which the checkpoint's output does not come from its transformer's last layer."""
    file, config = files.transformer_config_name, files.transformer_config
    expected = {"transformer_task": "feature-extraction", "module_output_name": TOKEN_EMBEDDINGS}
    for key, value in expected.items():
        if (config.get(key) or value) != value:
            yield f"{key}={config[key]} in its {file}"
    for name, modality in _select_text_modality(files).items():
        for key, value in _LAST_LAYER.items():
            if modality.get(key) not in (value, [value]):
                yield f"modality_config.{name}.{key}={modality.get(key)} in its {file}"
    if task and files.model_type != "SentenceTransformer":
        yield f"model_type={files.model_type} in its {LIBRARY_CONFIG}"
    for entry in list(files.read_json(MODULES))[:1]:
        module = Module(entry.get("type", ""), None)
        if module.kind is None or (task and module.kind not in ("Transformer", "Router", "Asym")):
            yield f"the input module {module.type} in its {MODULES}"
