"""The entry point, and the only module that knows Hydra."""

import gc
import os
import sys
import traceback
from dataclasses import asdict
from importlib import import_module
from typing import Any, NoReturn

from . import messages
from .errors import WordtableError, cause
from .job import signals
from .settings.declare import build, unknown_key
from .settings.manual import help_text
from .settings.overrides import as_typed
from .settings.schema import Settings
from .settings.secrets import secrets_in, secrets_typed, spelled_out


def main() -> NoReturn:
    arguments = sys.argv[1:]
    if not arguments or "--help" in arguments or "-h" in arguments:
        print(help_text(every_key="all" in arguments))
        sys.exit(0 if arguments else 2)
    signals.listen()
    messages.hide(secrets_typed(arguments))
    signals.leave(exit_status(_run_hydra, arguments))


def exit_status(action: Any, *arguments: Any) -> int:
    """Runs a process's work, and turns the way it ends into a message and a status."""
    gc.set_threshold(200_000)  # by default the collector takes over a second of importing torch and transformers
    messages.log_to_stderr()
    try:
        return action(*arguments) or 0
    except signals.Stopped as stop:
        return stop.report()
    except BrokenPipeError:  # the reader of our output, such as `head`, has had enough
        return 0
    except (WordtableError, OSError) as error:
        print(messages.safe(f"error: {error}"), file=sys.stderr)
    except Exception:
        print(messages.safe(traceback.format_exc()), file=sys.stderr)
    return 1


def run_stage(settings: Settings) -> int:
    messages.hide(secrets_in(settings))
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
        for key in spelled_out(values | swept):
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


def _run_hydra(arguments: list[str]) -> int:
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    sys.argv[1:] = as_typed(arguments)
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
        detail = " ".join(str(error).split()) if isinstance(error, YAMLError) else cause(error)
        raise WordtableError(
            f"The configuration cannot be read: {detail}.\nSettings are written key=value; see `wordtable --help`."
        ) from None
    return 0
