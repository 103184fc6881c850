"""What the trials plant in Ray's workers: a journal of the shards that are begun, a gate, and faults."""

import json
import os
import signal
import time
from functools import partial
from pathlib import Path
from unittest.mock import patch


def on_workers(folder, **plan):
    """A mishap for the driver, which has each worker follow the plan."""
    folder.mkdir(exist_ok=True)
    return partial(_instruct, json.dumps({"folder": str(folder), **plan}))


def _instruct(plan):
    import ray

    runtime_env = {"worker_process_setup_hook": f"{__name__}.plant", "env_vars": {"MISHAPS": plan}}
    ray.init = partial(ray.init, runtime_env=runtime_env)


def read_journal(folder):
    return [json.loads(path.read_text()) for path in folder.glob("*.json")]


def plant():
    import ray

    from wordtable.job.launch.on_ray import actor, environment

    plan = json.loads(os.environ["MISHAPS"])
    folder, finish = Path(plan["folder"]), actor.Shards.finish

    def watched(shards, number, begun):
        from huggingface_hub import constants

        if number == plan.get("deadly"):
            os.kill(os.getpid(), signal.SIGKILL)
        is_held = len(read_journal(folder)) >= plan.get("hold_after", float("inf"))
        node, gpus = ray.get_runtime_context().get_node_id(), os.environ.get("CUDA_VISIBLE_DEVICES")
        entry = folder / f"{os.getpid()}-{number}"
        facts = {"shard": number, "pid": os.getpid(), "node": node, "gpus": gpus, "held": is_held}
        entry.write_text(json.dumps(facts | {"hub": [constants.ENDPOINT, constants.HF_HUB_OFFLINE]}))
        entry.rename(entry.with_suffix(".json"))
        while is_held and not (folder / "go").exists():
            time.sleep(0.05)
        return finish(shards, number, begun)

    actor.Shards.finish = watched
    if plan.get("other_release"):
        environment.describe_release = lambda: "0.0.1"
    if plan.get("other_disk"):
        os.chdir(folder)
        patch("os.chdir").start()
