"""The entry point, and the only package that knows Hydra."""

import argparse
import gc
import os
import re
import sys
import traceback
import uuid
from collections.abc import Callable, Collection
from dataclasses import asdict
from importlib.metadata import version
from typing import Any, NoReturn

from ..errors import UNFINISHED, TryLater, WordtableError, cause
from ..running import run_stage
from ..runtime import logs, signals
from ..runtime.cores import limit_spinning
from ..runtime.json_log import use_json_lines
from ..settings.declare import explain_unknown_key
from ..settings.manual import format_help, format_stage_help
from ..settings.overrides import quote_overrides
from ..settings.schema import KEYS, Settings
from ..settings.secrets import find_typed_secrets
from .arguments import gather_overrides
from .composed import build_settings, explain_interpolation, list_typed_keys
from .failed_jobs import JobFailed, collect_reports, note_failure
from .own_configs import prefer_own_configs
from .sweep_check import SweepCheck, SweepRefused


def main() -> NoReturn:
    arguments = _take_local_rank(sys.argv[1:])
    if "--version" in arguments:
        print(f"wordtable {version('wordtable')}")
        sys.exit(0)
    if not arguments or "--help" in arguments or "-h" in arguments:
        sys.exit(exit_status(_print_help, arguments))
    signals.listen()
    limit_spinning()
    logs.hide(find_typed_secrets(arguments))
    if "log.format=json" in arguments:  # so that a mistake in the other arguments is JSON too
        use_json_lines()
    status = exit_status(run_hydra, arguments, _run_job)
    signals.leave(status)


def _print_help(arguments: list[str]) -> int:
    """Print the help of the stage that the arguments name, or else the general help. Return the exit status."""
    stages = [argument.removeprefix("stage=") for argument in arguments if argument.startswith("stage=")]
    logs.say(format_stage_help(stages[-1]) if stages else format_help(every_key="all" in arguments))
    return 0 if arguments else 2


def _take_local_rank(arguments: list[str]) -> list[str]:
    """Move the argument that torch.distributed.launch and DeepSpeed add into LOCAL_RANK, and return the others."""
    parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
    parser.add_argument("--local-rank", "--local_rank")
    flags, others = parser.parse_known_args(arguments)
    if flags.local_rank:
        os.environ.setdefault("LOCAL_RANK", flags.local_rank)
    return others


def exit_status(action: Callable[..., int | None], *arguments: Any, errors: list[str] | None = None) -> int:
    """Call `action`, report any exception, and return the exit status. The report is also appended to `errors`."""
    gc.set_threshold(200_000)  # by default the collector takes over a second of importing torch and transformers
    logs.log_to_stderr()
    try:
        return action(*arguments) or 0
    except signals.Stopped as stop:
        return stop.report()
    except BrokenPipeError:  # the reader of our output, such as `head`, has had enough
        return 0
    except Exception as error:
        is_bug = not isinstance(error, WordtableError | OSError)
        message = traceback.format_exc() if is_bug else str(error)
        logs.report_error(message, prefix="" if is_bug else "error: ")
        if errors is not None:
            errors.append(logs.safe(message))
        return UNFINISHED if isinstance(error, TryLater) else 1


def run_command(settings: Settings, typed: Collection[str] = ()) -> int:
    """Run a stage as the command does, which may change how the whole process logs."""
    if settings.log.format == "json":
        use_json_lines()
    return run_stage(settings, typed)


def read_job_settings(config: Any) -> tuple[Settings, set[str]]:
    """Return the settings of the job that Hydra is running, and the keys that were typed."""
    from hydra.core.hydra_config import HydraConfig
    from omegaconf import OmegaConf

    overrides: Any = OmegaConf.to_container(HydraConfig.get().overrides.task)
    typed = list_typed_keys(overrides)
    return build_settings(config, typed), typed


