#!/usr/bin/env bash
# ACKTR on MuJoCo tasks; GAMES holds Gymnasium ids. Usage: scripts/sweep_settings.sh.
set -euo pipefail
# shellcheck source=scripts/sweep_settings.sh
source "$(dirname "$0")/sweep_settings.sh"

sweep "$base_dir" --gin_files configs/acktr/mujoco.gin \
  --grid "create_gym_environment.environment_name = $(games 'Hopper-v5 HalfCheetah-v5 Walker2d-v5')"
