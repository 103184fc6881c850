"""Loads an existing tokenizer from whatever the user has: a hub name, a folder, or a single file."""

import json
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cache
from pathlib import Path
from typing import Any

from tokenizers import Tokenizer

from ...checkpoint.files import ModelFiles, find_checkpoint, find_model
from ...checkpoint.vocabulary import is_fast
from ...errors import WordtableError, cause
from ...settings.schema import ModelSettings, Settings
from ...settings.tokenizers import TokenizerSettings
from ...storage.hub import Hub
from ..bundle import ROLES, Bundle, TrainingRecord
from ..save.folder import TRAINING_KEY
from .json_file import read_json
from .rank_files import from_rank_file, is_rank_file
from .sentence_piece import from_sentencepiece
from .special_tokens import guess_roles
from .stated_keys import find_unmet_keys, refuse_unused_options, require_stated_keys
from .vocab_files import from_vocab_json, from_vocab_txt

_PLAIN_CLASSES = ("PreTrainedTokenizerFast", "TokenizersBackend")  # the classes that do not rebuild tokenizer.json
_OPTIONS = ("model_max_length", "model_input_names", "padding_side", "truncation_side", "chat_template")
_CONFIG_NAMES = {"lowercase": "do_lower_case", "strip_accents": "strip_accents", "add_prefix_space": "add_prefix_space"}


@dataclass(frozen=True)
class Source:
    """A loaded tokenizer, and what is known about the files that it came from."""

    bundle: Bundle
    ids: Callable[[list[str]], list[list[int]]]  # the source's own answer for some texts, without special tokens
    notes: list[str] = field(default_factory=list)
    is_bare: bool = False  # the settings filled in what its files leave open
    reader: str = "the source"  # whose answer `ids` is
    folder: Path | None = None  # where its tokenizer.json and tokenizer_config.json lie
    is_ranks: bool = False  # it came from a rank file of tiktoken's


def load_source(settings: Settings) -> Source:
    """Load tokenizer.path, or else the tokenizer of model.name."""
    source = _find_and_load(settings)
    if settings.tokenizer.split_pattern and not source.is_ranks:
        raise WordtableError(
            "tokenizer.split_pattern is for tiktoken's rank files, and tokenizer.path is not one. Leave the key out."
        )
    return source


def _find_and_load(settings: Settings) -> Source:
    wanted = settings.tokenizer
    if not wanted.path:
        return load_from_model(find_checkpoint(settings.model, weights=False), settings)
    path = Path(wanted.path).expanduser()
    if path.is_file():
        return _load_plain_file(path, settings)
    if not path.exists() and (path.suffix in (".json", ".txt", ".model") or wanted.path.startswith((".", "/", "~"))):
        raise WordtableError(f"tokenizer.path={wanted.path} does not exist. Give a file, a folder or a hub name.")
    trust = bool(settings.model.trust_remote_code)
    files = find_model(wanted.path, wanted.revision, weights=False, trust_remote_code=trust, hub=Hub("tokenizer.path"))
    return _load_folder(files, settings)


def load_from_model(files: ModelFiles, settings: Settings) -> Source:
    """Load a model's tokenizer as `extract` loads it. Without a tokenizer.json, the keys may say how to read it."""
    wanted = settings.tokenizer
    options = settings.model.tokenizer_options
    source = _load_checkpoint(files, settings.model)
    unmet = find_unmet_keys(source.bundle.tokenizer, wanted).keys() & _CONFIG_NAMES.keys()
    if unmet and not (files.folder / "tokenizer.json").is_file():
        stated = {name: getattr(wanted, key) for key, name in _CONFIG_NAMES.items() if getattr(wanted, key) is not None}
        source = _load_checkpoint(files, replace(settings.model, tokenizer_options=stated | (options or {})))
    require_stated_keys(source.bundle.tokenizer, wanted, files.name)
    return source


