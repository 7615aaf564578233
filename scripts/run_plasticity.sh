#!/usr/bin/env bash
# Trains DQN and PPO on the drifting task, without a remedy for the loss of plasticity and with each
# of five. It ends with a figure in BASE_DIR/report.
# scripts/sweep_settings.sh describes the arguments.
set -euo pipefail
# shellcheck source=scripts/sweep_settings.sh
source "$(dirname "$0")/sweep_settings.sh"

SEEDS="${SEEDS:-10 11 12 13 14}"  # scripts/plasticity/search.sh chose the values on seed 0.
variants=()
for file in "$(dirname "$0")"/plasticity/{dqn,ppo}/*.gin; do
  variants+=(--variants "$file")
done

sweep "$base_dir" "${variants[@]}" &
trap 'kill -TERM $!; wait $!; exit' INT TERM
wait $!
case " $* " in *" --print "* | *" --dry_run "*) exit ;; esac

labels=()
for run in "$base_dir"/gin=*; do
  name="${run##*/gin=}"
  name="${name%%,*}"
  labels+=(--label "$run=${name/-/: }")
done
exec "$PYTHON" -m dopa_ext.report "$base_dir" --out "$base_dir/report" --against steps \
  --metric return --metric dormant_fraction --metric feature_rank "${labels[@]}"
