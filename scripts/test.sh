#!/usr/bin/env bash
# Sets everything up and runs the tests. Arguments go to pytest.
set -euo pipefail
cd "$(dirname "$0")/.."
scripts/setup.sh test
# Each test process holds real models, so more than four would want too much memory.
exec .venv/bin/python -m pytest -n auto --maxprocesses 4 --dist loadfile "$@"
