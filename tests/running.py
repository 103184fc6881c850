"""Ways to run a stage as a user does."""

import os
import shutil
import subprocess
import sys
from dataclasses import asdict
from functools import cache

import pytest
from hydra import compose, initialize_config_module
from hydra.core.config_store import ConfigStore
from hydra.core.override_parser.overrides_parser import OverridesParser
from omegaconf import OmegaConf

from wordtable import WordtableError, open_table
from wordtable.cli import build_settings, list_typed_keys
from wordtable.running import run_stage
from wordtable.settings.overrides import quote_overrides
from wordtable.settings.schema import Settings

COMMAND = [sys.executable, "-m", "wordtable"]


_parse_override = cache(OverridesParser.create().parse_override)  # most tests repeat the same few, and Hydra is slow


def typed_keys(overrides):
    return {key for override in quote_overrides(list(overrides)) for key in _list_typed_keys(override)}


@cache
def _list_typed_keys(override):
    return list_typed_keys([override])


def settings(*overrides):
    """The real config, composed with these overrides."""
    ConfigStore.instance().store("settings", asdict(Settings()) | {"vars": {}})
    with initialize_config_module("wordtable.conf", version_base="1.3"):
        config = compose("config", quote_overrides(list(overrides)))
    return build_settings(config, typed_keys(overrides))


def parse_settings(*overrides):
    """Give what `settings` gives, without composing where only keys are set. Composing takes longer than most runs."""
    config = OmegaConf.create()
    for override in map(_parse_override, quote_overrides(list(overrides))):
        if override.key_or_group in ("model", "experiment"):
            return settings(*overrides)
        OmegaConf.update(config, override.key_or_group, override.value())
    return build_settings(config, typed_keys(overrides))


def stage(*overrides):
    """Run a stage in this process, which saves importing torch again, and return its exit status."""
    return run_stage(parse_settings(*overrides), typed_keys(overrides))


def read_rows(*overrides):
    """Make a table and return its rows. The table is then removed, so that the next run can use the same folder."""
    assert stage(*overrides) == 0
    folder = parse_settings(*overrides).output.dir
    rows = open_table(folder).rows()
    shutil.rmtree(folder)
    return rows


def refusal(*overrides):
    """Run a stage that must refuse, and return its message."""
    with pytest.raises(WordtableError) as error:
        stage(*overrides)
    return str(error.value)


def command(*arguments, env=None, cwd=None):
    """Runs the command in a process of its own."""
    return subprocess.run(
        [*COMMAND, *arguments], capture_output=True, text=True, env=os.environ | (env or {}), cwd=cwd, timeout=300
    )