def _load_checkpoint(files: ModelFiles, model: ModelSettings) -> Source:
    """Load tokenizer.json itself where transformers would take it unchanged, and else go through transformers."""
    options = model.tokenizer_options
    config = _read_config(files.folder)
    tokenizer_json = files.folder / "tokenizer.json"
    if tokenizer_json.is_file():
        source = _load_tokenizer_json(tokenizer_json, config)  # always, because it explains a broken file better
        is_rebuilt = config.get("tokenizer_class") not in _PLAIN_CLASSES or "auto_map" in config
        if not (is_rebuilt or options or files.lowercases):
            return source
    from ...checkpoint.defaults import require_stated_trust, resolve_tokenizer_options
    from ...checkpoint.tokenizer import load_tokenizer

    require_stated_trust(files, model)
    loaded = load_tokenizer(files, resolve_tokenizer_options(files, options))
    if not is_fast(loaded):
        raise WordtableError(
            f"{files.name} has only a {type(loaded).__name__}, which is written in Python and cannot be saved as a "
            "tokenizer.json.\nThe stages extract, types and vocab take it as it is."
        )
    roles = {role: str(getattr(loaded, role)) for role in ROLES if getattr(loaded, role)}
    saved = _pick_options({name: getattr(loaded, name) for name in _OPTIONS})
    tokenizer = Tokenizer.from_str(loaded.backend_tokenizer.to_str())
    _disable_limits(tokenizer)
    bundle = Bundle(tokenizer, roles, saved)
    return Source(bundle, lambda texts: loaded(texts, add_special_tokens=False, verbose=False)["input_ids"])


def _load_folder(files: ModelFiles, settings: Settings) -> Source:
    """Load a folder as a model's if its configs say enough, and else by the one tokenizer file in it."""
    folder = files.folder
    config = _read_config(files.folder)
    names = {path.name for path in folder.iterdir()}
    has_class = "tokenizer_class" in config
    if "tokenizer.json" in names and not has_class and "config.json" not in names:
        return _load_plain_file(folder / "tokenizer.json", settings)
    leaves_case_open = "vocab.txt" in names and "tokenizer.json" not in names and "do_lower_case" not in config
    if has_class or ("config.json" in names and not leaves_case_open):
        return load_from_model(files, settings)
    for pattern in ("vocab.txt", "vocab.json", "*-vocab.txt", "*-vocab.json", "*.model", "*.spm", "*.tiktoken"):
        found = sorted(folder.glob(pattern))
        if found:
            if len(found) > 1:
                raise WordtableError(f"{folder} holds both {found[0].name} and {found[1].name}. Name the file itself.")
            return _load_plain_file(found[0], settings)
    raise WordtableError(
        f"tokenizer.path={files.name} holds no tokenizer.\n"
        "It needs a tokenizer.json, a vocab.txt, a vocab.json with merges.txt, or a SentencePiece model."
    )


def _load_plain_file(path: Path, settings: Settings) -> Source:
    """Load a file without transformers, and refuse the keys that cannot be obeyed."""
    refuse_unused_options(settings.model.tokenizer_options, path.name)
    source = _load_file(path, settings.tokenizer)
    require_stated_keys(source.bundle.tokenizer, settings.tokenizer, str(path))
    return source


def _load_file(path: Path, wanted: TokenizerSettings) -> Source:
    """Load a single file with the reader that its name calls for."""
    if is_rank_file(path):
        tokenizer, notes = from_rank_file(path, wanted)
        reader = f"{path.name}, read as above,"
        return Source(Bundle(tokenizer, {}), _make_id_reader(tokenizer), notes, reader=reader, is_ranks=True)
    if path.suffix in (".model", ".spm"):
        tokenizer, roles, reader = from_sentencepiece(path)
        return Source(Bundle(tokenizer, guess_roles(tokenizer) | roles), reader.encode, reader="SentencePiece")
    if path.name.endswith("merges.txt"):
        merges = path
        path = merges.with_name(merges.name.removesuffix("merges.txt") + "vocab.json")
        if not path.is_file():
            raise WordtableError(f"{merges} has no {path.name} beside it, which holds the ids. Put it there.")
    if path.suffix == ".json":
        if path.name == "tokenizer.json" or isinstance(read_json(path).get("model"), dict):
            return _load_tokenizer_json(path, _read_config(path.parent) if path.name == "tokenizer.json" else {})
        merges = path.with_name(path.name.rpartition("vocab.json")[0] + "merges.txt")
        tokenizer, notes = from_vocab_json(path, merges, _fill_from_config(wanted, path.parent))
    else:
        tokenizer, notes = from_vocab_txt(path, _fill_from_config(wanted, path.parent))
    roles = guess_roles(tokenizer)
    tokenizer.add_special_tokens(list(dict.fromkeys(roles.values())))
    # A vocabulary alone gives no ids, so it cannot show a wrong choice. A tokenizer.json beside it can.
    tokenizer_json = path.with_name("tokenizer.json")
    if tokenizer_json.is_file():
        beside = cache(lambda: _load_tokenizer_json(tokenizer_json, {}))
        reader = f"the tokenizer.json beside {path.name}"
        return Source(Bundle(tokenizer, roles), lambda texts: beside().ids(texts), notes, is_bare=True, reader=reader)
    return Source(
        Bundle(tokenizer, roles), _make_id_reader(tokenizer), notes, is_bare=True, reader=f"{path.name}, read as above,"
    )


