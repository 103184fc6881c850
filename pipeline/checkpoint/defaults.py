"""Resolving the model keys that are unset from what the checkpoint says: the BOS, the prompt and the letter case.

Only a new table or embedder resolves them. The code that loads a model takes its settings literally, so a table that
is resumed or updated with its recorded values is tokenized exactly as before.
"""

import inspect
import re
from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import transformers

from ..errors import Suggestion, WordtableError
from ..settings.schema import MODEL_RULES, ModelSettings, Settings
from .config import TRUST_CODE, is_causal, load_config
from .files import ModelFiles
from .prompts import read_prompt
from .tokenizer import find_tokenizer_files, load_plain_tokenizer, load_tokenizer, require_vocabulary
from .vocabulary import is_fast, list_special_tokens

if TYPE_CHECKING:
    import torch

_MARKUP = re.compile(r"\[.+\]|<.+>")
_LEAST_CAPITALIZED_SHARE = 0.02
# Options that need not show in the tokenizer: those of loading itself, and those that only some vocabularies need.
_LOADER_OPTIONS = (
    *("token", "use_auth_token", "revision", "cache_dir", "force_download", "local_files_only", "proxies", "use_fast"),
    *("do_lower_case", "fix_mistral_regex", "legacy"),
)


def resolve_model_keys(settings: Settings, model: "ModelFiles | torch.nn.Module", tokenizer: Any = None) -> Settings:
    """Fill in model.rules, model.bos, model.prefix and the letter case where they are unset. No weights are loaded.

    `tokenizer` is the caller's own, if any. A static run has no windows, and so gets neither a BOS nor a prompt.
    """
    wanted = replace(settings.model, rules=settings.model.rules or MODEL_RULES)
    if tokenizer is not None:
        require_vocabulary(tokenizer, type(tokenizer).__name__)
    if isinstance(model, ModelFiles):
        require_stated_trust(model, wanted)
        if tokenizer is None:
            wanted = replace(wanted, tokenizer_options=resolve_tokenizer_options(model, wanted.tokenizer_options))
    if settings.static:
        return replace(settings, model=wanted)

    files = model if isinstance(model, ModelFiles) else None
    for_texts = settings.unit == "text"
    if wanted.bos is None and _follows_library(files, wanted, for_texts):  # which adds no BOS
        wanted = replace(wanted, bos=False)
    if wanted.bos is None and settings.output.predictions:  # a classifier was trained on its tokenizer's own tokens
        wanted = replace(wanted, bos=False)
    if wanted.prefix is None:
        wanted = replace(wanted, prefix=read_prompt(files, wanted, "document" if for_texts else None))
    config = load_config(model) if isinstance(model, ModelFiles) else model.config
    needs_bos = wanted.bos is None and is_causal(config, own_code=_runs_own_model(model))
    checks_prefix = wanted.prefix and not wanted.special_tokens
    if tokenizer is None and (needs_bos or checks_prefix):
        assert isinstance(model, ModelFiles)
        tokenizer = load_tokenizer(model, wanted.tokenizer_options)
    if checks_prefix:
        _refuse_special_tokens(wanted.prefix or "", tokenizer)
    if needs_bos:
        wanted = replace(wanted, bos=not _starts_with_other_token(tokenizer))
    return replace(settings, model=wanted)


def _follows_library(files: ModelFiles | None, model: ModelSettings, for_texts: bool) -> bool:
    """Tell whether the model must read just the tokens that sentence-transformers would give it.

    The library has no vector for an inner layer of a plain checkpoint. There a causal model needs its BOS, or the
    state of the first piece would outweigh all the others.
    """
    if model.is_legacy:
        return for_texts
    if for_texts:
        return model.layers == (-1,) or bool(files and files.has_library_modules)
    return bool(files and files.message_config)


def require_stated_trust(files: ModelFiles, model: ModelSettings) -> None:
    """Refuse a checkpoint with its own model, config or tokenizer class until the settings say which class runs."""
    if model.trust_remote_code is not None:
        return
    classes = _list_own_classes(files)
    if classes:
        without = Suggestion("To run transformers' own classes instead", {"model.trust_remote_code": False})
        is_known_type = (files.base or files).read_json("config.json").get("model_type") in transformers.CONFIG_MAPPING
        raise WordtableError(
            f"{files.name} comes with its own Python code ({', '.join(classes)}), which wordtable does not run "
            "without your permission. The run has stopped, because transformers' own classes may give other vectors.",
            suggestions=[TRUST_CODE, without] if is_known_type else [TRUST_CODE],
        )


