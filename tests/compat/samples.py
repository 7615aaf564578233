"""Gin files in Dopamine's names. Its own lie outside the repository, and may be absent."""

import pytest

from tests.support import ROOT

SAMPLES = ROOT.parent / "shared/data/dopamine_gin"
needs_samples = pytest.mark.skipif(not SAMPLES.is_dir(), reason=f"{SAMPLES} is absent")
CARTPOLE = """
import dopamine.discrete_domains.gym_lib
create_gym_environment.environment_name = 'CartPole'
Runner.create_environment_fn = @gym_lib.create_gym_environment
"""
CLASSIC = f"""{CARTPOLE}
create_agent.agent_name = 'jax_dqn'
JaxDQNAgent.stack_size = %gym_lib.CARTPOLE_STACK_SIZE
JaxDQNAgent.observation_shape = %gym_lib.CARTPOLE_OBSERVATION_SHAPE
JaxDQNAgent.network = @networks.ClassicControlDQNNetwork
JaxDQNAgent.epsilon_fn = @dqn_agent.identity_epsilon
JaxDQNAgent.epsilon_train = 0.3
JaxDQNAgent.min_replay_history = 20
ClassicControlDQNNetwork.min_vals = %jax_networks.CARTPOLE_MIN_VALS
ClassicControlDQNNetwork.max_vals = %jax_networks.CARTPOLE_MAX_VALS
ClassicControlDQNNetwork.num_layers = 1
OutOfGraphReplayBuffer.replay_capacity = 5000
OutOfGraphReplayBuffer.batch_size = 16
create_runner.schedule = 'continuous_train'
Runner.num_iterations = 1
Runner.training_steps = 100
Runner.evaluation_steps = 100
"""


def sample(name):
    return [next(SAMPLES.parent.rglob(name))]


def by_parameter(runner):
    own = {key: value for key, value in runner.config.values.items() if "/" not in key}
    return {key.split(".")[1]: value for key, value in own.items() if "Dormancy" not in key}