def _run_job(config: Any) -> None:
    """Run the stage of one composed config. Hydra calls this once, or for each job of a sweep."""
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode

    log_file = _find_submitit_log()
    if not log_file:  # submitit requeues on a signal of its own, and ignores the SIGTERM that may come before it
        signals.listen()  # another launcher may have started this job in a process of its own
    errors: list[str] = []
    status = exit_status(lambda: run_command(*read_job_settings(config)), errors=errors)
    if signals.was_stopped() or (status and HydraConfig.get().mode is RunMode.RUN):
        signals.leave(status)
    if status:  # the rest of the sweep goes on
        raise note_failure(HydraConfig.get(), status, [*errors, f"The job's log is {log_file}."] if log_file else [])


def _find_submitit_log() -> str | None:
    """Name this process's log, if it is a job that submitit has started."""
    if "SUBMITIT_EXECUTOR" not in os.environ or "submitit" not in sys.modules:
        return None
    return str(sys.modules["submitit"].JobEnvironment().paths.stderr)


def _disable_help_check() -> None:
    """Turn off the check of help texts that Python 3.14 added. Hydra 1.3 gives one that is not a string."""
    if hasattr(argparse.ArgumentParser, "_check_help"):
        argparse.ArgumentParser._check_help = lambda *_: None


def run_hydra(arguments: list[str], run_job: Callable[[Any], None]) -> int:
    """Have Hydra compose the config and run its jobs. Return the exit status."""
    import hydra
    from hydra.core.config_store import ConfigStore
    from hydra.errors import HydraException
    from omegaconf.errors import OmegaConfBaseException
    from yaml import YAMLError

    _disable_help_check()
    os.environ["HYDRA_FULL_ERROR"] = "1"  # makes Hydra raise, where it would print a traceback and exit
    check = {"_target_": f"{__name__}.{SweepCheck.__name__}", "sweep_id": uuid.uuid4().hex}
    callbacks = {"hydra": {"callbacks": {"sweep_check": check}}}
    ConfigStore.instance().store("settings", asdict(Settings()) | {"vars": {}} | callbacks)
    try:
        sys.argv[1:] = gather_overrides(prefer_own_configs(quote_overrides(arguments)))
        hydra.main("pkg://wordtable.conf", "config", version_base="1.3")(run_job)()
    except JobFailed as failure:
        logs.report_error("\n".join(collect_reports(failure)))
        return failure.status
    except SweepRefused as refused:
        raise WordtableError(str(refused)) from None
    except (HydraException, OmegaConfBaseException, YAMLError) as error:
        raise _explain_config_error(error) from None
    except RuntimeError as error:
        if not type(error).__module__.startswith("submitit."):
            raise
        raise TryLater(f"A job of the sweep did not finish. Run the same command again to resume.\n{error}") from None
    return 0


def _explain_config_error(error: Exception) -> WordtableError:
    """Put an error of Hydra, OmegaConf or YAML into words that name the key and the way out."""
    from hydra.errors import ConfigCompositionException, MissingConfigException
    from omegaconf.errors import GrammarParseError, InterpolationResolutionError
    from yaml import YAMLError

    for found in (error, error.__cause__):
        if isinstance(found, GrammarParseError | InterpolationResolutionError):
            return explain_interpolation(found)
    # Hydra gives this fault no type of its own, and the key stands only in its text: for a key of the config, the
    # cause has just the first part that is unknown, and for a config group there is no cause.
    unknown = re.match(r"Could not override '([^']*)'", str(error))
    if isinstance(error, ConfigCompositionException) and unknown:
        return explain_unknown_key(unknown[1], KEYS)
    if isinstance(error, MissingConfigException) and error.options:
        group, _, name = str(error.missing_cfg_file).rpartition("/")
        other = " model.name takes any model's name." if group == "model" else ""
        return WordtableError(f"{group} cannot be {name!r}: it takes one of {', '.join(error.options)}.{other}")
    detail = " ".join(str(error).split()) if isinstance(error, YAMLError) else cause(error)
    return WordtableError(
        f"The configuration cannot be read: {detail}.\nSettings are written key=value; see `wordtable --help`."
    )
