#!/usr/bin/env bash
# Sets everything up and runs the tests. Arguments go to pytest.
# With --quick first, it runs only those that are quick and need no network, and installs nothing that is there already.
set -euo pipefail
cd "$(dirname "$0")/.."
if [ "${1:-}" = --quick ]; then
    shift
    [ -x .venv/bin/pytest ] || scripts/setup.sh test
    export HF_HUB_OFFLINE=1
    set -- -m "not slow" "$@"
else
    scripts/setup.sh test
fi
# Many tests wait for a server or a download, so one more process than cores keeps those busy.
export PYTEST_XDIST_AUTO_NUM_WORKERS=${PYTEST_XDIST_AUTO_NUM_WORKERS:-$(($(nproc 2>/dev/null || getconf _NPROCESSORS_ONLN) + 1))}
# Each test process holds real models, so more than four would want too much memory.
# tests/conftest.py orders the files.
exec .venv/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile --no-loadscope-reorder "$@"
