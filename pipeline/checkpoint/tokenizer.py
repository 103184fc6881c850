"""Loading the tokenizer that a model's folder holds. Every stage does it here.

transformers rebuilds a tokenizer from its class, and may take the class and its defaults from the model's type. Where
the result splits text otherwise than tokenizer.json does, the file wins.
"""

import logging
from collections.abc import Mapping
from typing import Any

import transformers
from tokenizers import Tokenizer, models, normalizers, pre_tokenizers

from ..errors import WordtableError
from .config import LoadError, loading
from .files import ModelFiles
from .vocabulary import is_fast

log = logging.getLogger(__name__)

# Packages of slow tokenizers that need a dictionary beside them.
_PACKAGES = {"fugashi": "fugashi ipadic unidic-lite", "sudachipy": "sudachipy sudachidict-core"}
_TEXTS = ["Hello, WORLD: it's Oxford (1,234.5)", "café-42 naïve Über", "東京 Москва ภาษา", "x_y = [a+b]/2; don't!"]
_ENTRIES_TRIED = 300
# Options in tokenizer_config.json that have always overruled tokenizer.json.
_NORMALIZER_OPTIONS = {
    "do_lower_case": "lowercase",
    "strip_accents": "strip_accents",
    "tokenize_chinese_chars": "handle_chinese_chars",
}
_TEMPLATE_OPTIONS = {"add_bos_token", "add_eos_token", "src_lang", "language"}


def load_tokenizer(files: ModelFiles, options: Mapping[str, Any] | None = None) -> Any:
    """Load the tokenizer. `options` is model.tokenizer_options."""
    source = find_tokenizer_files(files)
    options = dict(options or {})
    plain = load_plain_tokenizer(source, {})
    tokenizer = load_plain_tokenizer(source, options) if options else plain
    if not is_fast(tokenizer):
        if files.lowercases:
            raise WordtableError(
                f"{files.name} asks for lower case in its {files.transformer_config_name}, which needs a fast "
                "tokenizer.\nSet do_lower_case in its tokenizer_config.json instead."
            )
        return tokenizer
    stated = source.read_json("tokenizer_config.json")
    if (source.folder / "tokenizer.json").is_file() and _is_overridden(plain, source, stated):
        log.info(
            "transformers rebuilds the tokenizer of %s as a %s, which splits text differently. "
            "Its tokenizer.json is used as it is.",
            *(files.name, type(plain).__name__),
        )
        tokenizer = _wrap(_read_file(source, tokenizer, stated | options), tokenizer)
    if files.lowercases:
        backend = tokenizer.backend_tokenizer
        backend.normalizer = normalizers.Sequence([normalizers.Lowercase(), *filter(None, [backend.normalizer])])
        log.info("%s reads its text in lower case, as its %s asks.", files.name, files.transformer_config_name)
    if language := getattr(tokenizer, "src_lang", None):
        if isinstance(language, str) and not _knows_language(tokenizer):
            raise WordtableError(f"{files.name} has no language {language}. Check model.tokenizer_options.")
        log.info("The text is read as %s. 'model.tokenizer_options={src_lang:CODE}' names another language.", language)
    return tokenizer


def find_tokenizer_files(files: ModelFiles) -> ModelFiles:
    """Find the checkpoint that holds the tokenizer. An adapter without one uses that of what it lies on."""
    for one in (files, *reversed(files.inner)):
        if any((one.folder / name).is_file() for name in ("tokenizer.json", "tokenizer_config.json")):
            return one
    return files.base or files


def require_vocabulary(tokenizer: Any, name: str) -> None:
    """Refuse a tokenizer of the special tokens alone, which transformers makes when it lacks the files."""
    if not isinstance(tokenizer, transformers.PreTrainedTokenizer) and not is_fast(tokenizer):
        raise WordtableError(f"{name} is a {type(tokenizer).__name__}, not a transformers tokenizer.")
    size = tokenizer.backend_tokenizer.get_vocab_size() if is_fast(tokenizer) else len(tokenizer)
    if size <= len(set(tokenizer.all_special_ids)) + 1:
        raise WordtableError(f"{name} has no vocabulary file.\nCopy the model's tokenizer files into its folder.")


