#!/usr/bin/env bash
# Sets up .venv if need be, and runs the tests. Arguments go to pytest.
set -euo pipefail
# shellcheck source=scripts/venv.sh
source "$(dirname "$0")/venv.sh"

install_project test
cd "$ROOT"
exec "$VENV/bin/python" -m pytest --numprocesses auto --maxprocesses 8 --dist worksteal "$@"
