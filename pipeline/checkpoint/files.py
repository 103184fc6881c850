"""Finds a model's files, on this machine or on the hub, without importing torch."""

import contextlib
import fnmatch
import hashlib
import json
import os
import posixpath
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import xxhash

from ..errors import Suggestion, TemporaryError, WordtableError, cause
from ..settings.schema import ModelSettings
from ..storage.hub import Hub
from ..storage.locations import locate, stamp
from .layout import LIBRARY_CONFIG, MODULES, Layout, Module, list_layouts

ADAPTER_CONFIG = "adapter_config.json"
FOR_TEXTS = "text/"  # before the names of the files that shape only the vectors of whole texts

_SMALL = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.tiktoken", "*.jinja"]
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in the order in which transformers looks for them
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_SHAPING = ["config.json", "tokenizer*", "*vocab*", "merges.txt", "*_tokens*.json", "*.model", "*.codes"]
_WITHOUT_TOKENIZER_JSON = ["*.spm", "*.tiktoken", "tekken.json", "dict.txt", "emoji.json", "byte_maps.json"]
# The names that sentence-transformers has given to the config of its Transformer module, in the order that it tries.
_TRANSFORMER_CONFIGS = [
    f"sentence_{family}_config.json"
    for family in ("bert", "roberta", "distilbert", "camembert", "albert", "xlm-roberta", "xlnet")
]


@dataclass(frozen=True)
class ModelFiles:
    """Where a checkpoint's files lie on this machine."""

    name: str
    folder: Path  # of the transformer
    revision: str | None  # the hub's commit
    trust_remote_code: bool = False
    base: "ModelFiles | None" = None  # the model under an adapter that was saved alone
    code: tuple["ModelFiles", ...] = ()  # other repositories whose Python code the config names
    inner: tuple["ModelFiles", ...] = ()  # adapters that were saved alone and lie under this one, the lowest first
    subfolder: str = ""  # where `folder` lies in a sentence-transformers checkpoint
    token_modules: tuple[Module, ...] = ()  # what sentence-transformers applies to each token
    text_modules: tuple[Module, ...] = ()  # its pooling and what follows, where texts are to be embedded
    other_commits: Mapping[str, str] = field(default_factory=dict)  # of each name@revision on the hub that it refers to
    for_texts: bool = False  # whole texts are to be embedded
    is_legacy: bool = False  # model.rules=1 applies, which ignores some of its files

    def read_json(self, name: str) -> Any:
        """Read one of the folder's JSON files. An absent one is an empty mapping."""
        return self.read_root_json(name) if name in (MODULES, LIBRARY_CONFIG) else _read_json(self.folder / name)

    def read_root_json(self, name: str) -> Any:
        return _read_json(self.root / name)

    @property
    def root(self) -> Path:
        """Return the folder of the whole checkpoint."""
        return self.folder.parents[self.subfolder.count("/")] if self.subfolder else self.folder

    @property
    def adapters(self) -> list["ModelFiles"]:
        """List the folders whose adapters apply, the lowest first."""
        return [one for one in (self.base, *self.inner, self) if one and one.has_adapter]

    @property
    def has_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).is_file()

    @property
    def lowercases(self) -> bool:
        """Tell whether sentence-transformers would lowercase the text before the tokenizer sees it."""
        return bool(self.transformer_config.get("do_lower_case"))

    @property
    def transformer_config_name(self) -> str:
        names = [] if self.is_legacy else _TRANSFORMER_CONFIGS
        return next((name for name in names if self.read_json(name)), _TRANSFORMER_CONFIGS[0])

    @property
    def transformer_config(self) -> dict[str, Any]:
        """Read the settings of sentence-transformers' Transformer module."""
        return self.read_json(self.transformer_config_name)

    @property
    def model_type(self) -> str:
        """Name the class of sentence-transformers that saved the checkpoint."""
        return self.read_json(LIBRARY_CONFIG).get("model_type") or "SentenceTransformer"

    @property
    def has_library_modules(self) -> bool:
        """Tell whether sentence-transformers would use the checkpoint's modules. It ignores those of a reranker."""
        return (self.root / MODULES).is_file() and self.model_type != "CrossEncoder"

    @property
    def message_config(self) -> dict[str, Any] | None:
        """Return the settings by which the checkpoint reads each text as a chat message, if it does."""
        modalities = self.transformer_config.get("modality_config") or {}
        return modalities.get("message") if self.has_library_modules else None

    def list_weight_names(self, single: str) -> list[str]:
        """Name the files that hold the weights in one format: the one file, or those that its index lists."""
        single = self.read_json("config.json").get("transformers_weights", single).removesuffix(".index.json")
        shards = self.read_json(f"{single}.index.json").get("weight_map", {}).values()
        return [single] if (self.folder / single).is_file() or not shards else sorted(set(shards))

    def weights(self) -> list[Path]:
        for single in _WEIGHTS:
            found = _keep_files(self.folder / name for name in self.list_weight_names(single))
            if found:
                return found
        return []

    def find_adapter_weights(self) -> list[Path]:
        return _keep_files(self.folder / name for name in _ADAPTER_WEIGHTS)[:1]

    def find_module_weights(self, module: Module) -> Path | None:
        return next(iter(_keep_files(self.root / module.file(name) for name in _WEIGHTS)), None)

    def shaping(self) -> dict[str, Path]:
        """Find the files that decide the vectors, under the names by which the manifest lists them."""
        names = sorted(path.name for path in self.folder.iterdir() if path.is_file())
        patterns = list(_SHAPING)
        if "tokenizer.json" not in names:
            patterns += _WITHOUT_TOKENIZER_JSON
        if self.trust_remote_code:
            patterns.append("*.py")
        if self.lowercases:
            patterns.append(self.transformer_config_name)
        if not self.is_legacy and (self.message_config or (self.for_texts and not self.has_library_modules)):
            patterns += ["chat_template.*", self.transformer_config_name]
        paths = [self.folder / name for name in names if _matches(name, patterns)]
        paths += self.weights()
        if self.has_adapter:
            paths += [self.folder / ADAPTER_CONFIG, *self.find_adapter_weights()]
        found = {os.path.relpath(path, self.folder): path for path in paths}
        for module in (one for one in self.token_modules if one.path):
            for path in (self.root / module.file("config.json"), self.find_module_weights(module)):
                if path and path.is_file():
                    found[module.file(path.name)] = path
        if self.token_modules and (self.root / MODULES).is_file():
            found[MODULES] = self.root / MODULES
        if self.text_modules:
            paths = [self.root / MODULES, self.root / LIBRARY_CONFIG, self.folder / self.transformer_config_name]
            for module in (one for one in self.text_modules if one.path):
                paths += filter(None, [self.root / module.file("config.json"), self.find_module_weights(module)])
            found |= {f"{FOR_TEXTS}{os.path.relpath(path, self.root)}": path for path in _keep_files(paths)}
        for number, adapter in enumerate(self.inner):
            found |= {f"inner/{number}/{name}": path for name, path in adapter.shaping().items()}
        if self.base:
            found |= {f"base/{name}": path for name, path in self.base.shaping().items()}
        for other in self.code:
            found |= {f"{other.name}/{path.name}": path for path in sorted(other.folder.glob("*.py"))}
        return found

    def stamps(self) -> dict[str, str]:
        """Stamp the files that decide the vectors from their metadata, to detect changes without reading them."""
        return {name: stamp(*locate("model.name", str(path))) for name, path in self.shaping().items()}

    def digests(self) -> dict[str, str]:
        """Hash the files that decide the vectors."""
        found = {}
        for name, path in self.shaping().items():
            with path.open("rb") as file:
                found[name] = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
        return found


