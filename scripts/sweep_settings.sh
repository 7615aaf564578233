# shellcheck shell=bash
# The run_*.sh scripts source this file. Their arguments are BASE_DIR [SWEEP_ARGUMENT ...].
# GAMES and SEEDS (separated by spaces) and PYTHON come from the environment. A further
# --gin_bindings changes a setting, and a further --grid replaces the axis of that name.

if [ $# -eq 0 ] || [[ $1 == -* ]]; then
  echo "usage: [GAMES='...'] [SEEDS='0 1 2'] [PYTHON=...] $0 BASE_DIR [SWEEP_ARGUMENT ...]" >&2
  exit 2
fi
# shellcheck disable=SC2034  # The scripts read it.
base_dir="$1"
shift
arguments=("$@")

if [ -z "${PYTHON:-}" ]; then
  PYTHON="$(dirname "$0")/../.venv/bin/python"
  [ -x "$PYTHON" ] && [ -z "${VIRTUAL_ENV:-}" ] || PYTHON=python3
fi

# `games DEFAULT` prints GAMES, or else DEFAULT, as a gin list.
games() {
  # Bash 3.2, which macOS has, reads a literal quote or backslash in a substitution differently.
  local names name list="" quote="'" slash=\\
  read -r -d '' -a names <<<"${GAMES:-$1}" || true
  for name in "${names[@]}"; do
    name=${name//"$slash"/"$slash$slash"}
    name=${name//"$quote"/"$slash$quote"}
    list+="${list:+, }'$name'"
  done
  echo "[$list]"
}

# `sweep FOLDER ARGUMENT ...` replaces the shell with the sweep, so that signals reach the sweep.
sweep() {
  exec "$PYTHON" -m dopa_ext.sweep --seeds "${SEEDS:-0 1 2}" --base_dir "$@" \
    ${arguments[@]+"${arguments[@]}"}
}
