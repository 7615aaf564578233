#!/usr/bin/env bash
# Sets up .venv if need be, and trains DQN until CartPole balances. Arguments go to `train`.
set -euo pipefail
# shellcheck source=scripts/venv.sh
source "$(dirname "$0")/venv.sh"

base_dir="$ROOT/runs/quickstart"
trains=true
previous=""
for argument in "$@"; do
  case "$previous" in --base_dir) base_dir="$argument" ;; esac
  case "$argument" in
    --base_dir=*) base_dir="${argument#*=}" ;;
    --dry_run | --help | -h) trains=false ;;
  esac
  previous="$argument"
done

install_project
"$VENV/bin/python" -m dopa_ext.train --base_dir "$base_dir" \
  --gin_files configs/dqn/cartpole.gin --gin_files configs/until_balanced.gin "$@"
if $trains; then
  printf '\nSee the curves:  %q --logdir %q\n' "$VENV/bin/tensorboard" "$base_dir"
  printf 'Score it again:  %q -m dopa_ext.evaluate --base_dir %q\n' "$VENV/bin/python" "$base_dir"
fi
