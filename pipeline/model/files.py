"""Finds a model's files, on this machine or on the hub, without importing torch."""

import fnmatch
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import xxhash
from tqdm import tqdm

from ..errors import WordtableError, cause

_SMALL = ["*.json", "*.txt", "*.model", "*.spm", "*.codes", "*.tiktoken"]
_WEIGHTS = (["model.safetensors", "model-*.safetensors"], ["pytorch_model.bin", "pytorch_model-*.bin"])
_SHAPING = ["config.json", "tokenizer*", "*vocab*", "merges.txt", "*_tokens*.json", "*.model"]


@dataclass(frozen=True)
class ModelFiles:
    name: str
    folder: Path
    revision: str | None  # the hub's commit
    trust_remote_code: bool = False

    def shaping(self) -> list[Path]:
        """The files that decide the vectors."""
        names = sorted(path.name for path in self.folder.iterdir() if path.is_file())
        weights = next(filter(None, (_among(names, patterns) for patterns in _WEIGHTS)), [])
        code = ["*.py"] if self.trust_remote_code else []
        return [self.folder / name for name in _among(names, _SHAPING + code) + weights]

    def digests(self) -> dict[str, str]:
        found = {}
        for path in self.shaping():
            digest = xxhash.xxh3_128()
            with path.open("rb") as file:
                while block := file.read(1 << 22):
                    digest.update(block)
            found[path.name] = digest.hexdigest()
        return found


class _Bar(tqdm):
    """Shows only on a terminal, and only when something is really being fetched."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.pop("name", None)
        super().__init__(*arguments, **options | {"disable": None, "delay": 1, "leave": False})

    def display(self, *arguments: Any, **options: Any) -> Any:
        return bool(self.n) and super().display(*arguments, **options)


def find_model(
    name: str,
    revision: str | None = None,
    *,
    trust_remote_code: bool = False,
    weights: bool = True,
    download: bool = True,
    key: str = "model.name",
) -> ModelFiles:
    """A local folder as it is, or a hub model's folder in the cache."""
    local = Path(os.path.expanduser(name))
    if local.is_dir():
        return ModelFiles(name, local, None, trust_remote_code)
    if local.exists() or name.startswith((".", "/", "~")):
        raise WordtableError(f"{key}={name} is not a folder. Give a model's folder, or its name on the hub.")
    from huggingface_hub import snapshot_download

    def fetch(patterns: list[str]) -> Path:
        options = {"allow_patterns": patterns, "ignore_patterns": ["*/*"], "local_files_only": not download}
        return Path(snapshot_download(name, revision=revision, tqdm_class=_Bar, **options))  # type: ignore[call-overload]

    try:
        folder = fetch(_SMALL + ["*.py"] * trust_remote_code + _WEIGHTS[0] * weights)
        if weights and not _among(os.listdir(folder), _WEIGHTS[0]):
            fetch(_WEIGHTS[1])
    except Exception as error:  # the hub's client and its HTTP library each have errors of their own
        raise WordtableError(
            f"{key}={name} is no folder here, and the hub does not give it: {cause(error)}.\n"
            f"Check the name and {key.partition('.')[0]}.revision. For a private model run `hf auth login`; "
            "without a network, fetch it beforehand with `hf download`."
        ) from None
    return ModelFiles(name, folder, folder.name, trust_remote_code)


def _among(names: list[str], patterns: list[str]) -> list[str]:
    return [name for name in names if any(fnmatch.fnmatch(name, pattern) for pattern in patterns)]