def stop_sampling(backend: Tokenizer) -> None:
    """Turn off BPE's dropout and Unigram's sampling, which are for training and give other pieces on each call."""
    model: Any = backend.model
    if isinstance(model, models.BPE):
        model.dropout = None
    elif getattr(model, "alpha", None) is not None:
        model.alpha = None


def load_plain_tokenizer(files: ModelFiles, options: Mapping[str, Any]) -> Any:
    """Load the tokenizer as transformers builds it."""
    try:
        with loading(files, "tokenizer") as trust:
            tokenizer = transformers.AutoTokenizer.from_pretrained(files.folder, **{**options, **trust})
    except LoadError as error:
        advice = "Check model.tokenizer_options." if options else "Check that the model has all its tokenizer's files."
        if packages := _list_missing_packages(error.__context__):
            advice = f"Install what it needs: pip install {packages}"
        raise WordtableError(f"{error.args[0]}\n{advice}") from None
    require_vocabulary(tokenizer, files.name)
    if is_fast(tokenizer):
        stop_sampling(tokenizer.backend_tokenizer)
    return tokenizer


def _list_missing_packages(error: BaseException | None) -> str:
    """Name the package whose import has failed. transformers raises an error of its own in that one's place."""
    while error and not (isinstance(error, ImportError) and error.name):
        error = error.__context__
    name = getattr(error, "name", "").partition(".")[0]
    return _PACKAGES.get(name, name)


def _knows_language(tokenizer: Any) -> bool:
    """Tell whether the language has a token. One that lacks it is silently read as the unknown token."""
    return tokenizer.unk_token_id not in tokenizer.backend_tokenizer.encode("").ids


def _read_file(files: ModelFiles, loaded: Any, stated: Mapping[str, Any]) -> Tokenizer:
    """Read tokenizer.json, with the options and the added tokens that the files beside it state."""
    with loading(files, "tokenizer.json"):
        own = Tokenizer.from_file(str(files.folder / "tokenizer.json"))
    stop_sampling(own)
    own.no_truncation()
    own.no_padding()
    if isinstance(own.normalizer, normalizers.BertNormalizer):
        for option in _NORMALIZER_OPTIONS.keys() & stated.keys():
            setattr(own.normalizer, _NORMALIZER_OPTIONS[option], stated[option])
    if isinstance(own.pre_tokenizer, pre_tokenizers.ByteLevel) and stated.get("add_prefix_space") is not None:
        own.pre_tokenizer.add_prefix_space = stated["add_prefix_space"]
    if _TEMPLATE_OPTIONS & stated.keys():
        own.post_processor = loaded.backend_tokenizer.post_processor
    added = sorted(loaded.backend_tokenizer.get_added_tokens_decoder().items())
    known = {token.content for token in own.get_added_tokens_decoder().values()}
    own.add_tokens([token for _, token in added if token.content not in known])
    return own


def _is_overridden(loaded: Any, files: ModelFiles, stated: Mapping[str, Any]) -> bool:
    """Compare the two on mixed text, on entries from all over the vocabulary, and on its last entries."""
    if type(loaded).__module__.startswith("transformers_modules"):  # the model's own class is its tokenizer
        return False
    own = _read_file(files, loaded, stated)
    theirs = loaded.backend_tokenizer
    theirs.no_truncation()
    theirs.no_padding()
    size = own.get_vocab_size()
    numbers = [*range(0, size, size // _ENTRIES_TRIED + 1), *range(max(size - _ENTRIES_TRIED, 0), size)]
    words = filter(str.isalnum, (own.decode([number]).strip() for number in numbers))
    return any(_try_ids(own, text) != _try_ids(theirs, text) for text in [*_TEXTS, *(f"a {word}" for word in words)])


def _try_ids(tokenizer: Tokenizer, text: str) -> list[int] | None:
    try:
        return list(tokenizer.encode(text).ids)
    except Exception:  # it has no unknown token; the library raises nothing more specific
        return None


def _wrap(backend: Tokenizer, loaded: Any) -> Any:
    roles = {role: str(token) for role, token in loaded.special_tokens_map.items() if isinstance(token, str)}
    kept = ("model_max_length", "model_input_names", "padding_side", "truncation_side", "chat_template")
    wrapped = transformers.PreTrainedTokenizerFast(
        tokenizer_object=backend, **roles, **{name: getattr(loaded, name) for name in kept}
    )
    wrapped.backend_tokenizer.post_processor = backend.post_processor
    return wrapped
