#!/usr/bin/env bash
# Sweeps FQF's fraction learning rate, entropy coefficient and fraction loss.
# scripts/sweep_settings.sh describes the arguments.
set -euo pipefail
# shellcheck source=scripts/sweep_settings.sh
source "$(dirname "$0")/sweep_settings.sh"

# The rates and coefficients are those that microsoft/FQF's run-fqf.sh has in effect.
sweep "$base_dir" --gin_files configs/fqf/atari_paper.gin \
  --grid "create_atari_environment.game_name = $(games Centipede)" \
  --grid "FQFAgent.fraction_learning_rate = [5e-10, 5e-11]" \
  --grid "FQFAgent.entropy_coefficient = [1e-7, 1e-8]" \
  --grid "FQFAgent.fraction_loss = ['direct', 'sqloss']"