def find_checkpoint(
    model: ModelSettings, *, weights: bool = True, hub: Hub | None = None, for_texts: bool = False
) -> ModelFiles:
    """Find the files of the model that the settings name."""
    trust = bool(model.trust_remote_code)
    files = find_model(model.name, model.revision, trust_remote_code=trust, weights=weights, hub=hub)
    if for_texts and files.text_modules and files.revision:
        _fetch_text_modules(files, weights, hub or Hub("model.name"))
    text_modules = files.text_modules if for_texts and (model.is_legacy or files.has_library_modules) else ()
    files = replace(files, text_modules=text_modules, for_texts=for_texts, is_legacy=model.is_legacy)
    return files if reads_token_modules(model) else replace(files, token_modules=())


def _fetch_text_modules(files: ModelFiles, weights: bool, hub: Hub) -> None:
    repository = hub.resolve(files.name, files.revision)
    for name in ["config.json", *(_WEIGHTS if weights else ())]:
        wanted = {one.file(name) for one in files.text_modules if one.path and not files.find_module_weights(one)}
        hub.fetch(repository, wanted.__contains__)


def reads_token_modules(model: ModelSettings) -> bool:
    """Tell whether the settings ask for the checkpoint's output, and not for the transformer's own layers."""
    return model.layers == (-1,) and not model.static


def find_model(
    name: str,
    revision: str | None = None,
    *,
    trust_remote_code: bool = False,
    weights: bool = True,
    hub: Hub | None = None,
) -> ModelFiles:
    """Find a local folder or fetch a hub model, together with any base model and code that it names."""
    hub = hub or Hub("model.name")
    files = _find_folder(name, revision, trust_remote_code, weights, hub)
    chain = [files]
    while _needs_base(chain[-1], weights):
        chain.append(_find_base(chain[-1], weights, hub))
        if any(one.folder.samefile(chain[-1].folder) for one in chain[:-1]):
            raise WordtableError(
                f"The adapter {chain[-1].name} names itself as its base model.\n"
                f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to the model that it was trained on."
            )
    if below := [replace(one, token_modules=(), text_modules=()) for one in reversed(chain[1:])]:
        files = replace(files, base=below[0], inner=tuple(below[1:]))
    classes = (files.base or files).read_json("config.json").get("auto_map", {}).values() if trust_remote_code else ()
    repositories = sorted({one.partition("--")[0] for one in classes if isinstance(one, str) and "--" in one})
    code = tuple(_find_folder(one, None, True, False, hub) for one in repositories)
    others = {label: commit for label, commit in hub.resolved.items() if label.rpartition("@")[0] != name}
    return replace(files, code=code, other_commits=others)


