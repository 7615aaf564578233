#!/usr/bin/env bash
# Installs Dopamine, and Stable-Baselines3 with SBX and d3rlpy, in two environments under .peers/.
# To keep them elsewhere, make .peers a link to that folder first.
set -euo pipefail
cd "$(dirname "$0")/.."

python3 -m venv .peers/dopamine
# Dopamine's own list of requirements no longer resolves.
.peers/dopamine/bin/pip install --quiet --no-deps dopamine-rl==4.1.2
.peers/dopamine/bin/pip install --quiet jax flax optax tensorflow gin-config absl-py gymnasium \
  gym==0.25.2 ale-py opencv-python-headless pandas tqdm pillow tensorboard python-snappy setuptools \
  minatar

python3 -m venv .peers/sb3
.peers/sb3/bin/pip install --quiet torch==2.13.0
.peers/sb3/bin/pip install --quiet stable-baselines3 sbx-rl==0.28.0 ale-py opencv-python-headless mujoco imageio minatar
# d3rlpy pins an old Gymnasium, which it does not need here.
.peers/sb3/bin/pip install --quiet --no-deps d3rlpy==2.8.1
.peers/sb3/bin/pip install --quiet gym structlog h5py dataclasses-json colorama scikit-learn click tqdm
