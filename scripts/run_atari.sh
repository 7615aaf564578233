#!/usr/bin/env bash
# Trains every Atari agent, or those in AGENTS, one after the other.
# scripts/sweep_settings.sh describes the arguments.
set -euo pipefail
# shellcheck source=scripts/sweep_settings.sh
source "$(dirname "$0")/sweep_settings.sh"

read -r -a agents <<<"${AGENTS:-dqn rainbow quantile iqn fqf redo drqn a2c ppo acktr pqn}"
child="" worst=0
# shellcheck disable=SC2329  # The traps call it.
stop() {
  if [ -n "$child" ] && kill "$child" 2>/dev/null; then wait "$child" || true; fi
  exit "$1"
}
trap 'stop 130' INT
trap 'stop 143' TERM

for agent in "${agents[@]}"; do
  sweep "$base_dir/$agent" --gin_files "configs/$agent/atari.gin" \
    --grid "create_atari_environment.game_name = $(games 'Pong Breakout Seaquest')" &
  child=$! status=0
  wait "$child" || status=$?
  # A failed run does not stop the other agents; wrong input does.
  [ "$status" -le 1 ] || exit "$status"
  worst=$((worst | status))
done
exit "$worst"