def _fill_from_config(wanted: TokenizerSettings, folder: Path) -> TokenizerSettings:
    """Take the keys that are unset from a tokenizer_config.json beside the vocabulary."""
    config = _read_config(folder)
    unset = [key for key in _CONFIG_NAMES if getattr(wanted, key) is None]
    stated: dict[str, Any] = {key: config.get(_CONFIG_NAMES[key]) for key in unset}
    return replace(wanted, **stated)


def _load_tokenizer_json(path: Path, config: dict[str, Any]) -> Source:
    spec = read_json(path)
    text = json.dumps(spec)
    try:
        tokenizer = Tokenizer.from_str(text)
    except BaseException as error:
        # The library raises a bare Exception, or panics with a class that cannot be imported.
        if type(error).__name__ not in ("Exception", "PanicException"):
            raise
        raise WordtableError(
            f"{path} is broken: it is JSON, but not a tokenizer ({cause(error)}).\n"
            "Fetch or save it again, or convert the vocab.txt or vocab.json that came with it."
        ) from None
    bounds = " and ".join(part for part in ("truncation", "padding") if spec.get(part))
    notes = [f"Turned off the {bounds} that {path.name} applied to every text."] if bounds else []
    _disable_limits(tokenizer)
    vocabulary = tokenizer.get_vocab()
    if not vocabulary:
        raise WordtableError(f"{path} has an empty vocabulary. Train the tokenizer before saving it.")
    stated = {role: _get_token_text(config.get(role)) for role in ROLES}
    roles = {role: str(token) for role, token in stated.items() if token in vocabulary} or guess_roles(tokenizer)
    bundle = Bundle(tokenizer, roles, _pick_options(config), _read_training_record(config))
    return Source(bundle, _make_id_reader(tokenizer), notes, folder=path.parent if config else None)


def _read_config(folder: Path) -> dict[str, Any]:
    """Merge the files in which transformers keeps a tokenizer's special tokens and options."""
    config: dict[str, Any] = {}
    for name in ("special_tokens_map.json", "tokenizer_config.json"):
        if (folder / name).is_file():
            config |= read_json(folder / name)
    template = folder / "chat_template.jinja"
    if template.is_file():
        config["chat_template"] = template.read_text("utf-8-sig")
    return config


def _get_token_text(token: Any) -> Any:
    """Return the text of a special token, which a config gives alone or with its options."""
    return token["content"] if isinstance(token, dict) else token


def _pick_options(config: dict[str, Any]) -> dict[str, Any]:
    return {name: config[name] for name in _OPTIONS if config.get(name)}


def _read_training_record(config: dict[str, Any]) -> TrainingRecord | None:
    stored = config.get(TRAINING_KEY)
    is_record = isinstance(stored, dict) and stored.keys() == TrainingRecord.__annotations__.keys()
    return TrainingRecord(**config[TRAINING_KEY]) if is_record else None


def _disable_limits(tokenizer: Tokenizer) -> None:
    tokenizer.no_truncation()
    tokenizer.no_padding()


def _make_id_reader(tokenizer: Tokenizer) -> Callable[[list[str]], list[list[int]]]:
    return lambda texts: [encoding.ids for encoding in tokenizer.encode_batch_fast(texts, add_special_tokens=False)]
