"""The entry point, and the only module that knows Hydra."""

import argparse
import gc
import logging
import os
import sys
import traceback
from dataclasses import asdict
from importlib import import_module
from typing import Any, NoReturn

from .errors import WordtableError, cause
from .runtime import logs, signals
from .runtime.cores import limit_spinning
from .settings.declare import build, changed_keys, reset_keys, unknown_key
from .settings.manual import help_text
from .settings.overrides import quote_overrides
from .settings.schema import Settings
from .settings.secrets import find_credential_keys, find_secrets, find_typed_secrets
from .settings.stages import reads_key

log = logging.getLogger(__name__)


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


def run_stage(settings: Settings) -> int:
    logs.hide(find_secrets(settings))
    if unread := [key for key in changed_keys(settings) if not reads_key(settings.stage, key)]:
        log.warning("Ignored, because stage=%s does not read it: %s.", settings.stage, ", ".join(unread))
        settings = reset_keys(settings, unread)
    return import_module(f".stages.{settings.stage}", __package__).run(settings) or 0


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
            raise _Refused(key)

    def __getattr__(self, event: str) -> Any:
        if not event.startswith("on_"):
            raise AttributeError(event)
        return lambda **_: None


def _job(config: Any) -> None:
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode
    from omegaconf import OmegaConf

    signals.listen()  # a launcher may have started this job in a process of its own
    values = OmegaConf.to_container(config, resolve=True, throw_on_missing=True)
    status = exit_status(lambda: run_stage(build(Settings, values)))
    if signals.was_stopped() or (status and HydraConfig.get().mode is RunMode.RUN):
        signals.leave(status)
    if status:  # the rest of the sweep goes on, and Hydra names the job that failed
        raise _Unsuccessful(status)


def _mend_argparse() -> None:
    """Turn off the check of help texts that Python 3.14 added. Hydra 1.3 gives one that is not a string."""
    if hasattr(argparse.ArgumentParser, "_check_help"):
        argparse.ArgumentParser._check_help = lambda *_: None


def _prefer_own_configs(arguments: list[str]) -> None:
    """Look in --config-dir first, so that a user's experiment is not hidden by a packaged one of the same name."""
    from hydra.core.plugins import Plugins
    from hydra.plugins.search_path_plugin import SearchPathPlugin

    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False, exit_on_error=False)
    parser.add_argument("--config-dir", "-cd", nargs="?")
    folder = parser.parse_known_args(arguments)[0].config_dir

    class OwnConfigsFirst(SearchPathPlugin):
        def manipulate_search_path(self, search_path: Any) -> None:
            search_path.prepend("command-line", f"file://{os.path.abspath(folder)}")

    if folder and not os.path.exists(os.path.join(folder, "config.yaml")):  # that would replace the root config
        Plugins.instance().register(OwnConfigsFirst)


def _run_hydra(arguments: list[str]) -> int:
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException, MissingConfigException
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    _mend_argparse()
    _prefer_own_configs(arguments)
    sys.argv[1:] = quote_overrides(arguments)
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, where it would print a traceback and exit
    callbacks = {"hydra": {"callbacks": {"sweep_check": {"_target_": f"{__name__}.SweepCheck"}}}}
    ConfigStore.instance().store("settings", asdict(Settings()) | callbacks)
    try:
        hydra.main("pkg://wordtable.conf", "config", version_base="1.3")(_job)()
    except _Unsuccessful as ended:
        return ended.args[0]
    except _Refused as refused:
        raise WordtableError(
            f"{refused} holds a credential, and Hydra stores a sweep's config in the sweep folder.\n"
            "Put it in the environment, and leave the key out or give it as ${oc.env:NAME}."
        ) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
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
