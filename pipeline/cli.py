"""The entry point, and the only module that knows Hydra."""

import argparse
import gc
import os
import sys
import traceback
from collections.abc import Collection, Iterable
from contextlib import suppress
from copy import deepcopy
from dataclasses import asdict
from importlib import import_module, resources
from itertools import product
from pathlib import Path
from typing import Any, NoReturn

from .errors import WordtableError, cause
from .runtime import logs, signals
from .runtime.cores import limit_spinning
from .settings.declare import build, unknown_key
from .settings.manual import help_text
from .settings.overrides import quote_overrides
from .settings.root_config import merge_defaults_lists
from .settings.schema import Settings
from .settings.secrets import find_credential_keys, find_secrets, find_typed_secrets
from .settings.sweeps import require_separate_folders
from .settings.unread import drop_unread_keys


def main() -> NoReturn:
    arguments = sys.argv[1:]
    if not arguments or "--help" in arguments or "-h" in arguments:
        print(help_text(every_key="all" in arguments))
        sys.exit(0 if arguments else 2)
    signals.listen()
    limit_spinning()
    logs.hide(find_typed_secrets(arguments))
    signals.leave(exit_status(_run_hydra, arguments))


def exit_status(action: Any, *arguments: Any) -> int:
    """Run a process's work, and turn the way it ends into a message and a status."""
    gc.set_threshold(200_000)  # by default the collector takes over a second of importing torch and transformers
    logs.log_to_stderr()
    try:
        return action(*arguments) or 0
    except signals.Stopped as stop:
        return stop.report()
    except BrokenPipeError:  # the reader of our output, such as `head`, has had enough
        return 0
    except (WordtableError, OSError) as error:
        print(logs.safe(f"error: {error}"), file=sys.stderr)
    except Exception:
        print(logs.safe(traceback.format_exc()), file=sys.stderr)
    return 1


def run_stage(settings: Settings, typed: Collection[str] = ()) -> int:
    """Run a stage. `typed` are the keys given on the command line, which it must obey or refuse."""
    logs.hide(find_secrets(settings))
    settings = drop_unread_keys(settings, typed)
    return import_module(f".stages.{settings.stage}", __package__).run(settings) or 0


def list_typed_keys(overrides: Iterable[str]) -> set[str]:
    """List the keys that overrides set, also inside a mapping such as `window={size:64}`."""
    from hydra.core.override_parser.overrides_parser import OverridesParser

    keys = set()
    for override in OverridesParser.create().parse_overrides(list(overrides)):
        keys.add(override.key_or_group)
        if isinstance(value := override.value(), dict):
            keys.update(f"{override.key_or_group}.{name}" for name in value)
    return keys | {".".join(key.split(".")[:2]) for key in keys}


def build_settings(config: Any, typed: Collection[str]) -> Settings:
    """Turn a composed config into settings. `???` marks a missing value in a file, and is text where it was typed."""
    from omegaconf import OmegaConf
    from omegaconf.errors import InterpolationResolutionError

    try:
        values = OmegaConf.to_container(config, resolve=True)
    except InterpolationResolutionError as error:
        raise _explain_interpolation(error) from None
    for key in sorted(OmegaConf.missing_keys(config)):
        if key.partition("[")[0] not in typed:
            raise WordtableError(f"{key} is ??? in a config file, and so must be given, as in {key}=VALUE.")
    return build(Settings, values)


def _explain_interpolation(error: Any) -> WordtableError:
    key = error.full_key or "a value"
    return WordtableError(
        f"The ${{...}} in {key} is an interpolation, and cannot be filled in: {cause(error)}.\n"
        "For the characters themselves, write \\${ in place of ${."
    )


class _Unsuccessful(Exception):
    """Carries a stage's exit status through Hydra, which drops what a job returns."""


class _Refused(BaseException):
    """Not an Exception, which Hydra would turn into a warning when a callback raises it."""


class SweepCheck:
    """A Hydra callback. It runs before a sweep's config is stored, however the sweep was asked for."""

    def on_multirun_start(self, config: Any, **_: Any) -> None:
        from omegaconf import OmegaConf

        values: Any = OmegaConf.to_container(config)
        swept = values.pop("hydra")["sweeper"].get("params") or {}
        for key in find_credential_keys(values | swept):
            raise _Refused(
                f"{key} holds a credential, and Hydra stores a sweep's config in the sweep folder.\n"
                "Put it in the environment, and leave the key out or give it as ${oc.env:NAME}."
            )
        try:
            require_separate_folders(_list_sweep_jobs(config))
        except WordtableError as error:
            raise _Refused(str(error)) from None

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


