"""Checking a sweep before Hydra stores its config or starts a job."""

import os
from collections.abc import Iterator
from copy import deepcopy
from itertools import product
from typing import Any

from ..errors import WordtableError
from ..runtime.json_log import use_json_lines
from ..settings.schema import Settings
from ..settings.secrets import find_credential_keys
from ..settings.sweeps import require_one_projection, require_separate_folders
from .composed import build_settings, list_typed_keys


class SweepRefused(BaseException):
    """A sweep must not start. This is a BaseException, because Hydra only warns of a callback's Exception."""


class SweepCheck:
    """Refuses a sweep that would store a credential, or whose jobs would write over each other.

    It is a Hydra callback, and runs before the sweep's config is stored, however the sweep was asked for.
    """

    def __init__(self, sweep_id: str) -> None:
        self.sweep_id = sweep_id  # jobs read it from their config to name the folder for failure reports

    def on_multirun_start(self, config: Any, **_: Any) -> None:
        from omegaconf import OmegaConf

        values: Any = OmegaConf.to_container(config)
        if values["log"]["format"] == "json":  # Hydra logs the sweep before any job starts
            use_json_lines()
        swept = values.pop("hydra")["sweeper"].get("params") or {}
        for key in find_credential_keys(values | swept):
            raise SweepRefused(
                f"{key} holds a credential, and Hydra stores a sweep's config in the sweep folder.\n"
                "Put it in the environment, and leave the key out or give it as ${oc.env:NAME}."
            )
        try:
            jobs = _list_sweep_jobs(config)
            require_separate_folders(jobs)
            require_one_projection(jobs)
        except WordtableError as error:
            raise SweepRefused(str(error)) from None

    def __getattr__(self, event: str) -> Any:
        """Ignore Hydra's other events, without importing Hydra for its base class."""
        if not event.startswith("on_"):
            raise AttributeError(event)
        return lambda **_: None


def _list_sweep_jobs(config: Any) -> list[Settings]:
    """Compose each job of a sweep as its launcher will. Invalid jobs are skipped: they report their own errors."""
    from hydra.core.global_hydra import GlobalHydra
    from hydra.errors import HydraException
    from omegaconf.errors import InterpolationResolutionError, MissingMandatoryValue, OmegaConfBaseException

    loader = GlobalHydra.instance().config_loader()
    jobs = []
    for number, overrides in enumerate(_expand_sweep(config, loader)):
        try:
            job = loader.load_sweep_config(config, list(overrides))
        except (HydraException, OmegaConfBaseException):
            continue
        try:
            _set_job_folder(job, number)
            settings = build_settings(job, list_typed_keys(overrides))
        except (WordtableError, InterpolationResolutionError, MissingMandatoryValue):
            continue
        jobs.append(settings)
    return jobs


def _expand_sweep(config: Any, loader: Any) -> Iterator[tuple[str, ...]]:
    """Return the overrides of each job, in the order of Hydra's basic sweeper."""
    from hydra.core.override_parser.overrides_parser import OverridesParser
    from omegaconf import OmegaConf

    hydra: Any = OmegaConf.to_container(config.hydra)
    swept = [f"{key}={values}" for key, values in (hydra["sweeper"].get("params") or {}).items()]
    choices = {}
    for override in OverridesParser.create(loader).parse_overrides([*swept, *hydra["overrides"]["task"]]):
        key = override.get_key_element()
        if override.is_discrete_sweep():
            choices[key] = [f"{key}={value}" for value in override.sweep_string_iterator()]
        elif not override.is_sweep_override():
            choices[key] = [override.input_line or ""]
    return product(*choices.values())


def _set_job_folder(job: Any, number: int) -> None:
    """Fill in a job's number and folder for its interpolations, as a launcher does, and take off its `hydra` keys."""
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf, open_dict

    job.hydra.job.id = job.hydra.job.num = number
    HydraConfig.instance().set_config(deepcopy(job))
    folder = os.path.abspath(os.path.join(job.hydra.sweep.dir, str(job.hydra.sweep.subdir)))
    job.hydra.runtime.output_dir = folder
    HydraConfig.instance().set_config(deepcopy(job))
    with open_dict(job):
        hydra = job.pop("hydra")
    if not hydra.job.chdir or not OmegaConf.is_dict(job.get("output")):
        return
    output_dir = job.output.get("dir")
    if output_dir and "://" not in str(output_dir):
        job.output.dir = os.path.join(folder, os.path.expanduser(str(output_dir)))
