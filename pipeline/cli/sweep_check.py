"""Checking a sweep before Hydra stores its config or starts a job."""

import os
from contextlib import suppress
from copy import deepcopy
from itertools import product
from typing import Any

from ..errors import WordtableError
from ..settings.schema import Settings
from ..settings.secrets import find_credential_keys
from ..settings.sweeps import require_separate_folders
from .composed import build_settings, list_typed_keys


class SweepRefused(BaseException):
    """Not an Exception, which Hydra would turn into a warning when a callback raises it."""


class SweepCheck:
    """A Hydra callback. It runs before a sweep's config is stored, however the sweep was asked for."""

    def on_multirun_start(self, config: Any, **_: Any) -> None:
        from omegaconf import OmegaConf

        values: Any = OmegaConf.to_container(config)
        swept = values.pop("hydra")["sweeper"].get("params") or {}
        for key in find_credential_keys(values | swept):
            raise SweepRefused(
                f"{key} holds a credential, and Hydra stores a sweep's config in the sweep folder.\n"
                "Put it in the environment, and leave the key out or give it as ${oc.env:NAME}."
            )
        try:
            require_separate_folders(_list_sweep_jobs(config))
        except WordtableError as error:
            raise SweepRefused(str(error)) from None

    def __getattr__(self, event: str) -> Any:
        if not event.startswith("on_"):
            raise AttributeError(event)
        return lambda **_: None


def _list_sweep_jobs(config: Any) -> list[Settings]:
    """Compose each job of a sweep as its launcher will. A job whose settings are wrong is left to say so itself."""
    from hydra.core.global_hydra import GlobalHydra
    from hydra.core.hydra_config import HydraConfig
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from hydra.errors import HydraException
    from omegaconf import OmegaConf, open_dict
    from omegaconf.errors import OmegaConfBaseException

    loader = GlobalHydra.instance().config_loader()
    hydra: Any = OmegaConf.to_container(config.hydra)
    swept = [f"{key}={values}" for key, values in (hydra["sweeper"].get("params") or {}).items()]
    choices = {}
    for override in OverridesParser.create(loader).parse_overrides([*swept, *hydra["overrides"]["task"]]):
        key = override.get_key_element()
        if override.is_discrete_sweep():
            choices[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
        elif not override.is_sweep_override():
            choices[key] = [override.input_line or ""]

    jobs = []
    for number, overrides in enumerate(product(*choices.values())):
        with suppress(WordtableError, HydraException, OmegaConfBaseException):
            job = loader.load_sweep_config(config, list(overrides))
            job.hydra.job.id = job.hydra.job.num = number
            HydraConfig.instance().set_config(deepcopy(job))
            folder = os.path.abspath(os.path.join(job.hydra.sweep.dir, str(job.hydra.sweep.subdir)))
            job.hydra.runtime.output_dir = folder
            HydraConfig.instance().set_config(deepcopy(job))
            with open_dict(job):
                changes_folder = job.pop("hydra").job.chdir
            if changes_folder and job.output.dir and "://" not in str(job.output.dir):
                job.output.dir = os.path.join(folder, os.path.expanduser(str(job.output.dir)))
            jobs.append(build_settings(job, list_typed_keys(overrides)))
    return jobs
