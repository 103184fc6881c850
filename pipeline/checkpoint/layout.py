"""The layout of a sentence-transformers checkpoint: where its transformer lies, and what each token passes after it."""

from collections.abc import Callable
from dataclasses import dataclass
from itertools import dropwhile
from pathlib import PurePosixPath
from typing import Any

from ..errors import WordtableError

MODULES = "modules.json"
LIBRARY_CONFIG = "config_sentence_transformers.json"
TOKEN_EMBEDDINGS = "token_embeddings"
TEXT_EMBEDDING = "sentence_embedding"

# Reads a JSON file by its path in the checkpoint. An absent one is an empty mapping.
ReadJson = Callable[[str], Any]

_PACKAGES = ("sentence_transformers.", "pylate.")
_OLD_PACKAGE = "sentence_transformers.models."  # after pooling, its modules cannot name the tokens as their input
_LEAVE_TOKENS = ("Dropout", "LayerNorm", "MultiVectorMask")


@dataclass(frozen=True)
class Module:
    type: str  # the class's full name
    path: str | None  # its folder in the checkpoint, if it has one

    @property
    def kind(self) -> str | None:
        """Name the class, if it is the library's own."""
        return self.type.rpartition(".")[2] if self.type.startswith(_PACKAGES) else None

    def file(self, name: str) -> str:
        return PurePosixPath(self.path or "", name).as_posix()


@dataclass(frozen=True)
class Layout:
    transformer: str  # its folder in the checkpoint
    token_modules: tuple[Module, ...]
    text_modules: tuple[Module, ...]  # the pooling, and what follows it


def list_layouts(read: ReadJson) -> list[Layout]:
    """List the transformers of a checkpoint. One with a router may have several, and one without modules has none."""
    found: dict[str, list[tuple[tuple[Module, ...], ...]]] = {}
    for first, *rest in filter(None, _list_routes(read)):
        if first.type.endswith("Transformer") or not first.path:
            for_tokens = _select_token_modules(rest, read)
            for_text = tuple(one for one in dropwhile(lambda one: not _is_pooling(one), rest) if one not in for_tokens)
            found.setdefault(first.path or "", []).append((for_tokens, for_text))
    return [Layout(path, *map(_agree, zip(*routes, strict=True))) for path, routes in found.items()]


def _agree(routes: tuple[tuple[Module, ...], ...]) -> tuple[Module, ...]:
    """Return the modules that all routes share. If the routes differ, return a Router, which is refused later."""
    return routes[0] if len(set(routes)) == 1 else (Module("sentence_transformers.Router", None),)


def _list_routes(read: ReadJson) -> list[list[Module]]:
    routes: list[list[Module]] = [[]]
    entries = read(MODULES)
    if not all(isinstance(entry, dict) for entry in entries):
        raise WordtableError(f"The model's {MODULES} is broken: it is not a list of modules. Fetch it again.")
    for entry in entries:
        module = _make_module(entry.get("type", ""), entry.get("path") or "")
        branches = [[module]]
        is_pooled = all(any(map(_is_pooling, route)) for route in routes)
        if module.kind in ("Router", "Asym") and not is_pooled:
            config = read(module.file("router_config.json")) or read(module.file("config.json"))
            branches = [
                [_make_module(config["types"][name], module.file(name)) for name in names]
                for names in config.get("structure", {}).values()
            ] or branches
        routes = [[*route, *branch] for route in routes for branch in branches]
    return routes


def _make_module(kind: str, path: str) -> Module:
    folder = PurePosixPath(path)
    if folder.is_absolute() or ".." in folder.parts:
        raise WordtableError(f"The model's {MODULES} names {path}, which lies outside its folder. Fetch it again.")
    return Module(kind, "/".join(folder.parts))


def _is_pooling(module: Module) -> bool:
    return module.type.rpartition(".")[2] in ("Pooling", "SpladePooling")


def _select_token_modules(modules: list[Module], read: ReadJson) -> tuple[Module, ...]:
    """Keep the modules that write the token embeddings, or may."""
    found = []
    is_pooled = False
    for module in modules:
        is_pooled = is_pooled or _is_pooling(module)
        if module.kind in ("Dense", "Normalize") and not (is_pooled and module.type.startswith(_OLD_PACKAGE)):
            config = read(module.file("config.json"))
            unstated = TOKEN_EMBEDDINGS if module.kind == "Dense" and not is_pooled else None
            if (config.get("module_output_name") or config.get("module_input_name", unstated)) == TOKEN_EMBEDDINGS:
                found.append(module)
        elif not is_pooled and module.kind not in _LEAVE_TOKENS:
            found.append(module)
    if found and read(LIBRARY_CONFIG).get("model_type") == "ColBERT":  # PyLate normalizes, and lists no module for it
        found.append(Module("sentence_transformers.Normalize", None))
    return tuple(found)
