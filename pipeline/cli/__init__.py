"""The entry point, and the only package that knows Hydra."""

import argparse
import gc
import os
import sys
import traceback
from collections.abc import Collection
from dataclasses import asdict
from importlib import import_module
from typing import Any, NoReturn

from ..errors import WordtableError, cause
from ..runtime import logs, signals
from ..runtime.cores import limit_spinning
from ..settings.declare import unknown_key
from ..settings.manual import help_text
from ..settings.overrides import quote_overrides
from ..settings.schema import Settings
from ..settings.secrets import find_secrets, find_typed_secrets
from ..settings.unread import drop_unread_keys
from .composed import build_settings, explain_interpolation, list_typed_keys
from .own_configs import prefer_own_configs
from .sweep_check import SweepCheck, SweepRefused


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
    return import_module(f"..stages.{settings.stage}", __package__).run(settings) or 0


class _Unsuccessful(Exception):
    """Carries a stage's exit status through Hydra, which drops what a job returns."""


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


def _run_hydra(arguments: list[str]) -> int:
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf.errors import GrammarParseError, InterpolationResolutionError, OmegaConfBaseException
    from yaml import YAMLError

    _mend_argparse()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, where it would print a traceback and exit
    callbacks = {"hydra": {"callbacks": {"sweep_check": {"_target_": f"{__name__}.{SweepCheck.__name__}"}}}}
    ConfigStore.instance().store("settings", asdict(Settings()) | callbacks)
    try:
        sys.argv[1:] = [*quote_overrides(arguments), *prefer_own_configs(arguments)]
        hydra.main("pkg://wordtable.conf", "config", version_base="1.3")(_job)()
    except _Unsuccessful as ended:
        return ended.args[0]
    except SweepRefused as refused:
        raise WordtableError(str(refused)) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        for found in (error, error.__cause__):
            if isinstance(found, GrammarParseError | InterpolationResolutionError):
                raise explain_interpolation(found) from None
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
