"""Letting the files under --config-dir win over the packaged ones."""

import argparse
from importlib import resources
from pathlib import Path
from typing import Any

from ..errors import WordtableError
from ..settings.root_config import merge_defaults_lists


def prefer_own_configs(arguments: list[str]) -> list[str]:
    """Let the files under --config-dir win over the packaged ones. Return the arguments for Hydra."""
    from hydra.core.config_store import ConfigStore
    from hydra.core.plugins import Plugins
    from hydra.plugins.search_path_plugin import SearchPathPlugin

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd", "--config-path", "-cp", nargs="?")
    parser.add_argument("--config-name", "-cn", nargs="?", default="config")
    flags, others = parser.parse_known_args(arguments)
    if not flags.config_dir:
        return arguments
    others = ["--config-dir", flags.config_dir, *others]
    folder = Path(flags.config_dir).absolute()
    packaged = Path(str(resources.files("wordtable.conf")))
    _refuse_yml_files(folder, packaged)

    class OwnConfigsFirst(SearchPathPlugin):
        def manipulate_search_path(self, search_path: Any) -> None:
            search_path.prepend("command-line", f"file://{folder}")

    Plugins.instance().register(OwnConfigsFirst)
    own = folder / f"{str(flags.config_name).removesuffix('.yaml')}.yaml"
    if not own.is_file():
        if own.stem != "config":
            names = ", ".join(sorted(path.stem for path in folder.glob("*.yaml"))) or "none"
            raise WordtableError(f"--config-name {own.stem} names no file in {flags.config_dir}. It has: {names}.")
        return others
    ConfigStore.instance().store("merged_root", _merge_root_configs(packaged / "config.yaml", own))
    return ["--config-name", "merged_root", *others]


def _refuse_yml_files(folder: Path, packaged: Path) -> None:
    """Refuse a .yml file that is meant to replace a packaged config, since Hydra would ignore it."""
    for path in packaged.rglob("*.yaml"):
        own = folder / path.relative_to(packaged)
        if own.with_suffix(".yml").is_file() and not own.is_file():
            raise WordtableError(f"Hydra reads only .yaml files. Rename {own.with_suffix('.yml')} to {own.name}.")


def _merge_root_configs(packaged: Path, own: Path) -> Any:
    from omegaconf import OmegaConf

    ours = OmegaConf.to_container(OmegaConf.load(packaged))
    theirs = OmegaConf.to_container(OmegaConf.load(own))
    assert isinstance(ours, dict)
    if not isinstance(theirs, dict) or not isinstance(theirs.get("defaults") or [], list):
        raise WordtableError(f"{own} must be a mapping of keys, and its defaults a list.")
    defaults = merge_defaults_lists(ours["defaults"], theirs.get("defaults") or [])
    return OmegaConf.merge(ours, theirs, {"defaults": defaults})
