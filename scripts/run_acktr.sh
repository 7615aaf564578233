#!/usr/bin/env bash
# Trains ACKTR on MuJoCo tasks, whose Gymnasium ids are in GAMES.
# scripts/sweep_settings.sh describes the arguments.
set -euo pipefail
# shellcheck source=scripts/sweep_settings.sh
source "$(dirname "$0")/sweep_settings.sh"

sweep "$base_dir" --gin_files configs/acktr/mujoco.gin \
  --grid "create_gym_environment.environment_name = $(games 'Hopper-v5 HalfCheetah-v5 Walker2d-v5')"
