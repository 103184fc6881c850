#!/usr/bin/env bash
# Makes .venv in the clone and installs wordtable into it, with any extras: scripts/setup.sh [--cuda] [s3,evaluate]
# Where it finds no GPU it installs torch for the CPU. On a login node, --cuda asks for the CUDA build instead.
# --cuda=cu126 names a build. That one is needed for a V100 or an older GPU, and is chosen if such a GPU is here.
set -euo pipefail
cd "$(dirname "$0")/.."
TORCH=2.13.0
cuda="" build="" extras=""
for argument in "$@"; do
    case $argument in
        --cuda) cuda=1 ;;
        --cuda=cu[0-9]*) build=${argument#*=} ;;
        -*) echo "Usage: scripts/setup.sh [--cuda[=cu126]] [EXTRAS]" >&2 && exit 2 ;;
        *) extras="[$argument]" ;;
    esac
done

[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
install() { .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }
install_build() { install uv && .venv/bin/uv pip install --quiet --python .venv/bin/python "$@" "torch==$TORCH"; }
has_cuda() { .venv/bin/python -c 'import sys, torch; sys.exit(not torch.version.cuda)' 2>/dev/null; }
has_torch() { .venv/bin/python -m pip show --quiet torch 2>/dev/null; }
# CUDA 13, which the usual build has, needs a compute capability of 7.5.
has_old_gpu() { nvidia-smi --query-gpu=compute_cap --format=csv,noheader 2>/dev/null | grep -E '^([56]\.|7\.[0-4])' >/dev/null; }

if [ -z "$build" ] && has_old_gpu && { [ -n "$cuda" ] || ! has_torch; }; then
    build=cu126
fi
if [ -n "$build" ]; then
    echo "Installing the $build build of torch $TORCH into .venv" >&2
    install_build --torch-backend "$build" --reinstall-package torch
elif [ -n "$cuda" ]; then
    if ! has_cuda; then
        echo "Installing torch $TORCH with CUDA into .venv" >&2
        .venv/bin/python -m pip uninstall --quiet --yes torch 2>/dev/null
        install "torch===$TORCH"  # three signs rule out a build such as $TORCH+cpu
        has_cuda || { echo "pip's index has no CUDA build of torch $TORCH for this system." >&2 && exit 1; }
    fi
elif ! has_torch; then
    echo "Installing torch $TORCH into .venv" >&2
    if [ "$(uname)" != Linux ] || nvidia-smi -L >/dev/null 2>&1; then
        install "torch==$TORCH"
    else
        echo "There is no GPU here, so it is the CPU build. For jobs on GPU nodes, run scripts/setup.sh --cuda." >&2
        # On Linux the usual build brings gigabytes of CUDA libraries. Where pip's index lacks the CPU build, uv finds it.
        install "torch==$TORCH+cpu" 2>/dev/null || install_build --torch-backend cpu
    fi
fi
echo "Installing wordtable into .venv" >&2
install --editable ".$extras"