def _matches(name: str, patterns: Iterable[str]) -> bool:
    return any(fnmatch.fnmatch(name, pattern) for pattern in patterns)


def _keep_files(paths: Iterable[Path]) -> list[Path]:
    return [path for path in paths if path.is_file()]


def _read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
    except ValueError as error:
        raise WordtableError(f"{path} is broken: it is not valid JSON ({cause(error)}). Fetch it again.") from None


def _needs_base(files: ModelFiles, weights: bool) -> bool:
    """Tell whether a folder has an adapter and no model. Of a hub model, the weights may not have been fetched."""
    has_weights = bool(files.weights()) or (not weights and files.revision is not None)
    return files.has_adapter and not ((files.folder / "config.json").is_file() and has_weights)


def _find_base(adapter: ModelFiles, weights: bool, hub: Hub) -> ModelFiles:
    config = adapter.read_json(ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path") or "(none)"
    nearby = (folder / name for folder in (Path(), adapter.folder, adapter.folder.absolute().parent))
    found = next((str(path) for path in nearby if path.is_dir()), name)
    try:
        return _find_folder(found, config.get("revision"), adapter.trust_remote_code, weights, hub)
    except TemporaryError:
        raise
    except WordtableError as error:
        raise WordtableError(
            f"{adapter.name} is an adapter for the model {name}, which is neither a folder here nor on the hub.\n"
            f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to that model's folder. "
            'Applying an adapter needs the peft extra: pip install ".[peft]".\n' + error.describe()
        ) from None


def _find_folder(name: str, revision: str | None, trust: bool, weights: bool, hub: Hub) -> ModelFiles:
    key = hub.key
    local = Path(os.path.expanduser(name))
    if local.is_dir():
        return _open_local(ModelFiles(name, local, None, trust), key)
    if local.exists() or name.startswith((".", "/", "~")):
        raise WordtableError(f"{key}={name} is not a folder. Give a model's folder, or its name on the hub.")
    repository = hub.resolve(name, revision)
    root = repository.folder
    small = [*_SMALL, "*.py"] if trust else _SMALL

    def fetch_small(folder: str) -> None:
        hub.fetch(repository, lambda path: posixpath.dirname(path) == folder and _matches(path, small))

    def fetch_missing(paths: list[str]) -> None:
        hub.fetch(repository, paths.__contains__)

    def read(path: str) -> Any:
        fetch_missing([path])
        return _read_json(root / path)

    fetch_small("")
    if not root.is_dir():
        raise WordtableError(
            f"{key}={name} has no config or tokenizer on the hub, or none in the cache. Check the name."
        )
    files = _apply_layout(ModelFiles(name, root, root.name, trust), list_layouts(read), key)
    inside = f"{files.subfolder}/".lstrip("/")
    if inside:
        fetch_small(files.subfolder)
    if not weights:
        return files
    for single, adapter in zip(_WEIGHTS, _ADAPTER_WEIGHTS, strict=True):
        wanted = [adapter] if files.has_adapter and not files.find_adapter_weights() else []
        if not files.weights() or single == _WEIGHTS[0]:
            wanted += files.list_weight_names(single)
        dense = [one for one in files.token_modules if one.kind == "Dense" and not files.find_module_weights(one)]
        fetch_missing([*(inside + one for one in wanted), *(one.file(single) for one in dense)])
    return files


def _open_local(files: ModelFiles, key: str) -> ModelFiles:
    """Open a folder. One that holds a transformer of the checkpoint around it keeps that checkpoint's modules."""
    if (files.folder / MODULES).is_file():
        return _apply_layout(files, list_layouts(files.read_root_json), key)
    folder = Path(os.path.abspath(files.folder))
    for root in folder.parents[:2]:
        outer = replace(files, folder=root)
        with contextlib.suppress(WordtableError, OSError):  # a file of that name may be another program's
            if own := [one for one in list_layouts(outer.read_root_json) if root / one.transformer == folder]:
                return _apply_layout(outer, own, key)
    return files


def _apply_layout(files: ModelFiles, layouts: list[Layout], key: str) -> ModelFiles:
    if len(layouts) > 1:
        names = [one.transformer for one in layouts]
        problem = f"{files.name} has several transformers: {', '.join(names)}."
        if files.revision:
            fetching = f"Fetch it with `hf download {files.name} --local-dir FOLDER`"
            raise WordtableError(f"{problem}\n{fetching}, and then set {key} to one of them, as in FOLDER/{names[0]}.")
        choices = [Suggestion(f"To use {name}", {key: os.path.join(files.name, name)}) for name in names]
        raise WordtableError(problem, suggestions=choices)
    if not layouts:
        return files
    [layout] = layouts
    files = replace(files, token_modules=layout.token_modules, text_modules=layout.text_modules)
    return replace(files, folder=files.folder / layout.transformer, subfolder=layout.transformer)