def _job(config: Any) -> None:
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode
    from omegaconf import OmegaConf

    signals.listen()  # a launcher may have started this job in a process of its own
    overrides: Any = OmegaConf.to_container(HydraConfig.get().overrides.task)
    typed = list_typed_keys(overrides)
    status = exit_status(lambda: run_stage(build_settings(config, typed), typed))
    if signals.was_stopped() or (status and HydraConfig.get().mode is RunMode.RUN):
        signals.leave(status)
    if status:  # the rest of the sweep goes on, and Hydra names the job that failed
        raise _Unsuccessful(status)


def _mend_argparse() -> None:
    """Turn off the check of help texts that Python 3.14 added. Hydra 1.3 gives one that is not a string."""
    if hasattr(argparse.ArgumentParser, "_check_help"):
        argparse.ArgumentParser._check_help = lambda *_: None


def _prefer_own_configs(arguments: list[str]) -> list[str]:
    """Let the files under --config-dir win over the packaged ones. Return the arguments that this adds."""
    from hydra.core.config_store import ConfigStore
    from hydra.core.plugins import Plugins
    from hydra.plugins.search_path_plugin import SearchPathPlugin
    from omegaconf import OmegaConf

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd", nargs="?")
    parser.add_argument("--config-name", "-cn", nargs="?", default="config")
    flags = parser.parse_known_args(arguments)[0]
    if not flags.config_dir:
        return []
    folder = Path(flags.config_dir).absolute()
    packaged = Path(str(resources.files("wordtable.conf")))
    for path in packaged.rglob("*.yaml"):
        own = folder / path.relative_to(packaged)
        if own.with_suffix(".yml").is_file() and not own.is_file():
            raise WordtableError(f"Hydra reads only .yaml files. Rename {own.with_suffix('.yml')} to {own.name}.")

    class OwnConfigsFirst(SearchPathPlugin):
        def manipulate_search_path(self, search_path: Any) -> None:
            search_path.prepend("command-line", f"file://{folder}")

    Plugins.instance().register(OwnConfigsFirst)
    own = folder / f"{str(flags.config_name).removesuffix('.yaml')}.yaml"
    if not own.is_file():
        return []
    ours, theirs = (OmegaConf.to_container(OmegaConf.load(path)) for path in (packaged / "config.yaml", own))
    assert isinstance(ours, dict)
    if not isinstance(theirs, dict) or not isinstance(theirs.get("defaults") or [], list):
        raise WordtableError(f"{own} must be a mapping of keys, and its defaults a list.")
    defaults = merge_defaults_lists(ours["defaults"], theirs.get("defaults") or [])
    ConfigStore.instance().store("merged_root", OmegaConf.merge(ours, theirs, {"defaults": defaults}))
    return ["--config-name", "merged_root"]


def _run_hydra(arguments: list[str]) -> int:
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf.errors import GrammarParseError, InterpolationResolutionError, OmegaConfBaseException
    from yaml import YAMLError

    _mend_argparse()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, where it would print a traceback and exit
    callbacks = {"hydra": {"callbacks": {"sweep_check": {"_target_": f"{__name__}.SweepCheck"}}}}
    ConfigStore.instance().store("settings", asdict(Settings()) | callbacks)
    try:
        sys.argv[1:] = [*quote_overrides(arguments), *_prefer_own_configs(arguments)]
        hydra.main("pkg://wordtable.conf", "config", version_base="1.3")(_job)()
    except _Unsuccessful as ended:
        return ended.args[0]
    except _Refused as refused:
        raise WordtableError(str(refused)) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        for found in (error, error.__cause__):
            if isinstance(found, GrammarParseError | InterpolationResolutionError):
                raise _explain_interpolation(found) from None
        if str(error).startswith("Could not override '"):
            raise unknown_key(str(error).split("'")[1], Settings) from None
        if isinstance(error, MissingConfigException) and error.options:
            group, _, name = str(error.missing_cfg_file).rpartition("/")
            other = " model.name takes any model's name." if group == "model" else ""
            raise WordtableError(
                f"{group} cannot be {name!r}: it takes one of {', '.join(error.options)}.{other}"
            ) from None
        detail = " ".join(str(error).split()) if isinstance(error, YAMLError) else cause(error)
        raise WordtableError(
            f"The configuration cannot be read: {detail}.\nSettings are written key=value; see `wordtable --help`."
        ) from None
    return 0
