# shellcheck shell=bash
# Other scripts source this file for `install_project [EXTRA]`, which installs the project in .venv.

ROOT="$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)"
VENV="$ROOT/.venv"

install_project() {
  local extra="${1:-}" python
  local stamp="$VENV/.installed$extra"
  if ! [ -x "$VENV/bin/pip" ]; then
    for python in "${PYTHON:-python3}" python3.13 python3.12 python3.11 ""; do
      if [ -z "$python" ]; then
        echo "error: dopa_ext needs Python 3.11 or later. Set PYTHON to one." >&2
        exit 2
      fi
      "$python" -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null && break
    done
    "$python" -m venv "$VENV"
  fi
  if ! cmp -s "$ROOT/setup.py" "$stamp"; then
    echo "Installing into $VENV. The first time, this takes a few minutes." >&2
    # pip would compile on one core. Some packages hold files that are not meant to compile.
    (cd "$ROOT" && "$VENV/bin/python" -m pip install -q --no-compile -e ".${extra:+[$extra]}" >&2)
    "$VENV/bin/python" -W ignore -m compileall -qq -j 0 -x '/tests?/' "$VENV/lib" || true
    cp "$ROOT/setup.py" "$stamp"
  fi
}
