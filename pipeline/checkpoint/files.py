"""Finds a model's files, on this machine or on the hub, without importing torch."""

import fnmatch
import hashlib
import json
import os
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import xxhash
from tqdm import tqdm

from ..errors import WordtableError, cause
from ..settings.schema import ModelSettings

ADAPTER_CONFIG = "adapter_config.json"

_SMALL = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.tiktoken"]
_WEIGHTS = ("model.safetensors", "pytorch_model.bin")  # in the order in which transformers looks for them
_ADAPTER_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_SHAPING = ["config.json", "tokenizer*", "*vocab*", "merges.txt", "*_tokens*.json", "*.model"]
_WITHOUT_TOKENIZER_JSON = ["*.spm", "*.tiktoken", "tekken.json"]


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    revision: str | None  # the hub's commit
    trust_remote_code: bool = False
    base: "ModelFiles | None" = None  # the model under an adapter that was saved alone
    code: tuple["ModelFiles", ...] = ()  # other repositories whose Python code the config names

    def read_json(self, name: str) -> Any:
        """Read one of the folder's JSON files. An absent one is an empty mapping."""
        path = self.folder / name
        try:
            return json.loads(path.read_text("utf-8-sig")) if path.is_file() else {}
        except ValueError as error:
            raise WordtableError(f"{path} is broken: it is not valid JSON ({cause(error)}). Fetch it again.") from None

    @property
    def has_adapter(self) -> bool:
        return (self.folder / ADAPTER_CONFIG).is_file()

    @property
    def lowercases(self) -> bool:
        """Tell whether sentence-transformers would lowercase the text before the tokenizer sees it."""
        return bool(self.read_json("sentence_bert_config.json").get("do_lower_case"))

    def weight_names(self, single: str) -> list[str]:
        """Name the files that hold the weights in one format: the one file, or those that its index lists."""
        single = self.read_json("config.json").get("transformers_weights", single).removesuffix(".index.json")
        shards = self.read_json(f"{single}.index.json").get("weight_map", {}).values()
        return [single] if (self.folder / single).is_file() or not shards else sorted(set(shards))

    def weights(self) -> list[Path]:
        for single in _WEIGHTS:
            if found := [path for name in self.weight_names(single) if (path := self.folder / name).is_file()]:
                return found
        return []

    def adapter_weights(self) -> list[Path]:
        return [path for name in _ADAPTER_WEIGHTS if (path := self.folder / name).is_file()][:1]

    def shaping(self) -> dict[str, Path]:
        """Find the files that decide the vectors, under the names by which the manifest lists them."""
        names = sorted(path.name for path in self.folder.iterdir() if path.is_file())
        patterns = list(_SHAPING)
        if "tokenizer.json" not in names:
            patterns += _WITHOUT_TOKENIZER_JSON
        if self.trust_remote_code:
            patterns.append("*.py")
        if self.lowercases:
            patterns.append("sentence_bert_config.json")
        paths = [self.folder / name for name in names if any(fnmatch.fnmatch(name, one) for one in patterns)]
        paths += self.weights()
        if self.has_adapter:
            paths += [self.folder / ADAPTER_CONFIG, *self.adapter_weights()]
        found = {os.path.relpath(path, self.folder): path for path in paths}
        if self.base:
            found |= {f"base/{name}": path for name, path in self.base.shaping().items()}
        for other in self.code:
            found |= {f"{other.name}/{path.name}": path for path in sorted(other.folder.glob("*.py"))}
        return found

    def digests(self) -> dict[str, str]:
        found = {}
        for name, path in self.shaping().items():
            with path.open("rb") as file:
                found[name] = hashlib.file_digest(file, xxhash.xxh3_128).hexdigest()
        return found


class _Bar(tqdm):
    """Shows only on a terminal, and only when something is really being fetched."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.pop("name", None)
        super().__init__(*arguments, **options | {"disable": None, "delay": 1, "leave": False})

    def display(self, *arguments: Any, **options: Any) -> Any:
        return bool(self.n) and super().display(*arguments, **options)


def find_checkpoint(model: ModelSettings, *, weights: bool = True, download: bool = True) -> ModelFiles:
    """Find the files of the model that the settings name."""
    trust = bool(model.trust_remote_code)
    return find_model(model.name, model.revision, trust_remote_code=trust, weights=weights, download=download)


def find_model(
    name: str,
    revision: str | None = None,
    *,
    trust_remote_code: bool = False,
    weights: bool = True,
    download: bool = True,
    key: str = "model.name",
) -> ModelFiles:
    """Find a local folder or fetch a hub model, together with any base model and code that it names."""
    files = _find_folder(name, revision, trust_remote_code, weights, download, key)
    if files.has_adapter and not ((files.folder / "config.json").is_file() and (files.weights() or not weights)):
        files = replace(files, base=_find_base(files, weights, download))
    classes = (files.base or files).read_json("config.json").get("auto_map", {}).values() if trust_remote_code else ()
    repositories = sorted({one.partition("--")[0] for one in classes if isinstance(one, str) and "--" in one})
    return replace(files, code=tuple(_find_folder(one, None, True, False, download, key) for one in repositories))


def _find_base(adapter: ModelFiles, weights: bool, download: bool) -> ModelFiles:
    config = adapter.read_json(ADAPTER_CONFIG)
    name = config.get("base_model_name_or_path") or "(none)"
    nearby = (folder / name for folder in (Path(), adapter.folder, adapter.folder.absolute().parent))
    found = next((str(path) for path in nearby if path.is_dir()), name)
    try:
        return _find_folder(found, config.get("revision"), adapter.trust_remote_code, weights, download, "model.name")
    except WordtableError:
        raise WordtableError(
            f"{adapter.name} is an adapter for the model {name}, which is neither a folder here nor on the hub.\n"
            f"Set base_model_name_or_path in its {ADAPTER_CONFIG} to that model's folder. "
            'Applying an adapter needs the peft extra: pip install ".[peft]".'
        ) from None


def _find_folder(name: str, revision: str | None, trust: bool, weights: bool, download: bool, key: str) -> ModelFiles:
    local = Path(os.path.expanduser(name))
    if local.is_dir():
        return ModelFiles(name, local, None, trust)
    if local.exists() or name.startswith((".", "/", "~")):
        raise WordtableError(f"{key}={name} is not a folder. Give a model's folder, or its name on the hub.")
    from huggingface_hub import snapshot_download

    def fetch(patterns: list[str], revision: str | None, ignored: list[str]) -> Path:
        options = {"allow_patterns": patterns, "ignore_patterns": ignored, "local_files_only": not download}
        try:
            return Path(snapshot_download(name, revision=revision, tqdm_class=_Bar, **options))  # type: ignore[call-overload]
        except Exception as error:  # the hub's client and its HTTP library each have errors of their own
            raise WordtableError(
                f"{key}={name} is no folder here, and the hub does not give it: {cause(error)}.\n"
                f"Check the name and {key.partition('.')[0]}.revision. For a private model run `hf auth login`; "
                "without a network, fetch it beforehand with `hf download`."
            ) from None

    folder = fetch([*_SMALL, "*.py"] if trust else _SMALL, revision, ["*/*"])
    files = ModelFiles(name, folder, folder.name, trust)
    for single, adapter in zip(_WEIGHTS, _ADAPTER_WEIGHTS, strict=True) if weights else ():
        wanted = [adapter] if files.has_adapter and not files.adapter_weights() else []
        if not files.weights() or single == _WEIGHTS[0]:
            wanted += [one for one in files.weight_names(single) if not (folder / one).is_file()]
        if wanted and download:
            fetch(wanted, files.revision, [])
    return files
