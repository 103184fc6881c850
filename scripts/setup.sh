#!/usr/bin/env bash
# Makes .venv in the clone and installs wordtable into it, with the extras named in $1, as in: scripts/setup.sh s3,evaluate
set -euo pipefail
cd "$(dirname "$0")/.."
TORCH=2.13.0

[ -x .venv/bin/python ] || "${PYTHON:-python3}" -m venv .venv
install() { .venv/bin/python -m pip install --quiet --disable-pip-version-check "$@"; }

if ! .venv/bin/python -m pip show --quiet torch 2>/dev/null; then
    echo "Installing torch $TORCH into .venv" >&2
    if [ "$(uname)" != Linux ] || nvidia-smi -L >/dev/null 2>&1; then
        install "torch==$TORCH"
    # On Linux the usual build brings gigabytes of CUDA libraries. Where pip's index lacks the CPU build, uv finds it.
    elif ! install "torch==$TORCH+cpu" 2>/dev/null; then
        install uv
        .venv/bin/uv pip install --quiet --python .venv/bin/python --torch-backend cpu "torch==$TORCH"
    fi
fi
echo "Installing wordtable into .venv" >&2
install --editable ".${1:+[$1]}"