def resolve_tokenizer_options(files: ModelFiles, options: Mapping[str, Any] | None) -> dict[str, Any] | None:
    """Add do_lower_case where nothing states the case, and transformers' default does not suit the vocabulary.

    An option that the tokenizer would ignore is refused.
    """
    if options:
        _refuse_ignored_options(files, options)
    given = None if options is None else dict(options)
    source = find_tokenizer_files(files)
    stated = source.read_json("tokenizer_config.json") | (given or {})
    if "do_lower_case" in stated or files.lowercases or (source.folder / "tokenizer.json").is_file():
        return given
    tokenizer = load_plain_tokenizer(source, given or {})
    if not is_fast(tokenizer):
        return given
    entries = tokenizer.backend_tokenizer.get_vocab(with_added_tokens=False)
    should_lowercase = not has_capitals(entries)
    if _lowercases(tokenizer) == should_lowercase:
        return given
    resolved = (given or {}) | {"do_lower_case": should_lowercase}
    has_the_option = _lowercases(load_plain_tokenizer(source, resolved)) == should_lowercase
    return resolved if has_the_option else given


def has_capitals(entries: Iterable[str]) -> bool:
    """Tell whether a vocabulary is cased, in any script. Special tokens and a few stray capitals do not count."""
    lettered = [entry for entry in entries if entry.lower() != entry.upper() and not _MARKUP.fullmatch(entry)]
    capitalized = sum(entry != entry.lower() for entry in lettered)
    return capitalized > max(1, _LEAST_CAPITALIZED_SHARE * len(lettered))


def _refuse_ignored_options(files: ModelFiles, options: Mapping[str, Any]) -> None:
    """Refuse an option that has no effect, unless the tokenizer knows it. Values may be secret, and are not shown."""
    tokenizer = load_tokenizer(files, options)
    if "do_lower_case" in options and _lowercases(tokenizer) != bool(options["do_lower_case"]):
        raise WordtableError(
            f"The tokenizer of {files.name} ignores do_lower_case: its files decide the letter case.\n"
            "Take it out of model.tokenizer_options."
        )
    plain = load_plain_tokenizer(find_tokenizer_files(files), {})
    known = {*_LOADER_OPTIONS, *inspect.signature(type(plain).__init__).parameters}
    for name in options:
        if name in known or hasattr(plain, name):
            continue
        without = load_tokenizer(files, {other: value for other, value in options.items() if other != name})
        if not is_fast(tokenizer) or without.backend_tokenizer.to_str() == tokenizer.backend_tokenizer.to_str():
            raise WordtableError(
                f"The tokenizer of {files.name}, a {type(plain).__name__}, has no option {name}.\n"
                "Check its spelling, or take it out of model.tokenizer_options."
            )


def _lowercases(tokenizer: Any) -> bool:
    if not is_fast(tokenizer):
        return bool(tokenizer.tokenize("The") == tokenizer.tokenize("the"))
    normalizer = tokenizer.backend_tokenizer.normalizer
    return normalizer is not None and "A" not in normalizer.normalize_str("A")


def _list_own_classes(files: ModelFiles) -> list[str]:
    """List the classes in the checkpoint's own code that would load its config, weights or tokenizer."""
    classes = set()
    for config in (
        (files.base or files).read_json("config.json"),
        find_tokenizer_files(files).read_json("tokenizer_config.json"),
    ):
        auto_map = config.get("auto_map") or {}
        if isinstance(auto_map, list):  # the older form, of a slow and a fast tokenizer
            auto_map = {"AutoTokenizer": auto_map}
        for auto_class, names in auto_map.items():
            if auto_class.startswith(("AutoConfig", "AutoModel", "AutoTokenizer")):
                classes.update(names if isinstance(names, list) else [names])
    return sorted(name.rpartition(".")[2] for name in classes if name)


def _runs_own_model(model: "ModelFiles | torch.nn.Module") -> bool:
    if isinstance(model, ModelFiles):
        return model.trust_remote_code
    return not type(model).__module__.startswith("transformers.")


def _starts_with_other_token(tokenizer: Any) -> bool:
    """Tell whether the tokenizer opens every text with a special token that is not its BOS, as XGLM's does."""
    encoded = tokenizer("a", return_special_tokens_mask=True)
    is_opened = encoded["special_tokens_mask"][:1] == [1]
    return bool(is_opened and encoded["input_ids"][0] != tokenizer.bos_token_id)


def _refuse_special_tokens(prefix: str, tokenizer: Any) -> None:
    if spelled := [token for token in list_special_tokens(tokenizer) if token in prefix]:
        raise WordtableError(
            f"model.prefix={prefix!r} spells the special token {spelled[0]}, which would be read as ordinary text.\n"
            "The model's BOS token needs no prefix, because model.bos puts it before each window.",
            suggestions=[Suggestion("To read it as that token, in the corpus too", {"model.special_tokens": True})],
        )
