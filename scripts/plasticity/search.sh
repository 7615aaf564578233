#!/usr/bin/env bash
# Tries three values for each agent and remedy of scripts/run_plasticity.sh, on seed 0. Each file
# binds the value with the highest mean return over the last five rules.
# Usage: scripts/plasticity/search.sh BASE_DIR [SWEEP_ARGUMENT ...]
set -euo pipefail
here="$(dirname "$0")"
base_dir="${1:?usage: $0 BASE_DIR [SWEEP_ARGUMENT ...]}"
shift

for agent in dqn ppo; do
  while read -r remedy axis; do
    "${PYTHON:-python3}" -m dopa_ext.sweep --base_dir "$base_dir/$agent-$remedy" --seeds 0 \
      --gin_files "$here/$agent/$remedy.gin" --grid "$axis" "$@" </dev/null
  done <<'AXES'
none Adam.learning_rate = [1e-3, 3e-3, 1e-2]
redo NeuronRecycler.reset_period = [70, 210, 630]
shrink_and_perturb ShrinkAndPerturb.reset_period = [70, 210, 630]
l2_init Agent.l2_init = [1e-4, 1e-3, 1e-2]
weight_decay Adam.weight_decay = [0.1, 0.3, 1.0]
layer_norm Adam.learning_rate = [1e-3, 3e-3, 1e-2]
AXES
done
