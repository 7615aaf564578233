#!/usr/bin/env bash
# Trains DQN with and without ReDo, at replay ratios 0.25, 0.5 and 1.
# scripts/sweep_settings.sh describes the arguments.
set -euo pipefail
# shellcheck source=scripts/sweep_settings.sh
source "$(dirname "$0")/sweep_settings.sh"

sweep "$base_dir" --gin_files configs/redo/atari.gin \
  --gin_bindings "Runner.num_iterations = 10" \
  --grid "create_atari_environment.game_name = $(games DemonAttack)" \
  --grid "RecycledDQNAgent.reset_mode = ['neurons', None]" \
  --grid "RecycledDQNAgent.update_period = [4, 2, 1]"
