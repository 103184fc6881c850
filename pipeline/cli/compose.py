"""The process in which `wordtable.run` has Hydra compose a config. Both ends are pickled, on its standard streams."""

import pickle
import sys
from typing import Any

from ..errors import WordtableError
from ..runtime import logs
from ..settings.secrets import find_typed_secrets
from . import exit_status, read_job_settings, run_hydra


def _send_settings(config: Any) -> None:
    from hydra.core.hydra_config import HydraConfig
    from hydra.types import RunMode

    if HydraConfig.get().mode is RunMode.MULTIRUN:
        raise WordtableError("wordtable.run runs one job, and this is a sweep. Call it in a loop.")
    pickle.dump(read_job_settings(config), sys.stdout.buffer)


if __name__ == "__main__":
    arguments = pickle.load(sys.stdin.buffer)
    logs.hide(find_typed_secrets(arguments))
    sys.exit(exit_status(run_hydra, arguments, _send_settings))
