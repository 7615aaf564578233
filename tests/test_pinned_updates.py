"""Each agent's first losses and weights for one seed. They show when a change moves the maths.

After a deliberate change, pin a case anew: `PIN=1 scripts/test.sh -n0 THIS_FILE -k NAME`.
"""

import json
import os
from pathlib import Path

import numpy as np
import pytest

from tests.support import metrics, tiny, train, weights

PINS = Path(__file__).with_name("pinned_updates.json")
CONTINUOUS = "Matching.continuous = True"
OPTIONS = ["double_dqn = True", "dueling = True", "update_horizon = 2"]
OPTIONS = [f"ValueAgent.{option}" for option in [*OPTIONS, "replay_scheme = 'prioritized'"]]
# Where a default differs from the paper's value, the pins are of the paper's.
REDO = ["NeuronRecycler.reset_period = 4", "NeuronRecycler.weight_scaling = False"]
REDO += ["Adam.count_per_weight = False", "NeuronRecycler.warm_up = False"]
RECYCLED = ["ReplayAgent.recycler = @NeuronRecycler", *REDO]
FQF = ["kappa = 1", "quantile_embedding_dim = 64", "target_weighting = 'uniform'"]
FQF = [f"FQFAgent.{binding}" for binding in [*FQF, "fraction_learning_rate = 1e-3"]]
GAUSSIAN = [CONTINUOUS, "PolicyGradientAgent.initial_std = 1.0"]
SOFT = [CONTINUOUS, "StochasticPolicyAgent.entropy_units = 'environment'"]
ACKTR = ["KFAC.cold_updates = 1", "ACKTRAgent.normalize_rewards = False"]
PICTURES = ["Runner.create_environment_fn = @Pictures", "Agent.network = @SmallCNN"]
PICTURES += ["SmallCNN.convolutions = [(4, 5, 4), (3, 3, 2)]", "SmallCNN.hidden_sizes = [8]"]
APART = ["value_network = @MLP", "value_optimizer = @KFAC", "value_updates = 2", "target_kl = 0.01"]
CASES = {
    "dqn": ["DQNAgent.loss_type = 'huber'"],
    "rainbow": [*OPTIONS, "ValueAgent.noisy = True"],
    "quantile": [],
    "iqn": OPTIONS,
    "iqn-munchausen": ["ImplicitQuantileAgent.munchausen = True"],
    "fqf": [*OPTIONS, *RECYCLED, *FQF],
    "fqf-sqloss": ["FQFAgent.fraction_loss = 'sqloss'", *FQF],
    "redo": [*PICTURES, *REDO],
    "spr": [*PICTURES, "ReplayBuffer.augmentation = @ShiftAndIntensity"],
    "drqn": OPTIONS,
    "ddpg": [CONTINUOUS, "DDPGAgent.exploration = 'ornstein_uhlenbeck'"],
    "td3": [CONTINUOUS, *RECYCLED],
    "sac": SOFT,
    "tqc": SOFT,
    "crossq": [*SOFT, "BatchRenorm.warm_up = 5", "BatchRenorm.unbiased_start = False"],
    "a2c": ["A2CAgent.entropy_decay_steps = 400"],
    "ppo": [*GAUSSIAN, "PPOAgent.normalize_observations = True", "PPOAgent.normalize_rewards = 1"],
    "ppo-recurrent": ["PPOAgent.recurrent = True", "RecurrentCore.size = 8"],
    "acktr": [*PICTURES, *ACKTR, "ACKTRAgent.fisher_samples = 16"],
    "acktr-apart": [*GAUSSIAN, *ACKTR, *(f"ACKTRAgent.{b}" for b in APART)],
    "pqn": [*PICTURES, "PQNAgent.normalize_pictures = True", "PQNAgent.num_epochs = 1"],
}


def first_updates(case, folder):
    """The metrics, and two numbers for each weight: its length, and one random projection."""
    length = ["Runner.training_steps = 80", "Runner.num_envs = 2"]
    train(folder, *tiny(case.split("-")[0]), *CASES[case], *length)
    found = {name: value for name, value in metrics(folder)[0].items() if value is not None}
    for name, values in weights(folder).items():
        direction = np.random.default_rng(0).normal(size=values.shape) / np.sqrt(values.size)
        found[f"{name} length"] = float(np.linalg.norm(values))
        found[f"{name} projection"] = float(np.sum(values * direction))
    return found


@pytest.mark.parametrize("case", CASES)
@pytest.mark.usefixtures("without_xla")
def test_the_first_updates_are_the_pinned_ones(case, tmp_path):
    pins, found = json.loads(PINS.read_text()), first_updates(case, tmp_path)
    if os.environ.get("PIN"):
        pins[case] = {name: float(f"{value:.6g}") for name, value in found.items()}
        PINS.write_text(json.dumps(pins, indent=1) + "\n")
        pytest.skip("pinned anew")
    pinned = pins[case]
    assert {name: found[name] for name in pinned} == pytest.approx(pinned, rel=1e-3, abs=1e-4)
