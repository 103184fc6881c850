"""The choices of scripts/setup.sh, with stand-ins for the installers, and what the Docker image holds."""

import os
import shutil
import subprocess

import pytest

from tests.texts import ROOT


@pytest.mark.parametrize(
    ("gpu", "arguments", "is_cu126"),
    [
        ("7.0", [], True),
        ("6.1", ["--cuda"], True),
        ("", ["--cuda=cu126"], True),
        ("7.5", [], False),
        ("12.0", [], False),
    ],
)
def test_an_old_gpu_gets_the_build_of_torch_that_has_its_kernels(gpu, arguments, is_cu126, tmp_path):
    tools = tmp_path / ".venv/bin"
    tools.mkdir(parents=True)
    (tmp_path / "scripts").mkdir()
    installer = 'echo "$*" >> calls; [ "$3" != show ]'
    for name, body in {"python": installer, "uv": installer, "nvidia-smi": f"echo {gpu}"}.items():
        (tools / name).write_text(f"#!/bin/sh\n{body}\n")
        (tools / name).chmod(0o755)
    script = shutil.copy(ROOT / "scripts/setup.sh", tmp_path / "scripts")
    subprocess.run([script, *arguments], env={"PATH": f"{tools}:{os.environ['PATH']}"}, check=True)
    (call,) = [line for line in (tmp_path / "calls").read_text().splitlines() if "torch==" in line]
    assert ("--torch-backend cu126" in call) == is_cu126


def test_the_final_image_has_the_compiler_that_triton_needs():
    final_stage = (ROOT / "Dockerfile").read_text().rpartition("\nFROM ")[2]
    (install,) = [line for line in final_stage.splitlines() if "apt-get install" in line]
    assert {"gcc", "libc6-dev"} <= set(install.split())
