"""Findings that are kept between runs, because they depend only on the machine, the release and the checkpoint.

They lie in `$HF_HOME/assets/wordtable`. Removing them, or a folder that cannot be written, costs only time.
"""

import contextlib
import json
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from xxhash import xxh3_128_hexdigest

from ..errors import WordtableError
from ..storage.hub import open_assets
from ..storage.seals import read_cached, write_cached
from .kernels.choice import BITS, find_kernel


class Memo:
    """One finding, under all that it depends on beside the machine and the release."""

    def __init__(self, kind: str, device: torch.device, key: Any) -> None:
        self._store = open_assets()
        everything = ascii([_describe_machine(device), _describe_release(), key])
        self._name = f"{kind}/{xxh3_128_hexdigest(everything.encode())}"

    def read(self) -> Any:
        """Return the finding, or None if there is none yet."""
        with contextlib.suppress(WordtableError):
            return json.loads(read_cached(self._store, self._name) or b"null")
        return None

    def settle(self, finding: Any) -> Any:
        """Keep a finding unless another process was first, and return the one that holds."""
        with contextlib.suppress(WordtableError):
            write_cached(self._store, self._name, json.dumps(finding).encode())
        return self.read() or finding


def _describe_machine(device: torch.device) -> list[Any]:
    """Describe the kind of machine, so that the like nodes of a cluster share their findings."""
    if device.type == "cuda":
        return [torch.cuda.get_device_name(device), torch.version.cuda]
    features: dict[str, Any] = getattr(torch.cpu, "get_capabilities", dict)()
    kind = sorted((name, value) for name, value in features.items() if not name.startswith("num_"))
    return [device.type, kind, torch.backends.cpu.get_cpu_capability(), *map(find_kernel, BITS)]


@cache
def _describe_release() -> list[Any]:
    """Give the versions, and the code that runs a model, which may have been edited in a clone."""
    package = Path(__file__).parents[1]
    files = [path for name in ("model", "checkpoint") for path in sorted((package / name).rglob("*.py"))]
    code = xxh3_128_hexdigest(b"".join(path.read_bytes() for path in files))
    return [code, *map(version, ("wordtable", "torch", "transformers"))]
